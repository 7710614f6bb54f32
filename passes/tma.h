// When TMA can stand in for a load or a store.
#pragma once

#include "passes/analysis/accesses.h"
#include "passes/rewriting.h"

namespace kiln::passes {

/// What keeps TMA from moving an access as boxes. It needs
///  1. an aligned, small tensor of at most five axes, which is not empty;
///  2. no mask, and subscripts that are two spans and otherwise points;
///  3. one span along the unit axis, starting at a multiple of 16 bytes;
///  4. spans that stop no earlier than the tensor does, since TMA clips only at its extents;
///     but the rows that are loaded from an input may stop anywhere.
Obstacle obstacleToTma(tile::Access access, const Integers &integers);

/// The tensor axis along which the rows of such an access run.
int64_t tmaRowAxis(tile::Access access);

/// The first element of such an access, with each coordinate brought within an `i32`.
llvm::SmallVector<mlir::Value> tmaCorner(tile::Access access, const Integers &integers,
                                         Writer &writer);

} // namespace kiln::passes
