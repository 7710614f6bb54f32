// Which `f32` values may be a few ulps off without the program showing it, as docs/numbers.md
// defines that under "Results that are rounded to 16 bits".
#pragma once

#include "dialect/sched/sched.h"
#include "passes/support/obstacle.h"

namespace kiln::passes {

/// Whether a value is one plus an exponential, or more.
bool isAtLeastOne(mlir::Value value);

class Tolerances {
public:
  explicit Tolerances(tile::KernelOp kernel);

  /// Whether a function that gives this value may be approximate.
  bool allowsFunction(mlir::Value value) const;
  /// Whether a quotient may be. Those that are quantised to 8 bits often land on a tie.
  bool allowsQuotient(mlir::Value value) const;
  /// Why a quotient that gives this value may not be. All but the last reason hold for functions.
  Obstacle obstacleTo(mlir::Value value) const;

private:
  void note(mlir::Value value, unsigned fates);

  /// For each value, the set of things that become of it.
  llvm::DenseMap<mlir::Value, unsigned> known;
  llvm::SmallVector<mlir::Value> pending;
};

} // namespace kiln::passes
