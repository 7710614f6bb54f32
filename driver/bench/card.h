// What the timer needs from a GPU: its description and its clock.
#pragma once

#include "driver/bench/timer.h"
#include "runtime/device.h"

namespace kiln::bench {

struct Card {
  std::string name;
  /// The CUDA version of its driver, as in `13.0`.
  std::string driver;
  int l2Bytes = 0;
};

Card describeCard(int ordinal);

/// A clock made of CUDA events in a stream of the current context. It calls the driver only once
/// it is marked.
std::unique_ptr<Clock> makeEventClock(Stream stream);

} // namespace kiln::bench
