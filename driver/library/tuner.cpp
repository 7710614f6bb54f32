#include "driver/library/tuner.h"

#include "driver/bench/card.h"
#include "driver/library/check.h"
#include "runtime/base/error.h"
#include "runtime/call/binder.h"
#include "runtime/call/facts.h"
#include "runtime/call/transfer.h"
#include "runtime/cuda/scopes.h"

#include <future>
#include <thread>

namespace kiln::driver {
namespace {

using Kind = Parameter::Kind;

constexpr size_t mostCombinations = 1024;
constexpr size_t alignment = 256;

/// Tuned constants by position.
using Combination = std::vector<std::pair<size_t, Argument>>;

/// Values for a call's `auto` constants: those that it would choose, then the cost model's best
/// few.
std::vector<Combination> shortlistOf(const Library &library, const Signature &signature,
                                     std::span<const Argument> bound, const Device &device) {
  constexpr size_t few = 12;
  if (std::ranges::none_of(signature.parameters, &Parameter::isAuto))
    return std::vector<Combination>(1);
  const Guard guard = guardOf(signature, bound);
  const std::vector<Bits> sizes = sizesOf(bound);
  const Menu menu = library.menu(signature.name, guard, targetOf(device));
  // Some differ only in their tactics.
  std::vector<Choice> choices =
      library.shortlist(signature.name, guard, targetOf(device), sizes, 2 * few).choices;
  choices.insert(choices.begin(), menu.choices[menu.choose(sizes, device.smCount())]);
  std::vector<Combination> combinations;
  for (const Choice &choice : choices) {
    Combination values;
    for (size_t i = 0; i < signature.parameters.size(); ++i)
      if (const Parameter &parameter = signature.parameters[i]; parameter.isAuto)
        values.emplace_back(i, bound[i].index() ? bound[i]
                                                : argumentOf(choice.constants.at(parameter.name)));
    if (combinations.size() < few && !std::ranges::count(combinations, values))
      combinations.push_back(values);
  }
  return combinations;
}

/// Each of `combinations` with each choice of candidates. The default comes first.
std::vector<Combination> combinationsOf(const Signature &signature, std::span<const Argument> given,
                                        std::vector<Combination> combinations) {
  for (size_t i = 0; i < signature.parameters.size(); ++i) {
    const Parameter &parameter = signature.parameters[i];
    std::vector<Argument> values;
    for (const Literal &candidate : parameter.candidates)
      values.push_back(argumentOf(candidate));
    if (values.empty())
      continue;
    if (i < given.size() && given[i].index() != 0) {
      if (!std::ranges::count(values, given[i]))
        fail(
            "{}: {} is not among the candidates of '{}', so no launch could use the result; add it "
            "to tune(...)",
            signature.name, describe(given[i]), parameter.name);
      values = {given[i]};
    }
    if (combinations.size() * values.size() > mostCombinations)
      fail("{}: its candidates make more than {} combinations; give some of the constants a value",
           signature.name, mostCombinations);
    std::vector<Combination> longer;
    for (const Combination &start : combinations)
      for (const Argument &value : values)
        longer.emplace_back(start).emplace_back(i, value);
    combinations = std::move(longer);
  }
  if (combinations[0].empty())
    fail("{}: has nothing to tune; declare a constant as in 'BN: const = auto' or 'BN: const = "
         "tune(256, 128)'",
         signature.name);
  return combinations;
}

/// A call's arguments with tensors of its own, which have the strides and alignment of the
/// caller's.
class PrivateCall {
public:
  PrivateCall(const Signature &signature, std::span<const Argument> given, Device &device)
      : signature(signature), device(device), arguments(given.begin(), given.end()) {
    arguments.resize(signature.parameters.size() + signature.sizes.size());
    const Binder binder(signature);
    binder.requireInputs(given);
    binder.bind(
        given,
        [&](size_t position, DType type, const Dims &shape) {
          const Tensor output = Tensor::rowMajor(nullptr, type, shape);
          arguments[position] = output;
          return output;
        },
        bound);
    for (size_t i = 0; i < signature.parameters.size(); ++i)
      if (auto *tensor = std::get_if<Tensor>(&arguments[i]))
        takeOver(*tensor, signature.parameters[i].kind);
  }

  Settings bucket() const { return bucketOf(signature, bound); }
  std::span<const Argument> boundArguments() const { return bound; }
  double bytes() const { return total; }

  std::span<const Argument> with(const Combination &combination) {
    for (const auto &[position, value] : combination)
      arguments[position] = value;
    return arguments;
  }

  std::vector<DType> types() const {
    std::vector<DType> found;
    for (const Argument &argument : arguments)
      if (const auto *tensor = std::get_if<Tensor>(&argument))
        found.push_back(tensor->type);
    return found;
  }

  NamedTensors results() const {
    NamedTensors found;
    for (size_t i = 0; i < signature.parameters.size(); ++i) {
      const auto *tensor = std::get_if<Tensor>(&arguments[i]);
      if (!tensor || signature.parameters[i].kind == Kind::In)
        continue;
      const std::string &name = signature.parameters[i].name;
      download(found.try_emplace(name, tensor->type, tensor->shape).first->second, *tensor, device);
    }
    return found;
  }

private:
  void takeOver(Tensor &tensor, Kind kind) {
    const ByteRange range = tensor.range();
    std::byte *copy = memory.emplace_back(allocateOn(device, range.size() + alignment)).get() +
                      reinterpret_cast<uintptr_t>(range.begin) % alignment;
    // An `Out` may hold the result of an earlier call, which would hide what a candidate leaves
    // unwritten. All ones is NaN in every float type.
    const std::vector<std::byte> poison(kind == Kind::Out ? range.size() : 0, std::byte{0xff});
    device.copy(copy, kind == Kind::Out ? poison.data() : range.begin, range.size(), nullptr);
    tensor.data = copy + (tensor.data - range.begin);
    total += static_cast<double>(range.size());
  }

  const Signature &signature;
  Device &device;
  std::vector<Argument> arguments;
  Arguments bound;
  std::vector<DeviceMemory> memory;
  double total = 0;
};

class Tuner {
public:
  Tuner(const Library &library, Module &kernel, std::span<const Argument> given, Device &device)
      : kernel(kernel), signature(kernel.signature()), given(given), device(device),
        sample(signature, given, device),
        combinations(combinationsOf(
            signature, given, shortlistOf(library, signature, sample.boundArguments(), device))) {
    for (const Combination &combination : combinations) {
      Settings &constants = trials.emplace_back().constants;
      for (const auto &[position, value] : combination)
        constants[nameAt(signature, position)] = settingOf(literalOf(value));
    }
  }

  void compile() {
    std::vector<std::vector<Argument>> calls;
    for (const Combination &combination : combinations) {
      const std::span<const Argument> arguments = sample.with(combination);
      calls.emplace_back(arguments.begin(), arguments.end());
    }
    std::atomic<size_t> next = 0;
    auto work = [&] {
      for (size_t i = next++; i < trials.size(); i = next++)
        attempt(trials[i], [&] { kernel.prepare(calls[i], device); });
    };
    std::vector<std::future<void>> workers;
    while (workers.size() <
           std::clamp<size_t>(std::thread::hardware_concurrency(), 1, trials.size()))
      workers.push_back(std::async(std::launch::async, work));
    for (std::future<void> &worker : workers)
      worker.get();
  }

  void check() {
    const NamedTensors expected = resultsOf(combinations[0]);
    for (size_t i = 1; i < trials.size(); ++i)
      attempt(trials[i], [&] {
        checkAgreement(resultsOf(combinations[i]), expected, sample.types(), "the default");
      });
  }

  void time(int ordinal) {
    const bench::Method method{.warmUpMs = 200, .measureMs = 30.0 * trials.size()};
    std::deque<PrivateCall> sets;
    for (int count = setsFor(method, sample.bytes(), bench::describeCard(ordinal).l2Bytes);
         count > 0; --count)
      sets.emplace_back(signature, given, device);
    device.synchronize();

    const cuda::ContextScope scope(cuda::primaryContext(ordinal));
    const bench::OwnedStream stream = bench::makeStream();
    std::vector<bench::Candidate> candidates(trials.size());
    for (size_t i = 0; i < trials.size(); ++i)
      if (trials[i].failure.empty())
        candidates[i].record = bench::recordGraph(stream.get(), [&, i](int call) {
          kernel.call(sets[call % sets.size()].with(combinations[i]), device, stream.get());
        });
    timeInTurn(candidates, static_cast<int>(sets.size()), method,
               *bench::makeEventClock(stream.get()));
    device.synchronize();
    for (size_t i = 0; i < trials.size(); ++i) {
      if (candidates[i].isTimed())
        trials[i].seconds = candidates[i].seconds();
      else if (trials[i].failure.empty())
        trials[i].failure = candidates[i].failure;
    }
  }

  Settings bucket() const { return sample.bucket(); }

  std::vector<Trial> ranking() const {
    std::multimap<std::pair<bool, double>, Trial> ranked;
    for (const Trial &trial : trials)
      ranked.emplace(std::pair(!trial.failure.empty(), trial.seconds), trial);
    std::vector<Trial> result;
    for (const auto &[rank, trial] : ranked)
      result.push_back(trial);
    return result;
  }

private:
  static void attempt(Trial &trial, const std::function<void()> &step) {
    try {
      if (trial.failure.empty())
        step();
    } catch (const Error &error) {
      trial.failure = error.what();
    }
  }

  /// Every run starts from new copies, as a kernel may update its arguments.
  NamedTensors resultsOf(const Combination &combination) {
    PrivateCall call(signature, given, device);
    kernel.call(call.with(combination), device);
    device.synchronize();
    return call.results();
  }

  Module &kernel;
  const Signature &signature;
  std::span<const Argument> given;
  Device &device;
  PrivateCall sample;
  std::vector<Combination> combinations;
  /// One for each combination.
  std::vector<Trial> trials;
};

} // namespace

std::vector<Trial> tune(const Library &library, std::string_view kernel,
                        std::span<const Argument> arguments, Device &device,
                        std::optional<int> gpu) {
  // The caller's tensors may still be in the making, in any stream.
  device.synchronize();
  Tuner tuner(library, library.kernel(kernel), arguments, device);
  tuner.compile();
  tuner.check();
  if (gpu)
    tuner.time(*gpu);
  const std::vector<Trial> trials = tuner.ranking();
  if (!trials[0].failure.empty())
    fail("{}: no candidate could be timed: {}", kernel, trials[0].failure);
  if (gpu)
    library.keep(kernel, {tuningNameOf(device), tuner.bucket(), trials[0].constants});
  return trials;
}

} // namespace kiln::driver
