// Tensor maps, and the bytes that a TMA copy moves.
#pragma once

#include "runtime/base/device.h"

#include <optional>
#include <vector>

namespace kiln::sim {

/// Where a swizzle of 32, 64 or 128 bytes (or none) puts a shared address.
constexpr uint32_t swizzled(uint32_t address, uint32_t swizzle) {
  return swizzle ? address ^ (address >> 3 & (swizzle - 16)) : address;
}

/// Sixteen bytes of shared memory, the first `valid` of which lie within the tensor.
struct Chunk {
  uint32_t shared;
  uint32_t valid;
  uint64_t global;
};

/// What the 128 bytes of a map hold on this device.
struct TiledMap {
  /// Fails where `cuTensorMapEncodeTiled` would.
  static void encode(const MapLayout &layout, TensorMap &map);
  static std::optional<TiledMap> decode(const uint8_t *bytes);

  /// The box whose first element is at `start`, laid out from the shared address `base`.
  std::vector<Chunk> chunks(std::span<const int32_t> start, uint32_t base) const;

  uint64_t mark;
  uint64_t address;
  std::array<uint64_t, 5> extents;
  /// In bytes, the first being the size of an element.
  std::array<uint64_t, 5> strides;
  /// The elements that are moved along each axis.
  std::array<uint16_t, 5> box;
  uint16_t rowStep;
  uint16_t rank;
  uint16_t swizzle;
  DType type;
};

} // namespace kiln::sim
