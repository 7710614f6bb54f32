// The language's scalar operations, as runtime/base/numbers.h defines them, on registers.
#pragma once

#include "codegen/ptx/builder.h"
#include "runtime/base/variant.h"

namespace kiln::codegen {

Val emitArithmetic(Arithmetic op, llvm::ArrayRef<Val> operands, Target target);

/// Casts many values at once, since the hardware converts two at a time.
Vals emitCasts(llvm::ArrayRef<Val> values, DType from, DType to, Target target);

/// Whether the hardware does an operation on two 16-bit floats at once.
bool worksOnPairs(Arithmetic op);
/// Such an operation on each of many lists of operands, neighbours together.
Vals emitOnPairs(Arithmetic op, llvm::ArrayRef<Vals> operands);

/// Many `f32` quotients at once. If they are many, the whole warp must be here.
Vals emitDivisions(llvm::ArrayRef<Val> dividends, llvm::ArrayRef<Val> divisors);

/// `tanh` of many `f32` values at once. If they are many, the whole warp must be here.
Vals emitTanh(llvm::ArrayRef<Val> values);

} // namespace kiln::codegen
