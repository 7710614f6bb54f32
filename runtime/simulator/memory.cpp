#include "runtime/simulator/memory.h"

namespace kiln::sim {
namespace {

Place locateGlobal(Warp &warp, LaneMask lanes, uint64_t address, unsigned size) {
  const Launch &launch = warp.cluster.launch;
  const Region *region = launch.memory.find(address, size);
  if (!region)
    region = launch.constants.find(address, size);
  if (!region) {
    unsigned inside = 0;
    while (inside + 1 < size && launch.memory.find(address, inside + 1))
      ++inside;
    warp.fault(Fault::OutOfBounds, lanes, "touches {}",
               launch.memory.describeStray(address + inside));
  }
  return {reinterpret_cast<uint8_t *>(address), nullptr, size, region, nullptr, address};
}

Place locateShared(Warp &warp, LaneMask lanes, uint32_t address, unsigned size, bool mayBeRemote) {
  const uint32_t rank = address >> rankShift, offset = address & lowBits(rankShift);
  if (rank != warp.block.rank && (!mayBeRemote || rank >= warp.cluster.blocks.size()))
    warp.fault(Fault::OutOfBounds, lanes, "touches shared address {:#x}, which is not in its {}",
               address, mayBeRemote ? "cluster" : "block");
  Block &block = rank == warp.block.rank ? warp.block : warp.cluster.blocks[rank];
  if (offset < sharedStart || offset + size > block.shared.bytes.size())
    warp.fault(Fault::OutOfBounds, lanes, "touches {}, but a block has {} bytes",
               describeShared(offset), block.shared.bytes.size() - sharedStart);
  if (block.exited)
    warp.fault(Fault::EarlyExit, lanes, "touches the shared memory of block {}, which has exited",
               block.id);
  return {&block.shared.bytes[offset], &block.shared.taints[offset], size, nullptr, &block, offset};
}

/// For a launch that overlaps the one ahead. Only what follows `griddepcontrol.wait` is ordered
/// after that launch, and a non-coherent load never is.
void checkLaunchAhead(const Place &place, const Actor &actor) {
  const Launch &launch = actor.warp.cluster.launch;
  const AccessKind kind = actor.access.kind;
  const LaneMask unordered = kind.nonCoherent ? actor.lanes : actor.warp.aheadOfWait(actor.lanes);
  if (!unordered || launch.constants.find(place.address, place.size))
    return;
  const auto report = [&](std::string_view other) {
    actor.warp.fault(Fault::GlobalRace, unordered, "{} {}, which {}, {}",
                     kind.writes ? "writes" : "reads", place.region->describe(place.address), other,
                     kind.nonCoherent ? "and `griddepcontrol.wait` orders no non-coherent load"
                                      : "before any `griddepcontrol.wait`");
  };
  if (launch.memory.followsUnknownWork())
    report("the last launch before this call may write");
  if (!place.region->writable)
    return;
  const GlobalMemory::Granule &granule = launch.memory.granuleAt(place.address);
  const ByteMask bytes = byteMask(place.address, place.size);
  if (bytes & granule.writtenAhead)
    report("a launch ahead writes");
  if (kind.writes && (bytes & granule.readAhead))
    report("a launch ahead reads");
}

void touchGlobal(const Place &place, const Actor &actor) {
  const Region &region = *place.region;
  const AccessKind kind = actor.access.kind;
  if (actor.warp.cluster.launch.overlaps)
    checkLaunchAhead(place, actor);
  if (!region.writable) {
    if (kind.writes)
      actor.warp.fault(Fault::ReadOnly, actor.lanes, "writes {}", region.describe(place.address));
    return;
  }
  GlobalMemory::Granule &granule = actor.warp.cluster.launch.memory.granuleAt(place.address);
  record(granule.history, actor, {&region, place.address}, place.size);
  const ByteMask bytes = byteMask(place.address, place.size);
  if (kind.writes)
    granule.written |= bytes;
  if (const ByteMask unwritten = bytes & ~granule.written; unwritten && region.tensor.fresh)
    actor.warp.fault(
        Fault::Uninitialised, actor.lanes, "reads {}, which nothing has written",
        region.describe(place.address / granuleBytes * granuleBytes + std::countr_zero(unwritten)));
}

} // namespace

void checkAlignment(Warp &warp, LaneMask lanes, uint64_t address, unsigned alignment) {
  if (address & (alignment - 1))
    warp.fault(Fault::Misaligned, lanes, "needs an address aligned to {} bytes, but is {} past one",
               alignment, address & (alignment - 1));
}

Place locate(Warp &warp, LaneMask lanes, Space space, uint64_t address, unsigned size) {
  if (space == Space::Generic) {
    space = Space::Global;
    for (const Space windowed : {Space::Cluster, Space::Local, Space::Param})
      if (address - windowOf(windowed) <= lowBits(32))
        space = windowed;
  }
  if (space == Space::Global)
    return locateGlobal(warp, lanes, address, size);
  const uint32_t offset = address;
  if (space == Space::Shared || space == Space::Cluster)
    return locateShared(warp, lanes, offset, size, space == Space::Cluster);

  const bool isLocal = space == Space::Local;
  const size_t limit = isLocal ? warp.kernel.localBytes : warp.kernel.parameterBytes;
  if (size_t{offset} + size > limit)
    warp.fault(Fault::OutOfBounds, lanes, "touches byte {} of {} bytes of {}", offset, limit,
               isLocal ? "local memory" : "parameters");
  if (!isLocal)
    return {&warp.cluster.launch.parameters[offset], nullptr, size, nullptr, nullptr, offset};
  const size_t index = firstLane(lanes) * limit + offset;
  return {&warp.local.bytes[index], &warp.local.taints[index], size, nullptr, nullptr, offset};
}

void touch(const Place &place, const Actor &actor, bool harmless) {
  if (place.region)
    return touchGlobal(place, actor);
  if (!place.block)
    return;
  record(place.block->histories[place.address / granuleBytes], actor, {nullptr, place.address},
         place.size, harmless);
  if (place.block != &actor.warp.block && actor.warp.cluster.isThread(actor.access.agent))
    for (unsigned lane : EachLane{actor.lanes})
      place.block->visitors[actor.access.agent + lane] = actor.access;
}

void touchAtomically(const Place &place, Actor actor) {
  actor.access.kind.strong = true;
  for (const bool writes : {false, true}) {
    actor.access.kind.writes = writes;
    touch(place, actor);
  }
}

void requireDefined(Warp &warp, unsigned lane, const Place &place, ByteMask taint) {
  if (place.region && (taint & lowBits(place.size)))
    warp.fault(Fault::Uninitialised, laneBit(lane),
               "writes {} with a value from memory or a register never written",
               place.region->describe(place.address + std::countr_zero(taint)));
}

void fenceDevice(Warp &warp, LaneMask lanes) {
  const auto &released = warp.cluster.launch.released;
  const auto ours = released.find(warp.cluster.id);
  warp.order.update(lanes, [&](Knowledge &known) {
    if (!known.seen[sawAtomic])
      return;
    known.seen.raise(handedOver, 1, 1);
    if (ours != released.end())
      known.seen.join(ours->second);
  });
  warp.order.fence(lanes, &Knowledge::device);
}

void noteAtomic(Warp &warp, LaneMask lanes) {
  for (const auto &[viewLanes, known] : warp.order.views())
    if ((viewLanes & lanes) && !known.device.empty())
      warp.cluster.launch.released[warp.cluster.id].join(known.device);
  const auto knows = [&](const WarpOrder::View &view) {
    return !(view.lanes & lanes) || view.known.seen[sawAtomic];
  };
  if (!std::ranges::all_of(warp.order.views(), knows))
    warp.order.update(lanes, [](Knowledge &known) { known.seen.raise(sawAtomic, 1, 1); });
}

} // namespace kiln::sim
