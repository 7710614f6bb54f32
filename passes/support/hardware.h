// What the passes need to know about the cards.
#pragma once

#include "runtime/base/variant.h"

#include <algorithm>
#include <cstdint>

namespace kiln::passes {

inline constexpr int64_t maxWarps = 32;
inline constexpr int64_t registerFileBytes = int64_t{256} * 1024;
/// The fewest that a thread can keep.
inline constexpr int64_t leastRegisters = 24;
/// The widest access of one thread.
inline constexpr int64_t vectorBytes = 16;
/// The most shared memory that one exchange between layouts uses at a time.
inline constexpr int64_t exchangeBytes = int64_t{32} * 1024;
/// The most fp8 products that wgmma may add by itself, unless a dot asks for speed.
inline constexpr int64_t fp8Terms = 128;
/// The width of the strips into which a wgmma is cut when registers are short.
inline constexpr int64_t stripColumns = 128;

constexpr int64_t sharedMemoryBytes(Target target) {
  return int64_t{target == Target::Sm90a ? 227 : 163} * 1024;
}

/// The shared memory of each of several blocks on one multiprocessor, which keeps 1 KiB for each.
constexpr int64_t sharedMemoryBytes(Target target, int64_t resident) {
  return (sharedMemoryBytes(target) + 1024) / resident / 1024 * 1024 - 1024;
}

/// The registers that a block starts with, summed over one thread of each of its warpgroups.
constexpr int64_t registerPool(int64_t warpgroups, int64_t resident = 1) {
  return registerFileBytes / 4 / 128 / resident / warpgroups / 8 * 8 * warpgroups;
}

/// The registers that each thread of these consumer warpgroups can have if a producer keeps `kept`.
constexpr int64_t consumerRegisters(int64_t warpgroups, int64_t kept = leastRegisters,
                                    int64_t resident = 1) {
  return std::min<int64_t>(248,
                           (registerPool(warpgroups + 1, resident) - kept) / warpgroups / 8 * 8);
}

} // namespace kiln::passes
