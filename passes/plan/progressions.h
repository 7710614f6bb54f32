// Gathers whose indices are evenly spaced, such as `2 * rows + 1`, which TMA can follow.
#pragma once

#include "dialect/sched/sched.h"

namespace kiln::passes {

/// A load as TMA is to see it. Where it can, this stands a twin with spans beside a load with
/// gathers, for as long as it lives.
class SpacedLoad {
public:
  explicit SpacedLoad(tile::LoadOp original);
  SpacedLoad(const SpacedLoad &) = delete;
  ~SpacedLoad();

  tile::LoadOp load;
  /// For each axis of the tensor, the distance between indices. Empty if all are 1.
  llvm::SmallVector<int64_t> steps;

private:
  llvm::SmallVector<mlir::Operation *> made;
};

} // namespace kiln::passes
