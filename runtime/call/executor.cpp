#include "runtime/call/executor.h"

#include "runtime/base/error.h"
#include "runtime/base/hooks.h"
#include "runtime/call/chain.h"
#include "runtime/call/lifetimes.h"
#include "runtime/call/shortcuts.h"

#include <memory_resource>
#include <utility>

namespace kiln {
namespace {

using plan::Slot;

template <class... Kinds>
bool holds(const plan::Step &step) {
  return (std::holds_alternative<Kinds>(step) || ...);
}

class PlanExecutable final : public Planned {
public:
  PlanExecutable(const Signature &signature, const Variant &variant, PtxDevice &device);

  void run(const Call &call) override;
  bool runLeaving(const Call &call, Shortcut &shortcut) override;
  bool allowsInPlace(size_t input, size_t written) const override {
    return std::ranges::count(inPlace, std::pair(input, written)) != 0;
  }

private:
  /// An input that differs from call to call.
  struct CallInput {
    Slot slot;
    plan::Input::Kind kind;
    size_t position;
    int axis;
  };
  class Execution;

  void prepareInputs(const Signature &signature, const Variant &variant);
  bool onlyPassesAddressesOn() const;

  PtxDevice &device;
  plan::Plan plan;
  bool prints;
  /// Whether some launch overlaps, so that the next may start early too.
  bool isChained = false;
  /// Whether it touches memory that is no argument's. Prints have to keep their order.
  bool hasScratch;
  std::unique_ptr<Program> program;
  /// By step; null for all but launches.
  std::vector<std::unique_ptr<Entry>> entries;
  /// As `lastUsesOfScratch` gives them.
  std::vector<size_t> lastUses;
  /// The slots as every call finds them.
  std::vector<Bits> initialSlots;
  std::vector<CallInput> callInputs;
  /// By slot, the position of the tensor whose address it holds.
  std::vector<std::optional<size_t>> tensorIn;
  bool allowsShortcut = false;
  std::vector<std::pair<size_t, size_t>> inPlace;
  uint64_t *reportBuffer = nullptr;
};

/// One run of a plan. Its storage is on the stack, unless the plan is very large.
class PlanExecutable::Execution {
public:
  Execution(const PlanExecutable &loaded, const Call &call, Shortcut *shortcut = nullptr)
      : loaded(loaded), device(loaded.device), call(call), shortcut(shortcut),
        watch(device.watchCall()) {
    slots.assign(loaded.initialSlots.begin(), loaded.initialSlots.end());
    maps.resize(loaded.plan.maps);
    for (const CallInput &input : loaded.callInputs)
      slots[input.slot] = valueOf(input);
    if (watch)
      watchArguments();
    if (shortcut) {
      shortcut->entry = nullptr;
      shortcut->maps.truncate(shortcut->maps.begin());
    }
  }

  /// Whether the shortcut now holds all that it asked of the device.
  bool run() {
    const auto &steps = loaded.plan.steps;
    while (next < steps.size())
      std::visit([this](const auto &step) { perform(step); }, steps[next++]);
    return shortcut && shortcut->entry && !watch && scratch.empty();
  }

private:
  /// The memory of an `Allocate` step, which the steps after it need up to `lastUse`.
  struct Scratch {
    DeviceMemory memory;
    size_t step, lastUse;
  };

  Bits valueOf(const CallInput &input) const {
    if (input.kind == plan::Input::Kind::Scalar)
      return call.bitsAt(input.position);
    const Tensor &tensor = call.tensorAt(input.position);
    return input.kind == plan::Input::Kind::Address ? std::bit_cast<Bits>(tensor.data)
                                                    : tensor.strides[input.axis];
  }

  void watchArguments() {
    const auto &parameters = call.signature.parameters;
    for (size_t i = 0; i < parameters.size(); ++i)
      if (const auto *tensor = std::get_if<Tensor>(&call.arguments[i]))
        watch->add(parameters[i].name, *tensor, parameters[i].kind != Parameter::Kind::In);
    if (loaded.reportBuffer)
      watch->add("report buffer", Tensor::rowMajor(loaded.reportBuffer, DType::U64, {reportWords}),
                 true);
  }

  void perform(const plan::Compute &step) {
    const auto [a, b, c] = step.operands;
    slots[step.result] = evaluate(step.op, slots[a], slots[b], slots[c]);
  }

  void perform(const plan::Check &step) {
    if (!slots[step.condition])
      throw Error(step.message);
  }

  void perform(const plan::Branch &step) {
    if (slots[step.condition])
      return;
    if (step.target < next)
      hooks.checkInterrupt();
    next = step.target;
  }

  /// Releases the scratch that is dead at a step: past its last use, or from an earlier iteration.
  void releaseScratchAt(size_t step) {
    std::erase_if(scratch, [&](const Scratch &held) {
      const bool isDead = step <= held.step || step > held.lastUse;
      if (isDead && watch)
        watch->remove(held.memory.get());
      return isDead;
    });
  }

  void perform(const plan::Allocate &step) {
    const size_t here = next - 1;
    releaseScratchAt(here);
    try {
      if (step.extents.size() > maxRank)
        fail("it has {} axes, but the limit is {}", step.extents.size(), maxRank);
      const size_t bytes = bytesOf(step.type, shapeOf(step));
      scratch.push_back({allocateOn(device, bytes, call.stream), here, loaded.lastUses[here]});
      if (step.zeroed)
        device.zero(scratch.back().memory.get(), bytes, call.stream);
    } catch (const Error &error) {
      fail("{}: error: cannot make this scratch tensor: {}", step.where, error.what());
    }
    slots[step.address] = std::bit_cast<Bits>(scratch.back().memory.get());
    if (watch) {
      Tensor tensor = Tensor::rowMajor(scratch.back().memory.get(), step.type, shapeOf(step));
      tensor.fresh = !step.zeroed;
      watch->add(nameOf(step), tensor, true);
    }
  }

  Dims shapeOf(const plan::Allocate &step) const {
    Dims shape;
    for (const Slot extent : step.extents)
      shape.push_back(static_cast<int64_t>(slots[extent]));
    return shape;
  }

  static std::string nameOf(const plan::Allocate &step) { return "scratch at " + step.where; }

  void perform(const plan::Clear &step) {
    if (const auto position = loaded.tensorIn[step.address]) {
      if (call.tensorAt(*position).fresh)
        clear(nameAt(call.signature, *position), call.tensorAt(*position));
      return;
    }
    for (const Scratch &held : scratch)
      if (const auto &made = std::get<plan::Allocate>(loaded.plan.steps[held.step]);
          made.address == step.address)
        clear(nameOf(made), Tensor::rowMajor(held.memory.get(), made.type, shapeOf(made)));
  }

  void clear(const std::string &name, Tensor tensor) {
    const ByteRange range = tensor.range();
    if (range.size() == 0)
      return;
    shortcut = nullptr;
    device.zero(range.begin, range.size(), call.stream);
    if (watch) {
      tensor.fresh = false;
      watch->remove(tensor.data);
      watch->add(name, tensor, true);
    }
  }

  void perform(const plan::EncodeMap &step) {
    MapLayout layout;
    layout.type = step.type;
    layout.address = std::bit_cast<std::byte *>(slots[step.address]);
    layout.swizzle = step.swizzle;
    layout.rowStep = step.rowStep;
    for (const Slot extent : step.extents)
      layout.extents.push_back(slots[extent]);
    for (const Slot stride : step.strides)
      layout.strides.push_back(slots[stride]);
    for (const Slot extent : step.box)
      layout.box.push_back(static_cast<uint32_t>(slots[extent]));
    device.encode(layout, maps[step.map]);
    if (shortcut && loaded.tensorIn[step.address] && shortcut->maps.size() < Shortcut::maxMaps) {
      mapPlaces[step.map] = shortcut->maps.size();
      shortcut->maps.push_back({maps[step.map], layout, *loaded.tensorIn[step.address]});
    } else {
      shortcut = nullptr;
    }
  }

  void perform(const plan::Launch &step) {
    Entry &entry = *loaded.entries[next - 1];
    const auto cluster = static_cast<uint32_t>(slots[step.cluster]);
    Bits blocks = slots[step.blocks];
    if (blocks == 0)
      return;
    if (step.persistent)
      blocks = std::min<Bits>(blocks, entry.residentBlocks(cluster));
    if (!std::in_range<int32_t>(blocks))
      fail("{}: a grid of {} blocks is too large to launch", call.signature.name, blocks);

    addresses.resize(step.arguments.size());
    std::ranges::transform(step.arguments, addresses.begin(), [this](plan::Argument argument) {
      return argument.kind == plan::Argument::Kind::Map ? static_cast<void *>(&maps[argument.index])
                                                        : &slots[argument.index];
    });
    if (call.listener)
      call.listener->launching(step, static_cast<uint32_t>(blocks), cluster);
    LaunchRequest request{static_cast<uint32_t>(blocks),
                          cluster,
                          addresses,
                          call.stream,
                          watch.get(),
                          step.overlap,
                          step.admitsEarly};
    if (loaded.isChained && !chain)
      joinChain();
    for (const auto [result, address] : step.settled)
      slots[result] = chain && chain->isSettled(call.tensorAt(*loaded.tensorIn[address]).range());
    for (const Slot result : step.independent)
      slots[result] = chain && chain->isIndependent();
    for (const auto [result, wanted] : step.leads) {
      slots[result] = slots[wanted] && chain && chain->allowsLead();
      request.admitsEarly |= slots[result] != 0;
    }
    entry.launch(request);
    if (chain)
      chain->extend(request);
    if (shortcut && !shortcut->entry && step.arguments.size() <= Shortcut::maxWords)
      leaveLaunch(step, entry, request);
    else
      shortcut = nullptr;
  }

  void joinChain() {
    chain.emplace(device, call.stream, loaded.hasScratch);
    for (size_t i = 0; i < call.signature.parameters.size(); ++i)
      if (const auto *tensor = std::get_if<Tensor>(&call.arguments[i]))
        chain->add(tensor->range(), call.signature.parameters[i].kind != Parameter::Kind::In);
  }

  void leaveLaunch(const plan::Launch &step, Entry &entry, const LaunchRequest &request) {
    auto &parameters = shortcut->parameters;
    parameters.truncate(parameters.begin());
    shortcut->addresses.truncate(shortcut->addresses.begin());
    shortcut->settled.truncate(shortcut->settled.begin());
    shortcut->independent.truncate(shortcut->independent.begin());
    shortcut->leads.truncate(shortcut->leads.begin());
    for (const auto [kind, index] : step.arguments) {
      const size_t word = parameters.size();
      if (kind == plan::Argument::Kind::Map) {
        parameters.push_back(&shortcut->maps[mapPlaces[index]].encoded);
        continue;
      }
      parameters.push_back(&(shortcut->words[word] = slots[index]));
      if (const auto position = loaded.tensorIn[index])
        shortcut->addresses.push_back({*position, word});
      for (const auto [result, address] : step.settled)
        if (result == index)
          shortcut->settled.push_back({*loaded.tensorIn[address], word});
      if (std::ranges::count(step.independent, index))
        shortcut->independent.push_back(word);
      for (const auto [result, wanted] : step.leads)
        if (result == index && slots[wanted])
          shortcut->leads.push_back(word);
    }
    shortcut->isChained = loaded.isChained;
    shortcut->entry = &entry;
    shortcut->request = request;
    shortcut->request.admitsEarly = step.admitsEarly;
    shortcut->request.arguments = parameters;
  }

  const PlanExecutable &loaded;
  PtxDevice &device;
  const Call &call;
  /// Null once it is clear that none can be left.
  Shortcut *shortcut;
  /// Where in the shortcut each of the plan's maps is.
  std::array<uint8_t, Shortcut::maxMaps> mapPlaces{};
  size_t next = 0;
  std::array<std::byte, 16384> storage;
  std::pmr::monotonic_buffer_resource arena{storage.data(), storage.size()};
  std::pmr::vector<Bits> slots{&arena};
  std::pmr::vector<TensorMap> maps{&arena};
  std::pmr::vector<void *> addresses{std::pmr::polymorphic_allocator<void *>(&arena)};
  std::pmr::vector<Scratch> scratch{&arena};
  std::unique_ptr<MemoryWatch> watch;
  std::optional<Chain> chain;
};

size_t requirePosition(const Signature &signature, const std::string &name) {
  const auto position = positionOf(signature, name);
  if (!position)
    fail("{}: its launch plan reads '{}', which is no size or parameter", signature.name, name);
  return *position;
}

PlanExecutable::PlanExecutable(const Signature &signature, const Variant &variant,
                               PtxDevice &device)
    : device(device), plan(variant.plan), prints(variant.prints),
      hasScratch(prints || std::ranges::any_of(plan.steps, holds<plan::Allocate>)),
      entries(plan.steps.size()), lastUses(lastUsesOfScratch(plan)), initialSlots(plan.slots),
      tensorIn(plan.slots) {
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    if (const auto *launch = std::get_if<plan::Launch>(&plan.steps[i])) {
      if (!program)
        program = device.load(variant.ptx);
      entries[i] = program->entry(launch->entry, launch->threads, launch->sharedBytes);
      isChained |= launch->overlap;
    }
  }
  for (const auto &[input, written] : variant.inPlace)
    inPlace.emplace_back(requirePosition(signature, input), requirePosition(signature, written));
  prepareInputs(signature, variant);
  allowsShortcut = !prints && !device.isSynchronous() && plan.maps <= Shortcut::maxMaps &&
                   onlyPassesAddressesOn();
}

/// Whether no step computes with an address, or does what a shortcut knows nothing of.
bool PlanExecutable::onlyPassesAddressesOn() const {
  return std::ranges::all_of(plan.steps, [&](const plan::Step &step) {
    if (const auto *compute = std::get_if<plan::Compute>(&step)) {
      const size_t used = operandCount(compute->op.op);
      return std::ranges::none_of(std::span(compute->operands).first(used),
                                  [&](Slot slot) { return tensorIn[slot].has_value(); });
    }
    return holds<plan::Check, plan::Branch, plan::Allocate, plan::Clear, plan::EncodeMap,
                 plan::Launch>(step);
  });
}

void PlanExecutable::prepareInputs(const Signature &signature, const Variant &variant) {
  using Kind = plan::Input::Kind;
  for (const auto [slot, bits] : plan.constants)
    initialSlots[slot] = bits;
  const uint64_t firstMessage = device.reports().enroll(variant.messages);
  for (const auto &[slot, kind, name, axis] : plan.inputs) {
    if (kind == Kind::SmCount) {
      initialSlots[slot] = device.smCount();
    } else if (kind == Kind::FirstMessage) {
      initialSlots[slot] = firstMessage;
    } else if (kind == Kind::Report) {
      reportBuffer = device.reports().buffer();
      initialSlots[slot] = std::bit_cast<Bits>(reportBuffer);
    } else {
      callInputs.push_back({slot, kind, requirePosition(signature, name), axis});
      if (kind == Kind::Address)
        tensorIn[slot] = callInputs.back().position;
    }
  }
}

void PlanExecutable::run(const Call &call) {
  if (reportBuffer && device.isSynchronous())
    return device.reports().reportAfter([&] { Execution(*this, call).run(); });
  if (!prints || device.isCapturing(call.stream)) {
    Execution(*this, call).run();
    return;
  }
  device.reports().showPrintsAfter([&] {
    Execution(*this, call).run();
    device.waitFor(call.stream);
  });
}

bool PlanExecutable::runLeaving(const Call &call, Shortcut &shortcut) {
  if (allowsShortcut)
    return Execution(*this, call, &shortcut).run();
  run(call);
  return false;
}

} // namespace

std::unique_ptr<Executable> loadVariant(const Signature &signature, const Variant &variant,
                                        PtxDevice &device) {
  return std::make_unique<PlanExecutable>(signature, variant, device);
}

} // namespace kiln
