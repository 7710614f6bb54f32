#include "driver/library/compilation.h"

#include "codegen/compile.h"
#include "driver/library/cache.h"
#include "driver/library/cubin.h"
#include "driver/library/mlir_signature.h"
#include "passes/pipeline.h"

namespace kiln::driver {

Compilation::Compilation(const Source &source, std::string_view name, Guard wanted)
    : guard(std::move(wanted)), context(makeContext()),
      module(source.build(name, guard.instance, *context)), diagnostics(*context, source.files()) {
  if (isScheduled())
    guard.facts = declaredFacts(kernel());
}

tile::KernelOp Compilation::kernel() const {
  return *module.get().getOps<tile::KernelOp>().begin();
}

bool Compilation::isScheduled() const {
  const auto stopAtSched = [](mlir::Operation *op) {
    return op->getName().getDialectNamespace() == "sched" ? mlir::WalkResult::interrupt()
                                                          : mlir::WalkResult::advance();
  };
  return module.get().walk(stopAtSched).wasInterrupted();
}

std::string Compilation::print(bool withLocations) const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.get().print(stream, mlir::OpPrintingFlags().enableDebugInfo(withLocations));
  return text;
}

void Compilation::schedule(Target target) {
  passes::specialize(kernel(), target, guard.facts, guard.tactics);
  if (failed(passes::schedule(kernel())))
    diagnostics.raise();
}

std::string Compilation::emit(Target target, Stage stage) {
  if (stage == Stage::Ptx)
    return variant(target).ptx;
  if (stage == Stage::Cubin)
    return assemble(variant(target).ptx, target).cubin;
  if (stage == Stage::Tile)
    passes::specialize(kernel(), target, guard.facts, guard.tactics);
  else
    schedule(target);
  if (stage != Stage::Llvm)
    return print(/*withLocations=*/false);
  auto text = codegen::emitLlvm(*module);
  if (failed(text))
    diagnostics.raise();
  return std::move(*text);
}

Variant Compilation::variant(Target target) {
  // Locations count, as they reach the PTX and the messages.
  const CacheEntry entry(print(/*withLocations=*/true), guard, target);
  std::optional<Variant> variant = entry.load<Variant>();
  if (!variant) {
    schedule(target);
    variant = codegen::emitVariant(*module);
    if (!variant)
      diagnostics.raise();
    entry.store(*variant);
  }
  variant->guard = guard;
  return std::move(*variant);
}

} // namespace kiln::driver
