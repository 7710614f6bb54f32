// Atomic updates of global memory.
#pragma once

#include "codegen/device/emitter.h"
#include "codegen/ptx/vectors.h"

namespace kiln::codegen {

/// Does the update of `op` where `guard` holds, and gives the old value there and zero elsewhere.
Val emitAtomic(Emitter &e, tile::AtomicOp op, Val address, Val guard, Val value, Val expected);

/// Whether a maximum or minimum of floats can be one of integers, which needs no retries. Nothing
/// in the launch may see the values in between.
bool ordersByBits(tile::AtomicOp op);
void emitExtremes(Emitter &e, tile::AtomicOp op, llvm::ArrayRef<Val> addresses,
                  llvm::ArrayRef<Val> guards, llvm::ArrayRef<Val> values);

/// Whether an update is a sum that can go several elements at a time, and that sum.
bool addsVectors(const Emitter &e, tile::AtomicOp op);
void emitVectorAdd(Emitter &e, tile::AtomicOp op, Address address, Val guard,
                   llvm::ArrayRef<Val> values);

} // namespace kiln::codegen
