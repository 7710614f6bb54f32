// Turns a load into a fetch by TMA.
#pragma once

#include "passes/analysis/accesses.h"
#include "passes/support/obstacle.h"

namespace kiln::passes {

/// Beyond the rules of tma.h, a fetch runs early and on one thread of a producer, so:
///  1. it has no fill but zero, and a buffer with panels;
///  2. nothing in the grid writes its tensor;
///  3. its corner, and whether it runs, follow from scalar arithmetic and from scalar loads of
///     tensors that nothing in the grid writes;
///  4. the block has room for the producer's warps.
Obstacle obstacleToFetch(tile::LoadOp load, sched::BufferType type,
                         const llvm::DenseSet<mlir::Value> &written, const Integers &integers);

/// Replaces a loaded tile by a fetch, except in its writes, and gives the buffer. Null if that is
/// not legal.
mlir::Value fetch(mlir::Value tile, sched::BufferType type,
                  const llvm::DenseSet<mlir::Value> &written, const Integers &integers);

} // namespace kiln::passes
