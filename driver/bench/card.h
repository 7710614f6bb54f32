// What the timer needs from a GPU: its description, its clock and its graphs.
#pragma once

#include "driver/bench/roofline.h"
#include "driver/bench/timer.h"

namespace kiln::bench {

struct Testbed {
  std::string name;
  /// The CUDA version of its driver, as in `13.0`.
  std::string driver;
  int l2Bytes = 0;
  /// For `measureRoofline` to fill in.
  Roofline roofline;
};

Testbed describeCard(int ordinal);

/// In bytes, on the GPU of the current context.
size_t freeMemory();

/// A clock made of CUDA events in a stream of the current context. It calls the driver only once
/// it is marked.
std::unique_ptr<Clock> makeEventClock(Stream stream);

/// A stream of the current context. Unlike the default one, it can be captured.
using OwnedStream = std::shared_ptr<void>;
OwnedStream makeStream();

/// Records by capturing what `enqueue` puts into the stream for each call. Whatever it has to
/// compile or load, it must have done before.
Record recordGraph(Stream stream, const std::function<void(int call)> &enqueue);

} // namespace kiln::bench
