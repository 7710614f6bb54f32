// The words that users type for devices, targets and stages, each in the order of its enum.
#include "driver/library/library.h"
#include "runtime/base/error.h"

#include <fmt/ranges.h>

namespace kiln::driver {
namespace {

constexpr std::array<std::string_view, 3> deviceNames = {"gpu", "sim", "interp"};
constexpr std::array<std::string_view, 6> stageNames = {"tile", "sched", "llvm",
                                                        "ptx",  "cubin", "c"};

template <class Enum>
Enum parseName(std::string_view name, std::span<const std::string_view> names, const char *what) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    fail("there is no {} '{}'; choose from {}", what, name, fmt::join(names, ", "));
  return static_cast<Enum>(found - names.begin());
}

} // namespace

DeviceKind parseDeviceKind(std::string_view name) {
  return parseName<DeviceKind>(name, deviceNames, "device");
}
Target parseTarget(std::string_view name) {
  std::array<std::string_view, cards.size()> names;
  std::ranges::transform(cards, names.begin(), &Card::name);
  return parseName<Target>(name, names, "target");
}
Stage parseStage(std::string_view name) { return parseName<Stage>(name, stageNames, "stage"); }
std::string_view nameOf(Target target) { return cardOf(target).name; }

} // namespace kiln::driver
