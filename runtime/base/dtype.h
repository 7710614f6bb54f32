#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace kiln {

/// The element types of the language. A `Bool` takes one byte in memory.
enum class DType : uint8_t {
  Bool,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  F16,
  BF16,
  F32,
  F64,
  E4M3,
  E5M2,
  /// A power of two, with no sign and no zero: the scale of a block in the MX formats.
  E8M0
};

inline constexpr std::array<std::string_view, 16> dtypeNames = {
    "bool", "i8",  "i16",  "i32", "i64", "u8",   "u16",  "u32",
    "u64",  "f16", "bf16", "f32", "f64", "e4m3", "e5m2", "e8m0"};

constexpr std::string_view nameOf(DType type) { return dtypeNames[static_cast<size_t>(type)]; }

constexpr std::optional<DType> parseDType(std::string_view name) {
  for (size_t i = 0; i < dtypeNames.size(); ++i)
    if (dtypeNames[i] == name)
      return static_cast<DType>(i);
  return std::nullopt;
}

constexpr int bytesOf(DType type) {
  constexpr std::array<int, 16> bytes = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 1, 1, 1};
  return bytes[static_cast<size_t>(type)];
}

constexpr bool isFloat(DType type) { return type >= DType::F16; }
constexpr bool isFp8(DType type) { return type >= DType::E4M3; }
constexpr bool isSigned(DType type) { return type >= DType::I8 && type <= DType::I64; }
constexpr bool isUnsigned(DType type) { return type >= DType::U8 && type <= DType::U64; }
constexpr bool isInteger(DType type) { return isSigned(type) || isUnsigned(type); }

} // namespace kiln
