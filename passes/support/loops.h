// What several passes need to know about loops, or to build around them.
#pragma once

#include "passes/support/rewriting.h"

namespace kiln::passes {

/// Whether an op gives the same result wherever it runs: arithmetic, or a load of an input.
bool isMovable(mlir::Operation *op);

/// Whether a value is the same in every iteration, and can be computed outside the loop.
bool isInvariant(mlir::Value value, mlir::Operation *loop);

/// Whether a scalar of a grid's programs is the same in all, and the host can compute it.
bool isKnownToHost(mlir::Value value, tile::GridOp grid);

/// Computes an invariant value at the writer.
mlir::Value copyOutOf(mlir::Operation *loop, mlir::Value value, Writer &writer);

/// Moves an op down its block, to just before the first op that needs it.
void sinkToFirstUser(mlir::Operation *op);

/// Whether a loop has any iterations.
mlir::Value runsAtAll(mlir::scf::ForOp loop, Writer &writer);

/// The length of `range(start, stop, step)`, up to 2^62, for a positive step. It takes fewer
/// instructions if both ends are known to be moderate.
mlir::Value countSteps(Writer &writer, mlir::Value start, mlir::Value stop, mlir::Value step,
                       bool moderate);

/// Has a loop with moderate bounds run backwards: always, or where a condition holds.
void reverse(mlir::scf::ForOp loop, mlir::Value condition = {});

/// Whether a loop's bounds come from memory.
bool hasLoadedBounds(mlir::scf::ForOp loop);

/// The programs of a grid, from 1 to 2^31 - 1.
mlir::Value countPrograms(tile::GridOp grid, Writer &host);

/// Leaves a grid to run only if a condition holds, and a copy of it to run otherwise.
void versionOn(mlir::Value condition, tile::GridOp grid);

/// The loops inside `scope`, each before the one around it.
template <class Loop = mlir::scf::ForOp>
llvm::SmallVector<Loop> innerLoopsFirst(mlir::Operation *scope) {
  llvm::SmallVector<Loop> loops;
  scope->walk([&](Loop loop) { loops.push_back(loop); });
  return loops;
}

} // namespace kiln::passes
