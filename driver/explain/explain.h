// The steps of `kiln explain` that read IR.
#pragma once

#include "dialect/sched/sched.h"
#include "driver/explain/explanation.h"
#include "driver/library/compilation.h"

namespace kiln::explain {

Explanation explain(const driver::Source &source, std::string_view name, const Guard &guard,
                    Target target, const Values &values);

Place placeOf(mlir::Location location);

/// The schedule of each loop of a finished launch that loads or multiplies.
std::vector<Loop> describeLoops(sched::LaunchOp launch);

/// Counts the work of a kernel in the `tile` dialect, all of whose sizes are among the values.
Work countWork(tile::KernelOp kernel, Target target, const Values &values);

/// An SVG of the layout of the last tile that a line of the kernel's own file computes or stores.
/// A column other than zero picks the tile whose expression starts there.
std::string drawLayout(const driver::Source &source, std::string_view kernel, const Guard &guard,
                       Target target, unsigned line, unsigned column);

} // namespace kiln::explain
