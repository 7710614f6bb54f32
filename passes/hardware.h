// What the passes need to know about the cards.
#pragma once

#include "runtime/variant.h"

#include <algorithm>
#include <cstdint>

namespace kiln::passes {

inline constexpr int64_t maxWarps = 32;
inline constexpr int64_t registerFileBytes = int64_t{256} * 1024;
/// The widest access of one thread.
inline constexpr int64_t vectorBytes = 16;
/// The most shared memory that one exchange between layouts uses at a time.
inline constexpr int64_t exchangeBytes = int64_t{32} * 1024;
/// What a producer keeps of its registers when it gives the rest to the consumers.
inline constexpr int64_t producerRegisters = 24;

constexpr int64_t sharedMemoryBytes(Target target) {
  return int64_t{target == Target::Sm90a ? 227 : 163} * 1024;
}

/// The registers that each thread of these consumer warpgroups can have beside a producer.
constexpr int64_t consumerRegisters(int64_t warpgroups) {
  constexpr int64_t perColumn = registerFileBytes / 4 / 128;
  const int64_t atLaunch = perColumn / (warpgroups + 1) / 8 * 8;
  const int64_t spare = atLaunch * (warpgroups + 1) - producerRegisters;
  return std::min<int64_t>(248, spare / warpgroups / 8 * 8);
}

} // namespace kiln::passes
