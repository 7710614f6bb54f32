// Lets a call go straight to its launch when it differs from an earlier one only in where its
// tensors are, as most calls of a model do.
//
// Binding, the choice of variant and the launch plan all follow from the arguments less their
// addresses. So each thread keeps the launches of its latest calls, by those arguments, and a call
// that finds one has only to allocate its outputs, check that its tensors do not overlap, and put
// in their addresses.
#pragma once

#include "runtime/base/call.h"

namespace kiln {

/// All that a call asked of its device, if that was one launch and its tensor maps.
struct Shortcut {
  static constexpr size_t maxTensors = 16, maxWords = 96, maxMaps = 12;

  /// The memory of a tensor argument, in bytes from its first element.
  struct Reach {
    size_t position;
    ptrdiff_t begin, end;
    bool written;
  };
  /// A kernel parameter that depends on where the tensor at `position` is.
  struct Address {
    size_t position;
    size_t word;
  };
  struct Map {
    TensorMap encoded;
    MapLayout layout;
    size_t position;
  };

  /// A tensor that the call allocated.
  struct Output {
    size_t position;
    Tensor tensor;
  };
  using Outputs = InlineVector<Output, maxTensors>;

  Entry *entry = nullptr;
  /// It has no stream, and its arguments are `parameters`.
  LaunchRequest request;
  /// Each points into `words` or `maps`.
  InlineVector<void *, maxWords> parameters;
  std::array<Bits, maxWords> words;
  InlineVector<Address, maxWords> addresses;
  InlineVector<Map, maxMaps> maps;
  /// The parameters that hold a `Chain`'s answers.
  InlineVector<Address, maxWords> settled;
  InlineVector<uint8_t, maxWords> independent, leads;
  /// The plan has a launch that overlaps.
  bool isChained = false;
  InlineVector<Reach, maxTensors> reaches;
  Outputs outputs;
};

/// An executable that runs a launch plan.
class Planned : public Executable {
public:
  /// As `run`, and fills in all of the shortcut but its reaches and outputs. False if the call did
  /// more than a shortcut can repeat.
  virtual bool runLeaving(const Call &call, Shortcut &shortcut) = 0;
};

/// One call's use of its thread's shortcuts.
class ShortcutSearch {
public:
  /// Calls share a shortcut only if they have the same `owner`.
  ShortcutSearch(uint64_t owner, std::span<const Argument> given, Device &device);

  /// Makes the launch, if there is a shortcut for it.
  bool take(Stream stream, const AllocateOutput &allocate = {});

  /// Allocates an output, unless `take` has done so already.
  Tensor output(const AllocateOutput &allocate, size_t position, DType type, const Dims &shape);

  /// Runs the bound call, and keeps a shortcut if its plan leaves one.
  void runAndKeep(Executable &executable, const Call &call);

  /// A number that it has never given before.
  static uint64_t newOwner();

  static constexpr size_t maxKeyWords = 160;
  using Key = InlineVector<uint64_t, maxKeyWords>;

private:
  void add(const Argument &argument);
  Shortcut *find() const;
  bool allocateAs(Shortcut::Outputs earlier, const AllocateOutput &allocate);
  /// As it was given or allocated. Null if it was neither.
  const Tensor *tensorAt(size_t position) const;
  bool areApart(std::span<const Shortcut::Reach> reaches) const;
  void launchInChain(Shortcut &shortcut) const;
  std::optional<decltype(Shortcut::reaches)> reachesOf(const Call &call) const;

  std::span<const Argument> given;
  Shortcut::Outputs outputs;
  Device &device;
  Key key;
  /// Zero if the arguments are too many for a key.
  uint64_t hash = 0;
};

} // namespace kiln
