// Host code and data inside CUDA graphs.
#pragma once

#include "runtime/base/device.h"
#include "runtime/cuda/api.h"

#include <functional>

namespace kiln::cuda {

struct Capture {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  /// The rest is set only while it is active. Streams forked within a capture share these two.
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  /// The nodes that the stream's next will follow.
  const CUgraphNode *ends = nullptr;
  size_t endCount = 0;
};

CUresult inspectCapture(CUstream stream, Capture &capture);

/// Holds `value` until the last copy of the graph is gone and has finished running. It is then let
/// go on a thread of the driver, which may not use a device.
void keepWithGraph(CUgraph graph, std::shared_ptr<void> value);

/// Makes `work` the next step of the graph that `stream` is capturing. It runs at every replay, on
/// a thread of the driver, and is destroyed with the last copy of the graph. Neither it nor its
/// destructor may throw, or use a device.
void addToGraph(Stream stream, std::function<void()> work);

} // namespace kiln::cuda
