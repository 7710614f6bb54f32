// How the result of a dot is divided among warps, and what the passes on wgmma share.
#pragma once

#include "dialect/sched/sched.h"
#include "passes/support/obstacle.h"
#include "passes/support/rewriting.h"
#include "runtime/base/dtype.h"

#include <optional>

namespace kiln::passes {

/// An operand with its transposes taken off.
struct Source {
  /// `sumAxis` is the axis of `operand` that the dot sums over.
  Source(mlir::Value operand, int64_t sumAxis);
  /// The axis of `value` that its buffer keeps contiguous: as in memory, if it is loaded.
  int64_t innerAxis() const;
  bool isLoaded() const;
  /// Whether it is computed element by element from loads, and so can be made in any layout.
  bool isDecoded() const;

  mlir::Value value;
  /// The axis of `value` that is summed over.
  int64_t sumAxis;
  /// The inner axis if memory does not decide it.
  int64_t preferredAxis = 1;
};

/// A dot as the tensor cores are to see it. Their left operand may be in registers and comes in
/// blocks of 64 rows, so they compute the transpose, `b.T @ a.T`, of a dot that has
///  - a decoded right operand and a loaded left one; or
///  - too few rows, but enough columns.
/// Dots that feed one another are left as they are, since their layouts have to agree.
struct Product {
  Product(tile::DotOp dot, bool chained);

  /// The type of the left operand, and the number of terms in each sum.
  DType type() const;
  int64_t terms() const { return tile::shapeOf(rhs.value)[rhs.sumAxis]; }

  tile::DotOp dot;
  Source lhs, rhs;
  layout::Point shape;
  bool transposed = false;
};

/// Whether the result of a dot of this grid goes into an operand of one.
bool chainsDots(tile::GridOp grid);

Obstacle obstacleToTensorCores(tile::DotOp dot);

/// Whether wgmma takes the operands as they are. They come in whole steps of 32 bytes along the
/// sum, and are 16-bit floats, or else are contiguous along it. Sparse ones are 16-bit floats, in
/// steps of 64 bytes.
bool suitsWgmma(const Product &product);

/// The layout of a wgmma result, if wgmma can compute it. That needs
///  1. one to three whole warpgroups, which leaves room for a producer;
///  2. rows in blocks of 64, and columns in blocks of 8 with at most 256 to a warpgroup;
///  3. a result that leaves some of each thread's registers free.
std::optional<layout::Layout> wgmmaLayout(layout::Shape shape, int64_t warps);

/// Which of all those rules a product breaks, on the warps that run it.
Obstacle obstacleToWgmma(const Product &product);

/// The layout of an `mma.sync` result. With `wholeRows`, warps share rows only when there are too
/// few to go round, so that a result can feed another dot from its registers.
layout::Layout mmaLayout(layout::Shape shape, int64_t warps, bool wholeRows);

/// The layout of a large FMA dot's result, if it divides evenly. Each thread has a block that is
/// nearly square, so that it reads the least, and reads both operands 16 bytes at a time.
std::optional<layout::Layout> fmaLayout(sched::DotOp dot);

/// The 32-bit registers that each thread needs for a tile with a layout; none for anything else.
int64_t registersOf(mlir::Value value);

/// The registers that each thread wants for the dots of the busiest block, and to work beside them.
int64_t registersForDots(mlir::Operation *scope);

llvm::SmallVector<sched::DotOp> wgmmasIn(mlir::Operation *scope);

/// Makes a `sched.wait`, and gives what it passes on to the other users of these results.
sched::WaitOp waitFor(Writer &writer, int64_t pending, mlir::ValueRange results);

} // namespace kiln::passes
