// The passes that take a kernel from the `tile` dialect to one that can be emitted, in the order
// in which they run. Each is described at the top of its own file.
#pragma once

#include "dialect/sched/sched.h"
#include "runtime/base/variant.h"

namespace mlir {
class OpPassManager;
}

namespace kiln::passes {

using mlir::LogicalResult;
using tile::KernelOp;

LogicalResult simplify(KernelOp kernel, Target target);
LogicalResult specializeScratch(KernelOp kernel, Target target);
LogicalResult expandSorts(KernelOp kernel, Target target);
LogicalResult expandSparseDots(KernelOp kernel, Target target);
LogicalResult narrowSums(KernelOp kernel, Target target);
LogicalResult lowerReports(KernelOp kernel, Target target);
LogicalResult configureWarps(KernelOp kernel, Target target);
LogicalResult chooseDots(KernelOp kernel, Target target);
LogicalResult fetchBlocks(KernelOp kernel, Target target);
LogicalResult guardMasks(KernelOp kernel, Target target);
LogicalResult assignLayouts(KernelOp kernel, Target target);
LogicalResult relayLoads(KernelOp kernel, Target target);
LogicalResult guardTrips(KernelOp kernel, Target target);
LogicalResult deferSums(KernelOp kernel, Target target);
LogicalResult storeBlocks(KernelOp kernel, Target target);
LogicalResult lowerExchanges(KernelOp kernel, Target target);
LogicalResult lowerGrids(KernelOp kernel, Target target);
LogicalResult makeChannels(KernelOp kernel, Target target);
LogicalResult rotateLoops(KernelOp kernel, Target target);
LogicalResult chooseResidency(KernelOp kernel, Target target);
LogicalResult splitRoles(KernelOp kernel, Target target);
LogicalResult prefetchBlocks(KernelOp kernel, Target target);
LogicalResult claimPrograms(KernelOp kernel, Target target);
LogicalResult planMemory(KernelOp kernel, Target target);
LogicalResult overlapTrips(KernelOp kernel, Target target);
LogicalResult placeWaits(KernelOp kernel, Target target);
LogicalResult synchronize(KernelOp kernel, Target target);
LogicalResult fenceReads(KernelOp kernel, Target target);
LogicalResult staggerOperands(KernelOp kernel, Target target);
LogicalResult takeTurns(KernelOp kernel, Target target);
LogicalResult lowerGuards(KernelOp kernel, Target target);
LogicalResult loadAhead(KernelOp kernel, Target target);
LogicalResult sinkMasks(KernelOp kernel, Target target);
LogicalResult narrowIntegers(KernelOp kernel, Target target);

/// Records what the launch will check about each tensor parameter.
void specialize(KernelOp kernel, const Facts &facts);

/// Adds every pass above to a pass manager for `tile.kernel`.
void addPipeline(mlir::OpPassManager &manager, Target target);

/// Makes the passes and the pipeline known to `kiln-opt`.
void registerPasses();

} // namespace kiln::passes
