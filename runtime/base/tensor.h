// Views of tensors in a device's memory, and tensors that own host memory.
#pragma once

#include "runtime/base/inline_vector.h"
#include "runtime/base/numbers.h"

#include <cstddef>
#include <cstring>
#include <memory>
#include <string>

namespace kiln {

inline constexpr size_t maxRank = 8;

/// The extents or the strides of a tensor.
using Dims = InlineVector<int64_t, maxRank>;

/// The addresses from `begin` up to `end`.
struct ByteRange {
  std::byte *begin = nullptr;
  std::byte *end = nullptr;

  size_t size() const { return end - begin; }
  bool intersects(ByteRange other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }
};

/// A view that owns nothing.
struct Tensor {
  /// The element whose indices are all zero.
  std::byte *data = nullptr;
  DType type{};
  Dims shape;
  /// In elements. They may be zero or negative.
  Dims strides;
  /// Just allocated, and not yet cleared: reading an element before writing it is a fault.
  bool fresh = false;

  static Tensor rowMajor(void *data, DType type, const Dims &shape);

  size_t rank() const { return shape.size(); }
  int64_t elements() const;
  /// From the first byte of the lowest element to the last of the highest; nothing if it is empty.
  ByteRange range() const;

  bool operator==(const Tensor &) const = default;
};

/// The size of a row-major tensor. Fails if an extent is negative or the size overflows.
size_t bytesOf(DType type, std::span<const int64_t> shape);

/// As in `bf16[128, 64]`.
std::string describe(DType type, std::span<const int64_t> shape);

/// The element at an address in host memory.
inline Bits loadBits(const std::byte *address, DType type) {
  Bits bits = 0;
  std::memcpy(&bits, address, bytesOf(type));
  return bits;
}

inline void storeBits(std::byte *address, DType type, Bits bits) {
  std::memcpy(address, &bits, bytesOf(type));
}

/// A row-major tensor that owns its host memory, which starts as zeros, aligned to 256 bytes.
class HostTensor {
public:
  HostTensor(DType type, const Dims &shape);

  const Tensor &view() const { return tensor; }
  std::span<std::byte> bytes() const { return {tensor.data, tensor.range().size()}; }
  Bits at(int64_t index) const {
    return loadBits(tensor.data + index * bytesOf(tensor.type), tensor.type);
  }
  void set(int64_t index, Bits bits) {
    storeBits(tensor.data + index * bytesOf(tensor.type), tensor.type, bits);
  }

private:
  std::unique_ptr<void, void (*)(void *)> memory;
  Tensor tensor;
};

} // namespace kiln
