#include "runtime/call/specialisation.h"

#include "runtime/base/archive.h"
#include "runtime/call/facts.h"

#include <bit>

namespace kiln {
namespace {

/// Floats compare by their bits, so that NaN finds its variant and -0.0 is not 0.0.
bool isSameConstant(const Argument &a, const Argument &b) {
  const auto *x = std::get_if<double>(&a), *y = std::get_if<double>(&b);
  return x && y ? std::bit_cast<Bits>(*x) == std::bit_cast<Bits>(*y) : a == b;
}

} // namespace

CallFacts establishFacts(Call &call) {
  CallFacts facts;
  for (size_t i = 0; i < call.signature.parameters.size(); ++i) {
    if (auto *tensor = std::get_if<Tensor>(&call.arguments[i]))
      facts.push_back(establishFacts(*tensor));
    else if (call.signature.parameters[i].isTensor())
      facts.push_back(std::nullopt);
  }
  return facts;
}

Specialisation::Specialisation(const Signature &signature, const Guard &exact, Menu choices,
                               Device &device)
    : device(device), menu(std::move(choices)), guard(menu.weaken(exact)) {
  for (size_t i = 0; i < signature.parameters.size(); ++i) {
    const Parameter &parameter = signature.parameters[i];
    const std::string &name = parameter.name;
    if (parameter.isTensor())
      tensors.push_back(
          {guard.facts.contains(name) ? std::optional(guard.facts.at(name)) : std::nullopt,
           menu.idleAxes.contains(name) ? menu.idleAxes.at(name) : 0});
    else if (parameter.kind != Parameter::Kind::Scalar)
      constants.emplace_back(i, guard.instance.constants.contains(name)
                                    ? argumentOf(guard.instance.constants.at(name))
                                    : Argument());
  }
  for (const Counts::Node &node : menu.counts.nodes)
    if (node.kind == Counts::Node::Kind::Argument)
      sizes.push_back(node.value);
  for (size_t choice = 0; choice < menu.choices.size(); ++choice)
    codes.emplace_back(menu.complete(guard, choice));
}

bool Specialisation::matches(const Call &call, const CallFacts &actual) const {
  auto holds = [](const Expected &expected, const std::optional<TensorFacts> &facts) {
    return facts ? expected.facts == usefulFacts(*facts, expected.idleAxes) : !expected.facts;
  };
  return &call.device == &device && std::ranges::equal(tensors, actual, holds) &&
         std::ranges::all_of(constants, [&](const auto &constant) {
           return isSameConstant(call.arguments[constant.first], constant.second);
         });
}

bool Specialisation::matches(const Guard &other, const Device &otherDevice) const {
  return &otherDevice == &device && archive::save(menu.weaken(other)) == archive::save(guard);
}

size_t Specialisation::choiceFor(const Call &call) {
  constexpr uint64_t odd = 0x9e3779b97f4a7c15, choiceBits = 0xff;
  std::array<Bits, maxArguments> arguments;
  uint64_t hash = odd;
  for (const size_t position : sizes) {
    hash = (hash ^ (arguments[position] = call.bitsAt(position))) * odd;
    hash = (hash ^ hash >> 32) * odd;
  }
  std::atomic<uint64_t> &known = recent[(hash >> 32) % recent.size()];
  hash = (hash | 1ULL << 63) & ~choiceBits;
  if (const uint64_t seen = known.load(std::memory_order_relaxed); (seen & ~choiceBits) == hash)
    return seen & choiceBits;
  const size_t choice = menu.choose(arguments, device.smCount());
  known.store(hash | choice, std::memory_order_relaxed);
  return choice;
}

Executable &Specialisation::choose(Call &call, const Compile &compile) {
  const size_t choice = codes.size() > 1 ? choiceFor(call) : 0;
  call.chosen = &codes[choice].guard;
  return executable(choice, compile);
}

Executable &Specialisation::executable(size_t choice, const Compile &compile) {
  Code &code = codes.at(choice);
  if (!code.ready.load(std::memory_order_acquire)) {
    const std::scoped_lock lock(code.compiling);
    if (!code.executable)
      code.executable = compile(code.guard, device);
    code.ready.store(true, std::memory_order_release);
  }
  return *code.executable;
}

} // namespace kiln
