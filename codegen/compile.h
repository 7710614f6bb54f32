// From a scheduled kernel to PTX and a launch plan. Each function takes a
// module that holds one `tile.kernel`, and reports errors as MLIR diagnostics.
#pragma once

#include "runtime/base/variant.h"

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/DialectRegistry.h>

#include <string>

namespace kiln::codegen {

/// Registers every dialect that compiling needs.
void registerDialects(mlir::DialectRegistry &registry);

/// The LLVM-dialect form of a scheduled module, as text.
mlir::FailureOr<std::string> emitLlvm(mlir::ModuleOp scheduled);

/// Everything of a variant but its guard.
mlir::FailureOr<Variant> emitVariant(mlir::ModuleOp scheduled);

} // namespace kiln::codegen
