// The linear form of an integer, or of each element of a tile of them:
//
//   constant + factor * scalar + ... + slope[0] * i + slope[1] * j + ...      at (i, j, ...)
//
// It sees through sums, differences, and products and shifts by constants, however they are
// arranged. The equation holds with the arithmetic of the value's type, which wraps.
#pragma once

#include "passes/support/rewriting.h"

namespace kiln::passes {

struct Linear {
  using Term = std::pair<mlir::Value, int64_t>;

  /// Every scalar has one, if only as a term of its own. A tile has one if it is made from scalars
  /// and from `iota`.
  static std::optional<Linear> of(mlir::Value value);
  /// The same, but a tile's scalars stay whole, so `first` keeps none of their parts alive.
  static std::optional<Linear> overScalars(mlir::Value value);

  /// The factor of a scalar; zero if it is no term.
  int64_t factorOf(mlir::Value scalar) const;
  bool isUniform() const;
  /// Its value, if it has no terms and no slopes.
  std::optional<int64_t> asConstant() const;
  /// The one axis along which it changes, if there is exactly one.
  std::optional<int64_t> onlyAxis() const;

  /// This plus `factor` times another form.
  Linear plus(const Linear &other, int64_t factor = 1) const;
  /// This with a form in place of one of its scalars.
  Linear substitute(mlir::Value scalar, const Linear &form) const;
  /// Computes the element at position zero.
  mlir::Value first(Writer &writer, mlir::Type type) const;

  int64_t constant = 0;
  /// No factor is zero, and no scalar comes twice.
  llvm::SmallVector<Term, 2> terms;
  /// One for each axis of a tile.
  llvm::SmallVector<int64_t, 2> slopes;
};

/// `a - b`, if both are linear and it is a constant.
std::optional<int64_t> constantDifference(mlir::Value a, mlir::Value b);

/// The form of the left side of `pattern < limit`, if an op is such a comparison: of a tile of
/// several axes that depends on nothing but its own indices, with a scalar.
std::optional<Linear> patternComparedBy(mlir::Operation *op);

/// The scalar that a tile repeats, or null.
mlir::Value repeatedBy(mlir::Value tile);

/// Whether a tile's elements are known not to differ along an axis, from the last `depth` ops.
bool isSameAlong(mlir::Value tile, int64_t axis, int depth = 4);

/// Whether a tile repeats a smaller one, so that work on it is done once for many elements.
bool isRepeated(mlir::Value tile);

/// The value of a constant, or of a tile that repeats one.
std::optional<int64_t> constantInteger(mlir::Value value);
std::optional<double> constantReal(mlir::Value value);
/// Whether it is such a constant, and all its bits are clear.
bool isZeros(mlir::Value value);

} // namespace kiln::passes
