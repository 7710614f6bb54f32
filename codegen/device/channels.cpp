// Channels.
//
// Each slot of a channel has two mbarriers. `full` completes a phase when the producer has said
// how many bytes to expect and they have all arrived, or when each of its threads' `cp.async`s
// have; `empty`, when every reader has released the slot. Each end keeps its own slot number and
// phase parity.
#include "codegen/device/emitter.h"
#include "codegen/ptx/vectors.h"

#include <fmt/format.h>

using namespace mlir;

namespace kiln::codegen {
namespace {

class Channel {
public:
  Channel(Emitter &e, Value channel)
      : e(e), b(e.b), op(channel.getDefiningOp<sched::ChannelOp>()),
        stages(op.getStagesAttr().getInt()) {}

  void setUp() {
    int64_t readers = 1;
    for (Operation *user : op->getUsers())
      if (isa<sched::ReceiveOp>(user))
        readers = sched::warpsAt(user) / (op.getByWarpgroup() ? sched::warpgroupWarps : 1);
    const Val arrivals = op.getMulticast() ? e.clusterSize * readers : b.int32(readers);
    b.when((e.team.warp == 0) & (e.team.lane == 0), [&] {
      for (const int64_t slot : llvm::seq(stages)) {
        b.ptx(fmt::format("mbarrier.init.shared::cta.b64 [$], {};",
                          std::max<int64_t>(1, copyingThreads())),
              {full(b.int32(slot))});
        b.ptx("mbarrier.init.shared::cta.b64 [$], $;", {empty(b.int32(slot)), arrivals});
      }
      if (llvm::any_of(op->getUsers(), llvm::IsaPred<sched::PrefetchOp>))
        b.ptx("fence.proxy.async.shared::cta;");
    });
    Vals fields(static_cast<size_t>(Field::Filled) + op.getType().getBuffers().size());
    std::ranges::generate(fields, [&] { return b.variable(b.int32(0)); });
    e.define(op, fields);
  }

  /// Lets `copy` fill a part of the first slot that is still without it, if there is one and it is
  /// `allowed`. Gives whether that was so.
  Val fillAhead(size_t part, Val allowed, function_ref<void(Val, Val)> copy) {
    const Val slot = get(Field::Filled, part), fills = allowed & (slot < stages);
    set(Field::Filled, slot + b.resize(fills, b.i32), part);
    // The barrier counts these bytes before it is told to expect them.
    b.when(fills, [&] {
      e.once([&] { copy(addressOf(slot, op.getType().getOffset(part)), full(slot)); });
    });
    return fills;
  }

  /// Whether a part of the slot just acquired was filled ahead.
  Val passFilled(size_t part) {
    const Val left = get(Field::Filled, part);
    set(Field::Filled, b.intrinsic("smax", {left - 1, b.int32(0)}), part);
    return left != 0;
  }

  /// Each buffer is its address, then the barrier that its copy completes.
  void acquire(sched::AcquireOp step) {
    const auto [slot, phase] = advance();
    const sched::ChannelType held = sched::slotTypeOf(step);
    int64_t bytes = 0;
    for (const sched::BufferType type : held.getBuffers())
      bytes += type.getBytes();
    if (copyingThreads()) {
      waitUntilFree(slot, phase);
    } else {
      e.once([&] {
        waitUntilFree(slot, phase);
        b.ptx(fmt::format("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$], {};", bytes),
              {full(slot)});
      });
    }
    for (auto [index, buffer] : llvm::enumerate(step.getBuffers()))
      e.define(buffer, {addressOf(slot, held.getOffset(index)), full(slot)});
  }

  void send(Val value) {
    const auto [slot, phase] = advance();
    waitUntilFree(slot, phase);
    storeVector("st.shared", {addressOf(slot, 0)}, b.boolean(true), value);
    b.ptx("mbarrier.arrive.shared::cta.b64 _, [$];", {full(slot)});
  }

  void receive(sched::ReceiveOp step) {
    const auto [slot, phase] = advance();
    e.waitForPhase(full(slot), phase);
    if (copyingThreads())
      b.ptx("fence.proxy.async.shared::cta;");
    set(Field::Held, get(Field::Held) + 1);
    set(Field::Last, slot);
    for (auto [index, buffer] : llvm::enumerate(step.getBuffers()))
      e.define(buffer, addressOf(slot, sched::slotTypeOf(step).getOffset(index)));
  }

  void release(int64_t keep) {
    const Val held = get(Field::Held), due = held > keep;
    set(Field::Held, b.select(due, held - 1, held));
    const Val behind = get(Field::Slot) - held;
    Val oldest = b.select(behind < 0, behind + stages, behind);
    // LLVM can tell where just one slot is held, which spares counting back to it.
    if (keep == 0)
      oldest = b.select(held == 1, get(Field::Last), oldest);
    const Val barrier = empty(oldest);
    Val speaks = due;
    if (op.getByWarpgroup())
      speaks = speaks & (e.team.warp % sched::warpgroupWarps == 0);
    else
      b.ptx("bar.warp.sync -1;");
    if (!op.getMulticast()) {
      b.ptx("mbarrier.arrive.shared::cta.b64 _, [$];", {barrier}, speaks & (e.team.lane == 0));
      return;
    }
    const Val block = b.intrinsic("umin", {e.team.lane, e.clusterSize - 1});
    b.ptx("mbarrier.arrive.shared::cluster.b64 _, [$];",
          {b.purePtx("mapa.shared::cluster.u32 $, $, $;", b.i32, {barrier, block})},
          speaks & (e.team.lane == block));
  }

  /// Waits until every slot is free.
  void drain() {
    b.doWhile(b.int32(0), [&](ArrayRef<Val> done) {
      const auto [slot, phase] = advance();
      waitUntilFree(slot, phase);
      return Vals{done[0] + 1 < stages, done[0] + 1};
    });
  }

  void handTo(Val team, Val guard) {
    storeVector("st.shared", {mailbox(team)}, guard, get(Field::Slot) * 2 + get(Field::Phase));
  }

  void takeOver() {
    const Val place = e.fromFirstLane(
        loadVector("ld.shared", {mailbox(e.team.number)}, b.boolean(true), b.int32(0))[0]);
    set(Field::Slot, place >> 1);
    set(Field::Phase, place & 1);
  }

private:
  /// The next slot, the parity of this lap of the ring, how many slots have been received but not
  /// released, and the last of them. Then, for each buffer, in how many slots it is filled ahead.
  enum class Field : uint8_t { Slot, Phase, Held, Last, Filled };

  Val variable(Field field, size_t part) { return e[op][static_cast<size_t>(field) + part]; }
  Val get(Field field, size_t part = 0) { return b.get(variable(field, part), b.i32); }
  void set(Field field, Val value, size_t part = 0) { b.set(variable(field, part), value); }

  Val full(Val slot) { return e.shared + slot * 8 + op.getBarriersAttr().getInt(); }
  Val empty(Val slot) { return full(slot) + 8 * stages; }
  Val mailbox(Val team) { return empty(team) + 8 * stages; }
  Val addressOf(Val slot, int64_t offset) {
    return e.shared + slot * op.getType().getSlotBytes() + (op.getOffsetAttr().getInt() + offset);
  }

  std::pair<Val, Val> advance() {
    const Val slot = get(Field::Slot), phase = get(Field::Phase);
    if (stages == 2) {
      set(Field::Slot, slot ^ 1);
      set(Field::Phase, phase ^ slot);
      return {slot, phase};
    }
    const Val wraps = slot == stages - 1;
    set(Field::Slot, b.select(wraps, b.int32(0), slot + 1));
    set(Field::Phase, phase ^ b.resize(wraps, b.i32));
    return {slot, phase};
  }

  /// How many threads fill a slot by `cp.async`.
  int64_t copyingThreads() {
    for (Operation *end : op->getUsers())
      if (llvm::any_of(end->getUsers(), llvm::IsaPred<sched::CopyTileOp>))
        return sched::warpsAt(end) * layout::warpSize;
    return 0;
  }

  /// A fresh barrier counts as having just completed the phase before its first.
  void waitUntilFree(Val slot, Val phase) { e.waitForPhase(empty(slot), phase ^ 1); }

  Emitter &e;
  Builder &b;
  sched::ChannelOp op;
  int64_t stages;
};

} // namespace

void handChannelsTo(Emitter &e, sched::LaunchOp launch, Val team, Val guard) {
  for (sched::ChannelOp channel : launch.getOps<sched::ChannelOp>())
    Channel(e, channel).handTo(team, guard & (e.team.warp == 0) & (e.team.lane == 0));
}

void awaitOtherBlocks(Emitter &e, sched::LaunchOp launch) {
  for (sched::ChannelOp channel : launch.getOps<sched::ChannelOp>())
    if (channel.getMulticast())
      Channel(e, channel).drain();
}

void takeChannelsOver(Emitter &e, sched::LaunchOp launch) {
  for (sched::ChannelOp channel : launch.getOps<sched::ChannelOp>())
    Channel(e, channel).takeOver();
}

Val fillAhead(Emitter &e, sched::PrefetchOp op, function_ref<void(Val, Val)> copy) {
  return Channel(e, op.getChannel()).fillAhead(op.getPart(), e.scalar(op.getCondition()), copy);
}

Val wasFilledAhead(Emitter &e, Value buffer) {
  const Value channel = buffer.getDefiningOp<sched::AcquireOp>().getChannel();
  const size_t part = cast<OpResult>(buffer).getResultNumber();
  const bool mayBe = llvm::any_of(channel.getUsers(), [&](Operation *user) {
    auto prefetch = dyn_cast<sched::PrefetchOp>(user);
    return prefetch && prefetch.getPart() == part;
  });
  return mayBe ? Channel(e, channel).passFilled(part) : e.b.boolean(false);
}

void emit(Emitter &e, sched::ChannelOp op) { Channel(e, op).setUp(); }

void emit(Emitter &e, sched::AcquireOp op) { Channel(e, op.getChannel()).acquire(op); }

void emit(Emitter &e, sched::ReceiveOp op) { Channel(e, op.getChannel()).receive(op); }

void emit(Emitter &e, sched::ReleaseOp op) {
  Channel(e, op.getChannel()).release(op.getKeepAttr().getInt());
}

void emit(Emitter &e, sched::SendOp op) {
  Channel(e, op.getChannel()).send(e.scalar(op.getValue()));
}

} // namespace kiln::codegen
