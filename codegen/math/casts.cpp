// Conversions between element types, each rounding once.
#include "codegen/math/arithmetic.h"

#include <fmt/format.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

using namespace mlir;

namespace kiln::codegen {
namespace {

struct Fp8 {
  explicit Fp8(DType type)
      : mantissa(type == DType::E4M3 ? 3 : 2), bias(type == DType::E4M3 ? 7 : 15),
        largest(type == DType::E4M3 ? 448 : 57344) {}
  int mantissa, bias;
  double largest;
};

/// For cards with no instruction for it.
Vals halvesOfE4M3(ArrayRef<Val> pair) {
  Builder &b = *pair[0].builder;
  const auto type = VectorType::get(2, b.f16);
  const Val bytes = b.resize(b.cast(Cast::Bits, b.vector(pair), b.i16), b.i32);
  const Val high = b.purePtx("prmt.b32 $, $, 0, 0x1404;", b.i32, bytes);
  const Val signs = b.int32(static_cast<int32_t>(0x80008000)), magnitudes = high & 0x7f007f00;
  // Only NaN's code carries into the sign, and that bit then completes the exponent of a NaN.
  const Val fields = (magnitudes | ((magnitudes + 0x01000100) & signs)) >> 1;
  // With its fields moved into place, the value is short by the difference of the biases.
  const Val bias = b.real(b.f16, 256);
  return b.elements(b.binary(Binary::FMul, b.cast(Cast::Bits, (high & signs) | fields, type),
                             b.vector({bias, bias})));
}

/// For cards with no instruction for it.
Val fp8OfSingle(Val value, Fp8 format) {
  Builder &b = *value.builder;
  auto bitsOf = [&](Val real) { return b.cast(Cast::Bits, real, b.i32); };
  const Val magnitude =
      b.intrinsic("minnum", {b.intrinsic("fabs", value), b.real(b.f32, format.largest)});
  const int dropped = 23 - format.mantissa;
  const Val bits = bitsOf(magnitude), odd = (bits >> dropped) & 1;
  const Val normal = ((bits + ((1 << (dropped - 1)) - 1) + odd) >> dropped) -
                     ((127 - format.bias) << format.mantissa);
  // Adding a number whose last place is the format's least value rounds to a multiple of that.
  const Val shifter = b.real(b.f32, std::ldexp(1.0, dropped + 1 - format.bias));
  const Val subnormal = bitsOf(b.binary(Binary::FAdd, magnitude, shifter)) - bitsOf(shifter);
  const Val code = b.select(bits < ((128 - format.bias) << 23), subnormal, normal) |
                   ((bitsOf(value) >> 24) & 0x80);
  return b.resize(b.select(b.compare(Compare::FNe, value, value), b.int32(0x7f), code), b.i8);
}

/// `e8m0` is the exponent of an `f32`, but for its least code, 2^-127, and its greatest, NaN.
Val singleOfScale(Val byte) {
  Builder &b = *byte.builder;
  const Val code = b.resize(byte, b.i32), half = b.int32(1 << 22);
  return b.cast(Cast::Bits,
                b.select(code == 0xff, b.int32(INT32_MAX), b.intrinsic("umax", {code << 23, half})),
                b.f32);
}

Val scaleOfSingle(Val value) {
  Builder &b = *value.builder;
  const Val magnitude = b.cast(Cast::Bits, value, b.i32) & INT32_MAX;
  const Val nearest = b.intrinsic("umin", {(magnitude + (1 << 22)) >> 23, b.int32(0xfe)});
  // The tie between the two least codes is a subnormal `f32`.
  const Val code = b.select(magnitude < 3 << 21, b.int32(0), nearest);
  return b.resize(b.select(b.compare(Compare::FNe, value, value), b.int32(0xff), code), b.i8);
}

/// A value as the `f32` that rounds to any narrower float as the value itself would: cut towards
/// zero, with its last bit set if anything was lost.
Val roundedToOdd(Val value, DType type) {
  Builder &b = *value.builder;
  const std::string name =
      type == DType::F64 ? "f64" : fmt::format("{}{}", isSigned(type) ? 's' : 'u', value.width());
  const Val cut = b.purePtx(fmt::format("cvt.rz.f32.{} $, $;", name), b.f32, value);
  const Val lost =
      type == DType::F64
          ? b.compare(Compare::FNe, b.cast(Cast::FExt, cut, b.f64), value)
          : b.purePtx(fmt::format("cvt.rzi.{}.f32 $, $;", name), value.type(), cut) != value;
  return b.cast(Cast::Bits, b.cast(Cast::Bits, cut, b.i32) | b.resize(lost, b.i32), b.f32);
}

/// The instruction saturates, and up to 32 bits turns NaN into zero, for which LLVM would add five
/// more. It also rounds in any direction, and so takes the place of a rounding just before it.
Val integerOfSingle(Val value, DType to) {
  Builder &b = *value.builder;
  constexpr std::array<std::pair<const char *, const char *>, 3> roundings = {
      {{"llvm.roundeven", "rni"}, {"llvm.floor", "rmi"}, {"llvm.ceil", "rpi"}}};
  StringRef mode = "rzi";
  if (auto call = value.value.getDefiningOp<LLVM::CallIntrinsicOp>())
    for (const auto &[name, own] : roundings)
      if (call.getIntrin() == name)
        std::tie(mode, value) = std::pair(own, b.wrap(call.getArgs()[0]));
  const std::string text =
      fmt::format("cvt.{}.{}{}.f32 $, $;", mode.str(), isSigned(to) ? 's' : 'u', 8 * bytesOf(to));
  if (bytesOf(to) <= 4)
    return b.resize(b.purePtx(text, b.i32, value), b.typeOf(to));
  return b.select(b.compare(Compare::FEq, value, value), b.purePtx(text, b.i64, value),
                  b.constant(b.i64, 0));
}

/// Between types that LLVM converts directly.
Val direct(Val value, DType from, DType to) {
  Builder &b = *value.builder;
  const Type type = b.typeOf(to);
  if (isFloat(from) && isFloat(to))
    return b.cast(bytesOf(to) < bytesOf(from) ? Cast::FTrunc : Cast::FExt, value, type);
  if (from == DType::F32)
    return integerOfSingle(value, to);
  if (isFloat(from))
    return b.intrinsic(isSigned(to) ? "fptosi.sat" : "fptoui.sat", value, type);
  if (isFloat(to))
    return b.cast(isSigned(from) ? Cast::FromSigned : Cast::FromUnsigned, value, type);
  return b.resize(value, type, isSigned(from));
}

/// The high `bf16` of a word needs only a mask, where ptxas would move it down and up again.
Val singleOfHalf(Val half) {
  Builder &b = *half.builder;
  auto element = half.value.getDefiningOp<LLVM::ExtractElementOp>();
  auto word = element ? element.getVector().getDefiningOp<LLVM::BitcastOp>() : nullptr;
  if (half.type() == b.bf16 && word && word.getArg().getType() == b.i32 &&
      b.wrap(element.getPosition()).constant() == 1)
    return b.cast(Cast::Bits, b.wrap(word.getArg()) & ~int64_t{0xffff}, b.f32);
  return b.cast(Cast::FExt, half, b.f32);
}

Vals widenPair(ArrayRef<Val> pair, DType from, const Card &card) {
  Builder &b = *pair[0].builder;
  if (from == DType::E8M0)
    return {singleOfScale(pair[0]), singleOfScale(pair[1])};
  Vals halves(pair);
  if (from == DType::E4M3 && card.fp8Conversions) {
    const Val packed =
        b.purePtx("cvt.rn.f16x2.e4m3x2 $, $;", b.i32, b.cast(Cast::Bits, b.vector(pair), b.i16));
    halves = b.elements(b.cast(Cast::Bits, packed, VectorType::get(2, b.f16)));
  } else if (from == DType::E4M3) {
    halves = halvesOfE4M3(pair);
  } else if (from == DType::E5M2) {
    for (Val &half : halves)
      half = b.cast(Cast::Bits, b.resize(half, b.i16) << 8, b.f16);
  }
  return {singleOfHalf(halves[0]), singleOfHalf(halves[1])};
}

Vals narrowPair(ArrayRef<Val> pair, DType to, const Card &card) {
  Builder &b = *pair[0].builder;
  const auto type = VectorType::get(2, b.typeOf(to));
  if (!isFp8(to))
    return b.elements(b.cast(Cast::FTrunc, b.vector(pair), type));
  if (to == DType::E8M0)
    return {scaleOfSingle(pair[0]), scaleOfSingle(pair[1])};
  if (!card.fp8Conversions)
    return {fp8OfSingle(pair[0], Fp8(to)), fp8OfSingle(pair[1], Fp8(to))};
  const Val packed = b.purePtx(fmt::format("cvt.rn.satfinite.{}x2.f32 $, $, $;", nameOf(to)), b.i16,
                               {pair[1], pair[0]});
  return b.elements(b.cast(Cast::Bits, packed, type));
}

Vals inPairs(ArrayRef<Val> values, function_ref<Vals(ArrayRef<Val>)> convert) {
  Vals results;
  for (size_t i = 0; i < values.size(); i += 2)
    results.append(convert({values[i], values[std::min(i + 1, values.size() - 1)]}));
  results.truncate(values.size());
  return results;
}

} // namespace

Vals emitCasts(ArrayRef<Val> values, DType from, DType to, const Card &card) {
  auto isNarrow = [](DType type) { return isFloat(type) && bytesOf(type) < 4; };
  Vals current(values);
  if (from == to)
    return current;
  if (isNarrow(from)) {
    current = inPairs(current, [&](ArrayRef<Val> pair) { return widenPair(pair, from, card); });
    from = DType::F32;
  }
  const bool roundsTwice = isNarrow(to) && from != DType::F32 && bytesOf(from) >= 4;
  for (Val &value : current)
    value = roundsTwice ? roundedToOdd(value, from)
                        : direct(value, from, isNarrow(to) ? DType::F32 : to);
  if (!isNarrow(to))
    return current;
  return inPairs(current, [&](ArrayRef<Val> pair) { return narrowPair(pair, to, card); });
}

} // namespace kiln::codegen
