// What a launch's device code and its host code agree on, and the device code itself.
#pragma once

#include "dialect/sched/sched.h"
#include "runtime/base/variant.h"

namespace kiln::codegen {

/// The name of a kernel's launch number `index` in the PTX.
std::string entryName(tile::KernelOp kernel, size_t index);

/// The host values that a launch takes as parameters, in order. A scalar is one 64-bit parameter,
/// a tensor is its address and then its strides, and a tensor map is passed by value.
llvm::SetVector<mlir::Value> capturesOf(sched::LaunchOp launch);

/// The axes of a tensor in the order that a map of it has them: the unit axis, the rows, the rest.
llvm::SmallVector<int64_t> mapAxes(sched::TensorMapOp map);

/// A module of the LLVM dialect with a function for each launch.
mlir::FailureOr<mlir::OwningOpRef<mlir::ModuleOp>> emitKernels(tile::KernelOp kernel);

} // namespace kiln::codegen
