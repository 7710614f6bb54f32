// The `sched` dialect: how programs run on a GPU. Each op is described in its TableGen file.
#pragma once

#include "dialect/layout/attributes.h"
#include "dialect/tile/tile.h"

#include "dialect/sched/dialect.h.inc"
#include "dialect/sched/enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/sched/types.h.inc"
#define GET_OP_CLASSES
#include "dialect/sched/ops.h.inc"

namespace kiln::sched {

inline constexpr int64_t warpgroupWarps = 4;
/// The rows that one warp has of a tensor-core instruction.
inline constexpr int64_t warpRows = 16;

/// The number of warps that run an op: those of its role, launch or configured grid.
int64_t warpsAt(mlir::Operation *op);

/// The buffer that a chain of views starts from.
mlir::Value underlying(mlir::Value buffer);

/// The shape of a tile or of a buffer.
llvm::ArrayRef<int64_t> shapeOf(mlir::Value value);

} // namespace kiln::sched
