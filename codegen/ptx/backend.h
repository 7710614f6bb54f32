// From the LLVM dialect, through LLVM, to PTX.
#pragma once

#include "runtime/base/variant.h"

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/DialectRegistry.h>

namespace kiln::codegen {

void registerBackend(mlir::DialectRegistry &registry);

mlir::FailureOr<std::string> translateToPtx(mlir::ModuleOp module, const Card &card);

} // namespace kiln::codegen
