// From a kernel in the `tile` or `sched` dialect to PTX and a launch plan. Each function takes a
// module that holds one `tile.kernel`, and reports errors as MLIR diagnostics.
#pragma once

#include "runtime/base/variant.h"

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/DialectRegistry.h>

#include <string>

namespace kiln::codegen {

/// Registers every dialect that compiling needs.
void registerDialects(mlir::DialectRegistry &registry);

/// Runs the pass pipeline, which turns each `tile.grid` into a `sched.launch`.
mlir::LogicalResult schedule(mlir::ModuleOp module, Target target, const Facts &facts);

/// The LLVM-dialect form of a scheduled module, as text.
mlir::FailureOr<std::string> emitLlvm(mlir::ModuleOp scheduled, Target target);

/// Everything of a variant but its guard.
mlir::FailureOr<Variant> emitVariant(mlir::ModuleOp scheduled, Target target);

} // namespace kiln::codegen
