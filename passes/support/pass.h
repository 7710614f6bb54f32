// What the passes of `Passes.td` derive from.
#pragma once

#include "passes/support/forms.h"

#include <mlir/Pass/Pass.h>

namespace kiln::passes {

using mlir::LogicalResult;
using tile::KernelOp;

/// Refuses a kernel that comes too early or too late in the pipeline for it.
template <Form From, Form Until>
class KernelPass : public mlir::OperationPass<KernelOp> {
protected:
  using OperationPass::OperationPass;

  virtual LogicalResult run(KernelOp kernel) = 0;

private:
  void runOnOperation() final {
    if (failed(verifyForm(getOperation(), From, Until, getArgument())) ||
        failed(run(getOperation())))
      signalPassFailure();
  }
};

#define GEN_PASS_DECL
#include "passes/passes.h.inc"

} // namespace kiln::passes
