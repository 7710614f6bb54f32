// `//` and `%` of many integers by one divisor that is not a constant, as in taking a flat index
// apart. The hardware has no such division. Where no operand is negative or wide, which a
// thread tests once for all, one reciprocal makes each quotient a product and a correction.
#include "codegen/math/arithmetic.h"

using namespace mlir;

namespace kiln::codegen {

Vals emitIntegerDivisions(Arithmetic op, ArrayRef<Val> dividends, Val divisor, const Card &card) {
  Builder &b = *divisor.builder;
  Val together = divisor | (divisor - 1);
  for (const Val dividend : op.type == DType::U32 ? ArrayRef<Val>() : dividends)
    together = together | dividend;
  const Val by = b.intrinsic("umax", {b.resize(divisor, b.i32), b.int32(1)});
  const Val reciprocal = b.binary(Binary::UDiv, b.int32(-1), by);
  auto quickly = [&](Val dividend) {
    const Val whole = b.resize(dividend, b.i32);
    // The reciprocal is short by at most 2^-32, so this is the quotient or one less.
    const Val guess = b.purePtx("mul.hi.u32 $, $, $;", b.i32, {whole, reciprocal});
    const Val rest = whole - guess * by, isRight = below(rest, by);
    return b.resize(op.op == Opcode::Mod ? b.select(isRight, rest, rest - by)
                                         : b.select(isRight, guess, guess + 1),
                    dividend.type());
  };
  auto slowly = [&](Val dividend) { return emitArithmetic(op, {dividend, divisor}, card); };
  return b.ifElse((together >> 31) == 0, [&] { return llvm::map_to_vector(dividends, quickly); },
                  [&] { return llvm::map_to_vector(dividends, slowly); });
}

} // namespace kiln::codegen
