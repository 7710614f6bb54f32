#include "codegen/compile.h"

#include "codegen/device/kernel.h"
#include "codegen/host/host.h"
#include "codegen/ptx/backend.h"

using namespace mlir;

namespace kiln::codegen {
namespace {

tile::KernelOp kernelOf(ModuleOp module) { return *module.getOps<tile::KernelOp>().begin(); }

} // namespace

void registerDialects(DialectRegistry &registry) {
  registry.insert<tile::TileDialect, layout::LayoutDialect, sched::SchedDialect>();
  registerBackend(registry);
}

FailureOr<std::string> emitLlvm(ModuleOp scheduled) {
  FailureOr<OwningOpRef<ModuleOp>> kernels = emitKernels(kernelOf(scheduled));
  if (failed(kernels))
    return failure();
  std::string text;
  llvm::raw_string_ostream stream(text);
  (*kernels)->print(stream);
  return text;
}

FailureOr<Variant> emitVariant(ModuleOp scheduled) {
  Variant variant;
  if (failed(emitHost(kernelOf(scheduled), variant)))
    return failure();
  FailureOr<OwningOpRef<ModuleOp>> kernels = emitKernels(kernelOf(scheduled));
  if (failed(kernels))
    return failure();
  FailureOr<std::string> ptx = translateToPtx(**kernels, sched::cardAt(kernelOf(scheduled)));
  if (failed(ptx))
    return failure();
  variant.ptx = std::move(*ptx);
  return variant;
}

} // namespace kiln::codegen
