// The `sim` device: runs PTX on the CPU and reports its faults. See docs/simulator.md.
#pragma once

#include "runtime/base/device.h"

namespace kiln::sim {

struct Options {
  /// Chooses the order of blocks and warps, and how late asynchronous copies complete.
  uint32_t seed = 0;
  /// Few, so that a small test covers several waves of a persistent grid.
  uint32_t smCount = 4;

  /// The defaults, changed by `KILN_SIM_SEED` and `KILN_SIM_SMS`.
  static Options fromEnvironment();
};

std::unique_ptr<PtxDevice> makeSimulator(Target target,
                                         const Options &options = Options::fromEnvironment());

} // namespace kiln::sim
