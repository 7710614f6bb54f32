#include "passes/analysis/usage.h"
namespace kiln::passes {
Meter::Meter(sched::LaunchOp op)
    : op(op), card(sched::cardAt(op)), consumer(op), registers(op), spilled(0) {}
Estimate::Launch Meter::launch() const { return {}; }
Usage Meter::usageOf(llvm::ArrayRef<mlir::Operation *> ops) const { return {}; }
} // namespace kiln::passes
