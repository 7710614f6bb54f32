// The range and alignment of every integer in a kernel, given the facts of its tensors.
#pragma once

#include "dialect/sched/sched.h"

namespace kiln::passes {

/// What holds for a scalar, or for every element of a tile, read as signed.
struct Bounds {
  int64_t low = INT64_MIN;
  int64_t high = INT64_MAX;
  /// A power of two that divides it.
  int64_t alignment = 1;

  bool fitsInt32() const { return low >= INT32_MIN && high <= INT32_MAX; }
};

/// Whether an op is a sum or a running sum along an axis.
bool isSum(mlir::Operation *op);

class Integers {
public:
  explicit Integers(tile::KernelOp kernel);

  /// For a value made after the analysis, what its type allows.
  Bounds operator[](mlir::Value value) const;

private:
  void visit(mlir::Block &block);
  void record(mlir::Value value, Bounds bounds);
  void recordFacts(tile::TensorOp tensor);
  void recordIndices(mlir::ValueRange indices, mlir::ValueRange counts);
  Bounds infer(mlir::Operation *op) const;

  llvm::DenseMap<mlir::Value, Bounds> known;
};

} // namespace kiln::passes
