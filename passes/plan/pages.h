// Gathers of rows that come in runs, such as the pages of a cache, each of which TMA can take as a
// box.
//
//   cache[zip(table[n // 16], n % 16), :]      ->      cache[table[n.start // 16 + i], 0:16, :] for
//   each i
#pragma once

#include "passes/analysis/integers.h"

namespace kiln::passes {

/// Loads with spans for the runs of a load with gathers. They stand before it, and compute their
/// indices as scalars. There are none unless
///  1. its rows are gathered, and its columns a span;
///  2. in each aligned run of at least 16 rows, one index counts up and the others stay the same;
///  and
///  3. its mask, if it has one, keeps the rows up to some point.
struct Pages {
  Pages(tile::LoadOp load, const Integers &integers);

  llvm::SmallVector<tile::LoadOp> loads;
  /// How many rows the mask keeps. Null if there is none.
  mlir::Value rows;
};

} // namespace kiln::passes
