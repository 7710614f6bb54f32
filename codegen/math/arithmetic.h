// The language's scalar operations, as runtime/base/numbers.h defines them, on registers.
#pragma once

#include "codegen/ptx/builder.h"
#include "runtime/base/variant.h"

namespace kiln::codegen {

Val emitArithmetic(Arithmetic op, llvm::ArrayRef<Val> operands, const Card &card);

/// Casts many values at once, since the hardware converts two at a time.
Vals emitCasts(llvm::ArrayRef<Val> values, DType from, DType to, const Card &card);

/// Whether the hardware does an operation on two 16-bit floats at once.
bool worksOnPairs(Arithmetic op);
/// Such an operation on each of many lists of operands, neighbours together.
Vals emitOnPairs(Arithmetic op, llvm::ArrayRef<Vals> operands);

/// Many `f32` quotients at once. If they are many, the whole warp must be here.
Vals emitDivisions(llvm::ArrayRef<Val> dividends, llvm::ArrayRef<Val> divisors);

/// `//` or `%` of many integers of 32 bits or more by one divisor.
Vals emitIntegerDivisions(Arithmetic op, llvm::ArrayRef<Val> dividends, Val divisor,
                          const Card &card);

/// Many `f32` values to one power.
Vals emitPowers(llvm::ArrayRef<Val> bases, Val exponent);

/// `log` of many `f32` values at once. If they are many, the whole warp must be here.
Vals emitLogarithms(llvm::ArrayRef<Val> values);

/// `tanh` of many `f32` values at once. If they are many, the whole warp must be here.
Vals emitTanh(llvm::ArrayRef<Val> values);

/// Whether the special-function unit has an instruction for an operation, and the results of that
/// instruction on each of many lists of operands.
bool hasApproximation(Arithmetic op);
Vals emitApproximations(Opcode op, llvm::ArrayRef<Vals> operands);

/// As `sched.exp`, element by element. The whole warp must be here.
Vals emitShiftedPowers(llvm::ArrayRef<Val> sources, llvm::ArrayRef<Vals> scales,
                       llvm::ArrayRef<Val> offsets, llvm::ArrayRef<Val> factors,
                       bool offsetsComeEarly);

} // namespace kiln::codegen
