// `tanh` on `f32`, within 2 ulps. Small arguments, such as capped scores, need only a polynomial,
// so a warp skips the special-function unit when all of its are small.
#include "codegen/math/arithmetic.h"

#include <numbers>

using namespace mlir;

namespace kiln::codegen {
namespace {

constexpr double smallBelow = 0.625;
/// Fewer values than this do not repay the test.
constexpr size_t worthTesting = 8;

Val fma(Val a, Val b, Val c) { return a.builder->intrinsic("fma", {a, b, c}); }

Val isSmall(Val magnitude) {
  Builder &b = *magnitude.builder;
  return b.compare(Compare::FLt, magnitude, b.real(b.f32, smallBelow));
}

/// `x` times a minimax polynomial in its square.
Val polynomial(Val x, Val square) {
  Builder &b = *x.builder;
  Val sum = b.real(b.f32, -0.0057049864);
  for (const double coefficient : {0.0206390861, -0.0537397154, 0.133314416, -0.333332807, 1.0})
    sum = fma(sum, square, b.real(b.f32, coefficient));
  return b.binary(Binary::FMul, x, sum);
}

Val ofSmall(Val x) { return polynomial(x, x.builder->binary(Binary::FMul, x, x)); }

/// Beyond the polynomial, `1 - 2 / (exp(2 |x|) + 1)` with the sign of `x`.
Val ofAny(Val x) {
  Builder &b = *x.builder;
  const Val magnitude = b.intrinsic("fabs", x), one = b.real(b.f32, 1);
  const Val power =
      b.intrinsic("nvvm.ex2.approx.ftz",
                  b.binary(Binary::FMul, magnitude, b.real(b.f32, 2 * std::numbers::log2e)));
  const Val inverse =
      b.purePtx("rcp.approx.ftz.f32 $, $;", b.f32, b.binary(Binary::FAdd, power, one));
  // Squaring in another way keeps all the squares from being hoisted out of both forms at once.
  return b.select(isSmall(magnitude), polynomial(x, fma(x, x, b.real(b.f32, 0))),
                  b.intrinsic("copysign", {fma(inverse, b.real(b.f32, -2), one), x}));
}

} // namespace

Vals emitTanh(ArrayRef<Val> values) {
  Builder &b = *values[0].builder;
  auto all = [&](Val (*tanh)(Val)) { return llvm::map_to_vector(values, tanh); };
  if (values.size() < worthTesting)
    return all(ofAny);
  // A NaN is left out of the greatest, and comes out of either form.
  Vals greatest(2, b.real(b.f32, 0));
  for (auto [index, value] : llvm::enumerate(values))
    greatest[index % 2] = b.intrinsic("maxnum", {greatest[index % 2], b.intrinsic("fabs", value)});
  const Val small = b.ptx("vote.sync.all.pred $, $, -1;",
                          {b.result(b.i1), isSmall(b.intrinsic("maxnum", greatest))})[0];
  return b.ifElse(small, [&] { return all(ofSmall); }, [&] { return all(ofAny); });
}

} // namespace kiln::codegen
