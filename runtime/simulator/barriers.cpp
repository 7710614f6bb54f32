// Barriers of warps, blocks and clusters, and mbarriers.
#include "runtime/simulator/memory.h"

#include <algorithm>

namespace kiln::sim {

void Barrier::reset(std::span<Warp *const> members) {
  warps = members;
  arrived.clear();
  gathering.clear();
  completed.clear();
}

LaneMask &Barrier::arrivalsOf(const Warp &warp) {
  arrived.resize(warps.size());
  return arrived[(warp.order.agent() - warps.front()->order.agent()) / warpSize];
}

void Barrier::arrive(Warp &warp, LaneMask lanes, uint32_t threads) {
  if (arrivedThreads() && threads != expected)
    warp.fault(Fault::Misuse, lanes, "expects another number of threads than the barrier, at {}",
               progress());
  if (const LaneMask twice = arrivalsOf(warp) & lanes)
    warp.fault(Fault::Misuse, twice, "arrives a second time before the barrier completes");
  arrivalsOf(warp) |= lanes;
  expected = threads;
  warp.order.release(lanes, gathering);
}

void Barrier::wait(Warp &warp, LaneMask lanes) {
  const LaneMask early = lanes & arrivalsOf(warp);
  warp.order.acquire(lanes & ~early, completed);
  if (early) {
    warp.suspend(early);
    asleep.push_back({&warp, {warp.pc, early}});
  }
}

// The hardware counts whole warps: one has arrived once all its lanes that are left have.
uint32_t Barrier::arrivedThreads() const {
  uint32_t threads = 0;
  for (size_t i = 0; i < arrived.size(); ++i)
    threads += arrived[i] && !(warps[i]->live & ~arrived[i]) ? warpSize : 0;
  return threads;
}

uint32_t Barrier::expectedThreads() const {
  uint32_t threads = 0;
  for (size_t i = 0; i < arrived.size(); ++i)
    threads += arrived[i] || warps[i]->live ? warpSize : 0;
  return expected ? expected : threads;
}

void Barrier::completeIfFull() {
  if (arrived.empty() || arrivedThreads() < std::max(expectedThreads(), 1U))
    return;
  std::swap(completed, gathering);
  gathering.clear();
  arrived.clear();
  for (const auto &[warp, path] : asleep) {
    // Lanes may learn more between arriving at a cluster's barrier and waiting at it.
    if (this == &warp->cluster.barrier)
      warp->order.acquire(path.lanes, completed);
    else
      warp->order.adopt(path.lanes, completed);
    warp->resume({path.pc + 1, path.lanes});
  }
  asleep.clear();
}

std::string Barrier::progress() const {
  return fmt::format("{} of {} threads", arrivedThreads(), expectedThreads());
}

void Mbarrier::completeIfDone() {
  if (pending != 0 || pendingBytes != 0)
    return;
  gathering.seen.raise(agent, 1, time++);
  completed = gathering;
  pending = expected;
  ++phase;
}

namespace {

/// What an initialised mbarrier's bytes hold, so that overwriting them is noticed.
constexpr uint64_t mbarrierMark = 0x726569727261626d;

void decodeWarpBarrier(Decoder &d) {
  d.require(d.take("sync"));
  const Reg members = d.source(0);
  d.emit([members](Warp &warp, LaneMask active) {
     forEachValue(warp[members].values, active, [&](uint64_t, LaneMask lanes) {
       Knowledge pooled;
       warp.order.release(lanes, pooled);
       warp.order.adopt(lanes, pooled);
     });
   }).members = members;
}

Action clusterBarrier(Decoder &d) {
  d.ignore({"release", "relaxed", "acquire"});
  if (d.take("wait"))
    return [](Warp &warp, LaneMask active) { warp.cluster.barrier.wait(warp, active); };
  d.require(d.take("arrive"));
  return [](Warp &warp, LaneMask active) {
    warp.cluster.barrier.arrive(warp, active, 0);
    warp.cluster.barrier.completeIfFull();
  };
}

Action blockBarrier(Decoder &d) {
  d.ignore({"cta"});
  const bool waits = d.take("sync");
  d.require(waits || d.take("arrive"));
  return [waits, name = d.source(0),
          count = d.count() > 1 ? d.source(1) : d.constant(0)](Warp &warp, LaneMask active) {
    const uint32_t id = warp.uniform(name, active, "barrier");
    const uint32_t threads = warp.uniform(count, active, "thread count");
    if (id >= warp.block.barriers.size() || threads % warpSize)
      warp.fault(Fault::Misuse, active, "names barrier {} for {} threads", id, threads);
    Barrier &barrier = warp.block.barriers[id];
    barrier.arrive(warp, active, threads);
    if (waits)
      barrier.wait(warp, active);
    barrier.completeIfFull();
  };
}

void decodeBar(Decoder &d) {
  if (d.take("warp"))
    return decodeWarpBarrier(d);
  const bool aligned = d.take("aligned") || d.name() == "bar";
  Action action = d.take("cluster") ? clusterBarrier(d) : blockBarrier(d);
  aligned ? d.emitAligned(std::move(action)) : d.emit(std::move(action));
}

void decodeInit(Decoder &d, Space space) {
  d.emit([address = d.address(0, space), count = d.source(1)](Warp &warp, LaneMask active) {
    forEachPlace(warp, active, address, 8, [&](const Place &place, LaneMask lanes) {
      const uint32_t arrivals = warp.uniform(count, lanes, "count");
      if (!place.block || arrivals == 0 || arrivals >= 1 << 20)
        warp.fault(Fault::Misuse, lanes, "needs shared memory and a count from 1 to 2^20 - 1");
      touch(place, {warp, lanes, {.writes = true}});
      place.store(mbarrierMark, 0);
      Mbarrier &barrier = place.block->mbarriers[place.address];
      const Agent agent = barrier.agent ? barrier.agent : warp.cluster.newAgents(1);
      barrier = {.expected = int32_t(arrivals),
                 .pending = int32_t(arrivals),
                 .agent = agent,
                 .time = barrier.time};
    });
  });
}

void decodeInvalidate(Decoder &d, Space space) {
  d.emit([address = d.address(0, space)](Warp &warp, LaneMask active) {
    forEachPlace(warp, active, address, 8, [&](const Place &place, LaneMask lanes) {
      touch(place, {warp, lanes, {.writes = true}});
      place.store(garbage, wholeTaint);
    });
  });
}

/// Adds to the bytes that mbarriers expect and then arrives at them; either amount may be zero.
void emitArrival(Decoder &d, Reg state, Address address, Reg bytes, Reg count) {
  d.emit([=](Warp &warp, LaneMask active) {
    forEachPlace(warp, active, address, 8, [&](const Place &place, LaneMask lanes) {
      Mbarrier &barrier = mbarrierAt(warp, lanes, place);
      warp.order.release(lanes, barrier.gathering);
      for (unsigned lane : EachLane{lanes}) {
        barrier.pendingBytes += int32_t(warp.defined(bytes, lanes, "byte count")[lane]);
        barrier.pending -= int32_t(warp.defined(count, lanes, "count")[lane]);
        if (barrier.pending < 0)
          warp.fault(Fault::Misuse, laneBit(lane),
                     "arrives at the mbarrier at {} beyond the {} arrivals of its phase",
                     describeShared(place.address), barrier.expected);
        warp[state].set(lane, barrier.phase);
        barrier.completeIfDone();
      }
    });
  });
}

void decodeCompleteBytes(Decoder &d, Space space) {
  d.emit([address = d.address(0, space), bytes = d.source(1)](Warp &warp, LaneMask active) {
    forEachPlace(warp, active, address, 8, [&](const Place &place, LaneMask lanes) {
      Mbarrier &barrier = mbarrierAt(warp, lanes, place);
      for (unsigned lane : EachLane{lanes})
        barrier.pendingBytes -= int32_t(warp.defined(bytes, lanes, "byte count")[lane]);
      barrier.completeIfDone();
    });
  });
}

/// A wait holds its threads until it succeeds, which spares the loop around it from spinning. The
/// state that `arrive` gives is its phase, so both forms of wait look at the lowest bit.
void decodeWait(Decoder &d, Space space) {
  d.ignore({"parity"});
  d.emit([done = d.result(0), address = d.address(1, space), phase = d.source(2)](Warp &warp,
                                                                                  LaneMask active) {
    bool ready = true;
    forEachPlace(warp, active, address, 8, [&](const Place &place, LaneMask lanes) {
      const Mbarrier &barrier = mbarrierAt(warp, lanes, place);
      if ((warp.uniform(phase, lanes, "phase") ^ barrier.phase) & 1)
        return warp.order.acquire(lanes, barrier.completed);
      ready = false;
      warp.wait([&] {
        return fmt::format(
            "phase {} of the mbarrier at {}, which lacks {} of {} arrivals and {} bytes",
            barrier.phase, describeShared(place.address), barrier.pending, barrier.expected,
            barrier.pendingBytes);
      });
    });
    if (ready)
      warp[done].fill(active, 1);
  });
}

void decodeMbarrier(Decoder &d) {
  d.ignore({"b64", "release", "acquire", "relaxed", "cta", "cluster"});
  const Space space = d.takeSpace();
  if (d.take("init"))
    return decodeInit(d, space);
  if (d.take("inval"))
    return decodeInvalidate(d, space);
  if (d.takeOne({"try_wait", "test_wait"}))
    return decodeWait(d, space);
  if (d.take("complete_tx"))
    return decodeCompleteBytes(d, space);
  const bool arrives = d.take("arrive"), expects = d.take("expect_tx");
  d.require(arrives || expects);
  const Reg none = d.constant(0), one = d.constant(1);
  if (!arrives)
    emitArrival(d, d.temporary(64), d.address(0, space), d.source(1), none);
  else if (expects)
    emitArrival(d, d.result(0), d.address(1, space), d.source(2), one);
  else
    emitArrival(d, d.result(0), d.address(1, space), none, d.count() > 2 ? d.source(2) : one);
}

} // namespace

Mbarrier &mbarrierAt(Warp &warp, LaneMask lanes, const Place &place) {
  touch(place, {warp, lanes, {.strong = true}});
  if (!place.block || place.value() != mbarrierMark ||
      !place.block->mbarriers.contains(place.address))
    warp.fault(Fault::Uninitialised, lanes, "finds no initialised mbarrier at {}",
               describeShared(place.address));
  return place.block->mbarriers[place.address];
}

Mbarrier &counterAt(Warp &warp, LaneMask lanes, const Place &place) {
  std::map<Agent, Access> visitors;
  if (place.block)
    visitors.swap(place.block->visitors);
  Mbarrier &barrier = mbarrierAt(warp, lanes, place);
  visitors.swap(place.block->visitors);
  return barrier;
}

bool decodeBarrier(Decoder &d) {
  static const Opcodes opcodes = {
      {"bar", decodeBar}, {"barrier", decodeBar}, {"mbarrier", decodeMbarrier}};
  return dispatch(d, opcodes);
}

} // namespace kiln::sim
