// Where the edges of a tile are after its elements have been rearranged.
#pragma once

#include "frontend/padding/presence.h"

namespace kiln::frontend {

/// After axis `i` has become axis `targets[i]`. Edges along an axis whose target is negative go.
Padding moved(const Padding &padding, ArrayRef<int64_t> targets);
Padding reshaped(Emitter &e, const Tile &x, ArrayRef<int64_t> shape);
/// With a cut for each axis. When `picking`, a single element of an axis is an ordinary value.
Padding sliced(Emitter &e, const Tile &x, ArrayRef<Picked> cuts, bool picking);
Padding concatenated(Emitter &e, ArrayRef<Tile> parts, int64_t axis);
/// Of `take_along_axis`, whose operands agree on the other axes.
Padding taken(Emitter &e, const Tile &x, const Tile &index, int64_t axis);
/// Of results that each come from a line along `axis`, which no edge of theirs is along. A line of
/// a reshaped tile may be absent as a whole, and then so is its result.
Padding acrossLines(Emitter &e, const Tile &x, int64_t axis);
/// The same edges, with nothing known of what they hold.
Padding withUnknownContents(Padding padding);

} // namespace kiln::frontend
