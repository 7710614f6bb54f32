// Operations that combine elements along an axis. `axis` may be `None`, with NumPy's meaning.
#pragma once

#include "frontend/elaborate/conversions.h"

namespace kiln::frontend {

/// `sum`, `max`, `min`, `any` or `all`, by that name.
Tile reduce(Emitter &e, StringRef name, const Object &x, const Object &axis, bool keepAxes);
/// `argmax` or `argmin`, by that name.
Tile findExtreme(Emitter &e, StringRef name, const Object &x, const Object &axis, bool keepAxes);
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
