// A software pipeline of two stages as plain data, and the one expander that turns it into code.
//
//   for i:                       if the loop runs:
//     a = first(i)                 a = first(0)                        prologue
//     second(a, i)        ->       for i from 1:                       steady state, in `order`
//                                    b = first(i);  second(a, i - 1);  a = b
//                                  second(a, last)                     epilogue
//
// A first stage that fills channels can run any number of iterations ahead. Deeper pipelines
// through registers come from unrolling first, which keeps values that are still in flight from
// being moved from register to register.
#pragma once

#include "passes/analysis/integers.h"
#include "passes/support/obstacle.h"
#include "passes/support/rewriting.h"

namespace kiln::passes {

struct LoopSchedule {
  mlir::scf::ForOp loop;
  /// Every op of the body but its yield, in the order of the steady state. An op of the first stage
  /// comes after any of the second whose result the loop carries round to it.
  llvm::SmallVector<mlir::Operation *> order;
  /// The ops that run one iteration behind. None of the others uses their results directly.
  llvm::DenseSet<mlir::Operation *> second;
  /// The first stage only loads, from the loop's variable alone. There is then no epilogue: the
  /// first stage of the last iteration runs for none, and loads nothing new.
  bool speculative = false;
  /// How many iterations ahead these ops of a speculative first stage run, in place of one. They
  /// hand the second stage nothing but the slots of channels, and take one only for an iteration
  /// that exists. They may use the loop's counters. Its step must be far from overflowing.
  llvm::DenseMap<mlir::Operation *, int64_t> lead{};
  /// Ops after the loop that are to run before its epilogue too, in place of where they are.
  llvm::SmallVector<mlir::Operation *> beforeEpilogue;
};

/// Builds the pipeline in front of the loop, which it leaves as it is.
mlir::scf::IfOp expand(const LoopSchedule &schedule);

/// Puts the pipeline in the place of its loop.
void commit(const LoopSchedule &schedule, mlir::scf::IfOp pipeline);

/// Whether a loop's bounds are far from overflowing, as `unroll` needs.
bool canUnroll(mlir::scf::ForOp loop, const Integers &integers);

/// Puts in front of a loop one that does its iterations `factor` at a time, and gives that. The
/// loop itself is left with the remainder.
mlir::scf::ForOp unroll(mlir::scf::ForOp loop, int64_t factor);

/// What keeps a load that is directly in a loop from joining a speculative first stage. It needs
///  1. subscripts that follow from the loop's variable, by arithmetic and, with `throughLoads`, by
///     other such loads;
///  2. a tensor that is not `written`, except at the elements that the load has just read.
Obstacle obstacleToLoadingEarly(tile::LoadOp load, mlir::scf::ForOp loop,
                                const llvm::DenseSet<mlir::Value> &written, bool throughLoads,
                                bool throughCounters = false);

/// The same for the load of a relay, wherever it is. Nothing writes the tensors that it depends on.
/// Its position may also follow from *counters*: scalars that the loop carries round by arithmetic.
Obstacle obstacleToSkewing(tile::LoadOp load);

/// Copies a load, and what in the loop it depends on and `copies` lacks, to the writer.
void cloneWithSubscripts(tile::LoadOp load, mlir::scf::ForOp loop, mlir::IRMapping &copies,
                         Writer &writer);

} // namespace kiln::passes
