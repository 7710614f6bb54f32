// Asks the cost model about each launch of a variant, at the stage at which the survey asks it.
#include "driver/explain/explain.h"
#include "passes/analysis/cost.h"
#include "passes/pipeline.h"
#include "passes/support/rewriting.h"

namespace kiln::explain {

Forecast forecast(const driver::Source &source, std::string_view name, const Guard &guard,
                  Target target, const Values &values) {
  const driver::Compilation compilation(source, name, guard);
  tile::KernelOp kernel = compilation.kernel();
  passes::specialize(kernel, target, guard.facts, guard.tactics);
  if (failed(passes::scheduleToEstimate(kernel)))
    return {};
  Counts counts;
  llvm::DenseSet<mlir::Operation *> guessed;
  const Estimate estimate = passes::estimate(kernel, source.signature(name), counts, &guessed);
  const int64_t multiprocessors = cardOf(target).multiprocessors;
  std::vector<Bits> numbers(counts.nodes.size());
  counts.evaluate(values.sizes, multiprocessors, numbers);
  const double total = estimate.seconds(numbers, multiprocessors);

  Forecast found;
  for (const Estimate::Launch &launch : estimate.launches) {
    const double seconds = Estimate{{launch}}.seconds(numbers, multiprocessors);
    found.launches.push_back({total > 0 ? seconds / total : 1, launch.balanced});
  }
  // A loop that prefetches has the place of the loop it was copied from, and takes next to no time.
  for (mlir::Operation *loop : guessed)
    if (passes::collect<sched::PrefetchOp>(loop).empty())
      found.guessedLoops.insert(placeOf(loop->getLoc()));
  return found;
}

} // namespace kiln::explain
