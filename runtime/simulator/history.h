// The race detector. Memory is watched in granules of 16 bytes, each of which remembers the
// accesses that a later one could still race with.
#pragma once

#include "runtime/simulator/order.h"

namespace kiln::sim {

struct Warp;

inline constexpr unsigned granuleBytes = 16;

/// One bit for each byte of a granule.
using ByteMask = uint16_t;

constexpr ByteMask byteMask(uint64_t address, unsigned size) {
  return lowBits(size) << address % granuleBytes;
}

struct AccessKind {
  bool writes : 1 = false;
  /// Atomic or volatile. Two such accesses never race.
  bool strong : 1 = false;
  /// Made by TMA or wgmma, which see other writes only through `fence.proxy.async`.
  bool asyncProxy : 1 = false;
  /// An `ld.global.nc`, which nothing orders after a write of a launch that may still be running.
  bool nonCoherent : 1 = false;
  /// The swizzle of such an access to shared memory, in units of 32 bytes.
  uint8_t swizzle : 3 = 0;

  bool operator==(const AccessKind &) const = default;
};

/// An access by the agents `agent + lane`, for each of `lanes`.
struct Access {
  AccessKind kind;
  ByteMask bytes = 0;
  Agent agent = 0;
  LaneMask lanes = 0;
  Time time = 0;
  uint32_t block = 0;
  uint32_t pc = 0;
};

using History = std::vector<Access>;

/// An access about to be made, and the threads whose knowledge orders it.
struct Actor {
  Warp &warp;
  LaneMask lanes;
  Access access;

  /// An access by the threads themselves.
  Actor(Warp &warp, LaneMask lanes, AccessKind kind);
  /// The same, left to an asynchronous agent.
  Actor by(Agent agent, LaneMask agents, Time time) const;
};

struct Region;

/// A granule as messages name it: in a tensor, or else in shared memory.
struct Site {
  const Region *region;
  uint64_t address;
};

/// Reports a conflict between the access and the history, or else adds it. `harmless` marks a
/// write of the value that is there already.
void record(History &history, const Actor &actor, Site site, unsigned size, bool harmless = false);

} // namespace kiln::sim
