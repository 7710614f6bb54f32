// Loading PTX on a GPU, and launching it.
#pragma once

#include "runtime/base/device.h"
#include "runtime/cuda/scopes.h"

namespace kiln::cuda {

/// What launches need to know of a GPU.
struct Properties {
  Context context;
  int smCount = 0;
  /// The most that one block may ask for.
  int sharedBytes = 0;
};

/// Has the driver assemble PTX. A failure carries the assembler's log.
CUmodule assemble(const Properties &properties, const std::string &ptx);

std::unique_ptr<Program> programOf(const Properties &properties, CUmodule module);

} // namespace kiln::cuda
