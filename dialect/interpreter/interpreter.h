// Runs a `tile.kernel` op by op on the CPU. This is the meaning of a program: generated code is
// right when it gives the same answer.
#pragma once

#include "dialect/tile/tile.h"
#include "runtime/base/call.h"

namespace kiln::interpreter {

/// Runs the host code, and the programs of each grid one after the other in row-major order.
/// Throws `Error` on a failed host `assert`, a read of an element that nothing wrote, or a race
/// between two programs. A program's failed `assert` is thrown once the others have run.
void run(tile::KernelOp kernel, const Call &call);

} // namespace kiln::interpreter
