// Chooses a layout for each tile of a program.
//
// Tiles that meet in elementwise ops or in control flow form a class, which has one layout. Dots
// choose first, then reductions of short rows, then loads and stores from the largest down, and
// each choice spreads through broadcasts, reductions, permutations, reshapes, slices and
// concatenations to the classes that have none yet.
//
// A tile computed from scalars and indices alone is free: it is in no class, and can be made anew
// in whatever layout a user needs.
#pragma once

#include "passes/analysis/accesses.h"

#include <llvm/ADT/EquivalenceClasses.h>

namespace kiln::passes {

/// The tiles of one shape, as a few equal parts along an axis that are summed, taken apart or
/// joined. That needs no exchange if each thread holds the same places of every part.
struct Division {
  layout::Shape shape;
  int64_t axis, parts;
};

/// At most one for each shape, and none beside dots, which decide the layouts themselves.
llvm::SmallVector<Division> divisionsIn(tile::GridOp grid);

class LayoutClasses {
public:
  LayoutClasses(tile::GridOp grid, const Integers &integers);

  bool isFree(mlir::Value value) const { return free.contains(value); }
  /// The layout of a tile that is not free.
  const layout::Layout &operator[](mlir::Value value) const;

  /// The layout in which a dot on the tensor cores gives its result.
  layout::Layout ofDot(sched::DotOp dot) const;
  /// The layout in which an access is coalesced.
  layout::Layout ofAccess(tile::Access access) const;
  /// The layout of a tile about which nothing has a preference.
  layout::Layout plain(mlir::Value tile) const;

private:
  void noteAccesses(tile::GridOp grid);
  void group(mlir::Operation *op);
  void join(mlir::Value a, mlir::Value b);
  void choose(mlir::Value value, const layout::Layout &layout);
  layout::Layout coalesced(layout::Shape shape, Run run) const;
  /// The threads cover `width` of the last axis, and each has the same places of every such strip.
  std::optional<layout::Layout> inStrips(layout::Shape shape, int64_t width, int64_t vector) const;
  void chooseForRowReductions(tile::GridOp grid);
  bool suitsOneWarpgroup(sched::DotOp dot) const;
  void chooseRest(tile::GridOp grid);

  const Integers &integers;
  int64_t warps;
  llvm::SmallVector<Division> divisions;
  /// The shapes of the tiles that are combined in order along an axis, each with that axis.
  llvm::SmallVector<std::pair<layout::Shape, int64_t>> scanned;
  /// The shapes of the tiles that a loop rearranges again and again, as in a sort.
  llvm::SmallVector<layout::Shape> shuffled;
  /// The shapes of the tiles whose columns are gathered, and of those whose rows are reduced.
  llvm::DenseSet<layout::Shape> gathered, reducedRows;
  /// The runs of the shifted and strided loads that move as the vectors around them.
  llvm::DenseMap<mlir::Operation *, Run> windows;
  /// For the loads of each shape, how many overlap at a shift along each axis.
  llvm::DenseMap<layout::Shape, layout::Point> overlaps;
  /// The classes of the dots that take a left operand from registers, or lead to one.
  llvm::DenseSet<mlir::Value> inWholeRows;
  /// Those of the dots that every warpgroup has whole, for `elect-warpgroup` to leave to one.
  llvm::DenseSet<mlir::Value> unshared;
  llvm::DenseSet<mlir::Value> free;
  llvm::EquivalenceClasses<mlir::Value> classes;
  /// Every tile that is not free, in program order.
  llvm::SmallVector<mlir::Value> tiles;
  /// By the leader of each class.
  llvm::DenseMap<mlir::Value, layout::Layout> chosen;
};

} // namespace kiln::passes
