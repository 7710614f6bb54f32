// How the result of a dot is divided among warps, and what the passes on wgmma share.
#pragma once

#include "dialect/sched/sched.h"
#include "passes/support/obstacle.h"
#include "passes/support/rewriting.h"
#include "runtime/base/dtype.h"

#include <optional>

namespace kiln::passes {

/// An operand with its transposes and its sign taken off.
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
  bool negated = false;
};

/// A dot as the tensor cores are to see it. Their left operand may be in registers and comes in
/// blocks of 64 rows, so they compute the transpose, `b.T @ a.T`, of a dot that has
///  - a decoded right operand and a loaded left one;
///  - too few rows, but enough columns; or
///  - a result that is only stored, to tensors in which its columns are contiguous.
/// Dots that feed one another are left as they are, since their layouts have to agree. But on a
/// card without vector atomics, any dot is transposed whose result is only added to rows in memory.
struct Product {
  Product(tile::DotOp dot, bool chained);

  /// The type of the left operand, and the number of terms in each sum.
  DType type() const;
  int64_t terms() const { return tile::shapeOf(rhs.value)[rhs.sumAxis]; }

  tile::DotOp dot;
  Source lhs, rhs;
  layout::Point shape;
  bool transposed = false;

private:
  void transpose();
};

/// Whether the result of a dot inside `scope` goes into an operand of one there.
bool chainsDots(mlir::Operation *scope);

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

/// Whether an op is a branch of `elect-warpgroup`, which only the first warpgroup takes.
bool isElection(mlir::Operation *op);

llvm::SmallVector<sched::DotOp> wgmmasIn(mlir::Operation *scope);

/// The wgmma that adds to a dot's result in its registers, if nothing else reads that. May be null.
sched::DotOp continuationOf(sched::DotOp dot);

/// What keeps a dot from running on into the next iteration of a loop. It has to do nothing but
/// add, alone or with others, to a sum that the loop carries, from buffers that outlast the
/// iteration.
Obstacle obstacleToAccumulating(sched::DotOp dot, mlir::scf::ForOp loop);

/// Whether a dot adds to a sum that its loop carries, and nothing else there looks at that.
bool onlyAddsTo(sched::DotOp dot, mlir::scf::ForOp loop);

} // namespace kiln::passes
