#include "test/runtime/cuda/mock_driver.h"

#include <cuda.h>
#include <fmt/ranges.h>

#include <bit>
#include <cstring>
#include <utility>

using kiln::testing::mockDriver;

kiln::testing::MockDriver &kiln::testing::mockDriver() {
  static MockDriver driver;
  return driver;
}

struct CUctx_st {
  int ordinal;
};
struct CUuserObject_st {
  std::unique_ptr<void, CUhostFn> data;
};
struct CUfunc_st {
  int sharedLimit = 48 << 10;
};

namespace {

CUctx_st contexts[] = {{0}, {1}};
CUfunc_st function;
std::vector<char> pinned;
thread_local std::vector<CUcontext> stack = {nullptr};
thread_local CUstreamCaptureMode captureMode = CU_STREAM_CAPTURE_MODE_GLOBAL;

template <class T, class Value>
CUresult give(T *result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

template <class... Args>
CUresult work(fmt::format_string<Args...> format, Args &&...args) {
  if (!stack.back())
    return CUDA_ERROR_INVALID_CONTEXT;
  mockDriver().log.push_back(fmt::format("{}: {}", stack.back()->ordinal,
                                         fmt::format(format, std::forward<Args>(args)...)));
  return CUDA_SUCCESS;
}

CUresult setUp(const char *what) {
  if (mockDriver().capturing && captureMode != CU_STREAM_CAPTURE_MODE_RELAXED)
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return work("{}", what);
}

uintptr_t idOf(CUstream stream) { return std::bit_cast<uintptr_t>(stream); }

} // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuGetErrorName(CUresult, const char **name) { return give(name, "MOCK_ERROR"); }
CUresult cuGetErrorString(CUresult, const char **text) { return give(text, "refused"); }
CUresult cuDriverGetVersion(int *version) { return give(version, mockDriver().version); }
CUresult cuDeviceGetCount(int *count) { return give(count, 2); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return give(device, ordinal); }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return give(context, &contexts[device]);
}
CUresult cuCtxGetCurrent(CUcontext *context) { return give(context, stack.back()); }
CUresult cuCtxSetCurrent(CUcontext context) { return give(&stack.back(), context); }
CUresult cuCtxPushCurrent(CUcontext context) { return give(&stack.emplace_back(), context); }

CUresult cuCtxPopCurrent(CUcontext *context) {
  *context = stack.back();
  stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return give(mode, std::exchange(captureMode, *mode));
}

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus *status) {
  return give(status, mockDriver().capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                             : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                CUgraph *graph, const CUgraphNode **, const CUgraphEdgeData **,
                                size_t *) {
  if (mockDriver().capturing && mockDriver().invalidated)
    return give(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
  *id = mockDriver().capture;
  *graph = std::bit_cast<CUgraph>(mockDriver().capture);
  return cuStreamIsCapturing(stream, status);
}

CUresult cuUserObjectCreate(CUuserObject *object, void *data, CUhostFn destroy, unsigned,
                            unsigned) {
  return give(object, new CUuserObject_st{{data, destroy}});
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned, unsigned) {
  mockDriver().graphs.emplace(std::bit_cast<uint64_t>(graph), std::shared_ptr<void>(object));
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned) {
  return give(stream, std::bit_cast<CUstream>(uintptr_t{99}));
}

CUresult cuStreamSynchronize(CUstream stream) { return work("wait for {}", idOf(stream)); }

CUresult cuCtxSynchronize() {
  if (const uint64_t code = std::exchange(mockDriver().failing, 0))
    std::memcpy(pinned.data(), &code, sizeof code);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice) {
  std::strncpy(name, "Mock", length);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return give(value, mockDriver().capability / 10);
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return give(value, mockDriver().capability % 10);
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return give(value, 132);
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    return give(value, 232448);
  default:
    return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *ptx, unsigned, CUjit_option *options,
                            void **values) {
  if (std::strcmp(static_cast<const char *>(ptx), "bad") == 0 &&
      options[0] == CU_JIT_ERROR_LOG_BUFFER) {
    std::strncpy(static_cast<char *>(values[0]), "line 1: syntax error",
                 std::bit_cast<size_t>(values[1]));
    return CUDA_ERROR_INVALID_PTX;
  }
  *module = reinterpret_cast<CUmodule>(&function);
  return setUp("load");
}

CUresult cuModuleGetFunction(CUfunction *result, CUmodule, const char *) {
  return give(result, &function);
}
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute, CUfunction f) {
  return give(value, f->sharedLimit);
}
CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute, int value) {
  return give(&f->sharedLimit, value);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction, int, size_t) {
  *blocks = 2;
  return setUp("occupancy");
}

CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction, const CUlaunchConfig *config) {
  *clusters = static_cast<int>(120 / config->attrs->value.clusterDim.x);
  return setUp("cluster occupancy");
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **, void **) {
  if (std::cmp_greater(config->sharedMemBytes, f->sharedLimit))
    return CUDA_ERROR_INVALID_VALUE;
  return work("launch {}x{} cluster {} on {}", config->gridDimX, config->blockDimX,
              config->numAttrs ? config->attrs->value.clusterDim.x : 0, idOf(config->hStream));
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *, CUtensorMapDataType type, cuuint32_t rank, void *,
                                const cuuint64_t *extents, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *, CUtensorMapInterleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
  if (type != CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 || swizzle != CU_TENSOR_MAP_SWIZZLE_128B)
    return CUDA_ERROR_INVALID_VALUE;
  return work("encode [{}] [{}] [{}]", fmt::join(extents, extents + rank, " "),
              fmt::join(strides, strides + rank - 1, " "), fmt::join(box, box + rank, " "));
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned) {
  pinned.assign(bytes, 1);
  *memory = pinned.data();
  return setUp("pin");
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *) {
  *pool = reinterpret_cast<CUmemoryPool>(&function);
  return setUp("pool");
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *memory, size_t bytes, CUmemoryPool, CUstream stream) {
  if (bytes > size_t{1} << 30 || mockDriver().full)
    return CUDA_ERROR_OUT_OF_MEMORY;
  *memory = ++mockDriver().allocations << 30;
  mockDriver().allocated.insert(*memory);
  return setUp(fmt::format("allocate {} on {}", bytes, idOf(stream)).c_str());
}

CUresult cuMemFreeAsync(CUdeviceptr memory, CUstream stream) {
  if (mockDriver().allocated.erase(memory) == 0)
    return CUDA_ERROR_INVALID_VALUE;
  return setUp(fmt::format("free on {}", idOf(stream)).c_str());
}

CUresult cuMemsetD8Async(CUdeviceptr, unsigned char, size_t bytes, CUstream stream) {
  return work("zero {} on {}", bytes, idOf(stream));
}

CUresult cuMemcpyAsync(CUdeviceptr, CUdeviceptr, size_t bytes, CUstream stream) {
  return work("copy {} on {}", bytes, idOf(stream));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
