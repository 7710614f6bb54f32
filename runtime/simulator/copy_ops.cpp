// Asynchronous copies: `cp.async` and TMA. Each is checked when it is issued, but moves its data
// later: a TMA load when the scheduler chooses, and the others only once they are waited for.
#include "runtime/simulator/memory.h"
#include "runtime/simulator/tensor_map.h"
#include "runtime/simulator/update.h"

#include <algorithm>

namespace kiln::sim {
namespace {

/// Fills `size` shared bytes from the first `valid` of a source, and then with zeros.
struct Fill {
  uint8_t *data;
  uint8_t *taints;
  const uint8_t *source;
  uint32_t size;
  uint32_t valid;

  void operator()() const {
    std::fill(std::copy_n(source, valid, data), data + size, 0);
    std::fill_n(taints, size, 0);
  }
};

/// Checks the read of `valid` global bytes.
const uint8_t *readGlobal(const Actor &reader, uint64_t address, unsigned valid) {
  if (valid == 0)
    return nullptr;
  const Place place = locate(reader.warp, reader.lanes, Space::Global, address, valid);
  touch(place, reader);
  return place.data;
}

CopyQueue &queueOf(Warp &warp, CopyQueues &queues, unsigned lane) {
  if (queues.lanes.empty()) {
    queues.lanes.resize(warpSize);
    queues.readers = warp.cluster.newAgents(warpSize);
    queues.writers = &queues == &warp.copies ? queues.readers : warp.cluster.newAgents(warpSize);
  }
  return queues.lanes[lane];
}

void emitCommit(Decoder &d, CopyQueues Warp::*which) {
  d.emit([which](Warp &warp, LaneMask active) {
    for (unsigned lane : EachLane{active})
      queueOf(warp, warp.*which, lane).commit();
  });
}

void emitWait(Decoder &d, CopyQueues Warp::*which, size_t groupsLeft, bool onlyReads) {
  d.emit([=](Warp &warp, LaneMask active) {
    CopyQueues &queues = warp.*which;
    warp.order.update(active, [&](Knowledge &known) {
      for (unsigned lane : EachLane{queues.lanes.empty() ? 0 : active}) {
        const Time time = queues.lanes[lane].allBut(groupsLeft);
        queues.lanes[lane].finish(time);
        known.seen.raise(queues.readers, laneBit(lane), time);
        if (!onlyReads)
          known.seen.raise(queues.writers, laneBit(lane), time);
      }
    });
  });
}

void decodeThreadCopy(Decoder &d) {
  const bool hinted = d.take("L2::cache_hint");
  d.ignoreCacheHints();
  d.require(d.takeSpace() == Space::Shared && d.takeSpace() == Space::Global);
  const uint32_t size = d.immediate(2);
  d.require(size == 4 || size == 8 || size == 16);
  // A fourth operand is the size of the source, or a predicate that says to ignore it.
  const Reg limit = d.count() - hinted > 3 ? d.source(3) : d.constant(size);
  d.emit([=, to = d.address(0, Space::Shared), from = d.address(1, Space::Global),
          ignores = d.bitsOf(limit) == 1](Warp &warp, LaneMask active) {
    for (unsigned lane : EachLane{active}) {
      const LaneMask self = laneBit(lane);
      const uint32_t given = warp.defined(limit, self, "source size")[lane];
      const uint32_t valid = ignores ? (given ? 0 : size) : given;
      if (valid > size)
        warp.fault(Fault::Misuse, self, "reads {} bytes for a copy of {}", valid, size);
      const uint64_t target = addressIn(warp, lane, to);
      const uint64_t source = valid ? addressIn(warp, lane, from) : 0;
      checkAlignment(warp, self, target, size);
      checkAlignment(warp, self, source, size);

      CopyQueue &queue = queueOf(warp, warp.copies, lane);
      const auto actor = [&](bool writes) {
        return Actor(warp, self, {.writes = writes})
            .by(warp.copies.writers, self, queue.issued() + 1);
      };
      const Place place = locate(warp, self, Space::Shared, target, size);
      touch(place, actor(true));
      queue.push(
          Fill{place.data, place.taints, readGlobal(actor(false), source, valid), size, valid});
    }
  });
}

/// Arrives at an mbarrier once the thread's copies so far are done.
void decodeArriveAfterCopies(Decoder &d) {
  d.require(d.take("arrive") && d.take("b64"));
  d.emit([counted = d.take("noinc"), address = d.address(0, d.takeSpace())](Warp &warp,
                                                                            LaneMask active) {
    forEachPlace(warp, active, address, 8, [&](const Place &place, LaneMask lanes) {
      Mbarrier &barrier = mbarrierAt(warp, lanes, place);
      std::array<Time, warpSize> issued;
      for (unsigned lane : EachLane{lanes})
        issued[lane] = queueOf(warp, warp.copies, lane).issued();
      barrier.pending += counted ? 0 : std::popcount(lanes);
      const auto arrive = [&warp, &barrier, issued, lanes] {
        for (unsigned lane : EachLane{lanes}) {
          warp.copies.lanes[lane].finish(issued[lane]);
          barrier.gathering.seen.raise(warp.copies.writers, laneBit(lane), issued[lane]);
          --barrier.pending;
          barrier.completeIfDone();
        }
      };
      warp.cluster.events.push_back({place.block, warp.pc, arrive});
    });
  });
}

Type typeOf(DType type) {
  const Format format = type == DType::F16    ? Format::F16
                        : type == DType::BF16 ? Format::BF16
                        : type == DType::F32  ? Format::F32
                        : type == DType::F64  ? Format::F64
                                              : Format::Integer;
  return {uint8_t(8 * bytesOf(type)), isSigned(type), format};
}

/// The bytes that a bulk copy moves for one thread.
struct Box {
  std::vector<Chunk> chunks;
  uint32_t swizzle = 0;
  /// What a reduction takes its elements for.
  Type type;

  AccessKind kind(bool writes) const {
    return {.writes = writes, .asyncProxy = true, .swizzle = uint8_t(swizzle / 32)};
  }
};

/// The operands that say which bytes those are.
struct BoxOperands {
  Address shared;
  /// Of the tensor map, or of the bytes themselves if there are no coordinates.
  Address global;
  std::vector<Reg> coordinates;
  Reg size = noReg;
  bool stores = false;
  /// Of the elements of a reduction that has no map to say.
  Type type;

  Box evaluate(Warp &warp, unsigned lane) const {
    return coordinates.empty() ? evaluateRange(warp, lane) : evaluateTile(warp, lane);
  }

private:
  Box evaluateRange(Warp &warp, unsigned lane) const {
    const uint32_t base = addressIn(warp, lane, shared);
    const uint64_t start = addressIn(warp, lane, global);
    const uint32_t bytes = warp.defined(size, laneBit(lane), "size")[lane];
    checkAlignment(warp, laneBit(lane), base | start | bytes, 16);
    locate(warp, laneBit(lane), shared.space, base, bytes);
    Box box{.type = type};
    for (uint32_t offset = 0; offset < bytes; offset += 16)
      box.chunks.push_back({base + offset, 16, start + offset});
    return box;
  }

  Box evaluateTile(Warp &warp, unsigned lane) const {
    const LaneMask self = laneBit(lane);
    const uint64_t mapAddress = addressIn(warp, lane, global);
    checkAlignment(warp, self, mapAddress, alignof(TensorMap));
    const Place place = locate(warp, self, Space::Generic, mapAddress, sizeof(TensorMap));
    const std::optional<TiledMap> map = place.taints ? std::nullopt : TiledMap::decode(place.data);
    if (!map || map->rank != coordinates.size())
      warp.fault(Fault::Misuse, self, "needs a tensor map of rank {} in parameter or global memory",
                 coordinates.size());
    std::vector<int32_t> start;
    for (const Reg coordinate : coordinates)
      start.push_back(int32_t(warp.defined(coordinate, self, "coordinates")[lane]));
    if (stores && std::ranges::min(start) < 0)
      warp.fault(Fault::OutOfBounds, self, "stores at coordinate {}", std::ranges::min(start));
    const uint32_t base = addressIn(warp, lane, shared);
    checkAlignment(warp, self, base, 128);
    checkAlignment(warp, self, start[0] * map->strides[0], 16);
    return {map->chunks(start, base), map->swizzle, typeOf(map->type)};
  }
};

uint32_t inBlock(uint32_t address, unsigned rank) {
  return (address & lowBits(rankShift)) | rank << rankShift;
}

/// Starts loading a box into one block. Its accesses belong to the mbarrier, and get a time only
/// when they happen, because that decides which phase counts them.
void startLoad(Warp &warp, LaneMask self, const Box &box, uint32_t barrierAddress, unsigned rank) {
  checkAlignment(warp, self, barrierAddress, 8);
  const Place barrierPlace = locate(warp, self, Space::Cluster, inBlock(barrierAddress, rank), 8);
  Mbarrier &barrier = counterAt(warp, self, barrierPlace);
  const Actor writer = Actor(warp, self, box.kind(true)).by(barrier.agent, 1, inFlight);
  const Actor reader = Actor(warp, self, box.kind(false)).by(barrier.agent, 1, barrier.time);
  std::vector<Fill> fills;
  for (const Chunk &chunk : box.chunks) {
    const Place place = locate(warp, self, Space::Cluster, inBlock(chunk.shared, rank), 16);
    touch(place, writer);
    fills.push_back(
        {place.data, place.taints, readGlobal(reader, chunk.global, chunk.valid), 16, chunk.valid});
  }
  Block &block = *barrierPlace.block;
  auto complete = [&block, &barrier, fills = std::move(fills)] {
    for (const Fill &fill : fills) {
      fill();
      block.histories[(fill.data - block.shared.bytes.data()) / granuleBytes].back().time =
          barrier.time;
    }
    barrier.pendingBytes -= static_cast<int32_t>(16 * fills.size());
    barrier.completeIfDone();
  };
  warp.cluster.events.push_back({&block, warp.pc, std::move(complete)});
}

void decodeBulkLoad(Decoder &d, const BoxOperands &operands, size_t barrierOperand) {
  d.require(d.take("mbarrier::complete_tx::bytes"));
  const Reg mask = d.take("multicast::cluster") ? d.source(barrierOperand + 1) : noReg;
  d.emit([=, signal = d.address(barrierOperand, Space::Cluster)](Warp &warp, LaneMask active) {
    for (unsigned lane : EachLane{active}) {
      const LaneMask self = laneBit(lane);
      const uint32_t barrier = addressIn(warp, lane, signal);
      const uint32_t owner = uint32_t(addressIn(warp, lane, operands.shared)) >> rankShift;
      if (barrier >> rankShift != owner || owner >= warp.cluster.blocks.size())
        warp.fault(Fault::Misuse, self, "needs its data and its mbarrier in one block");
      const uint16_t ranks = mask == noReg ? 1 << owner : warp.defined(mask, self, "mask")[lane];
      const Box box = operands.evaluate(warp, lane);
      for (unsigned rank : EachLane{ranks})
        startLoad(warp, self, box, barrier, rank);
    }
  });
}

void reduceChunk(Update update, Type type, const Place &from, const Place &to) {
  for (unsigned offset = 0; offset < to.size; offset += type.bytes()) {
    const Place element = to.part(offset, type.bytes());
    const uint64_t operand = from.part(offset, type.bytes()).value();
    element.store(updated(update, type, /*isGlobal=*/true, element.value(), operand), 0);
  }
}

/// With an update, each element is combined atomically with what is there.
void startStore(Warp &warp, unsigned lane, const Box &box, std::optional<Update> update) {
  const LaneMask self = laneBit(lane);
  if (update && box.type.bits < (box.type.isFloat() ? 16 : 32))
    warp.fault(Fault::Misuse, self, "cannot reduce elements of {} bits of this type",
               box.type.bits);
  CopyQueue &queue = queueOf(warp, warp.bulkStores, lane);
  const Time time = queue.issued() + 1;
  const Actor reader = Actor(warp, self, box.kind(false)).by(warp.bulkStores.readers, self, time);
  const Actor writer = Actor(warp, self, box.kind(true)).by(warp.bulkStores.writers, self, time);
  std::vector<std::pair<Place, Place>> moves;
  for (const Chunk &chunk : box.chunks) {
    const Place from = locate(warp, self, Space::Shared, chunk.shared, 16);
    touch(from, reader);
    if (chunk.valid == 0)
      continue;
    // The hardware clips a store only to whole chunks.
    const Place to = locate(warp, self, Space::Global, chunk.global, 16);
    update ? touchAtomically(to, writer) : touch(to, writer);
    requireDefined(warp, lane, to, from.granuleTaint());
    moves.emplace_back(from, to);
  }
  queue.push([update, type = box.type, moves = std::move(moves)] {
    for (const auto &[from, to] : moves)
      if (update)
        reduceChunk(*update, type, from, to);
      else
        std::memcpy(to.data, from.data, to.size);
  });
}

void decodeBulk(Decoder &d) {
  if (d.take("commit_group"))
    return emitCommit(d, &Warp::bulkStores);
  if (d.take("wait_group"))
    return emitWait(d, &Warp::bulkStores, d.immediate(0), d.take("read"));
  d.ignoreCacheHints();
  d.ignore({"tile"});
  const auto rank = d.take("tensor") ? d.takeOne({"1d", "2d", "3d", "4d", "5d"}) : std::nullopt;
  if (d.take("prefetch"))
    return d.ignore({"L2", "global"});

  const Space to = d.takeSpace(), from = d.takeSpace();
  const bool stores = to == Space::Global;
  d.require(stores ? from == Space::Shared && d.take("bulk_group") : from == Space::Global);
  BoxOperands operands{d.address(stores, stores ? from : to), d.address(!stores, Space::Global)};
  operands.stores = stores;
  const auto update = stores && d.take("reduce") ? std::optional(takeUpdate(d)) : std::nullopt;
  if (rank) {
    operands.coordinates = d.sources(d.operand(!stores).parts.back());
    d.require(operands.coordinates.size() == *rank + 1);
  } else {
    operands.size = d.source(2);
    operands.type = update ? d.takeType() : Type{};
  }
  if (!stores)
    return decodeBulkLoad(d, operands, rank ? 2 : 3);
  d.emit([operands, update](Warp &warp, LaneMask active) {
    for (unsigned lane : EachLane{active})
      startStore(warp, lane, operands.evaluate(warp, lane), update);
  });
}

} // namespace

bool decodeCopy(Decoder &d) {
  if (d.name() != "cp" || !d.take("async"))
    return false;
  if (d.take("bulk")) {
    decodeBulk(d);
  } else if (d.take("mbarrier")) {
    decodeArriveAfterCopies(d);
  } else if (d.take("commit_group")) {
    emitCommit(d, &Warp::copies);
  } else if (d.take("wait_group")) {
    emitWait(d, &Warp::copies, d.immediate(0), false);
  } else if (d.take("wait_all")) {
    emitCommit(d, &Warp::copies);
    emitWait(d, &Warp::copies, 0, false);
  } else {
    decodeThreadCopy(d);
  }
  return true;
}

} // namespace kiln::sim
