// How long the ops of a launch keep each of the card's resources busy.
#pragma once

#include "dialect/sched/sched.h"
#include "passes/analysis/registers.h"
#include "runtime/base/estimate.h"

namespace kiln::passes {

class Meter {
public:
  explicit Meter(sched::LaunchOp op);

  /// All but its counts and its stretches.
  Estimate::Launch launch() const;
  /// Of one run of some ops without regions, from any of its roles.
  Usage usageOf(llvm::ArrayRef<mlir::Operation *> ops) const;
  /// What a copy takes besides, if its rows do not start on lines.
  Usage usageOfStraddling(sched::CopyOp copy) const;
  /// What each further block of a cluster adds to a `sched.combine`.
  Usage usageOfSender(sched::CombineOp combine) const;

private:
  struct Tally;
  void count(mlir::Operation *any, Tally &tally) const;
  void countDot(sched::DotOp dot, double warps, Tally &tally) const;
  void countWithoutWgmma(mlir::Operation *any, Tally &tally) const;

  sched::LaunchOp op;
  const Card &card;
  /// The role that computes, or else the launch.
  mlir::Operation *consumer;
  const Registers registers;
  /// The registers that a thread lacks.
  const int64_t spilled;
};

} // namespace kiln::passes
