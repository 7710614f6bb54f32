// Two dots that one wgmma can compute: they add to sums of their own, share their left operand, and
// have right operands that lie side by side in one slot. The left operand is then read once, and a
// dot of few columns costs no more than its arithmetic.
#pragma once

#include "dialect/sched/sched.h"

namespace kiln::passes {

/// Whether they could be twins, were their right operands in one slot.
bool couldBeTwins(sched::DotOp first, sched::DotOp second);

/// The elder and the younger, if an op is a loop whose only dots are twins. Otherwise nulls.
std::pair<sched::DotOp, sched::DotOp> twinsIn(mlir::Operation *op);

} // namespace kiln::passes
