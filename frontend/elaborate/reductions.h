// Operations that combine elements along an axis. `axis` may be `None`, with NumPy's meaning.
#pragma once

#include "frontend/elaborate/conversions.h"

namespace kiln::frontend {

/// The axes that `None`, an axis or a tuple of axes stands for, in order.
Shape toAxes(Emitter &e, const Object &axis, int64_t rank);
/// Puts those back, with extents of 1.
Tile restoreAxes(Emitter &e, Tile x, ArrayRef<int64_t> axes);

/// `sum`, `max`, `min`, `any` or `all`, by that name.
Tile reduce(Emitter &e, StringRef name, const Object &x, const Object &axis, bool keepAxes);
/// `argmax` or `argmin`, by that name.
Tile findExtreme(Emitter &e, StringRef name, const Object &x, const Object &axis, bool keepAxes);
/// How many elements of `x` a reduction takes, in a shape that broadcasts to that of its result.
Object countPresent(Emitter &e, const Tile &x, const Object &axis, bool keepAxes);
/// How many positions come before those that are absent along an axis. `None` if there are none of
/// those, or if they are not all at the end.
Object stopAlong(Emitter &e, const Tile &x, int64_t axis);
Tile cumsum(Emitter &e, const Object &x, const Object &axis);
/// The values and their indices: all of them for `sort`, or the first `count` for `topk`.
Tuple sort(Emitter &e, const Object &x, const Object &axis, bool descending,
           std::optional<int64_t> count);
Tile histogram(Emitter &e, const Object &x, int64_t bins, const Object &mask, const Object &axis);

/// NumPy's `matmul`. `texts` are the two operands as written.
Tile dot(Emitter &e, const Object &a, const Object &b, const Object &precision,
         ArrayRef<StringRef> texts);
Tile sparseDot(Emitter &e, const Object &values, const Object &metadata, const Object &b,
               const Object &precision);

} // namespace kiln::frontend
