// The variants that serve one guard on one device, and a call's choice among them.
#pragma once

#include "runtime/call/module.h"

#include <atomic>
#include <deque>
#include <mutex>

namespace kiln {

/// For each tensor parameter in turn; nothing for one that is absent.
using CallFacts = InlineVector<std::optional<TensorFacts>, maxArguments>;

CallFacts establishFacts(Call &call);

class Specialisation {
public:
  Specialisation(const Signature &signature, const Guard &exact, Menu choices, Device &device);

  bool matches(const Call &call, const CallFacts &actual) const;
  bool matches(const Guard &other, const Device &otherDevice) const;

  /// Takes no lock once the choice has been compiled. Sizes that were seen lately are only looked
  /// up.
  Executable &choose(Call &call, const Compile &compile);
  /// Compiles once, while other threads compile other variants. A failure is tried again next time.
  Executable &executable(size_t choice, const Compile &compile);

  Specialisation *next = nullptr;

private:
  struct Code {
    Guard guard;
    std::mutex compiling;
    std::atomic<bool> ready = false;
    std::unique_ptr<Executable> executable;
  };
  struct Expected {
    std::optional<TensorFacts> facts;
    uint32_t idleAxes;
  };

  size_t choiceFor(const Call &call);

  Device &device;
  const Menu menu;
  const Guard guard;
  std::vector<Expected> tensors;
  /// By position. Strings view those of `guard`.
  std::vector<std::pair<size_t, Argument>> constants;
  /// The positions that the menu's estimates depend on.
  std::vector<size_t> sizes;
  /// By a hash of those: the hash, with the choice in its lowest byte.
  std::array<std::atomic<uint64_t>, 64> recent{};
  std::deque<Code> codes;
};

} // namespace kiln
