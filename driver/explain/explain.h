// The steps of `kiln explain` that read IR.
#pragma once

#include "dialect/sched/sched.h"
#include "driver/explain/explanation.h"
#include "driver/library/compilation.h"

namespace kiln::explain {

/// `chosen` are those of the guard's constants that `auto` chose.
Explanation explain(const driver::Source &source, std::string_view name, const Guard &guard,
                    Target target, const Values &values,
                    const std::map<std::string, Literal> &chosen);

Place placeOf(mlir::Location location);

/// The schedule of each loop of a finished launch that loads or multiplies.
std::vector<Loop> describeLoops(sched::LaunchOp launch);

/// What the cost model expects of a variant.
struct Forecast {
  struct Launch {
    /// Of the whole call's time.
    double share = 1;
    /// Whether its blocks get equal work once there is more than a wave.
    bool balanced = false;
  };

  std::vector<Launch> launches;
  std::set<Place> guessedLoops;
};

/// Of a kernel in the `tile` dialect.
Forecast forecast(const driver::Source &source, std::string_view name, const Guard &guard,
                  Target target, const Values &values);

/// Counts the work of a kernel in the `tile` dialect, all of whose sizes are among the values.
Work countWork(tile::KernelOp kernel, Target target, const Values &values);

/// An SVG of the layout of the last tile that a line of the kernel's own file computes or stores.
/// A column other than zero picks the tile whose expression starts there.
std::string drawLayout(const driver::Source &source, std::string_view kernel, const Guard &guard,
                       Target target, unsigned line, unsigned column);

} // namespace kiln::explain
