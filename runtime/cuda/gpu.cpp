#include "runtime/cuda/gpu.h"

#include "runtime/base/error.h"
#include "runtime/cuda/exit_check.h"
#include "runtime/cuda/gather.h"
#include "runtime/cuda/graph.h"
#include "runtime/cuda/memory.h"
#include "runtime/cuda/program.h"

#include <bit>
#include <unordered_map>

namespace kiln::cuda {
namespace {

CUstream handleOf(Stream stream) { return static_cast<CUstream>(stream); }
CUdeviceptr addressOf(const std::byte *memory) { return std::bit_cast<CUdeviceptr>(memory); }

/// Copies need only the width, but TMA's reductions need the type.
CUtensorMapDataType mapTypeOf(DType type) {
  switch (type) {
  case DType::I16:
  case DType::U16:
    return CU_TENSOR_MAP_DATA_TYPE_UINT16;
  case DType::I32:
    return CU_TENSOR_MAP_DATA_TYPE_INT32;
  case DType::U32:
    return CU_TENSOR_MAP_DATA_TYPE_UINT32;
  case DType::I64:
    return CU_TENSOR_MAP_DATA_TYPE_INT64;
  case DType::U64:
    return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  case DType::F16:
    return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  case DType::BF16:
    return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  case DType::F32:
    return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  case DType::F64:
    return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
  default:
    return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  }
}

CUtensorMapSwizzle swizzleOf(uint32_t bytes) {
  return bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
         : bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
         : bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                       : CU_TENSOR_MAP_SWIZZLE_NONE;
}

/// What can be known of a GPU without a context. Throws `NoGpu` if it is too old.
struct Model {
  explicit Model(int ordinal) {
    int count = 0;
    check(api().cuDeviceGetCount(&count), "count the GPUs");
    if (ordinal < 0 || ordinal >= count)
      fail("there is no GPU {}: the driver sees {}", ordinal, count);
    check(api().cuDeviceGet(&device, ordinal), "open the GPU");
    check(api().cuDeviceGetName(name.data(), name.size() - 1, device), "name the GPU");
    major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    if (major < 8)
      throw NoGpu(describe() + ", but Kiln needs 8.0 or later");
  }

  int attribute(CUdevice_attribute which) const {
    int value = 0;
    check(api().cuDeviceGetAttribute(&value, which, device), "inspect the GPU");
    return value;
  }

  std::string describe() const {
    return fmt::format("{} has compute capability {}.{}", name.data(), major, minor);
  }

  Target chooseTarget(std::optional<Target> wanted) const {
    const int capability = 10 * major + minor;
    const Card &own = cardFor(capability, sharedBytes());
    if (wanted && !cardOf(*wanted).runsOn(capability))
      fail("{}, and does not run {} code; its own target is {}", describe(), cardOf(*wanted).name,
           own.name);
    return wanted.value_or(own.target);
  }

  int sharedBytes() const {
    return attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  }

  CUdevice device = 0;
  std::array<char, 256> name{};
  int major = 0, minor = 0;
};

class Gpu final : public PtxDevice {
public:
  Gpu(int ordinal, std::optional<Target> wanted)
      : model(ordinal), chosen(model.chooseTarget(wanted)) {
    properties = {primaryContext(ordinal),
                  model.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), model.sharedBytes()};
    allocator.emplace(properties.context);
    const ContextScope scope(properties.context);
  }

  std::string name() const override { return fmt::format("gpu ({})", model.name.data()); }
  int smCount() const override { return properties.smCount; }
  Target target() const override { return chosen; }
  bool isSynchronous() const override { return false; }

  std::byte *allocate(size_t bytes, Stream stream) override {
    return std::bit_cast<std::byte *>(allocator->allocate(bytes, handleOf(stream)));
  }

  void release(std::byte *memory, Stream stream) noexcept override {
    allocator->release(addressOf(memory), handleOf(stream));
  }

  void zero(std::byte *memory, size_t bytes, Stream stream) override {
    const ContextScope scope(properties.context);
    if (bytes > 0)
      check(api().cuMemsetD8Async(addressOf(memory), 0, bytes, handleOf(stream)),
            "clear GPU memory");
  }

  void copy(std::byte *to, const std::byte *from, size_t bytes, Stream stream) override {
    const ContextScope scope(properties.context);
    if (bytes > 0)
      check(api().cuMemcpyAsync(addressOf(to), addressOf(from), bytes, handleOf(stream)),
            "copy GPU memory");
  }

  void gather(std::byte *to, const Tensor &from, Stream stream) override {
    launchGather(*this, to, from, stream);
  }

  bool isCapturing(Stream stream) override {
    const ContextScope scope(properties.context);
    CUstreamCaptureStatus status{};
    check(api().cuStreamIsCapturing(handleOf(stream), &status), "inspect the stream");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  CapturePoint capturePoint(Stream stream) override {
    const ContextScope scope(properties.context);
    Capture capture;
    check(inspectCapture(handleOf(stream), capture), "inspect the stream");
    if (capture.status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
      return {};
    return {capture.id, capture.endCount == 1 ? capture.ends[0] : nullptr};
  }

  void waitFor(Stream stream) override {
    const SetupScope scope(properties.context);
    check(api().cuStreamSynchronize(handleOf(stream)), "finish the stream's work");
  }

  std::unique_ptr<Program> load(const std::string &ptx) override {
    std::unique_lock lock(mutex);
    Loaded &loaded = modules[ptx];
    lock.unlock();
    const std::scoped_lock turn(loaded.assembling);
    if (!loaded.module)
      loaded.module = assemble(properties, ptx);
    return programOf(properties, loaded.module);
  }

  void encode(const MapLayout &layout, TensorMap &map) override {
    const std::array<cuuint32_t, 5> steps = {1, layout.rowStep, 1, 1, 1};
    // `CUtensorMap` may be declared with more alignment than a `TensorMap` has.
    CUtensorMap encoded;
    const ContextScope scope(properties.context);
    check(api().cuTensorMapEncodeTiled(
              &encoded, mapTypeOf(layout.type), layout.extents.size(), layout.address,
              layout.extents.data(), layout.strides.data(), layout.box.data(), steps.data(),
              CU_TENSOR_MAP_INTERLEAVE_NONE, swizzleOf(layout.swizzle),
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "encode a tensor map");
    map = std::bit_cast<TensorMap>(encoded);
  }

private:
  struct Loaded {
    std::mutex assembling;
    CUmodule module = nullptr;
  };

  void waitForAll() override {
    const ContextScope scope(properties.context);
    check(api().cuCtxSynchronize(), "finish the GPU's work");
    allocator->collect();
  }

  /// Pinned host memory, so that a call sees a failed `assert` without waiting for anything.
  uint64_t *allocateReports() override {
    const SetupScope scope(properties.context);
    void *memory = nullptr;
    constexpr size_t bytes = reportWords * sizeof(uint64_t);
    check(api().cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP),
          "allocate the report buffer");
    exitCheck.emplace(properties.context, reports(), memory);
    return static_cast<uint64_t *>(std::memset(memory, 0, bytes));
  }

  Model model;
  Target chosen{};
  Properties properties;
  std::optional<Memory> allocator;
  std::optional<ExitCheck> exitCheck;
  std::mutex mutex;
  /// By their PTX. None is ever unloaded, since a graph may replay its kernels at any time.
  std::unordered_map<std::string, Loaded> modules;
};

} // namespace

Context primaryContext(int ordinal) {
  Context context{nullptr, ordinal};
  CUdevice device = 0;
  check(api().cuDeviceGet(&device, ordinal), "open the GPU");
  check(api().cuDevicePrimaryCtxRetain(&context.handle, device), "open the GPU");
  return context;
}

std::optional<std::string> whyNoGpu() {
  try {
    const Model model(0);
    return std::nullopt;
  } catch (const NoGpu &obstacle) {
    return obstacle.reason;
  }
}

std::unique_ptr<PtxDevice> openGpu(int ordinal, std::optional<Target> target) {
  return std::make_unique<Gpu>(ordinal, target);
}

} // namespace kiln::cuda
