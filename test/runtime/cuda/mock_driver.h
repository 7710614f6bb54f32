// A stand-in for libcuda.so.1 with two GPUs. It runs no kernel and touches no memory, but
// refuses what the real driver would: no context, too much shared memory, set-up during a capture.
#pragma once

#include <string>
#include <vector>

namespace kiln::testing {

struct MockDriver {
  /// The compute capability, as in 90.
  int capability = 90;
  bool capturing = false;
  /// One line for each call that does work.
  std::vector<std::string> log;
};

MockDriver &mockDriver();

} // namespace kiln::testing
