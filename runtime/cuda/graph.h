// Host code inside CUDA graphs.
#pragma once

#include "runtime/device.h"

#include <functional>

namespace kiln::cuda {

/// Makes `work` the next step of the graph that `stream` is capturing. It runs at every replay, on
/// a thread of the driver, and is destroyed with the last copy of the graph. Neither it nor its
/// destructor may throw, or use a device.
void addToGraph(Stream stream, std::function<void()> work);

} // namespace kiln::cuda
