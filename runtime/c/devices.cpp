// The functions of kiln.h for errors, GPUs and their memory.
#include "runtime/c/boundary.h"
#include "runtime/cuda/gpu.h"

using namespace kiln;
using namespace kiln::c;

namespace {

/// With no destructor, since a call may fail after its thread's destructors have run.
thread_local std::array<char, 4096> lastError;

} // namespace

void kiln::c::setError(const char *text) noexcept {
  std::strncpy(lastError.data(), text, lastError.size() - 1);
}

const char *kiln_error() { return lastError.data(); }

int kiln_open_gpu(int ordinal, kiln_device **device) {
  return guarded([&] {
    static std::mutex mutex;
    // Never destroyed, so that kernels may be called at any point of the process's exit.
    static auto &gpus = *new std::map<int, std::unique_ptr<PtxDevice>>;
    const std::scoped_lock lock(mutex);
    if (!gpus.contains(ordinal))
      gpus.emplace(ordinal, cuda::openGpu(ordinal));
    required(device, "device") = handleOf(*gpus.at(ordinal));
  });
}

int kiln_synchronize(kiln_device *device) {
  return guarded([&] { deviceOf(device).synchronize(); });
}

int kiln_allocate(kiln_device *device, kiln_stream stream, size_t bytes, void **memory) {
  return guarded([&] {
    void *&result = required(memory, "memory");
    if (bytes > PTRDIFF_MAX)
      fail("{} bytes are too many for any memory", bytes);
    result = deviceOf(device).allocate(bytes, stream);
  });
}

int kiln_release(kiln_device *device, kiln_stream stream, void *memory) {
  return guarded([&] {
    if (memory)
      deviceOf(device).release(static_cast<std::byte *>(memory), stream);
  });
}

int kiln_copy(kiln_device *device, kiln_stream stream, void *to, const void *from, size_t bytes) {
  return guarded([&] {
    if (bytes > 0)
      deviceOf(device).copy(&required(static_cast<std::byte *>(to), "to"),
                            &required(static_cast<const std::byte *>(from), "from"), bytes, stream);
  });
}
