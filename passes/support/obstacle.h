// Why a faster way does not apply. Passes say so in remarks, which only `kiln explain` shows.
#pragma once

#include <mlir/IR/Operation.h>

namespace kiln::passes {

/// The first legality rule that fails, in the user's terms, or null if all hold.
using Obstacle = const char *;

/// Whether there is an obstacle. If so, remarks that `op` goes without `faster`.
inline bool ruledOut(mlir::Operation *op, llvm::StringRef faster, Obstacle obstacle) {
  if (obstacle)
    mlir::emitRemark(op->getLoc()) << "no " << faster << ": " << obstacle;
  return obstacle;
}

} // namespace kiln::passes
