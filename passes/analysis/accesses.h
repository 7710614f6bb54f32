// Questions about loads, stores and atomics.
#pragma once

#include "passes/analysis/integers.h"
#include "passes/support/obstacle.h"

namespace kiln::passes {

/// The direction in which an access is contiguous in memory.
struct Run {
  /// The tile axis that runs along the tensor's unit axis, or -1.
  int64_t axis = -1;
  /// The most elements, a power of two, that one aligned access can move along it.
  int64_t vector = 1;
  /// Whether such a vector is always wholly in bounds or wholly out.
  bool evenEdge = true;
};

Run runOf(tile::Access access, const Integers &integers);

/// The layout in which neighbouring lanes access neighbouring vectors along a run.
layout::Layout coalesced(layout::Shape shape, Run run, int64_t warps);

/// What keeps an access from moving 16 bytes at a time.
Obstacle obstacleToVectors(tile::Access access, const Integers &integers);

/// The load of a tile, even if its leading axes were then merged into one of rows. May be null.
tile::LoadOp loadBehind(mlir::Value tile);

/// The loads of a grid whose tiles decide where, or whether, others load.
llvm::DenseSet<mlir::Operation *> indexLoadsIn(tile::GridOp grid);

/// The tensors that something inside `scope` writes.
llvm::DenseSet<mlir::Value> writtenIn(mlir::Operation *scope);

/// Whether a span's own stop cuts off nothing that the tensor's extent would not.
bool stopsAtExtent(tile::Access access, size_t axis, const Integers &integers);

/// Whether each element that both touch is touched by one thread, the same in both. They must
/// have layouts, and run with the same values of their subscripts.
bool haveSameOwners(tile::Access a, tile::Access b);

/// Whether different iterations of a loop touch different elements through an access.
bool advancesWith(tile::Access access, mlir::Operation *loop);

/// Whether this is the loop in which a persistent block goes from program to program.
bool isProgramLoop(mlir::Operation *loop);

/// Whether an access is a gather or a scatter along any axis.
bool isIndexed(tile::Access access);

/// Whether no element is touched twice through an access by one program.
bool touchesOnce(tile::Access access);

/// Whether a load is its launch's only look at a tensor, and each program's is at a part of its
/// own.
bool isStreamed(tile::LoadOp load);

/// A load in a program's loop, of a tile that is the program's own, from a tensor that an earlier
/// loop of the same block has walked through too.
struct Reread {
  tile::LoadOp load;
  mlir::scf::ForOp earlier, later;
};

/// Of a grid or a launch, in program order.
llvm::SmallVector<Reread> rereadsIn(mlir::Operation *scope);

/// The pairs of an input and a written tensor that may be the same view, because each element is
/// read only by the thread that then writes it.
llvm::SmallVector<std::pair<tile::TensorOp, tile::TensorOp>> inPlacePairs(tile::KernelOp kernel);

} // namespace kiln::passes
