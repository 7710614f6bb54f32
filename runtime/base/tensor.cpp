#include "runtime/base/tensor.h"

#include "runtime/base/error.h"

#include <fmt/ranges.h>

#include <cstdlib>

namespace kiln {

Tensor Tensor::rowMajor(void *data, DType type, const Dims &shape) {
  Tensor tensor{static_cast<std::byte *>(data), type, shape, shape};
  // Unsigned, as the other extents of an empty tensor may have any product.
  uint64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    tensor.strides[axis] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return tensor;
}

int64_t Tensor::elements() const {
  uint64_t count = 1;
  for (const int64_t extent : shape)
    count *= extent;
  return static_cast<int64_t>(count);
}

ByteRange Tensor::range() const {
  if (std::ranges::count(shape, 0))
    return {data, data};
  int64_t lowest = 0, highest = 0;
  for (size_t axis = 0; axis < rank(); ++axis)
    (strides[axis] < 0 ? lowest : highest) += (shape[axis] - 1) * strides[axis];
  return {data + lowest * bytesOf(type), data + (highest + 1) * bytesOf(type)};
}

size_t bytesOf(DType type, std::span<const int64_t> shape) {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; }))
    fail("{} has a negative extent", describe(type, shape));
  if (std::ranges::count(shape, 0))
    return 0;
  int64_t bytes = bytesOf(type);
  for (const int64_t extent : shape)
    if (__builtin_mul_overflow(bytes, extent, &bytes))
      fail("{} is too large for any memory", describe(type, shape));
  return bytes;
}

std::string describe(DType type, std::span<const int64_t> shape) {
  return fmt::format("{}[{}]", nameOf(type), fmt::join(shape, ", "));
}

HostTensor::HostTensor(DType type, const Dims &shape) : memory(nullptr, std::free) {
  // `calloc` leaves large blocks untouched until they are used, which `aligned_alloc` and
  // `memset` would not.
  constexpr size_t alignment = 256;
  const size_t bytes = bytesOf(type, shape);
  size_t space = bytes + alignment;
  memory.reset(std::calloc(space, 1));
  if (!memory)
    fail("out of host memory for {}, which takes {} bytes", describe(type, shape), bytes);
  void *start = memory.get();
  tensor = Tensor::rowMajor(std::align(alignment, bytes, start, space), type, shape);
}

} // namespace kiln
