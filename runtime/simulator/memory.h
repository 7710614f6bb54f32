// From an address to the bytes it names, with every check that an access needs.
#pragma once

#include "runtime/simulator/decoder.h"
#include "runtime/simulator/machine.h"

#include <cstring>

namespace kiln::sim {

/// Where a state space lies among generic addresses. Global addresses are the host's own.
constexpr uint64_t windowOf(Space space) {
  if (space == Space::Generic || space == Space::Global)
    return 0;
  return static_cast<uint64_t>(space == Space::Cluster ? Space::Shared : space) << 60;
}

/// Bytes within one granule that are known to be in bounds.
struct Place {
  uint8_t *data;
  /// Null for memory that is never tainted.
  uint8_t *taints;
  unsigned size;
  /// The owner of global or of shared bytes.
  const Region *region;
  Block *block;
  /// Without the rank, if it is shared.
  uint64_t address;

  Place part(unsigned offset, unsigned bytes) const {
    return {data + offset,   taints ? taints + offset : nullptr, bytes, region, block,
            address + offset};
  }

  uint64_t value() const {
    uint64_t bits = 0;
    copyBytes(&bits, data);
    return bits;
  }

  Taint taint() const {
    uint64_t flags = 0;
    if (taints)
      copyBytes(&flags, taints);
    return flags * 0x0102040810204080 >> 56;
  }

  /// The taint of a whole granule.
  ByteMask granuleTaint() const { return part(0, 8).taint() | part(8, 8).taint() << 8; }

  void store(uint64_t bits, Taint taint) const {
    copyBytes(data, &bits);
    for (unsigned i = 0; taints && i < size; ++i)
      taints[i] = taint >> i & 1;
  }

private:
  void copyBytes(void *to, const void *from) const {
    // A constant size saves a call in the commonest case.
    size == 4 ? std::memcpy(to, from, 4) : std::memcpy(to, from, size);
  }
};

void checkAlignment(Warp &warp, LaneMask lanes, uint64_t address, unsigned alignment);

/// Fails unless the lanes may touch `size` bytes at an address.
Place locate(Warp &warp, LaneMask lanes, Space space, uint64_t address, unsigned size);

/// Checks an access against earlier ones, and remembers it.
void touch(const Place &place, const Actor &actor, bool harmless = false);

/// The same for a read and then a write, neither of which races with other atomics.
void touchAtomically(const Place &place, Actor actor);

/// Fails if tainted bytes are about to be written to global memory.
void requireDefined(Warp &warp, unsigned lane, const Place &place, ByteMask taint);

/// Calls `visit(place, lanes)` for each naturally aligned place that some lanes name.
template <class Visit>
void forEachPlace(Warp &warp, LaneMask active, const Address &address, unsigned size, Visit visit) {
  // A copy, because the visitor may write the register.
  const Row bases = warp.defined(address.base, active, "address");
  const auto visitAt = [&](uint64_t base, LaneMask lanes) {
    checkAlignment(warp, lanes, base + address.offset, size);
    if (address.space != Space::Local && (base ^ windowOf(Space::Local)) >> 60)
      return visit(locate(warp, lanes, address.space, base + address.offset, size), lanes);
    for (unsigned lane : EachLane{lanes})
      visit(locate(warp, laneBit(lane), address.space, base + address.offset, size), laneBit(lane));
  };
  forEachValue(bases, active, visitAt);
}

/// The address that one lane gives.
inline uint64_t addressIn(Warp &warp, unsigned lane, const Address &address) {
  return warp.defined(address.base, laneBit(lane), "address")[lane] + address.offset;
}

/// The two halves of handing memory to other blocks: a fence at the device's scope, and an atomic
/// before or after it.
void fenceDevice(Warp &warp, LaneMask lanes);
void noteAtomic(Warp &warp, LaneMask lanes);

/// The initialised mbarrier at a place.
Mbarrier &mbarrierAt(Warp &warp, LaneMask lanes, const Place &place);
/// The same, for a transfer that it is to count. Its block has to outlive that, and not the
/// threads.
Mbarrier &counterAt(Warp &warp, LaneMask lanes, const Place &place);

} // namespace kiln::sim
