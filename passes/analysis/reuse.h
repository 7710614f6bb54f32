// Which programs of a grid fetch the same data, and so should run side by side. On a card without
// TMA, relays count as fetches.
#pragma once

#include "dialect/sched/sched.h"

namespace kiln::passes {

struct Reuse {
  /// The grid axis whose neighbours gain most from sharing fetches, and the fetches they share:
  /// those for which neither the corner nor whether it runs depends on the axis.
  int64_t clusterAxis = -1;
  llvm::SmallVector<sched::FetchOp> shared;
  /// Whether some fetch is reused along each of the last two axes but not along the other.
  bool crosswise = false;
  /// Whether programs differ in which fetches they run, and whether loops over fetches seem to
  /// grow longer along the last axis.
  bool uneven = false, grows = false;
};

/// `cluster` is the number of programs among which each shared fetch must divide.
Reuse reuseIn(tile::GridOp grid, int64_t cluster);

/// The grid's axes along which programs repeat a stream of fetches. Empty unless it plainly moves
/// on with its one loop and with each other axis, so that nothing else can read its blocks again.
llvm::SmallVector<size_t> axesThatRepeat(sched::FetchOp fetch, tile::GridOp grid);

/// The number of loops of its program that an op is inside.
int64_t loopDepth(mlir::Operation *op);

/// Whether TMA fills the slots of a channel, as opposed to a producer's threads.
bool isFilledByTma(mlir::Value channel);

} // namespace kiln::passes
