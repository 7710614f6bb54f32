// How the result of a dot is divided among warps, and what the passes on wgmma share.
#pragma once

#include "dialect/sched/sched.h"
#include "passes/obstacle.h"
#include "passes/rewriting.h"

#include <optional>

namespace kiln::passes {

/// An operand with its transposes taken off.
struct Source {
  explicit Source(mlir::Value operand);
  /// The axis of `value` that its buffer keeps contiguous: as in memory, if it is loaded.
  int64_t innerAxis() const;

  mlir::Value value;
  bool transposed = false;
};

/// Whether wgmma takes a dot's operands as they are. They come in whole steps of 32 bytes along the
/// sum, and are 16-bit floats, or 8-bit numbers that are contiguous along it.
bool suitsWgmma(tile::DotOp dot);

/// The layout of a wgmma result, if wgmma can compute it. That needs
///  1. one to three whole warpgroups, which leaves room for a producer;
///  2. rows in blocks of 64, and columns in blocks of 8 with at most 256 to a warpgroup;
///  3. a result that leaves some of each thread's registers free.
std::optional<layout::Layout> wgmmaLayout(layout::Shape shape, int64_t warps);

/// Which of all those rules a dot breaks, on the warps that run it.
Obstacle obstacleToWgmma(tile::DotOp dot);

/// The layout of an `mma.sync` result. With `wholeRows`, warps share rows only when there are too
/// few to go round, so that a result can feed another dot from its registers.
layout::Layout mmaLayout(layout::Shape shape, int64_t warps, bool wholeRows);

/// The 32-bit registers that each thread needs for a tile with a layout; none for anything else.
int64_t registersOf(mlir::Value value);

llvm::SmallVector<sched::DotOp> wgmmasIn(mlir::Operation *scope);

/// Makes a `sched.wait`, and gives what it passes on to the other users of these results.
sched::WaitOp waitFor(Writer &writer, int64_t pending, mlir::ValueRange results);

} // namespace kiln::passes
