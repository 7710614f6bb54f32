// Spans, and what a `for` can walk: ranges, grids and tuples.
#pragma once

#include "frontend/elaborate/conversions.h"

namespace kiln::frontend {

/// The sum or the difference of two `i64`, or the end of `i64` that it would pass.
Value saturating(Emitter &e, Opcode op, Value a, Value b);

Span makeSpan(Emitter &e, const Object &start, const Object &size, const Object &stop);
/// `span + offset` or `span - offset`.
Span shift(Emitter &e, const Span &span, Opcode op, Value offset);
/// `span.stop`
Value stopOf(Emitter &e, const Span &span);
/// `span.valid`
Tile validOf(Emitter &e, const Span &span);

Range makeRange(Emitter &e, ArrayRef<Object> bounds, const Object &stages);
Range makeTiles(Emitter &e, ArrayRef<Object> bounds, const Object &stages);
/// The axes of a grid, each as a range.
Tuple makeAxes(Emitter &e, ArrayRef<Object> axes);
Object reverse(Emitter &e, const Object &sequence);

/// How many items a range has. Below 1 it has none. Where no `i64` can count them, it is at least
/// 2^62, which no loop gets to the end of.
Value lengthOf(Emitter &e, const Range &range);
/// The value, or the start of the span, at a position in a range.
Value valueAt(Emitter &e, const Range &range, Value position);
/// What a loop's variable is when its range has reached `value`.
Object itemOf(Emitter &e, const Range &range, Value value);

/// The items of a tuple, or of a range with constant bounds.
Tuple unroll(Emitter &e, const Object &sequence);
Tuple enumerate(Emitter &e, const Object &sequence);
/// Of tuples, Python's `zip`; of indices, a `Zip`.
Object zip(Emitter &e, const Tuple &operands);

} // namespace kiln::frontend
