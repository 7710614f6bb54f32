// Finds chains, and cuts them into chunks.
//
// A chain is a run of ops on tiles of one shape, which may end in stores and in reductions along
// the last axis. Every thread has an equal share of each chunk, so cutting and joining only renames
// registers.
#pragma once

#include "passes/analysis/slice.h"
#include "passes/support/rewriting.h"

namespace kiln::passes {

/// Chunks keep this many elements to a thread, so that their instructions hide each other's
/// latency.
inline constexpr int64_t leastElements = 4;

using Chain = llvm::SmallVector<mlir::Operation *>;

struct Cut {
  int64_t axis = 0, length = 0;
  /// Loads go one chunk ahead, so that they arrive during the arithmetic on the one before.
  bool loadsAhead = true;
};

struct CutChain {
  Chain ops;
  Cut cut;
};

bool reduces(mlir::Operation *op);
/// The tile that an op makes, stores or reduces, or null.
mlir::Value subjectOf(mlir::Operation *op);

/// With sources, a chain also takes in the loads and dots that make its inputs. It leaves out what
/// the `producers` are going to copy, and to spread over their own warps.
std::vector<Chain> chainsIn(mlir::Block &block, bool withSources, const Slice &producers);

bool canCut(llvm::ArrayRef<mlir::Operation *> chain, Cut cut);

/// Replaces each chain by its chunks, and cleans up.
void cutChains(tile::KernelOp kernel, llvm::ArrayRef<CutChain> chains);

} // namespace kiln::passes
