// One kernel instance on its way through the compiler.
#pragma once

#include "dialect/tile/tile.h"
#include "driver/library/library.h"
#include "driver/library/source.h"

namespace kiln::driver {

/// Builds the IR at once. `schedule`, `emit` and `variant` transform it: call only one.
class Compilation {
public:
  Compilation(const Source &source, std::string_view name, Guard wanted);

  tile::KernelOp kernel() const;
  /// Whether the IR is already in the `sched` dialect.
  bool isScheduled() const;

  void schedule(Target target);
  std::string emit(Target target, Stage stage);
  /// From the disk cache if it is there. The guard of hand-scheduled IR is what the IR declares.
  Variant variant(Target target);

private:
  std::string print(bool withLocations) const;

  Guard guard;
  std::unique_ptr<mlir::MLIRContext> context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  frontend::Diagnostics diagnostics;
};

} // namespace kiln::driver
