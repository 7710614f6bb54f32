#include "frontend/elaborate/arguments.h"

namespace kiln::frontend {
namespace {

/// `f(x, *shape, axis=...)`
std::string usage(StringRef callee, ArrayRef<Slot> slots) {
  SmallVector<std::string> names;
  for (const Slot &slot : slots)
    names.push_back(
        fmt::format("{}{}{}", slot.variadic ? "*" : "", slot.name, slot.optional ? "=..." : ""));
  return fmt::format("{}({})", callee, fmt::join(names, ", "));
}

/// Keywords that PyTorch and Triton spell quite differently are no slips of the hand.
std::string didYouMeanKeyword(StringRef name, ArrayRef<StringRef> known) {
  constexpr std::array<std::pair<StringRef, StringRef>, 7> renamed = {
      {{"dim", "axis"},
       {"other", "fill"},
       {"sem", "order"},
       {"input_precision", "precision"},
       {"min", "low"},
       {"max", "high"},
       {"diagonal", "k"}}};
  for (const auto &[theirs, ours] : renamed)
    if (name == theirs && llvm::is_contained(known, ours))
      return fmt::format("; did you mean '{}'?", ours);
  return didYouMean(name, known);
}

} // namespace

std::vector<std::optional<Object>> match(Emitter &e, StringRef callee, ArrayRef<Slot> slots,
                                         const Arguments &arguments) {
  e.spend(slots.size());
  std::vector<std::optional<Object>> values(slots.size());
  llvm::SmallDenseMap<StringRef, std::optional<Object> *> byName;
  ArrayRef<Object> rest = arguments.positional;
  for (auto [slot, value] : llvm::zip(slots, values)) {
    if (slot.variadic) {
      value = e.tuple(std::exchange(rest, {}).vec());
      continue;
    }
    byName[slot.name] = &value;
    if (!slot.keywordOnly && !rest.empty())
      value = rest.consume_front();
  }
  if (!rest.empty())
    e.error("{} takes {}, but got {}", usage(callee, slots),
            counted(arguments.positional.size() - rest.size(), "positional argument",
                    "positional arguments"),
            arguments.positional.size());

  for (const auto &[name, argument] : arguments.named) {
    std::optional<Object> *value = byName.lookup(name);
    if (!value)
      e.error("{} has no parameter '{}'{}", usage(callee, slots), name,
              didYouMeanKeyword(name, llvm::to_vector(byName.keys())));
    if (*value)
      e.error("{} got '{}' twice", usage(callee, slots), name);
    *value = argument;
  }
  for (auto [slot, value] : llvm::zip(slots, values))
    if (!value && !slot.optional)
      e.error("{} is missing '{}'", usage(callee, slots), slot.name);
  return values;
}

} // namespace kiln::frontend
