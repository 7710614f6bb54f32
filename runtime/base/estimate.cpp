#include "runtime/base/estimate.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace kiln {
namespace {

using Kind = Counts::Node::Kind;

/// Resources that are nearly as busy as the busiest also hold it up at times.
double together(double a, double b) {
  constexpr double collisions = 0.24;
  const auto [less, more] = std::minmax(a, b);
  return more > 0 ? more + collisions * less * less / more * less / more : 0;
}

double secondsOf(const Estimate::Launch &launch, std::span<const Bits> counts,
                 double multiprocessors) {
  auto count = [&](Counts::Id id) {
    return static_cast<double>(std::max<int64_t>(static_cast<int64_t>(counts[id]), 0));
  };
  const double programs = count(launch.programs);
  if (programs == 0 || count(launch.times) == 0)
    return 0;
  Usage mean;
  double first = 0, last = 0;
  for (const auto &[inFirst, inLast, usage] : launch.stretches) {
    const double times = (count(inFirst) + count(inLast)) / 2;
    for (const auto resource :
         {&Usage::work, &Usage::port, &Usage::l2, &Usage::memory, &Usage::power})
      mean.*resource += times * usage.*resource;
    first += count(inFirst) * usage.alone;
    last += count(inLast) * usage.alone;
  }
  // Programs of one length go in whole waves. Uneven ones fill each other's gaps.
  const double longest = std::max(first, last), usual = (first + last) / 2;
  auto whole = [&](double count) {
    return launch.balanced ? std::max(count, 1.0) : std::ceil(count);
  };
  const double waves = whole(programs / multiprocessors),
               resident = static_cast<double>(launch.resident);
  const double evenness = longest > 0 ? std::min(first, last) / longest : 1;
  const double each = evenness * waves + (1 - evenness) * (programs / multiprocessors + 0.25);
  const double busy = std::max(mean.work, mean.port);
  const double rounds = evenness * whole(waves / resident) + (1 - evenness) * each / resident;
  const double ofOne = std::max(
      {longest, rounds * usual,
       (each - 1 + launch.crowding * std::min(programs / multiprocessors, 1.0)) * busy + usual});
  // Half of the multiprocessors keep memory less evenly busy than all of them do. Blocks that start
  // early leave some idle unless they fill every place.
  constexpr double costOfIdleness = 0.15;
  const double places = multiprocessors * (launch.crowding > 0 ? resident : 1);
  const double memory =
      std::min(programs * mean.memory, count(launch.bytes) * launch.secondsPerByte) *
      (1 + costOfIdleness * std::max(1 - programs / places, 0.0));
  // Data that is read again has to reach the other half of L2 too, and device memory draws power.
  constexpr double mostCopies = 2.4, costOfCopy = 0.083, powerOfMemory = 0.16;
  const double l2 =
      programs * mean.l2 + costOfCopy * std::min(programs * mean.memory, mostCopies * memory);
  const double ofAll =
      together(together(memory, l2), programs * mean.power + powerOfMemory * memory);
  // Stream-K gains less than the count of waves says, probably since idle multiprocessors leave
  // their power and their share of L2 to the others. This is set by hand from two products on an
  // H100, which were about 3% slower with it where the last wave was three quarters full.
  constexpr double costOfBalance = 1.03;
  return count(launch.times) *
         (launch.fixedSeconds + together(ofOne, ofAll) * (launch.balanced ? costOfBalance : 1));
}

Bits leafValue(const Counts::Node &node, std::span<const Bits> arguments, int64_t multiprocessors) {
  return node.kind == Kind::Constant   ? node.value
         : node.kind == Kind::Argument ? arguments[node.value]
                                       : static_cast<Bits>(multiprocessors);
}

} // namespace

Counts::Id Counts::add(Node node) {
  auto isConstant = [&](Id operand) { return nodes[operand].kind == Kind::Constant; };
  if (node.kind == Kind::Operation && std::ranges::all_of(node.operands, isConstant)) {
    const auto [a, b, c] = node.operands;
    node = {.value = kiln::evaluate(node.op, nodes[a].value, nodes[b].value, nodes[c].value)};
  }
  const auto id = static_cast<Id>(std::ranges::find(nodes, node) - nodes.begin());
  if (id == nodes.size())
    nodes.push_back(node);
  return id;
}

void Counts::evaluate(std::span<const Bits> arguments, int64_t multiprocessors,
                      std::span<Bits> values) const {
  for (size_t i = 0; i < nodes.size(); ++i) {
    const auto &[kind, value, op, operands] = nodes[i];
    values[i] = kind == Kind::Operation ? kiln::evaluate(op, values[operands[0]],
                                                         values[operands[1]], values[operands[2]])
                                        : leafValue(nodes[i], arguments, multiprocessors);
  }
}

std::vector<Bits> Counts::evaluateEach(std::span<const std::vector<Bits>> calls,
                                       int64_t multiprocessors) const {
  // So many calls at a time, whose values stay in the cache while they are put in order.
  const size_t width = std::min<size_t>(calls.size(), 32);
  std::vector<Bits> byNode(nodes.size() * width), byCall(calls.size() * nodes.size());
  auto valuesOf = [&](size_t node) { return byNode.data() + node * width; };
  for (size_t first = 0; first < calls.size(); first += width) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      const auto &[kind, value, op, operands] = nodes[i];
      const std::span own(valuesOf(i), std::min(width, calls.size() - first));
      if (kind == Kind::Operation)
        kiln::evaluateEach(op, valuesOf(operands[0]), valuesOf(operands[1]), valuesOf(operands[2]),
                           own);
      else
        for (size_t call = 0; call < own.size(); ++call)
          own[call] = leafValue(nodes[i], calls[first + call], multiprocessors);
      for (size_t call = 0; call < own.size(); ++call)
        byCall[(first + call) * nodes.size() + i] = own[call];
    }
  }
  return byCall;
}

double Estimate::seconds(std::span<const Bits> counts, int64_t multiprocessors) const {
  double total = 0;
  for (const Launch &launch : launches)
    total += secondsOf(launch, counts, static_cast<double>(multiprocessors));
  return total;
}

void Estimate::move(const Counts &from, Counts &to) {
  std::vector<Counts::Id> moved;
  for (Counts::Node node : from.nodes) {
    if (node.kind == Kind::Operation)
      for (Counts::Id &operand : node.operands)
        operand = moved[operand];
    moved.push_back(to.add(node));
  }
  for (Launch &launch : launches) {
    for (Counts::Id *id : {&launch.times, &launch.programs, &launch.bytes})
      *id = moved[*id];
    for (Stretch &stretch : launch.stretches)
      std::tie(stretch.first, stretch.last) = std::pair(moved[stretch.first], moved[stretch.last]);
  }
}

} // namespace kiln
