// The passes that take a kernel from the `tile` dialect to one that can be emitted.
#pragma once

#include "dialect/sched/sched.h"
#include "runtime/base/variant.h"

namespace kiln::passes {

/// Records on a kernel its card, and what the launch will check about each tensor parameter.
void specialize(tile::KernelOp kernel, Target target, const Facts &facts);

/// Runs every pass. A schedule written by hand runs as written, and may leave only its offsets to
/// be planned.
mlir::LogicalResult schedule(tile::KernelOp kernel);

/// Makes the passes and the pipeline known to `kiln-opt`.
void registerPasses();

} // namespace kiln::passes
