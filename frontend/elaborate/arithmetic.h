// Elementwise operations, with their promotion, broadcasting and folding.
#pragma once

#include "frontend/elaborate/conversions.h"
#include "frontend/padding/elementwise.h"

namespace kiln::frontend {

/// One op on operands that already have its types. It is computed on only the axes along which
/// some operand varies, and broadcast along the others afterwards. `elementwise` adds the padding.
Value computeOnElements(Emitter &e, Arithmetic arithmetic, ArrayRef<Tile> operands);

/// The type in which `op` works on these operands. `name` is how the source spells it.
DType operandType(Emitter &e, Opcode op, StringRef name, ArrayRef<Object> operands);

/// An operand of arithmetic whose result is the float `type`, in at least `f32`.
Tile widened(Emitter &e, const Object &operand, DType type);

/// An operation on any numbers, tiles or spans. On numbers alone it gives a number.
Object apply(Emitter &e, Opcode op, StringRef name, ArrayRef<Object> operands);

Object where(Emitter &e, const Object &condition, const Object &a, const Object &b);

/// `~x`
Object invert(Emitter &e, const Object &x);

/// The two 4-bit numbers in each byte, side by side along the last axis.
Tile unpack(Emitter &e, const Object &bytes, const Object &format, DType type);

} // namespace kiln::frontend
