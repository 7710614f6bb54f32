// Lowers a scheduled kernel's host code to a launch plan.
#pragma once

#include "dialect/sched/sched.h"
#include "runtime/base/variant.h"

namespace kiln::codegen {

/// Fills in a variant's plan, messages and in-place pairs.
mlir::LogicalResult emitHost(tile::KernelOp kernel, Variant &variant);

} // namespace kiln::codegen
