// Two or more dots that one wgmma can compute: they add to sums of their own, share their left
// operand, and have right operands that lie side by side in one slot. The left operand is then read
// once, and a dot of few columns costs no more than its arithmetic.
#pragma once

#include "dialect/sched/sched.h"

namespace kiln::passes {

/// Whether they could be twins, were their right operands in one slot.
bool couldBeTwins(sched::DotOp first, sched::DotOp second);

/// The dots of a loop, in order, if they are all twins. Empty for any other op.
llvm::SmallVector<sched::DotOp> twinsIn(mlir::Operation *op);

/// Whether a dot is one of its loop's twins, but not the first, which reads the left operand for
/// all.
bool isYoungerTwin(sched::DotOp dot);

/// The columns of all their products together.
int64_t columnsOf(llvm::ArrayRef<sched::DotOp> twins);

} // namespace kiln::passes
