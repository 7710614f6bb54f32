#include "runtime/call/lifetimes.h"

#include <optional>

namespace kiln {

std::vector<size_t> lastUsesOfScratch(const plan::Plan &plan) {
  std::vector<size_t> lastUses(plan.steps.size()), allocations;
  // The `Allocate` whose memory each slot and each tensor map points into.
  std::vector<std::optional<size_t>> inSlot(plan.slots), inMap(plan.maps);
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const plan::Step &step = plan.steps[i];
    const auto use = [&](std::optional<size_t> allocation) {
      if (allocation)
        lastUses[*allocation] = i;
    };
    if (const auto *allocate = std::get_if<plan::Allocate>(&step)) {
      use(inSlot[allocate->address] = allocations.emplace_back(i));
    } else if (const auto *clear = std::get_if<plan::Clear>(&step)) {
      use(inSlot[clear->address]);
    } else if (const auto *encode = std::get_if<plan::EncodeMap>(&step)) {
      use(inMap[encode->map] = inSlot[encode->address]);
    } else if (const auto *launch = std::get_if<plan::Launch>(&step)) {
      for (const auto [kind, index] : launch->arguments)
        use(kind == plan::Argument::Kind::Map ? inMap[index] : inSlot[index]);
    } else if (const auto *branch = std::get_if<plan::Branch>(&step)) {
      for (const size_t allocation : allocations)
        if (allocation < branch->target && lastUses[allocation] >= branch->target)
          use(allocation);
    }
  }
  return lastUses;
}

} // namespace kiln
