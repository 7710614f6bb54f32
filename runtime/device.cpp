#include "runtime/device.h"

#include "runtime/error.h"

#include <cstdlib>

namespace kiln {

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

void Device::synchronize() {
  waitForAll();
  reported.drainPrints();
  reported.raiseFailure();
}

uint64_t *Device::allocateReports() {
  hostReports = std::make_unique<HostTensor>(DType::U64, Dims{reportWords});
  return reinterpret_cast<uint64_t *>(hostReports->view().data);
}

} // namespace kiln
