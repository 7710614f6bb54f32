// What the passes of `Passes.td` derive from.
#pragma once

#include "passes/support/forms.h"

#include <mlir/Pass/Pass.h>

namespace kiln::passes {

using mlir::LogicalResult;
using tile::KernelOp;

/// Lets a pipeline spare a pass the check below.
class CheckingPass : public mlir::OperationPass<KernelOp> {
public:
  bool checksForm = true;

protected:
  using OperationPass::OperationPass;
};

/// Refuses a kernel that comes too early or too late in the pipeline for it.
template <Form From, Form Until>
class KernelPass : public CheckingPass {
protected:
  using CheckingPass::CheckingPass;

  virtual LogicalResult run(KernelOp kernel) = 0;

private:
  void runOnOperation() final {
    if ((checksForm && failed(verifyForm(getOperation(), From, Until, getArgument()))) ||
        failed(run(getOperation())))
      signalPassFailure();
  }
};

#define GEN_PASS_DECL
#include "passes/passes.h.inc"

} // namespace kiln::passes
