#include "codegen/compile.h"

#include "codegen/device/kernel.h"
#include "codegen/host/host.h"
#include "codegen/ptx/backend.h"
#include "passes/support/passes.h"
#include "passes/support/rewriting.h"

#include <mlir/Pass/PassManager.h>

using namespace mlir;

namespace kiln::codegen {
namespace {

tile::KernelOp kernelOf(ModuleOp module) { return *module.getOps<tile::KernelOp>().begin(); }

} // namespace

void registerDialects(DialectRegistry &registry) {
  registry.insert<tile::TileDialect, layout::LayoutDialect, sched::SchedDialect>();
  registerBackend(registry);
}

LogicalResult schedule(ModuleOp module, Target target, const Facts &facts) {
  const tile::KernelOp kernel = kernelOf(module);
  // A schedule written by hand runs as written, and may leave only its offsets to us.
  if (!passes::collect<sched::LaunchOp>(kernel).empty())
    return passes::planMemory(kernel, target);
  passes::specialize(kernel, facts);
  PassManager manager(module.getContext());
  passes::addPipeline(manager.nest<tile::KernelOp>(), target);
  return manager.run(module);
}

FailureOr<std::string> emitLlvm(ModuleOp scheduled, Target target) {
  FailureOr<OwningOpRef<ModuleOp>> kernels = emitKernels(kernelOf(scheduled), target);
  if (failed(kernels))
    return failure();
  std::string text;
  llvm::raw_string_ostream stream(text);
  (*kernels)->print(stream);
  return text;
}

FailureOr<Variant> emitVariant(ModuleOp scheduled, Target target) {
  Variant variant;
  if (failed(emitHost(kernelOf(scheduled), variant)))
    return failure();
  FailureOr<OwningOpRef<ModuleOp>> kernels = emitKernels(kernelOf(scheduled), target);
  if (failed(kernels))
    return failure();
  FailureOr<std::string> ptx = translateToPtx(**kernels, target);
  if (failed(ptx))
    return failure();
  variant.ptx = std::move(*ptx);
  return variant;
}

} // namespace kiln::codegen
