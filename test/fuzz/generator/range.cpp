#include "test/fuzz/generator/range.h"

#include <algorithm>

namespace kiln::fuzz {
namespace {

struct Precision {
  /// `exactUpTo`. For `f32` it leaves the two bits that tensor cores need to align their terms.
  double steps;
  /// The relative error of one operation. For `f32` and `f64` it also covers a long sum in any
  /// order and the approximations of the math functions.
  double epsilon;
  double smallestNormal, largest;
};

Precision precisionOf(DType type) {
  switch (type) {
  case DType::E4M3:
    return {0x1p4, 0x1p-3, 0x1p-6, 448};
  case DType::E5M2:
    return {0x1p3, 0x1p-2, 0x1p-14, 57344};
  case DType::F16:
    return {0x1p11, 0x1p-9, 0x1p-14, 60000};
  case DType::BF16:
    return {0x1p8, 0x1p-6, 0x1p-100, 0x1p100};
  case DType::F32:
    return {0x1p22, 0x1p-14, 0x1p-100, 0x1p100};
  default:
    return {0x1p50, 0x1p-40, 0x1p-100, 0x1p100};
  }
}

bool fits(Range value, Precision precision) {
  return value.isExact() &&
         value.bound <= std::min(value.grain * precision.steps, precision.largest) &&
         value.grain >= precision.smallestNormal;
}

} // namespace

Range either(Range a, Range b) {
  return {std::max(a.bound, b.bound), std::min(a.grain, b.grain), std::max(a.error, b.error)};
}

Range operator+(Range a, Range b) {
  return {a.bound + b.bound, std::min(a.grain, b.grain), a.error + b.error};
}

Range operator*(Range a, Range b) {
  if (a.isWild() || b.isWild())
    return {};
  return {a.bound * b.bound, a.grain * b.grain,
          a.bound * b.error + b.bound * a.error + a.error * b.error};
}

Range sumOf(Range term, double count) {
  return {term.bound * count, term.grain, term.error * count};
}

double exactUpTo(DType type) { return precisionOf(type).steps; }

std::optional<Range> computedIn(DType type, Range real) {
  if (!isFloat(type))
    return Range{};
  const Precision precision = precisionOf(type);
  if (fits(real, precision))
    return real;
  real.error += (real.bound + real.error) * precision.epsilon + precision.smallestNormal;
  if (real.bound + real.error > precision.largest || real.error > real.bound / 16)
    return std::nullopt;
  return real;
}

std::optional<Range> convertedTo(DType type, Range value) {
  if (!value.isExact())
    return isFloat(type) ? computedIn(type, value) : std::nullopt;
  if (type == DType::Bool)
    return Range{1};
  if (!isFloat(type))
    return isSigned(type) && value.bound <= INT8_MAX ? Range{std::ceil(value.bound)} : Range{};
  // A cast rounds the same everywhere, and only ever to a multiple of the grain.
  const Precision precision = precisionOf(type);
  if (!fits(value, precision))
    value.bound += value.bound * precision.epsilon + precision.smallestNormal;
  return value.bound <= precision.largest ? value : Range{};
}

} // namespace kiln::fuzz
