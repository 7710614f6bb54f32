// The range and alignment of every integer in a kernel, given the facts of its tensors: a
// dataflow analysis, which follows values round loops. With linear.h it answers every question
// that the passes have about indices.
#pragma once

#include "passes/analysis/linear.h"

namespace kiln::passes {

/// What holds for a scalar, or for every element of a tile, read as signed.
struct Bounds {
  int64_t low = INT64_MIN;
  int64_t high = INT64_MAX;
  /// A power of two that divides it.
  int64_t alignment = 1;

  bool fitsInt32() const { return low >= INT32_MIN && high <= INT32_MAX; }
  /// Whether a few such values can be added and subtracted without wrapping.
  bool isModerate() const { return low >= -moderate && high <= moderate; }
  bool operator==(const Bounds &) const = default;

  static constexpr int64_t moderate = int64_t{1} << 55;
};

/// Whether an op is a sum or a running sum along an axis.
bool isSum(mlir::Operation *op);

/// Values are told apart by address, and a new op may get that of an erased one. So once a pass has
/// erased an integer of which more is known than its type says, it may ask only about values that
/// were there all along. Loaded tiles and floats are always safe to erase.
class Integers {
public:
  explicit Integers(tile::KernelOp kernel);

  /// For a value made after the analysis, what its type allows.
  Bounds operator[](mlir::Value value) const;
  /// Of the element at position zero of a linear form in `i64`.
  Bounds operator[](const Linear &form) const;

private:
  llvm::DenseMap<mlir::Value, Bounds> known;
};

} // namespace kiln::passes
