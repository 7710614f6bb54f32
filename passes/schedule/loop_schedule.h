// A software pipeline of two stages as plain data, and the one expander that turns it into code.
//
//   for i:                       if the loop runs:
//     a = first(i)                 a = first(0)                        prologue
//     second(a, i)        ->       for i from 1:                       steady state, in `order`
//                                    b = first(i);  second(a, i - 1);  a = b
//                                  second(a, last)                     epilogue
//
// Deeper pipelines come from unrolling first, which also keeps values that are still in flight from
// being moved from register to register.
#pragma once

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
  /// Ops after the loop that are to run before its epilogue too, in place of where they are.
  llvm::SmallVector<mlir::Operation *> beforeEpilogue;
};

/// Builds the pipeline in front of the loop, which it leaves as it is.
mlir::scf::IfOp expand(const LoopSchedule &schedule);

/// Puts the pipeline in the place of its loop.
void commit(const LoopSchedule &schedule, mlir::scf::IfOp pipeline);

/// Puts in front of a loop one that does its iterations `factor` at a time, and gives that. The
/// loop itself is left with the remainder. Its bounds must be far from overflowing.
mlir::scf::ForOp unroll(mlir::scf::ForOp loop, int64_t factor);

} // namespace kiln::passes
