// The cost model: from a schedule, how long its launches take at any sizes.
//
// Each loop's body, and the code outside all loops, is a stretch with a fixed use of each resource
// (usage.h). How often a stretch runs is a formula in the call's sizes, which is read off the
// loops' bounds, for the first and for the last program of the grid. runtime/base/estimate.h puts
// the two together.
#pragma once

#include "dialect/tile/tile.h"
#include "runtime/base/estimate.h"
#include "runtime/base/signature.h"

namespace kiln::passes {

/// Takes what `scheduleToEstimate` leaves, and has a launch for each of the kernel's, in order.
/// Adds to `guessed` the loops whose length is no formula in the sizes.
Estimate estimate(tile::KernelOp kernel, const Signature &signature, Counts &counts,
                  llvm::DenseSet<mlir::Operation *> *guessed = nullptr);

} // namespace kiln::passes
