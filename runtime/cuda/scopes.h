// State of the calling thread that driver calls depend on, set for a scope and then restored.
#pragma once

#include "runtime/cuda/api.h"

namespace kiln::cuda {

/// A GPU's primary context, which the CUDA runtime, and so PyTorch, uses too.
struct Context {
  CUcontext handle = nullptr;
  int ordinal = 0;
};

/// It lasts as long as the process.
Context primaryContext(int ordinal);

/// Makes a context current.
class ContextScope {
public:
  explicit ContextScope(Context context) {
    CUcontext current = nullptr;
    api().cuCtxGetCurrent(&current);
    if (current == context.handle)
      return;
    // The CUDA runtime takes no context to mean GPU 0, so that one may stay, for later launches.
    pushed = current || context.ordinal != 0;
    (pushed ? api().cuCtxPushCurrent : api().cuCtxSetCurrent)(context.handle);
  }
  ContextScope(const ContextScope &) = delete;
  ~ContextScope() {
    if (CUcontext popped = nullptr; pushed)
      api().cuCtxPopCurrent(&popped);
  }

private:
  bool pushed = false;
};

/// Also permits calls, such as loading and allocating, that would invalidate a graph capture in
/// progress only because the driver cannot know that they are no part of the graph.
class SetupScope {
public:
  explicit SetupScope(Context context) : scope(context) {
    api().cuThreadExchangeStreamCaptureMode(&mode);
  }
  ~SetupScope() { api().cuThreadExchangeStreamCaptureMode(&mode); }

private:
  ContextScope scope;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
};

} // namespace kiln::cuda
