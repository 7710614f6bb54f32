// Reads what a kernel takes, and what it assumes, from its IR.
#pragma once

#include "dialect/tile/tile.h"
#include "runtime/base/variant.h"

namespace kiln::driver {

/// The parameters are its `tile.tensor` and `tile.scalar` ops, in order.
mlir::FailureOr<Signature> signatureOf(tile::KernelOp kernel);

/// The `facts` that its tensor parameters declare.
Facts declaredFacts(tile::KernelOp kernel);

} // namespace kiln::driver
