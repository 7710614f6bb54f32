// The CUDA driver API, loaded at run time so that Kiln starts where there is no driver.
#pragma once

#include "runtime/base/error.h"
#include "runtime/base/hooks.h"

#include <cuda.h>

namespace kiln::cuda {

// `cuda.h` maps many of these names to versioned ones, which are then the ones loaded.
#define KILN_CUDA_FUNCTIONS(X)                                                                     \
  X(cuCtxGetCurrent)                                                                               \
  X(cuCtxPopCurrent)                                                                               \
  X(cuCtxPushCurrent)                                                                              \
  X(cuCtxSetCurrent)                                                                               \
  X(cuCtxSynchronize)                                                                              \
  X(cuDeviceGet)                                                                                   \
  X(cuDeviceGetAttribute)                                                                          \
  X(cuDeviceGetCount)                                                                              \
  X(cuDeviceGetName)                                                                               \
  X(cuDevicePrimaryCtxRetain)                                                                      \
  X(cuDriverGetVersion)                                                                            \
  X(cuEventCreate)                                                                                 \
  X(cuEventDestroy)                                                                                \
  X(cuEventElapsedTime)                                                                            \
  X(cuEventRecord)                                                                                 \
  X(cuEventSynchronize)                                                                            \
  X(cuFuncGetAttribute)                                                                            \
  X(cuFuncSetAttribute)                                                                            \
  X(cuGetErrorName)                                                                                \
  X(cuGetErrorString)                                                                              \
  X(cuGraphDestroy)                                                                                \
  X(cuGraphExecDestroy)                                                                            \
  X(cuGraphInstantiateWithFlags)                                                                   \
  X(cuGraphLaunch)                                                                                 \
  X(cuGraphRetainUserObject)                                                                       \
  X(cuInit)                                                                                        \
  X(cuLaunchHostFunc)                                                                              \
  X(cuLaunchKernelEx)                                                                              \
  X(cuMemAllocFromPoolAsync)                                                                       \
  X(cuMemFreeAsync)                                                                                \
  X(cuMemGetInfo)                                                                                  \
  X(cuMemHostAlloc)                                                                                \
  X(cuMemHostGetFlags)                                                                             \
  X(cuMemPoolCreate)                                                                               \
  X(cuMemPoolSetAttribute)                                                                         \
  X(cuMemcpyAsync)                                                                                 \
  X(cuMemsetD8Async)                                                                               \
  X(cuModuleGetFunction)                                                                           \
  X(cuModuleLoadDataEx)                                                                            \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor)                                                   \
  X(cuOccupancyMaxActiveClusters)                                                                  \
  X(cuStreamBeginCapture)                                                                          \
  X(cuStreamCreate)                                                                                \
  X(cuStreamDestroy)                                                                               \
  X(cuStreamEndCapture)                                                                            \
  X(cuStreamGetCaptureInfo)                                                                        \
  X(cuStreamIsCapturing)                                                                           \
  X(cuStreamSynchronize)                                                                           \
  X(cuTensorMapEncodeTiled)                                                                        \
  X(cuThreadExchangeStreamCaptureMode)                                                             \
  X(cuUserObjectCreate)

struct Api {
#define KILN_DECLARE(name) decltype(&::name) name = nullptr;
  KILN_CUDA_FUNCTIONS(KILN_DECLARE)
#undef KILN_DECLARE
};

/// The driver or the card is missing, or too old.
struct NoGpu : Error {
  explicit NoGpu(std::string reason);

  std::string reason;
};

/// The initialised driver. Throws `NoGpu` if there is none, it is too old, or it sees no GPU.
const Api &api();

/// Makes a driver call that needs GPU memory. If there is too little, it has other libraries give
/// up their caches, and tries once more.
CUresult makingRoom(auto call) {
  if (const CUresult result = call(); result != CUDA_ERROR_OUT_OF_MEMORY)
    return result;
  hooks.releaseCachedMemory();
  return call();
}

/// Fails with the driver's description of `result` unless it is success. `action` completes
/// "could not ...".
void check(CUresult result, const char *action);

} // namespace kiln::cuda
