// PTX's float formats and rounding modes.
#pragma once

#include <bit>
#include <cstdint>

namespace kiln::sim {

enum class Format : uint8_t { Integer, F16, BF16, TF32, F32, F64, E4M3, E5M2 };

/// In the order of `.rn`, `.rz`, `.rm`, `.rp` and `.rna`.
enum class Rounding : uint8_t { Nearest, Zero, Down, Up, NearestAway };

/// The exact value of the low bits of `bits`, in any format but `F64`.
inline float widen(uint64_t bits, Format format) {
  const auto asFloat = [](uint64_t word) { return std::bit_cast<float>(uint32_t(word)); };
  switch (format) {
  case Format::BF16:
    return asFloat(bits << 16);
  case Format::TF32:
    return asFloat(bits & ~uint64_t{0x1fff});
  case Format::E5M2:
    bits <<= 8;
    [[fallthrough]];
  case Format::F16: {
    const uint64_t moved = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
    return (bits & 0x7c00) == 0x7c00 ? asFloat(moved | 0x7f800000) : asFloat(moved) * 0x1p112f;
  }
  case Format::E4M3:
    if ((bits & 0x7f) == 0x7f)
      return asFloat(0x7fffffff);
    return asFloat((bits & 0x80) << 24 | (bits & 0x7f) << 20) * 0x1p120f;
  default:
    return asFloat(bits);
  }
}

inline double valueOf(uint64_t bits, Format format) {
  return format == Format::F64 ? std::bit_cast<double>(bits) : widen(bits, format);
}

/// Rounds once. NaN becomes the hardware's one NaN, and with `finite` nothing becomes infinite.
uint64_t encode(double value, Format format, Rounding rounding = Rounding::Nearest,
                bool finite = false);
uint64_t encodeInteger(bool negative, uint64_t magnitude, Format format, Rounding rounding);

/// A subnormal number of the format as a zero of its sign.
double flushed(double value, Format format);
/// Clamped to [0, 1], with NaN as zero.
inline double saturated(double value) { return value > 0 ? (value < 1 ? value : 1) : 0; }

} // namespace kiln::sim
