#include "runtime/simulator/floats.h"

#include "runtime/simulator/lanes.h"

#include <algorithm>
#include <cmath>

namespace kiln::sim {
namespace {

struct Fields {
  int exponent;
  int mantissa;
  /// Unused bits below the mantissa.
  int padding = 0;

  int lowestExponent() const { return 2 - (1 << (exponent - 1)); }
  uint64_t sign() const { return uint64_t{1} << (exponent + mantissa); }
  uint64_t infinity() const { return lowBits(exponent) << mantissa; }
};

Fields fieldsOf(Format format) {
  constexpr std::array<Fields, 8> fields = {
      {{}, {5, 10}, {8, 7}, {8, 10, 13}, {8, 23}, {11, 52}, {4, 3}, {5, 2}}};
  return fields[static_cast<size_t>(format)];
}

uint64_t largestFinite(Format format) {
  return format == Format::E4M3 ? 0x7e : fieldsOf(format).infinity() - 1;
}

bool truncates(Rounding rounding, bool negative) {
  return rounding == Rounding::Zero || rounding == (negative ? Rounding::Up : Rounding::Down);
}

/// `significand / 2^dropped` as an integer.
uint64_t roundOff(uint64_t significand, int dropped, Rounding rounding, bool negative) {
  using Wide = unsigned __int128;
  const Wide unit = Wide{1} << std::min(dropped, 66), rest = significand & (unit - 1);
  const uint64_t kept = dropped < 64 ? significand >> dropped : 0;
  if (rest == 0 || truncates(rounding, negative))
    return kept;
  if (rounding == Rounding::Nearest)
    return kept + (2 * rest + (kept & 1) > unit);
  return kept + (rounding != Rounding::NearestAway || 2 * rest >= unit);
}

/// Encodes `significand * 2^scale`.
uint64_t encodeScaled(bool negative, uint64_t significand, int scale, Format format,
                      Rounding rounding, bool finite) {
  const Fields fields = fieldsOf(format);
  uint64_t magnitude = 0;
  if (significand) {
    const int leading = scale + static_cast<int>(std::bit_width(significand)) - 1;
    const int exponent = std::max(leading, fields.lowestExponent());
    const int dropped = exponent - fields.mantissa - scale;
    magnitude =
        dropped > 0 ? roundOff(significand, dropped, rounding, negative) : significand << -dropped;
    magnitude += static_cast<uint64_t>(exponent - fields.lowestExponent()) << fields.mantissa;
    const bool mayOverflow = !finite && !truncates(rounding, negative);
    magnitude = std::min(magnitude, largestFinite(format) + mayOverflow);
  }
  return (negative ? fields.sign() | magnitude : magnitude) << fields.padding;
}

} // namespace

uint64_t encode(double value, Format format, Rounding rounding, bool finite) {
  const auto bits = std::bit_cast<uint64_t>(value);
  if (format == Format::F64)
    return bits;
  const Fields fields = fieldsOf(format);
  if (std::isnan(value))
    return (fields.sign() - 1) << fields.padding;
  if (std::isinf(value))
    rounding = Rounding::Nearest;
  const int exponent = static_cast<int>(bits >> 52 & 0x7ff);
  const uint64_t significand = (bits & lowBits(52)) | uint64_t{exponent != 0} << 52;
  return encodeScaled(bits >> 63, significand, std::max(exponent, 1) - 1075, format, rounding,
                      finite);
}

uint64_t encodeInteger(bool negative, uint64_t magnitude, Format format, Rounding rounding) {
  return encodeScaled(negative, magnitude, 0, format, rounding, false);
}

double flushed(double value, Format format) {
  const auto smallest =
      std::bit_cast<double>(static_cast<uint64_t>(1023 + fieldsOf(format).lowestExponent()) << 52);
  return std::abs(value) < smallest ? std::copysign(0.0, value) : value;
}

} // namespace kiln::sim
