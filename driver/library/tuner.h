// Finds the fastest of a kernel's `tune(...)` candidates for one call.
#pragma once

#include "driver/library/library.h"

namespace kiln::driver {

/// One value for each tuned constant, and how the kernel fared with them.
struct Trial {
  Settings constants;
  /// Why it was dropped. Empty if it was not.
  std::string failure;
  /// For one call; zero if it was not timed.
  double seconds = 0;
};

/// Compiles every combination of the candidates that `arguments` leave open, runs each on private
/// copies of the tensors, and drops those that fail or disagree with the default. `gpu` is the
/// ordinal of the device, if it is one: the rest are then timed, and the library keeps the fastest.
/// Gives the fastest first and the dropped last. Fails if the default does.
std::vector<Trial> tune(const Library &library, std::string_view kernel,
                        std::span<const Argument> arguments, Device &device,
                        std::optional<int> gpu);

} // namespace kiln::driver
