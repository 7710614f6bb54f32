#include "codegen/math/arithmetic.h"

using namespace mlir;

namespace kiln::codegen {
namespace {

Val divide(Opcode op, bool isSigned, Val a, Val b) {
  Builder &builder = *a.builder;
  const Val zero = a.like(0);
  // The two divisors on which the hardware's result is not defined are dealt with apart.
  const Val byZero = b == 0, negates = isSigned ? b == -1 : builder.boolean(false);
  const Val safe = builder.select(byZero | negates, a.like(1), b);
  const Val rest = builder.binary(isSigned ? Binary::SRem : Binary::URem, a, safe);
  const Val negative = isSigned ? (rest ^ b) < 0 : builder.boolean(false);
  const Val inexact = rest != 0, roundedUp = inexact & negative;
  if (op == Opcode::Mod)
    return builder.select(roundedUp, rest + b, rest);
  Val quotient = builder.binary(isSigned ? Binary::SDiv : Binary::UDiv, a, safe);
  quotient = op == Opcode::FloorDiv ? quotient - builder.resize(roundedUp, a.type())
                                    : quotient + builder.resize(inexact ^ roundedUp, a.type());
  return builder.select(byZero, zero, builder.select(negates, zero - a, quotient));
}

/// The member of a run of comparisons, which starts with `Lt` at `less`.
Compare ordering(Opcode op, Compare less) {
  return static_cast<Compare>(static_cast<int>(less) + static_cast<int>(op) -
                              static_cast<int>(Opcode::Lt));
}

/// A shift that leaves zero once the amount is the width or more. For 64 bits, LLVM 22 would drop
/// the comparison and shift by the amount's low word.
Val shiftOut(Binary op, Val value, Val amount) {
  Builder &b = *value.builder;
  const Val width = amount.like(value.width());
  if (value.width() < 64 || amount.constant())
    return b.select(below(amount, width), b.binary(op, value, amount), value.like(0));
  return b.purePtx(op == Binary::Shl ? "shl.b64 $, $, $;" : "shr.u64 $, $, $;", b.i64,
                   {value, b.resize(b.intrinsic("umin", {amount, width}), b.i32)});
}

Val integer(Opcode op, bool isSigned, Val a, Val b) {
  Builder &builder = *a.builder;
  const int64_t width = a.width();
  switch (op) {
  case Opcode::Add:
    return a + b;
  case Opcode::Sub:
    return a - b;
  case Opcode::Mul:
    return a * b;
  case Opcode::FloorDiv:
  case Opcode::CeilDiv:
  case Opcode::Mod:
    return divide(op, isSigned, a, b);
  case Opcode::Min:
    return builder.intrinsic(isSigned ? "smin" : "umin", {a, b});
  case Opcode::Max:
    return builder.intrinsic(isSigned ? "smax" : "umax", {a, b});
  case Opcode::And:
    return a & b;
  case Opcode::Or:
    return a | b;
  case Opcode::Xor:
    return a ^ b;
  case Opcode::Shl:
    return shiftOut(Binary::Shl, a, b);
  case Opcode::Shr:
    if (isSigned)
      return builder.binary(Binary::AShr, a, builder.intrinsic("umin", {b, b.like(width - 1)}));
    return shiftOut(Binary::LShr, a, b);
  case Opcode::Eq:
    return a == b;
  case Opcode::Ne:
    return a != b;
  case Opcode::Abs:
    return builder.select(a < 0, a.like(0) - a, a);
  case Opcode::Popcount:
    return builder.intrinsic("ctpop", a);
  case Opcode::NextPow2: {
    const Val zeros = builder.intrinsic("ctlz", {a - 1, builder.boolean(false)});
    return builder.select(a < 2, a.like(1), a.like(1) << (a.like(width) - zeros));
  }
  default:
    return builder.compare(ordering(op, isSigned ? Compare::Lt : Compare::ULt), a, b);
  }
}

/// An operation on `f32` or `f64`.
Val real(Opcode op, ArrayRef<Val> operands) {
  const Val a = operands.front(), b = operands.back();
  Builder &builder = *a.builder;
  auto library = [&](const char *name) {
    return builder.library(std::string("__nv_") + name + (a.width() == 32 ? "f" : ""), operands);
  };
  switch (op) {
  case Opcode::Add:
    return builder.binary(Binary::FAdd, a, b);
  case Opcode::Sub:
    return builder.binary(Binary::FSub, a, b);
  case Opcode::Mul:
    return builder.binary(Binary::FMul, a, b);
  case Opcode::Div:
    return builder.binary(Binary::FDiv, a, b);
  case Opcode::Mod: {
    const Val rest = library("fmod"), zero = a.like(0);
    const Val wrongSign =
        builder.compare(Compare::FLt, rest, zero) ^ builder.compare(Compare::FLt, b, zero);
    return builder.select(builder.compare(Compare::FEq, rest, zero),
                          builder.intrinsic("copysign", {zero, b}),
                          builder.select(wrongSign, builder.binary(Binary::FAdd, rest, b), rest));
  }
  case Opcode::Min:
    return builder.intrinsic("minimum", operands);
  case Opcode::Max:
    return builder.intrinsic("maximum", operands);
  case Opcode::Eq:
    return builder.compare(Compare::FEq, a, b);
  case Opcode::Ne:
    return builder.compare(Compare::FNe, a, b);
  case Opcode::Neg:
    return builder.negate(a);
  case Opcode::Abs:
    return builder.intrinsic("fabs", a);
  case Opcode::Floor:
    return builder.intrinsic("floor", a);
  case Opcode::Ceil:
    return builder.intrinsic("ceil", a);
  case Opcode::Sqrt:
    return builder.intrinsic("sqrt", a);
  case Opcode::Fma:
    return builder.intrinsic("fma", operands);
  case Opcode::Exp2:
    return a.width() == 32 ? builder.intrinsic("nvvm.ex2.approx.ftz", a) : library("exp2");
  case Opcode::Pow:
    return library("pow");
  case Opcode::Rsqrt:
    return library("rsqrt");
  case Opcode::Exp:
    return library("exp");
  case Opcode::Log:
    return library("log");
  case Opcode::Log2:
    return library("log2");
  case Opcode::Tanh:
    return a.width() == 32 ? emitTanh(a)[0] : library("tanh");
  case Opcode::Erf:
    return library("erf");
  case Opcode::Sin:
    return library("sin");
  case Opcode::Cos:
    return library("cos");
  case Opcode::FMin:
    return builder.intrinsic("minnum", operands);
  case Opcode::FMax:
    return builder.intrinsic("maxnum", operands);
  case Opcode::Atan2:
    return library("atan2");
  case Opcode::Round:
    return builder.intrinsic("roundeven", a);
  case Opcode::Trunc:
    return builder.intrinsic("trunc", a);
  case Opcode::Log1p:
    return library("log1p");
  case Opcode::Expm1:
    return library("expm1");
  default:
    return builder.compare(ordering(op, Compare::FLt), a, b);
  }
}

} // namespace

Val emitArithmetic(Arithmetic op, ArrayRef<Val> operands, const Card &card) {
  Builder &builder = *operands[0].builder;
  if (op.op == Opcode::Select)
    return builder.select(operands[0], operands[1], operands[2]);
  if (op.op == Opcode::Bitcast)
    return builder.cast(Cast::Bits, operands[0], builder.typeOf(op.result));
  if (op.op == Opcode::Cast)
    return emitCasts(operands, op.type, op.result, card)[0];
  if (!isFloat(op.type))
    return integer(op.op, isSigned(op.type), operands.front(), operands.back());
  if (bytesOf(op.type) >= 4 || (op.op == Opcode::Fma && !isFp8(op.type)))
    return real(op.op, operands);
  // `f32` has over twice the digits of the narrower floats, so rounding again changes nothing.
  const Val result = real(op.op, emitCasts(operands, op.type, DType::F32, card));
  return op.result == DType::Bool ? result : emitCasts(result, DType::F32, op.type, card)[0];
}

bool worksOnPairs(Arithmetic op) {
  return (op.type == DType::F16 || op.type == DType::BF16) &&
         (op.op <= Opcode::Mul || op.op == Opcode::Fma);
}

Vals emitOnPairs(Arithmetic op, ArrayRef<Vals> operands) {
  Builder &builder = *operands[0][0].builder;
  Vals results;
  for (size_t i = 0; i + 1 < operands.size(); i += 2) {
    Vals pairs;
    for (auto [low, high] : llvm::zip(operands[i], operands[i + 1]))
      pairs.push_back(builder.vector({low, high}));
    results.append(builder.elements(real(op.op, pairs)));
  }
  if (results.size() < operands.size())
    results.push_back(real(op.op, operands.back()));
  return results;
}

} // namespace kiln::codegen
