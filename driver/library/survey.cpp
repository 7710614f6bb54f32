#include "driver/library/survey.h"

#include "dialect/sched/sched.h"
#include "driver/library/cache.h"
#include "driver/library/cover.h"
#include "passes/analysis/cost.h"
#include "passes/analysis/linear.h"
#include "passes/pipeline.h"
#include "passes/support/rewriting.h"
#include "runtime/base/archive.h"
#include "runtime/base/call.h"
#include "runtime/base/error.h"

#include "llvm/Support/ThreadPool.h"

namespace kiln::driver {
namespace {

using Values = std::map<std::string, int64_t>;
using Sample = std::vector<Bits>;

constexpr int64_t leastValue = 8, mostValue = 16384;
/// At most one of these applies to a grid.
constexpr std::array rivals = {Tactic::SplitInCluster, Tactic::SplitInScratch, Tactic::PingPong};

struct Candidate {
  Values values;
  Tactics tactics = 0;

  auto operator<=>(const Candidate &) const = default;
};

struct Outcome {
  Candidate candidate;
  Counts counts;
  Estimate estimate;
  Tactics offers = 0;
  /// At each sample.
  Times::value_type seconds;
};

tile::KernelOp kernelOf(mlir::ModuleOp module) { return *module.getOps<tile::KernelOp>().begin(); }

/// Whether a stride of 1 would help: for a span, or for one set of columns gathered from many rows,
/// or at even steps.
bool runsAlongRows(tile::Access access, const tile::Subscript &subscript) {
  const auto rank = std::ssize(tile::shapeOf(access.getTile()));
  return subscript.isSpan() ||
         (mlir::isa<tile::LoadOp>(access) && tile::shapeOf(subscript.index).size() == 1 &&
          subscript.axis + 1 == rank && (rank > 1 || passes::Linear::of(subscript.index)));
}

std::map<std::string, uint32_t> idleAxesOf(tile::KernelOp kernel) {
  std::map<std::string, uint32_t> idle;
  for (auto tensor : kernel.getOps<tile::TensorOp>()) {
    uint32_t &axes = idle[tensor.getName().str()] = ~0U;
    for (mlir::Operation *user : tensor->getUsers())
      if (auto access = mlir::dyn_cast<tile::Access>(user))
        for (auto [axis, subscript] : llvm::enumerate(access.getSubscripts()))
          axes &= ~(static_cast<uint32_t>(runsAlongRows(access, subscript)) << axis);
  }
  return idle;
}

class Search {
public:
  Search(const Source &source, const Signature &signature, Guard guard, Target target)
      : source(source), signature(signature), guard(std::move(guard)), target(target),
        context(makeContext()), module(elaborateSomehow()) {
    if (auto open = kernelOf(*module)->getAttrOfType<mlir::ArrayAttr>("open"))
      for (const llvm::StringRef name : open.getAsValueRange<mlir::StringAttr>())
        start.values[name.str()] = this->guard.instance.standIn;
  }

  /// All that the search depends on, but for the compiler, the facts and the target.
  std::string key() const {
    std::string text = archive::save(signature.name, guard.instance);
    for (const auto &[name, contents] : source.files())
      text += archive::save(contents);
    return text;
  }

  /// A menu with the first candidate alone. Also finds the tactics that the kernel has a place for.
  Menu begin() {
    tile::KernelOp kernel = kernelOf(*module);
    Menu menu;
    menu.choices[0].constants.insert(start.values.begin(), start.values.end());
    if (!passes::collect<sched::LaunchOp>(kernel).empty())
      return menu;
    // About as many milliseconds of work for any kernel, and never more than a few seconds.
    constexpr size_t allOps = 9000, fewest = 12, mostOps = 60000;
    const size_t ops = passes::collect<mlir::Operation *>(kernel).size();
    budget = std::min(std::max(allOps / ops, fewest), mostOps / ops);
    if (budget < 2)
      return menu;
    const mlir::ScopedDiagnosticHandler quiet(context.get(), [](mlir::Diagnostic &) {});
    passes::specialize(kernel, target, guard.facts);
    if (succeeded(passes::schedule(kernel, "configure-warps")))
      menu.idleAxes = idleAxesOf(kernel);
    offers = sched::offersOf(kernel);
    guard = menu.weaken(guard);
    return menu;
  }

  bool hasChoices() const { return !start.values.empty() || offers; }
  bool hasOpenConstants() const { return !start.values.empty(); }

  /// Gives the indices of the outcomes that `keep` likes best in the end.
  Indices run(std::vector<Sample> given, llvm::function_ref<Indices(const Times &)> keep) {
    samples = std::move(given);
    tryAll({start});
    // Smaller tiles may fit where these do not.
    for (Candidate smaller = start;
         outcomes.empty() && !smaller.values.empty() && smaller.values.begin()->second > 1;) {
      for (auto &[name, value] : smaller.values)
        value /= 2;
      tryAll({smaller});
    }
    Indices best = keep(times);
    for (const int64_t step : {0, 32, 16}) {
      // The finer steps get a share of the budget too.
      const size_t limit = step == 0 ? budget * 6 / 10 : step == 32 ? budget * 8 / 10 : budget;
      for (std::vector<Candidate> next; !(next = neighboursOf(best, step, limit)).empty();
           best = keep(times))
        tryAll(next);
    }
    return best;
  }

  void fill(Menu &menu, llvm::ArrayRef<size_t> chosen) const {
    if (!chosen.empty())
      menu.choices.clear();
    for (const size_t index : chosen) {
      const auto &[candidate, counts, estimate, offered, seconds] = outcomes[index];
      menu.choices.push_back(
          {{candidate.values.begin(), candidate.values.end()}, candidate.tactics, estimate});
      menu.choices.back().estimate.move(counts, menu.counts);
    }
  }

private:
  /// The source may allow only some values, by an `assert` or by what it does with them.
  mlir::OwningOpRef<mlir::ModuleOp> elaborateSomehow() {
    try {
      return source.build(signature.name, guard.instance, *context);
    } catch (const Error &) {
      for (const int64_t value : {128, 32, 256, 16, 512, 1024, 8, 4096}) {
        guard.instance.standIn = value;
        if (auto other = source.hasAutoConstants() ? elaborate(guard.instance, *context) : nullptr)
          return other;
      }
      throw;
    }
  }

  mlir::OwningOpRef<mlir::ModuleOp> elaborate(const Instance &instance,
                                              mlir::MLIRContext &in) const {
    try {
      return source.build(signature.name, instance, in);
    } catch (const Error &) {
      return {};
    }
  }

  /// Whether it differs from an earlier one only by tactics that the kernel has no place for.
  bool repeatsEarlier(const Candidate &candidate) const {
    return llvm::any_of(outcomes, [&](const Outcome &earlier) {
      return (candidate.tactics & earlier.offers) == earlier.candidate.tactics &&
             candidate.values == earlier.candidate.values;
    });
  }

  std::optional<Outcome> attempt(const Candidate &candidate, mlir::MLIRContext &in) const {
    Instance instance = guard.instance;
    instance.constants.insert(candidate.values.begin(), candidate.values.end());
    instance.standIn = Instance().standIn;
    const mlir::OwningOpRef<mlir::ModuleOp> own = elaborate(instance, in);
    if (!own)
      return std::nullopt;
    const tile::KernelOp kernel = kernelOf(*own);
    const mlir::ScopedDiagnosticHandler quiet(&in, [](mlir::Diagnostic &) {});
    passes::specialize(kernel, target, guard.facts, candidate.tactics);
    const auto checks = outcomes.empty() ? passes::Checks::Throughout : passes::Checks::AtEnd;
    if (failed(passes::scheduleToEstimate(kernel, checks)))
      return std::nullopt;
    Outcome outcome{candidate, {}, {}, sched::offersOf(kernel)};
    outcome.candidate.tactics &= outcome.offers;
    outcome.estimate = passes::estimate(kernel, signature, outcome.counts);
    outcome.seconds = secondsOf(outcome, samples);
    return outcome;
  }

  void tryAll(const std::vector<Candidate> &candidates) {
    std::vector<std::optional<Outcome>> results(candidates.size());
    std::atomic<size_t> next = 0;
    contexts.resize(std::max(contexts.size(),
                             std::min<size_t>(threads.getMaxConcurrency(), candidates.size())));
    for (std::unique_ptr<mlir::MLIRContext> &own : contexts) {
      threads.async([&] {
        own = own ? std::move(own) : makeContext();
        for (size_t i = next++; i < candidates.size(); i = next++)
          if (!repeatsEarlier(candidates[i]))
            results[i] = attempt(candidates[i], *own);
      });
    }
    threads.wait();
    for (auto [candidate, result] : llvm::zip(candidates, results)) {
      tried.insert(candidate);
      if (result && (result->candidate == candidate || tried.insert(result->candidate).second))
        record(std::move(*result));
    }
  }

  void record(Outcome outcome) {
    offers |= outcome.offers;
    if (samples.empty()) {
      samples = sampleSizes(signature,
                            [&](const Sample &sample) { return secondsOf(outcome, sample)[0]; });
      outcome.seconds = secondsOf(outcome, samples);
    }
    // Odd extents have small costs that the estimate misses, and so must win by a margin.
    double margin = 1;
    for (const auto &[name, value] : outcome.candidate.values)
      margin += llvm::isPowerOf2_64(value) ? 0 : 0.02;
    for (double &seconds : times.emplace_back(std::move(outcome.seconds)))
      seconds *= margin;
    outcomes.push_back(std::move(outcome));
  }

  Times::value_type secondsOf(const Outcome &outcome, llvm::ArrayRef<Sample> calls) const {
    const int64_t multiprocessors = cardOf(target).multiprocessors;
    const std::vector<Bits> values = outcome.counts.evaluateEach(calls, multiprocessors);
    const size_t each = outcome.counts.nodes.size();
    return llvm::map_to_vector<0>(llvm::seq(calls.size()), [&](size_t call) {
      return outcome.estimate.seconds(std::span(values).subspan(call * each, each),
                                      multiprocessors);
    });
  }

  /// Those that differ in one constant, by `step` or else by a factor of two; or in one tactic.
  std::vector<Candidate> neighboursOf(llvm::ArrayRef<size_t> centres, int64_t step,
                                      size_t limit) const {
    std::vector<Candidate> found;
    auto add = [&](const Candidate &candidate) {
      if (tried.size() + found.size() < limit && !tried.contains(candidate) &&
          !llvm::is_contained(found, candidate))
        found.push_back(candidate);
    };
    for (const size_t centre : centres) {
      const Candidate &own = outcomes[centre].candidate;
      const Tactics repacks = own.tactics & only(Tactic::Repack);
      add({own.values, own.tactics ^ (offers & only(Tactic::Repack))});
      add({own.values, own.tactics ^ (outcomes[centre].offers & only(Tactic::StreamK))});
      add({own.values, repacks});
      for (const Tactic tactic : rivals)
        add({own.values, repacks | (offers & only(tactic))});
      for (const auto &[name, value] : own.values) {
        const int64_t stride = value > 256 ? 4 * step : step;
        for (const int64_t other :
             {step ? value + stride : value * 2, step ? value - stride : value / 2,
              step == 32 ? value * 3 / 2 : value}) {
          Candidate changed = own;
          changed.values[name] = other;
          if (other >= leastValue && other <= mostValue && other % leastValue == 0)
            add(changed);
        }
      }
    }
    return found;
  }

  const Source &source;
  const Signature &signature;
  Guard guard;
  const Target target;
  const std::unique_ptr<mlir::MLIRContext> context;
  const mlir::OwningOpRef<mlir::ModuleOp> module;
  Candidate start;
  /// The most candidates to try.
  size_t budget = 0;
  Tactics offers = 0;

  std::vector<Sample> samples;
  std::set<Candidate> tried;
  std::vector<Outcome> outcomes;
  Times times;
  std::vector<std::unique_ptr<mlir::MLIRContext>> contexts;
  llvm::DefaultThreadPool threads;
};

} // namespace

Menu survey(const Source &source, const Signature &signature, const Guard &guard, Target target) {
  Search search(source, signature, guard, target);
  const CacheEntry entry(search.key(), guard, target);
  if (std::optional<Menu> stored = search.hasOpenConstants() ? entry.load<Menu>() : std::nullopt)
    return std::move(*stored);
  Menu menu = search.begin();
  if (!search.hasChoices())
    return menu;
  // With no constant to choose there are so few candidates that all stay, for sizes beyond the
  // sample.
  search.fill(menu, search.run({}, [&](const Times &times) {
    return search.hasOpenConstants() ? cover(times, Menu::limit)
                                     : llvm::to_vector_of<size_t, 0>(llvm::seq(times.size()));
  }));
  if (search.hasOpenConstants())
    entry.store(menu);
  return menu;
}

Menu shortlist(const Source &source, const Signature &signature, const Guard &guard, Target target,
               std::span<const Bits> arguments, size_t count) {
  Search search(source, signature, guard, target);
  Menu menu = search.begin();
  search.fill(menu, search.run({{arguments.begin(), arguments.end()}}, [&](const Times &times) {
    auto order = llvm::to_vector_of<size_t, 0>(llvm::seq(times.size()));
    llvm::sort(order, [&](size_t a, size_t b) {
      return std::pair(times[a][0], a) < std::pair(times[b][0], b);
    });
    order.truncate(std::min(order.size(), count));
    return order;
  }));
  return menu;
}

} // namespace kiln::driver
