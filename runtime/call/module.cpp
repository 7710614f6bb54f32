#include "runtime/call/module.h"

#include "runtime/base/error.h"
#include "runtime/call/aliasing.h"
#include "runtime/call/binder.h"
#include "runtime/call/executor.h"
#include "runtime/call/facts.h"
#include "runtime/call/shortcuts.h"
#include "runtime/call/specialisation.h"
#include "runtime/observation/observer.h"

#include <atomic>
#include <bit>
#include <mutex>

namespace kiln {
namespace {

bool isNewValue(const std::vector<Variant> &variants,
                const std::pair<const std::string, Literal> &constant) {
  return std::ranges::none_of(variants, [&](const Variant &variant) {
    return std::ranges::count(variant.guard.instance.constants, constant) != 0;
  });
}

std::unique_ptr<Executable> loadFirstThatHolds(const Signature &signature,
                                               const std::vector<Variant> &variants,
                                               const Guard &guard, Device &device) {
  auto *ptxDevice = dynamic_cast<PtxDevice *>(&device);
  if (!ptxDevice)
    fail("{}: it was compiled to PTX, which {} does not run", signature.name, device.name());
  for (const Variant &variant : variants)
    if (satisfies(guard, variant.guard))
      return loadVariant(signature, variant, *ptxDevice);
  if (!variants.empty())
    for (const auto &[name, value] : variants.front().guard.instance.constants)
      if (const auto found = guard.instance.constants.find(name);
          found != guard.instance.constants.end() && isNewValue(variants, *found))
        fail("{}: this call needs {} = {}, but it was compiled with {}", signature.name, name,
             describe(argumentOf(found->second)), describe(argumentOf(value)));
  fail("{}: none of its {} compiled variants takes these constants, strides and alignments",
       signature.name, variants.size());
}

void raiseEarlierFailure(Device &device, Stream stream) {
  if (!device.reports().hasFailure() || device.isSynchronous())
    return;
  // Programs that are still running would report the same failure again.
  if (!device.isCapturing(stream))
    device.waitFor(stream);
  device.reports().raiseFailure();
}

/// Takes the place of an `Observation`, at no cost.
struct Unobserved {
  void bound() {}
  void choseVariant() {}
};

} // namespace

struct Module::State {
  explicit State(Signature declared, std::vector<SourceFile> sources = {})
      : signature(std::move(declared)), binder(signature),
        observer(observation::Observer::create(signature, std::move(sources))) {}

  void run(Call &call, std::span<const Argument> given, const AllocateOutput &allocate,
           auto &&observation, ShortcutSearch *search = nullptr) {
    raiseEarlierFailure(call.device, call.stream);
    if (search && search->take(call.stream, allocate))
      return;
    const auto remembered = [&](size_t position, DType type, const Dims &shape) {
      return search->output(allocate, position, type, shape);
    };
    std::vector<DeviceMemory> copies;
    bind(given, search && allocate ? AllocateOutput(remembered) : allocate, call,
         [&](const Tensor &input) {
           copies.push_back(allocateOn(call.device, bytesOf(input.type, input.shape), call.stream));
           call.device.gather(copies.back().get(), input, call.stream);
           return Tensor::rowMajor(copies.back().get(), input.type, input.shape);
         });
    observation.bound();

    Aliasing aliasing(call);
    Executable *executable = &choose(call);
    // A copy may have other facts than its original.
    while (aliasing.separateFor(*executable))
      executable = &choose(call);
    observation.choseVariant();
    search ? search->runAndKeep(*executable, call) : executable->run(call);
  }

  void runObserved(Call &call, std::span<const Argument> given, const AllocateOutput &allocate) {
    observation::Observation observation(*observer, call, given);
    try {
      run(call, given, allocate, observation);
    } catch (const std::exception &error) {
      observation.failed(error.what());
      throw;
    }
    observation.finished();
  }

  void bind(std::span<const Argument> given, const AllocateOutput &allocate, Call &call,
            const PackInput &pack = {}) const {
    binder.requireInputs(given);
    binder.bind(given, allocate, call.arguments, pack);
    const WinnerTable *table = latestTable.load(std::memory_order_acquire);
    if (table && table->apply(given, call))
      recomputeDefaults(given, call);
  }

  /// A computed default may depend on a tuned constant.
  void recomputeDefaults(std::span<const Argument> given, Call &call) const {
    const auto &parameters = signature.parameters;
    if (std::ranges::none_of(parameters,
                             [](const Parameter &p) { return p.computedDefault.has_value(); }))
      return;
    Arguments again(call.arguments.size());
    std::ranges::copy(given, again.begin());
    for (size_t i = 0; i < parameters.size(); ++i)
      if (parameters[i].isTensor() || parameters[i].isTunable())
        again[i] = call.arguments[i];
    call.arguments.truncate(call.arguments.begin());
    binder.bind(again, {}, call.arguments);
  }

  /// Takes no lock once the call's guard has been seen.
  Executable &choose(Call &call) {
    const CallFacts facts = establishFacts(call);
    for (Specialisation *known = first.load(std::memory_order_acquire); known; known = known->next)
      if (known->matches(call, facts))
        return known->choose(call, compile);
    return specialise(guardOf(signature, call.arguments), call.device).choose(call, compile);
  }

  Specialisation &specialise(const Guard &guard, Device &device) {
    auto find = [&] {
      return std::ranges::find_if(specialisations, [&](const Specialisation &known) {
        return known.matches(guard, device);
      });
    };
    std::unique_lock lock(appending);
    if (const auto found = find(); found != specialisations.end())
      return *found;
    // Other threads go on meanwhile, and may come to the same menu first.
    lock.unlock();
    Menu menu = survey ? survey(guard, device) : Menu();
    lock.lock();
    if (const auto found = find(); found != specialisations.end())
      return *found;
    Specialisation &added = specialisations.emplace_back(signature, guard, std::move(menu), device);
    added.next = first;
    first.store(&added, std::memory_order_release);
    return added;
  }

  Signature signature;
  Binder binder;
  std::unique_ptr<observation::Observer> observer;
  Compile compile;
  Survey survey;
  /// A list through `specialisations`, which only ever grows.
  std::atomic<Specialisation *> first = nullptr;
  std::mutex appending;
  std::deque<Specialisation> specialisations;
  std::vector<Winner> winners;
  /// The last of `tables`. Calls may still be reading the earlier ones.
  std::atomic<const WinnerTable *> latestTable = nullptr;
  std::deque<WinnerTable> tables;
  /// It changes with the winners, which leaves the earlier shortcuts unused.
  std::atomic<uint64_t> shortcutOwner = ShortcutSearch::newOwner();
};

Module::Module(Signature signature, Compile compile, std::vector<SourceFile> sources, Survey survey)
    : state(std::make_unique<State>(std::move(signature), std::move(sources))) {
  state->compile = std::move(compile);
  state->survey = std::move(survey);
}

Module::Module(Signature signature, std::vector<Variant> variants, Menus menus)
    : state(std::make_unique<State>(std::move(signature))) {
  state->survey = [menus = std::move(menus)](const Guard &guard, Device &) {
    const auto found =
        std::ranges::find_if(menus, [&](const auto &menu) { return satisfies(guard, menu.first); });
    // Where none holds, the search for a variant says why.
    Menu menu = found == menus.end() ? Menu() : found->second;
    menu.idleAxes.clear();
    return menu;
  };
  state->compile = [this, variants = std::move(variants)](const Guard &guard, Device &device) {
    return loadFirstThatHolds(state->signature, variants, guard, device);
  };
}

Module::~Module() = default;

const Signature &Module::signature() const { return state->signature; }

void Module::call(std::span<const Argument> arguments, Device &device, Stream stream,
                  const AllocateOutput &allocate) {
  Call call{state->signature, device, stream};
  if (state->observer) [[unlikely]]
    return state->runObserved(call, arguments, allocate);
  ShortcutSearch search(state->shortcutOwner, arguments, device);
  state->run(call, arguments, allocate, Unobserved(), &search);
}

void Module::prepare(std::span<const Argument> arguments, Device &device) {
  Call call{state->signature, device};
  state->bind(arguments, {}, call);
  state->choose(call);
}

void Module::prepare(const Guard &guard, size_t choice, Device &device) {
  state->specialise(guard, device).executable(choice, state->compile);
}

void Module::addWinners(std::span<const Winner> winners) {
  if (winners.empty())
    return;
  const std::scoped_lock lock(state->appending);
  for (const Winner &winner : winners)
    replaceWinner(state->winners, winner);
  state->latestTable = &state->tables.emplace_back(state->signature, state->winners);
  state->shortcutOwner = ShortcutSearch::newOwner();
}

} // namespace kiln
