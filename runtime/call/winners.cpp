#include "runtime/call/winners.h"

#include "runtime/base/derivation.h"
#include "runtime/call/facts.h"

#include <bit>

namespace kiln {
namespace {

using Kind = Parameter::Kind;

bool isInBucket(const Signature &signature, const Parameter &parameter) {
  if (parameter.kind != Kind::Scalar)
    return parameter.isTensor() ? parameter.optional
                                : !parameter.isTunable() && !parameter.computedDefault;
  // A scalar that shapes a tensor is as good as a size.
  return std::ranges::any_of(signature.parameters, [&](const Parameter &tensor) {
    return std::ranges::any_of(
        tensor.shape, [&](const SizeExpr &extent) { return mentions(extent, parameter.name); });
  });
}

std::vector<size_t> bucketedPositions(const Signature &signature) {
  std::vector<size_t> positions;
  const auto &parameters = signature.parameters;
  for (size_t i = 0; i < parameters.size() + signature.sizes.size(); ++i)
    if (i >= parameters.size() || isInBucket(signature, parameters[i]))
      positions.push_back(i);
  return positions;
}

/// What a bound argument adds to its call's bucket. Of a tensor, that is whether it is given.
Argument roundOff(const Argument &argument) {
  if (const auto *size = std::get_if<Bits>(&argument))
    return static_cast<int64_t>(std::bit_ceil(std::min(*size, Bits{1} << 62)));
  if (const auto *type = std::get_if<DType>(&argument))
    return nameOf(*type);
  if (argument.index() == 0 || std::holds_alternative<Tensor>(argument))
    return argument.index() != 0;
  return argument;
}

} // namespace

std::string tuningNameOf(const Device &device) {
  const auto *ptxDevice = dynamic_cast<const PtxDevice *>(&device);
  if (!ptxDevice)
    return device.name();
  return device.name() + " " + std::string(cardOf(ptxDevice->target()).name);
}

Settings bucketOf(const Signature &signature, std::span<const Argument> bound) {
  Settings bucket;
  for (const size_t position : bucketedPositions(signature))
    bucket[nameAt(signature, position)] = literalOf(roundOff(bound[position]));
  return bucket;
}

Literal settingOf(const Literal &literal) {
  const auto *type = std::get_if<DType>(&literal);
  return type ? std::string(nameOf(*type)) : literal;
}

void replaceWinner(std::vector<Winner> &winners, const Winner &winner) {
  std::erase_if(winners, [&](const Winner &old) {
    return old.device == winner.device && old.bucket == winner.bucket;
  });
  winners.push_back(winner);
}

WinnerTable::WinnerTable(const Signature &signature, const std::vector<Winner> &winners)
    : bucketed(bucketedPositions(signature)) {
  const auto &parameters = signature.parameters;
  for (size_t i = 0; i < parameters.size(); ++i)
    if (parameters[i].isTunable())
      tuned.push_back(i);

  for (const Winner &winner : winners) {
    Entry &entry = entries.emplace_back(winner);
    const auto &[device, bucket, constants] = entry.winner;
    for (const size_t position : bucketed)
      if (const auto found = bucket.find(nameAt(signature, position)); found != bucket.end())
        entry.bucket.push_back(argumentOf(found->second));
    for (const size_t position : tuned) {
      const Parameter &parameter = parameters[position];
      // A constant may have had a fixed value when the record was made.
      if (const Settings &home = constants.contains(parameter.name) ? constants : bucket;
          parameter.isAuto && home.contains(parameter.name))
        if (const auto *value = std::get_if<int64_t>(&home.at(parameter.name)); value && *value > 0)
          entry.constants.emplace_back(*value);
      if (!constants.contains(parameter.name))
        continue;
      const auto found =
          std::ranges::find(parameter.candidates, constants.at(parameter.name), settingOf);
      if (found != parameter.candidates.end())
        entry.constants.push_back(argumentOf(*found));
    }
    if (entry.bucket.size() != bucketed.size() || entry.constants.size() != tuned.size())
      entries.pop_back();
  }
}

bool WinnerTable::Entry::serves(const Device &device) const {
  if (&device == same)
    return true;
  if (&device == other)
    return false;
  const bool named = tuningNameOf(device) == winner.device;
  (named ? same : other) = &device;
  return named;
}

bool WinnerTable::apply(std::span<const Argument> given, Call &call) const {
  if (std::ranges::any_of(tuned,
                          [&](size_t i) { return i < given.size() && given[i].index() != 0; }))
    return false;
  Arguments bucket;
  for (const size_t position : bucketed)
    bucket.push_back(roundOff(call.arguments[position]));
  const auto entry = std::ranges::find_if(entries, [&](const Entry &candidate) {
    return std::ranges::equal(candidate.bucket, bucket) && candidate.serves(call.device);
  });
  if (entry == entries.end())
    return false;
  for (size_t i = 0; i < tuned.size(); ++i)
    call.arguments[tuned[i]] = entry->constants[i];
  return true;
}

} // namespace kiln
