// The passes that take a kernel from the `tile` dialect to one that can be emitted.
#pragma once

#include "dialect/sched/sched.h"
#include "runtime/base/variant.h"

namespace kiln::passes {

/// Records on a kernel its card, its tactics, and what the launch will check about each tensor
/// parameter.
void specialize(tile::KernelOp kernel, Target target, const Facts &facts, Tactics tactics = 0);

/// Runs every pass, or those up to `through`. A schedule written by hand runs as written, and may
/// leave only its offsets to be planned.
mlir::LogicalResult schedule(tile::KernelOp kernel, llvm::StringRef through = "");

enum class Checks : uint8_t {
  /// The form before each pass, and all of the IR after each phase.
  Throughout,
  /// Only the IR that comes out. For a kernel that has been through the passes with other constants
  /// or tactics, and so is known to be fit for them.
  AtEnd,
};

/// Runs only the passes that bear on the cost model (analysis/cost.h).
mlir::LogicalResult scheduleToEstimate(tile::KernelOp kernel, Checks checks = Checks::Throughout);

/// Makes the passes and the pipeline known to `kiln-opt`.
void registerPasses();

} // namespace kiln::passes
