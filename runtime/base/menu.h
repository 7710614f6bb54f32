// The few variants among which the calls of a kernel choose, by their sizes alone.
#pragma once

#include "runtime/base/estimate.h"
#include "runtime/base/variant.h"

namespace kiln {

struct Choice {
  /// For those that the call leaves open.
  std::map<std::string, Literal> constants;
  Tactics tactics = 0;
  Estimate estimate;
};

/// Serves the calls that have one guard, but for its open constants and its tactics.
struct Menu {
  /// The most choices that one has.
  static constexpr size_t limit = 16;

  /// The seconds that each choice is predicted to take. `arguments` are the bits of sizes and
  /// scalars, by position.
  std::vector<double> predict(std::span<const Bits> arguments, int64_t multiprocessors) const;
  /// The index of the fastest, and of equals the first.
  size_t choose(std::span<const Bits> arguments, int64_t multiprocessors) const;
  /// A guard less the facts that no choice has a use for.
  Guard weaken(Guard guard) const;
  /// The guard of the variant for one choice.
  Guard complete(const Guard &open, size_t choice) const;

  std::vector<Choice> choices = std::vector<Choice>(1);
  Counts counts;
  /// For each tensor, a bit for each axis that no span runs along. Nothing is gained by knowing
  /// that such an axis is contiguous, or aligned.
  std::map<std::string, uint32_t> idleAxes;
};

/// Each with the guard of the calls that it serves. The most specialised comes first.
using Menus = std::vector<std::pair<Guard, Menu>>;

/// A tensor's facts, less those that code with these idle axes has no use for.
constexpr TensorFacts usefulFacts(TensorFacts facts, uint32_t idleAxes) {
  return facts.unitAxis >= 0 && (idleAxes >> facts.unitAxis & 1) ? TensorFacts{.small = facts.small}
                                                                 : facts;
}

/// As in `BM=128 BN=256 ping-pong`.
std::string describe(const std::map<std::string, Literal> &constants, Tactics tactics);

} // namespace kiln
