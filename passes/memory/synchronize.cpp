// Places the barriers that make a program's threads behave as one.
//
//   sched.write %x, %b            sched.write %x, %b
//   %y = sched.read %b     ->     sched.barrier
//                                 %y = sched.read %b
//
// One walk keeps the accesses made since the last barrier, to shared and global memory alike, and
// puts a barrier before the first that conflicts with one of them. Two conflict when they may
// touch the same bytes from different threads and one writes. wgmma reads through another proxy,
// so it also needs a proxy fence after any write to its buffers. Channels order their own slots,
// but a skewed one may share its bytes with buffers and other channels.
#include "passes/analysis/accesses.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// Updates that commute with each other, such as sums whose old values nobody reads, are `Adds`.
enum class Kind : uint8_t { Reads, Writes, Adds, ReadsByProxy };

struct Effect {
  Kind kind = Kind::Reads;
  /// A tensor, or null for the bytes of shared memory from `begin` to `end`.
  Value memory;
  int64_t begin = 0, end = 1;
  /// The access to a tensor, if it was the only one of its kind.
  tile::Access access;
  /// The loop in an earlier iteration of which it happened.
  Operation *loop = nullptr;
  /// The skewed channel whose bytes they are.
  Operation *channel = nullptr;

  bool writes() const { return kind == Kind::Writes || kind == Kind::Adds; }
  bool overlaps(const Effect &other) const {
    return memory == other.memory && begin < other.end && other.begin < end &&
           (!channel || channel != other.channel);
  }
  auto key() const { return std::tuple(kind, memory, begin, end, channel); }
};

bool conflict(const Effect &earlier, const Effect &later) {
  if (!earlier.overlaps(later) || (!earlier.writes() && !later.writes()) ||
      (earlier.kind == Kind::Adds && later.kind == Kind::Adds))
    return false;
  tile::Access a = earlier.access, b = later.access;
  if (!a || !b || a.getSubscripts() != b.getSubscripts())
    return true;
  return earlier.loop ? !advancesWith(a, earlier.loop) || !advancesWith(b, earlier.loop)
                      : !haveSameOwners(a, b);
}

/// What has happened that no barrier has yet ordered.
struct Pending {
  SmallVector<Effect> effects;
  /// Writes to shared memory since the last proxy fence.
  SmallVector<Effect> unfenced;

  static void add(SmallVector<Effect> &list, const Effect &effect) {
    auto *same = llvm::find_if(list, [&](const Effect &e) { return e.key() == effect.key(); });
    if (same == list.end())
      list.push_back(effect);
    else if (same->access != effect.access ||
             (same->loop && effect.loop && same->loop != effect.loop))
      same->access = nullptr;
    else if (effect.loop)
      same->loop = effect.loop;
  }

  void merge(const Pending &other) {
    for (const Effect &effect : other.effects)
      add(effects, effect);
    for (const Effect &effect : other.unfenced)
      add(unfenced, effect);
  }
};

class Synchronizer {
public:
  explicit Synchronizer(sched::LaunchOp launch) : written(writtenIn(launch)) {}

  /// With `again`, the block is in a loop's second pass, and its own loops are already done.
  void walk(Block &block, Pending &pending, bool again) {
    Pending skipping;
    for (Operation &op : block) {
      if (isa<sched::GuardOp>(op))
        skipping = pending;
      else if (auto barrier = dyn_cast<sched::BarrierOp>(op))
        pass(barrier, pending);
      else if (isa<scf::ForOp, scf::WhileOp>(op))
        walkLoop(&op, pending, again);
      else if (op.getNumRegions())
        walkBranches(&op, pending, again);
      else
        step(&op, pending);
    }
    pending.merge(skipping);
  }

private:
  void addShared(SmallVectorImpl<Effect> &effects, Kind kind, Value buffer) {
    if (auto alloc = sched::underlying(buffer).getDefiningOp<sched::AllocOp>()) {
      const int64_t begin = alloc.getOffsetAttr().getInt();
      effects.push_back({kind, Value(), begin, begin + alloc.getType().getBytes()});
    }
    Operation *slot = sched::underlying(buffer).getDefiningOp();
    if (!isa_and_present<sched::AcquireOp, sched::ReceiveOp>(slot))
      return;
    if (auto channel = slot->getOperand(0).getDefiningOp<sched::ChannelOp>(); channel.getSkewed()) {
      const int64_t begin = channel.getOffsetAttr().getInt(),
                    bytes = channel.getStagesAttr().getInt() * channel.getType().getSlotBytes();
      effects.push_back({.kind = kind, .begin = begin, .end = begin + bytes, .channel = channel});
    }
  }

  SmallVector<Effect> effectsOf(Operation *op) {
    SmallVector<Effect> effects;
    if (auto access = dyn_cast<tile::Access>(op); access && written.contains(access.getMemory())) {
      auto atomic = dyn_cast<tile::AtomicOp>(op);
      const bool adds = atomic && atomic.getKind() == tile::AtomicKind::Add && op->use_empty();
      const Kind kind = isa<tile::LoadOp>(op) ? Kind::Reads : Kind::Writes;
      effects.push_back({adds ? Kind::Adds : kind, access.getMemory(), 0, 1, access});
    }
    // store-blocks has made sure that such a store meets nothing but earlier loads.
    if (auto store = dyn_cast<sched::StoreBlockOp>(op))
      effects.push_back(
          {Kind::Adds, store.getMap().getDefiningOp<sched::TensorMapOp>().getMemory()});
    if (auto write = dyn_cast<sched::WriteOp>(op))
      addShared(effects, Kind::Writes, write.getBuffer());
    if (auto copy = dyn_cast<sched::CopyTileOp>(op))
      addShared(effects, Kind::Writes, copy.getBuffer());
    if (isa<sched::ReadOp, sched::GatherOp, sched::CountOp>(op))
      addShared(effects, isa<sched::CountOp>(op) ? Kind::Adds : Kind::Reads, op->getOperand(0));
    if (auto dot = dyn_cast<sched::DotOp>(op))
      for (const Value operand : {Value(dot.getLhs()), Value(dot.getRhs())})
        addShared(effects, dot.getUnit() == sched::Unit::Wgmma ? Kind::ReadsByProxy : Kind::Reads,
                  operand);
    return effects;
  }

  SmallVector<Effect> effectsWithin(Operation *scope) {
    SmallVector<Effect> effects;
    scope->walk([&](Operation *op) { llvm::append_range(effects, effectsOf(op)); });
    return effects;
  }

  static void pass(sched::BarrierOp barrier, Pending &pending) {
    pending.effects.clear();
    if (barrier.getProxy())
      pending.unfenced.clear();
  }

  static void placeBarrier(Operation *before, Pending &pending, bool proxy) {
    auto barrier = dyn_cast_if_present<sched::BarrierOp>(before->getPrevNode());
    if (!barrier)
      barrier = Writer(before).make<sched::BarrierOp>();
    barrier.setProxy(proxy || barrier.getProxy());
    pass(barrier, pending);
  }

  /// The barrier before an op, if there are only reads and arithmetic between them. May be null.
  static sched::BarrierOp barrierAfterWrites(Operation *op) {
    do
      op = op->getPrevNode();
    while (op && (isMemoryEffectFree(op) || isa<sched::ReadOp, sched::AllocOp>(op)));
    return dyn_cast_if_present<sched::BarrierOp>(op);
  }

  /// Orders all that is pending before `effects`, which belong to `op`.
  static void order(Operation *op, ArrayRef<Effect> effects, Pending &pending) {
    bool needsBarrier = false, needsFence = false;
    for (const Effect &effect : effects) {
      for (const Effect &earlier : pending.effects)
        needsBarrier = needsBarrier || conflict(earlier, effect);
      for (const Effect &earlier : pending.unfenced)
        needsFence = needsFence || (effect.kind == Kind::ReadsByProxy && earlier.overlaps(effect));
    }
    if (sched::BarrierOp earlier = needsFence && !needsBarrier ? barrierAfterWrites(op) : nullptr) {
      earlier.setProxy(true);
      pending.unfenced.clear();
    } else if (needsBarrier || needsFence) {
      placeBarrier(op, pending, needsFence);
    }
  }

  void step(Operation *op, Pending &pending) {
    SmallVector<Effect> effects = effectsOf(op);
    order(op, effects, pending);
    // A dot reads its buffers until it has been waited for, whatever barriers came between.
    if (auto wait = dyn_cast<sched::WaitOp>(op))
      for (const Value dot : wait.getDots())
        llvm::copy_if(effectsWithin(dot.getDefiningOp()), std::back_inserter(effects),
                      [](const Effect &effect) { return effect.kind == Kind::ReadsByProxy; });
    for (const Effect &effect : effects) {
      Pending::add(pending.effects, effect);
      if (!effect.memory && effect.writes())
        Pending::add(pending.unfenced, effect);
    }
  }

  void walkBranches(Operation *op, Pending &pending, bool again) {
    // The warps that skip the branch would never reach a barrier inside it.
    if (isElection(op))
      order(op, effectsWithin(op), pending);
    Pending joined;
    for (Region &region : op->getRegions()) {
      Pending taken = pending;
      for (Block &block : region)
        walk(block, taken, again);
      joined.merge(taken);
    }
    pending = joined;
  }

  void walkLoop(Operation *loop, Pending &pending, bool again) {
    // What the loop needs of the code before it is settled once, outside.
    order(loop, effectsWithin(loop), pending);
    Pending inside, exits = pending;
    auto iterate = [&](bool repeated) {
      for (Region &region : loop->getRegions()) {
        walk(region.front(), inside, repeated);
        exits.merge(inside);
      }
    };
    iterate(again);
    if (!again) {
      // The programs of a grid never share the elements that they write.
      if (isProgramLoop(loop))
        llvm::erase_if(inside.effects,
                       [](const Effect &effect) { return effect.memory != nullptr; });
      for (Effect &effect : inside.effects)
        effect.loop = loop;
      iterate(/*repeated=*/true);
    }
    // Subscripts that compare equal after the loop no longer say which iteration they were from.
    pending = exits;
    for (Effect &effect : pending.effects)
      if (effect.loop == loop)
        effect.access = nullptr;
  }

  DenseSet<Value> written;
};

/// An atomic that hands data over acts for all of the program's threads.
void surroundHandOvers(sched::LaunchOp launch) {
  launch.walk([](tile::AtomicOp atomic) {
    if (!atomic.getAcqRel())
      return;
    Writer writer(atomic);
    writer.make<sched::BarrierOp>();
    writer.setInsertionPointAfter(atomic);
    writer.make<sched::BarrierOp>();
  });
}

} // namespace

#define GEN_PASS_DEF_SYNCHRONIZE
#include "passes/passes.h.inc"

struct Synchronize : impl::SynchronizeBase<Synchronize> {
  LogicalResult run(KernelOp kernel) override {
    for (sched::LaunchOp launch : collect<sched::LaunchOp>(kernel)) {
      surroundHandOvers(launch);
      Pending pending;
      Synchronizer(launch).walk(*launch.getBody(), pending, /*again=*/false);
    }
    return success();
  }
};

} // namespace kiln::passes
