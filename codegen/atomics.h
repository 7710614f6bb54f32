// Atomic updates of one element of global memory.
#pragma once

#include "codegen/emitter.h"

namespace kiln::codegen {

/// Does the update of `op` where `guard` holds, and gives the old value there and zero elsewhere.
Val emitAtomic(Emitter &e, tile::AtomicOp op, Val address, Val guard, Val value, Val expected);

} // namespace kiln::codegen
