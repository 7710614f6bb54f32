#pragma once

#include "runtime/base/variant.h"

namespace kiln::driver {

struct Assembly {
  std::string cubin;
  /// What `ptxas -v` printed.
  std::string log;
};

bool hasPtxas();

/// Runs the toolkit's `ptxas`, which compiling and running do not need.
Assembly assemble(std::string_view ptx, Target target);

} // namespace kiln::driver
