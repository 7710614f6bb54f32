#include "runtime/base/device.h"

#include "runtime/base/error.h"
#include "runtime/base/hooks.h"

#include <cstdlib>

namespace kiln {

constinit Hooks hooks;

Device::Device() : reported([this] { return allocateReports(); }) {}

std::byte *Device::allocate(size_t bytes, Stream stream) {
  constexpr size_t alignment = 256;
  void *memory = std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
  if (!memory)
    fail("out of host memory for {} bytes", bytes);
  return static_cast<std::byte *>(memory);
}

void Device::release(std::byte *memory, Stream stream) noexcept { std::free(memory); }

void Device::zero(std::byte *memory, size_t bytes, Stream stream) {
  std::fill_n(memory, bytes, std::byte{0});
}

void Device::copy(std::byte *to, const std::byte *from, size_t bytes, Stream stream) {
  std::copy_n(from, bytes, to);
}

void Device::gather(std::byte *to, const Tensor &from, Stream stream) {
  const int bytes = bytesOf(from.type);
  for (int64_t i = 0, count = from.elements(); i < count; ++i) {
    int64_t offset = 0, rest = i;
    for (size_t axis = from.rank(); axis-- > 0; rest /= from.shape[axis])
      offset += rest % from.shape[axis] * from.strides[axis];
    std::memcpy(to + i * bytes, from.data + offset * bytes, bytes);
  }
}

void Device::synchronize() {
  reported.reportAfter([this] { waitForAll(); });
}

uint64_t *Device::allocateReports() {
  hostReports = std::make_unique<HostTensor>(DType::U64, Dims{reportWords});
  return reinterpret_cast<uint64_t *>(hostReports->view().data);
}

} // namespace kiln
