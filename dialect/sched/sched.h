// The `sched` dialect: how programs run on a GPU. Each op is described in its TableGen file.
#pragma once

#include "dialect/layout/attributes.h"
#include "dialect/tile/tile.h"
#include "runtime/base/card.h"
#include "runtime/base/variant.h"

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

/// The card of the kernel that an op is, or is in. One that names none has the default.
const Card &cardAt(mlir::Operation *op);
void setCard(tile::KernelOp kernel, const Card &card);

/// Whether the kernel that an op is in is to use a tactic. Also notes that there is a place for it.
bool offer(mlir::Operation *op, Tactic tactic);
void setTactics(tile::KernelOp kernel, Tactics tactics);
Tactics offersOf(tile::KernelOp kernel);

/// The marks on other dialects' ops, which sched.td describes.
enum class Mark : uint8_t { Rounded, Streamed, Staggered, Prefetched, Contested };
bool hasMark(mlir::Operation *op, Mark mark);
void setMark(mlir::Operation *op, Mark mark);

/// The number of warps that run an op: those of its role, launch or configured grid.
int64_t warpsAt(mlir::Operation *op);

/// The buffer that a chain of views starts from.
mlir::Value underlying(mlir::Value buffer);

/// What the slot of a `sched.acquire` or `sched.receive` holds. Most have their channel's type.
ChannelType slotTypeOf(mlir::Operation *op);

/// The tile of a token or of a buffer. Any other type is its own.
mlir::Type tileOf(mlir::Type type);

/// The shape of a tile, a token or a buffer.
llvm::ArrayRef<int64_t> shapeOf(mlir::Value value);

/// The layout of a tile or a token.
layout::Layout tileLayout(mlir::Value value);

} // namespace kiln::sched
