#include "driver/library/ahead.h"

#include "runtime/base/error.h"
#include "runtime/call/binder.h"
#include "runtime/call/facts.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/ThreadPool.h"

namespace kiln::driver {
namespace {

/// Up to this many calls are gone through one by one.
constexpr double mostCalls = 1 << 17;
constexpr size_t mostVariants = 256;

double lengthOf(const Range &range) {
  return std::floor((static_cast<double>(range.last) - static_cast<double>(range.first)) /
                    static_cast<double>(range.step)) +
         1;
}

/// All its values; or those at which facts and computed defaults change: small remainders, and
/// either side of each power of two.
std::set<int64_t> valuesOf(const Range &range, bool all) {
  constexpr int64_t remainders = 17;
  const auto length = static_cast<int64_t>(std::min(lengthOf(range), 0x1p62));
  std::set<int64_t> values;
  auto add = [&](int64_t number) {
    values.insert(range.first + std::clamp<int64_t>(number, 0, length - 1) * range.step);
  };
  for (int64_t number = 0; number < (all ? length : remainders); ++number)
    add(number);
  for (int bit = 0; bit < 63 && !all; ++bit)
    for (const int64_t beyond : {0, 1})
      add(((int64_t{1} << bit) - range.first) / range.step + beyond);
  return values;
}

void forEachCall(std::vector<Argument> &arguments, std::span<const Range> ranges, bool all,
                 llvm::function_ref<void()> visit) {
  if (ranges.empty())
    return visit();
  for (const int64_t value : valuesOf(ranges[0], all)) {
    arguments[ranges[0].position] = value;
    forEachCall(arguments, ranges.subspan(1), all, visit);
  }
}

/// Runs a job for each number below `count`, and raises the first failure.
void inParallel(size_t count, llvm::function_ref<void(size_t)> job) {
  std::vector<std::exception_ptr> failures(count);
  llvm::DefaultThreadPool threads;
  for (size_t i = 0; i < count; ++i) {
    threads.async([&, i] {
      try {
        job(i);
      } catch (...) {
        failures[i] = std::current_exception();
      }
    });
  }
  threads.wait();
  for (const std::exception_ptr &failure : failures)
    if (failure)
      std::rethrow_exception(failure);
}

std::vector<std::pair<const Needed *, size_t>> variantsOf(const std::vector<Needed> &all) {
  std::vector<std::pair<const Needed *, size_t>> variants;
  for (const Needed &needed : all)
    for (const size_t choice : needed.choices)
      variants.emplace_back(&needed, choice);
  return variants;
}

} // namespace

std::vector<Needed> neededFor(const Library &library, const Signature &signature,
                              std::span<const Argument> given, std::span<const Range> ranges,
                              Target target, int64_t multiprocessors) {
  double calls = 1, sampled = 1;
  for (const Range &range : ranges) {
    if (range.step < 1 || range.first < 0 || range.last < range.first)
      fail("{}: the range of '{}' has to rise, from 0 or more", signature.name,
           nameAt(signature, range.position));
    calls *= lengthOf(range);
    sampled *= static_cast<double>(valuesOf(range, false).size());
  }
  if (sampled > 8 * mostCalls)
    fail("{}: too many of its sizes have ranges; leave out those that change neither a constant "
         "nor the length of a row",
         signature.name);
  const Binder binder(signature);
  std::vector<Argument> arguments(given.begin(), given.end());
  arguments.resize(signature.parameters.size() + signature.sizes.size());
  std::vector<Needed> all;
  forEachCall(arguments, ranges, calls <= mostCalls, [&] {
    const Guard guard = binder.assume(arguments);
    auto found = llvm::find_if(
        all, [&](const Needed &needed) { return needed.menu.weaken(guard) == needed.guard; });
    if (found == all.end()) {
      Menu menu = library.menu(signature.name, guard, target);
      found = all.insert(all.end(), {menu.weaken(guard), std::move(menu)});
    }
    const bool isExact =
        calls <= mostCalls && llvm::all_of(found->menu.counts.nodes, [&](const Counts::Node &node) {
          return node.kind != Counts::Node::Kind::Argument || arguments[node.value].index() != 0;
        });
    const size_t chosen = found->menu.choose(sizesOf(arguments), multiprocessors);
    for (const size_t choice : llvm::seq(found->menu.choices.size()))
      if ((!isExact || choice == chosen) && !llvm::is_contained(found->choices, choice))
        found->choices.insert(llvm::upper_bound(found->choices, choice), choice);
    if (all.size() > mostVariants)
      fail("{}: these ranges need more than {} variants", signature.name, mostVariants);
  });
  return all;
}

size_t prepare(const Library &library, const Signature &signature,
               std::span<const Argument> arguments, std::span<const Range> ranges, Device &device) {
  const std::vector<Needed> all =
      neededFor(library, signature, arguments, ranges, targetOf(device), device.smCount());
  const auto variants = variantsOf(all);
  Module &module = library.kernel(signature.name);
  inParallel(variants.size(), [&](size_t i) {
    module.prepare(variants[i].first->guard, variants[i].second, device);
  });
  return variants.size();
}

Exported compileForExport(const Library &library, const Signature &signature,
                          std::span<const Argument> arguments, std::span<const Range> ranges,
                          Target target) {
  const int64_t multiprocessors = cardOf(target).multiprocessors;
  std::vector<Needed> all =
      neededFor(library, signature, arguments, ranges, target, multiprocessors);
  for (Needed general : std::vector(all)) {
    for (auto &[name, facts] : general.guard.facts)
      facts = {};
    if (llvm::any_of(all, [&](const Needed &needed) { return needed.guard == general.guard; }))
      continue;
    general.menu = library.menu(signature.name, general.guard, target);
    general.choices = {general.menu.choose(sizesOf(arguments), multiprocessors)};
    all.push_back(std::move(general));
  }
  // A call takes the first that holds.
  auto strength = [](const Needed &needed) {
    int sum = 0;
    for (const auto &[name, facts] : needed.guard.facts)
      sum += (facts.unitAxis >= 0) + facts.aligned + facts.wholeVectors + facts.small;
    return sum;
  };
  std::multimap<int, Needed, std::greater<>> ranked;
  for (Needed &needed : all)
    ranked.emplace(strength(needed), std::move(needed));
  llvm::move(llvm::make_second_range(ranked), all.begin());

  const auto variants = variantsOf(all);
  Exported kernel{
      .signature = signature, .target = target, .variants = std::vector<Variant>(variants.size())};
  inParallel(variants.size(), [&](size_t i) {
    const auto [needed, choice] = variants[i];
    kernel.variants[i] =
        library.variant(signature.name, needed->menu.complete(needed->guard, choice), target);
  });
  // A schedule written by hand has only the facts that it declares.
  kernel.variants.erase(std::ranges::unique(kernel.variants, {}, &Variant::guard).begin(),
                        kernel.variants.end());
  for (Needed &needed : all) {
    std::vector<Choice> kept;
    for (const size_t choice : needed.choices)
      kept.push_back(needed.menu.choices[choice]);
    needed.menu.choices = std::move(kept);
    kernel.menus.emplace_back(needed.guard, std::move(needed.menu));
  }
  for (const auto &[name, value] : kernel.menus.front().first.instance.constants)
    if (arguments[*positionOf(signature, name)].index() != 0)
      kernel.constants[name] = value;
  return kernel;
}

} // namespace kiln::driver
