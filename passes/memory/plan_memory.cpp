// Places every buffer and channel of a launch in shared memory.
//
//   sched.channel stages 8 {flexible}    ->    sched.channel stages 4 {offset = 0, ...}
//   sched.alloc                                sched.alloc at 196608
//
// Buffers that are never live together share bytes, and a skewed channel counts as one. Flexible
// channels then give up stages, the longest first, until all fits; if that is not enough, the error
// lists what there is. Shared bytes cost a barrier, so if there is room left, buffers get bytes of
// their own after all.
#include "dialect/tile/scalar.h"
#include "passes/analysis/reuse.h"
#include "passes/support/hardware.h"
#include "passes/support/obstacle.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// A full and an empty barrier for each slot.
constexpr int64_t barrierBytes = 16;
constexpr int64_t modestBytes = 4096;

int64_t alignUp(int64_t value, int64_t alignment) {
  return static_cast<int64_t>(llvm::alignTo(value, alignment));
}

int64_t slotBytes(sched::ChannelOp channel) { return channel.getType().getSlotBytes(); }
int64_t stagesOf(sched::ChannelOp channel) { return channel.getStagesAttr().getInt(); }

/// A buffer or a skewed channel, and the positions in program order between which it is live.
struct Lifetime {
  Operation *op;
  size_t first = 0, last = 0;
  int64_t offset = 0;

  sched::BufferType buffer() const {
    return dyn_cast<sched::BufferType>(op->getResult(0).getType());
  }
  int64_t bytes() const {
    auto channel = dyn_cast<sched::ChannelOp>(op);
    return channel ? stagesOf(channel) * slotBytes(channel) : buffer().getBytes();
  }
  int64_t alignment() const { return buffer() ? buffer().getAlignment() : 1024; }
  int64_t end() const { return offset + bytes(); }
};

/// Whether a role uses buffers of its own, apart from the slots of channels.
bool usesBuffers(sched::RoleOp role) {
  return llvm::any_of(collect<Operation *>(role), [](Operation *op) {
    return llvm::any_of(op->getOperands(), [](Value operand) {
      return sched::underlying(operand).getDefiningOp<sched::AllocOp>() != nullptr;
    });
  });
}

SmallVector<Lifetime> lifetimesIn(sched::LaunchOp launch) {
  // In post-order, an op with regions comes after all that is in them.
  SmallVector<Operation *> order;
  launch.walk([&](Operation *op) { order.push_back(op); });
  const bool concurrent = llvm::count_if(launch.getOps<sched::RoleOp>(), usesBuffers) > 1;
  DenseMap<Operation *, size_t> positions;
  llvm::MapVector<Value, Lifetime> lifetimes;
  for (auto [position, op] : llvm::enumerate(order)) {
    positions[op] = position;
    if (auto alloc = dyn_cast<sched::AllocOp>(op))
      lifetimes[alloc] = {alloc, position, position};
  }
  for (Operation *op : order) {
    for (const Value operand : op->getOperands()) {
      auto *found = lifetimes.find(sched::underlying(operand));
      if (found == lifetimes.end())
        continue;
      Lifetime &life = found->second;
      life.last = std::max(life.last, positions[life.op->getBlock()->findAncestorOpInBlock(*op)]);
      // TMA reads a staging buffer long after the op that filled it.
      if (concurrent || isa<sched::StoreBlockOp>(op))
        std::tie(life.first, life.last) = std::pair(0, order.size());
    }
  }
  SmallVector<Lifetime> sorted = llvm::to_vector(llvm::make_second_range(lifetimes));
  for (sched::ChannelOp channel : launch.getOps<sched::ChannelOp>()) {
    if (!channel.getSkewed())
      continue;
    Lifetime &life = sorted.emplace_back(Lifetime{channel, order.size(), 0});
    for (Operation *step : channel->getUsers()) {
      // Copies that run ahead hold their slots all through the loop.
      Operation *scope = channel.getFlexible() ? step->getParentOp() : step;
      scope->walk([&](Operation *op) {
        life.first = std::min(life.first, positions[op]);
        life.last = std::max(life.last, positions[op]);
      });
    }
  }
  llvm::sort(sorted, [&](const Lifetime &a, const Lifetime &b) {
    return std::pair(a.first, positions[a.op]) < std::pair(b.first, positions[b.op]);
  });
  return sorted;
}

/// Gives each buffer the lowest offset that is free for all its life, and returns the bytes used.
/// Those of at most `apart` bytes share with none.
int64_t pack(MutableArrayRef<Lifetime> lifetimes, int64_t apart) {
  SmallVector<Lifetime *> live;
  int64_t used = 0;
  auto isApart = [&](Lifetime &life) { return life.bytes() <= apart; };
  for (Lifetime &life : llvm::make_filter_range(lifetimes, std::not_fn(isApart))) {
    life.offset = 0;
    llvm::erase_if(live, [&](const Lifetime *other) { return other->last < life.first; });
    auto *next = live.begin();
    for (; next != live.end() && life.end() > (*next)->offset; ++next)
      life.offset = alignUp((*next)->end(), life.alignment());
    live.insert(next, &life);
    used = std::max(used, life.end());
  }
  for (Lifetime &life : llvm::make_filter_range(lifetimes, isApart)) {
    life.offset = alignUp(used, life.alignment());
    used = life.end();
  }
  return alignUp(used, barrierBytes);
}

/// The channel that can best spare a stage: the longest, and of those one used least often. A hint
/// gives way only to keep the others from falling to a single stage.
sched::ChannelOp longest(ArrayRef<sched::ChannelOp> channels) {
  const bool hinted = llvm::any_of(channels, [](sched::ChannelOp c) { return c.getHinted(); });
  auto rank = [&](sched::ChannelOp channel) {
    const int64_t stages = channel.getFlexible() ? stagesOf(channel) : 0;
    const int64_t depth = channel->use_empty() ? 0 : loopDepth(*channel->user_begin());
    return std::tuple(stages > 1, hinted && !channel.getHinted() && stages > (depth ? 2 : 1),
                      stages, -depth);
  };
  const auto *found = std::ranges::max_element(channels, {}, rank);
  return found != channels.end() && std::get<0>(rank(*found)) ? *found : nullptr;
}

LogicalResult refuse(sched::LaunchOp launch, int64_t needed, int64_t limit,
                     ArrayRef<sched::ChannelOp> channels, MutableArrayRef<Lifetime> lifetimes) {
  constexpr size_t maxNotes = 16;
  InFlightDiagnostic error = emitError(launch.getLoc())
                             << "a program of this grid needs " << needed
                             << " bytes of shared memory, but the limit is " << limit
                             << "; use smaller tiles or fewer stages";
  auto describe = [](Diagnostic &note, sched::BufferType type) {
    note << " [" << type.getShape() << "] of " << nameOf(tile::dtypeOf(type.getTile()));
  };
  for (sched::ChannelOp channel : channels) {
    Diagnostic &note = error.attachNote(channel.getLoc());
    note << stagesOf(channel) * slotBytes(channel) << " bytes for " << stagesOf(channel)
         << (stagesOf(channel) == 1 ? " stage of" : " stages of");
    llvm::interleave(
        channel.getType().getBuffers(), [&](sched::BufferType type) { describe(note, type); },
        [&] { note << " and"; });
  }
  llvm::sort(lifetimes, [](Lifetime a, Lifetime b) {
    return std::pair(a.offset - a.end(), a.first) < std::pair(b.offset - b.end(), b.first);
  });
  for (Lifetime &life : lifetimes.take_front(maxNotes))
    if (life.buffer())
      describe(error.attachNote(life.op->getLoc()) << life.bytes() << " bytes for", life.buffer());
  return error;
}

/// Where the blocks of a cluster combine their values. Small values that are combined once, in a
/// launch with no channels, each get bytes and an mbarrier of their own. All others use those that
/// come first, which are also the channels'.
class Combines {
public:
  Combines(sched::LaunchOp launch, bool hasChannels) {
    for (sched::CombineOp op : collect<sched::CombineOp>(launch)) {
      const int64_t least = op.getBytesOfVector(),
                    whole = alignUp(least * op.getWords() / op.getVectorWords(), barrierBytes);
      if (!hasChannels && loopDepth(op) == 0 && ownBytes + whole <= modestBytes) {
        apart.emplace_back(op, whole);
        ownBytes += whole + barrierBytes;
      } else {
        together.push_back(op);
        // Enough to take few rounds, while other blocks still fit beside this one.
        sharedBytes = alignUp(std::max({sharedBytes, least, std::min(whole, exchangeBytes)}), 1024);
      }
    }
    ownBytes += together.empty() ? 0 : barrierBytes;
  }

  /// The first `shared` bytes are free for them, and their own start at `offset`.
  void place(int64_t shared, int64_t offset) {
    auto set = [](sched::CombineOp op, int64_t start, int64_t bytes, int64_t barrier) {
      op.setOffset(start);
      op.setBytes(bytes);
      op.setBarrier(barrier);
    };
    for (auto [op, bytes] : apart) {
      set(op, offset, bytes, offset + bytes);
      offset += bytes + barrierBytes;
    }
    for (const sched::CombineOp op : together)
      set(op, 0, shared, offset);
  }

  int64_t sharedBytes = 0, ownBytes = 0;

private:
  SmallVector<std::pair<sched::CombineOp, int64_t>> apart;
  SmallVector<sched::CombineOp> together;
};

LogicalResult plan(sched::LaunchOp launch) {
  const Card &card = sched::cardAt(launch);
  const int64_t limit = card.sharedBytes,
                share = card.sharedBytesOfEach(static_cast<int64_t>(launch.getResident()));
  SmallVector<Lifetime> lifetimes = lifetimesIn(launch);
  const SmallVector<sched::ChannelOp> channels = llvm::to_vector(launch.getOps<sched::ChannelOp>());
  const auto fixed =
      llvm::filter_to_vector(channels, [](sched::ChannelOp c) { return !c.getSkewed(); });
  Combines combines(launch, !channels.empty());
  const auto teams = static_cast<int64_t>(launch.getTeams());
  int64_t buffers = pack(lifetimes, 0);
  auto ofEachTeam = [&] { return teams > 1 ? alignUp(buffers, 1024) : buffers; };
  // Teams hand a channel on through the bytes that follow its barriers.
  auto ofBarriers = [&](sched::ChannelOp channel) {
    return (stagesOf(channel) + teams - 1) * barrierBytes;
  };
  auto ofSlots = [&] {
    int64_t bytes = 0;
    for (const sched::ChannelOp channel : fixed)
      bytes += stagesOf(channel) * slotBytes(channel);
    return std::max(bytes, combines.sharedBytes);
  };
  auto needed = [&] {
    int64_t bytes = ofSlots() + teams * ofEachTeam() + combines.ownBytes;
    for (const sched::ChannelOp channel : fixed)
      bytes += ofBarriers(channel);
    return bytes;
  };
  const SmallVector<int64_t> asked = llvm::map_to_vector(channels, stagesOf);
  for (sched::ChannelOp channel = longest(channels); channel && needed() > share;
       channel = longest(channels)) {
    channel.setStages(stagesOf(channel) - 1);
    buffers = channel.getSkewed() ? pack(lifetimes, 0) : buffers;
  }
  for (auto [channel, wanted] : llvm::zip(channels, asked))
    if (sched::ChannelOp(channel).getHinted() && stagesOf(channel) < wanted)
      emitRemark(channel->getLoc())
          << stagesOf(channel) << " stages, not " << wanted << ": shared memory holds no more";
  // As a last resort copies stay where they are, so that their slots are held for less long.
  for (sched::ChannelOp channel : llvm::reverse(channels)) {
    if (needed() <= limit || !channel.getSkewed() || !channel.getFlexible())
      continue;
    ruledOut(channel, "copies ahead of their iteration", "shared memory has no room for them");
    channel.setFlexible(false);
    lifetimes = lifetimesIn(launch);
    buffers = pack(lifetimes, 0);
  }
  if (needed() > limit)
    return refuse(launch, needed(), limit, channels, lifetimes);

  // The barrier that shared bytes cost in every iteration is worth more than a fifth stage.
  constexpr int64_t enoughStages = 4;
  if (llvm::count_if(lifetimes, [](const Lifetime &life) {
        return life.buffer() && loopDepth(life.op) > 0;
      }) > 1) {
    const SmallVector<int64_t> fitted = llvm::map_to_vector(channels, stagesOf);
    buffers = pack(lifetimes, limit);
    for (sched::ChannelOp channel = longest(fixed);
         channel && !channel.getHinted() && stagesOf(channel) > enoughStages && needed() > share;
         channel = longest(fixed))
      channel.setStages(stagesOf(channel) - 1);
    if (needed() > share)
      for (auto [channel, stages] : llvm::zip(channels, fitted))
        sched::ChannelOp(channel).setStages(stages);
    buffers = pack(lifetimes, 0);
  }

  // Without a producer, more shared memory may mean fewer blocks on a multiprocessor.
  const int64_t room =
      fixed.empty()
          ? std::min(needed() > share || channels.empty() ? limit : share, needed() + modestBytes)
          : share;
  for (const int64_t apart : {limit, int64_t{1024}, int64_t{0}})
    if (buffers = pack(lifetimes, apart); needed() <= room)
      break;

  int64_t offset = 0;
  for (sched::ChannelOp channel : fixed)
    channel.setOffset(std::exchange(offset, offset + stagesOf(channel) * slotBytes(channel)));
  offset = ofSlots();
  for (Lifetime &life : lifetimes)
    life.op->setAttr("offset", Builder(life.op).getI64IntegerAttr(offset + life.offset));
  offset += teams * ofEachTeam();
  if (teams > 1)
    launch.setTeamBytes(ofEachTeam());
  for (sched::ChannelOp channel : fixed)
    channel.setBarriers(std::exchange(offset, offset + ofBarriers(channel)));
  combines.place(ofSlots(), offset);
  offset += combines.ownBytes;
  launch.setSharedBytes(offset);
  return success();
}

} // namespace

#define GEN_PASS_DEF_PLANMEMORY
#include "passes/passes.h.inc"

struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  LogicalResult run(KernelOp kernel) override {
    for (sched::LaunchOp launch : collect<sched::LaunchOp>(kernel))
      if (!launch.getSharedBytes() && failed(plan(launch)))
        return failure();
    return success();
  }
};

} // namespace kiln::passes
