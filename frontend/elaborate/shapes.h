// Operations that rearrange the elements of tiles.
#pragma once

#include "frontend/elaborate/conversions.h"

namespace kiln::frontend {

/// `first`, `first + 1`, ... below `end`.
Shape axesFrom(int64_t first, int64_t end);
/// Constant extents.
Shape toShape(Emitter &e, ArrayRef<Object> extents);
/// An axis of a tile of this rank, where a negative one counts from the end.
int64_t toAxis(Emitter &e, const Object &axis, int64_t rank);

/// The shape that NumPy's rule gives these tiles together.
Shape broadcastShape(Emitter &e, ArrayRef<Tile> tiles);
/// Makes axis `i` of `x` axis `axes[i]` of the result.
Tile broadcast(Emitter &e, const Tile &x, ArrayRef<int64_t> axes, ArrayRef<int64_t> shape);
/// Broadcasts by NumPy's rule. `what` names `x` for an error.
Tile broadcastTo(Emitter &e, const Tile &x, ArrayRef<int64_t> shape, StringRef what);
/// Adds an axis of extent 1.
Tile insertAxis(Emitter &e, const Tile &x, int64_t axis);

/// With no `order`, reverses the axes.
Tile permute(Emitter &e, const Tile &x, ArrayRef<Object> order);
/// One extent may be -1, which stands for whatever is left.
Tile reshape(Emitter &e, const Tile &x, Shape shape);
Tile concat(Emitter &e, ArrayRef<Object> parts, const Object &axis);
Tile stack(Emitter &e, ArrayRef<Object> parts, const Object &axis);
Tile take(Emitter &e, const Tile &x, const Object &index, const Object &axis);

/// The indices that a constant slice picks from `extent`, by Python's rule.
Picked pick(Emitter &e, const Slice &slice, int64_t extent);

/// The items of a subscript of `subject`, with `...` and any missing axes spelled out as `:`.
SmallVector<Object> spellOut(Emitter &e, const Object &subject, int64_t rank,
                             ArrayRef<Object> items);
Tile subscript(Emitter &e, const Tile &x, ArrayRef<Object> items);

} // namespace kiln::frontend
