// Channels, and the TMA transfers into and out of shared memory.
//
// Each slot of a channel has two mbarriers. `full` completes a phase when the producer has said
// how many bytes to expect and they have all arrived, or when each of its threads' `cp.async`s
// have; `empty`, when every reader has released the slot. Each end keeps its own slot number and
// phase parity.
#include "codegen/kernel.h"
#include "codegen/shared_tile.h"
#include "passes/rewriting.h"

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
    });
    e.define(op, {b.variable(b.int32(0)), b.variable(b.int32(0)), b.variable(b.int32(0))});
  }

  /// Each buffer is its address, then the barrier that its copy completes.
  void acquire(ValueRange buffers) {
    const auto [slot, phase] = advance();
    int64_t bytes = 0;
    for (const sched::BufferType type : op.getType().getBuffers())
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
    for (auto [index, buffer] : llvm::enumerate(buffers))
      e.define(buffer, {addressOf(slot, index), full(slot)});
  }

  void send(Val value) {
    const auto [slot, phase] = advance();
    waitUntilFree(slot, phase);
    storeVector("st.shared", {addressOf(slot, 0)}, b.boolean(true), value);
    b.ptx("mbarrier.arrive.shared::cta.b64 _, [$];", {full(slot)});
  }

  void receive(ValueRange buffers) {
    const auto [slot, phase] = advance();
    wait(full(slot), phase);
    if (copyingThreads())
      b.ptx("fence.proxy.async.shared::cta;");
    set(Field::Held, get(Field::Held) + 1);
    for (auto [index, buffer] : llvm::enumerate(buffers))
      e.define(buffer, addressOf(slot, index));
  }

  void release(int64_t keep) {
    const Val held = get(Field::Held), due = held > keep;
    set(Field::Held, b.select(due, held - 1, held));
    const Val behind = get(Field::Slot) - held;
    const Val barrier = empty(b.select(behind < 0, behind + stages, behind));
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

private:
  /// The next slot, the parity of this lap of the ring, and the slots received but not released.
  enum class Field : uint8_t { Slot, Phase, Held };

  Val get(Field field) { return b.get(e[op][static_cast<size_t>(field)], b.i32); }
  void set(Field field, Val value) { b.set(e[op][static_cast<size_t>(field)], value); }

  Val full(Val slot) { return e.shared + slot * 8 + op.getBarriersAttr().getInt(); }
  Val empty(Val slot) { return full(slot) + 8 * stages; }
  Val addressOf(Val slot, size_t buffer) {
    return e.shared + slot * op.getType().getSlotBytes() +
           (op.getOffsetAttr().getInt() + op.getType().getOffset(buffer));
  }

  std::pair<Val, Val> advance() {
    const Val slot = get(Field::Slot), phase = get(Field::Phase), wraps = slot == stages - 1;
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
  void waitUntilFree(Val slot, Val phase) { wait(empty(slot), phase ^ 1); }

  void wait(Val barrier, Val parity) {
    b.ptx("{ .reg .pred done; wait: mbarrier.try_wait.parity.shared::cta.b64 done, [$], $; @!done "
          "bra wait; }",
          {barrier, parity});
  }

  Emitter &e;
  Builder &b;
  sched::ChannelOp op;
  int64_t stages;
};

/// The coordinates, in a map's order, of the box that lies `rows` and `columns` from a corner.
Operand boxAt(Emitter &e, sched::TensorMapOp map, ValueRange corner, Val rows, Val columns) {
  Vals coordinates;
  for (const int64_t axis : mapAxes(map))
    coordinates.push_back(e.b.resize(e.scalar(corner[axis]), e.b.i32));
  coordinates[0] = coordinates[0] + columns;
  if (map.getRows() > 1)
    coordinates[1] = coordinates[1] + rows;
  return list(coordinates);
}

void emitCopy(Emitter &e, sched::CopyOp op) {
  Builder &b = e.b;
  auto map = op.getMap().getDefiningOp<sched::TensorMapOp>();
  const sched::BufferType type = op.getBuffer().getType();
  const Vals buffer = e[op.getBuffer()];
  const int64_t boxRows = map.getRowsAttr().getInt(), width = type.getPanelWidth();
  const std::string copy =
      fmt::format("cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes",
                  op.getCorner().size());
  auto copyRows = [&](Val row, Val blocks) {
    for (const int64_t panel : llvm::seq(type.getShape()[type.getInner()] / width)) {
      SmallVector<Operand> operands = {
          buffer[0] + (row + panel * type.getRows()) * type.getSwizzle(), e.scalar(map),
          boxAt(e, map, op.getCorner(), row, b.int32(panel * width)), buffer[1]};
      if (blocks.isSet())
        operands.emplace_back(blocks);
      b.ptx(copy + (blocks.isSet() ? ".multicast::cluster [$], [$, $], [$], $;"
                                   : " [$], [$, $], [$];"),
            operands);
    }
  };
  auto copyAll = [&] {
    for (int64_t row = 0; row < type.getRows(); row += boxRows)
      copyRows(b.int32(row), {});
    return Vals();
  };
  if (!op.getMulticast()) {
    copyAll();
    return;
  }
  // The blocks of a cluster take the boxes in turn.
  b.ifElse(e.clusterSize == 1, copyAll, [&] {
    const Val blocks = b.resize((b.int32(1) << e.clusterSize) - 1, b.i16);
    const Val first = b.intrinsic("nvvm.read.ptx.sreg.cluster.ctarank", {}, b.i32) * boxRows;
    for (int64_t turn = 0; 2 * turn * boxRows < type.getRows(); ++turn) {
      const Val row = first + e.clusterSize * (turn * boxRows);
      b.when(row < type.getRows(), [&] { copyRows(row, blocks); });
    }
    return Vals();
  });
}

/// Where the boxes that one warp stores lie, from its first element.
SmallVector<Point> boxesOf(sched::StoreBlockOp op) {
  const Layout layout = layout::layoutOf(op.getValue());
  SmallVector<Point> corners;
  for (int64_t row = 0; row < layout.extent(0);
       row += sched::warpRows * layout.count(Owner::Warp, 0))
    for (int64_t column = 0; column < layout.extent(1) / layout.count(Owner::Warp, 1);
         column += op.getStaging().getType().getPanelWidth())
      corners.push_back({row, column});
  return corners;
}

} // namespace

void emit(Emitter &e, sched::ChannelOp op) { Channel(e, op).setUp(); }

void emit(Emitter &e, sched::AcquireOp op) { Channel(e, op.getChannel()).acquire(op.getBuffers()); }

void emit(Emitter &e, sched::ReceiveOp op) { Channel(e, op.getChannel()).receive(op.getBuffers()); }

void emit(Emitter &e, sched::ReleaseOp op) {
  Channel(e, op.getChannel()).release(op.getKeepAttr().getInt());
}

void emit(Emitter &e, sched::SendOp op) {
  Channel(e, op.getChannel()).send(e.scalar(op.getValue()));
}

void emit(Emitter &e, sched::ClearOp op) {
  Builder &b = e.b;
  const sched::BufferType type = op.getBuffer().getType();
  const int64_t panelBytes = type.getRows() * type.getSwizzle(),
                stride = 16 * layout::warpSize * e.team.warps;
  b.when(below(e.scalar(op.getFirst()), b.int64(type.getRows())), [&] {
    // The swizzle stays within a row, so the rows to clear are the end of each panel.
    const Val mine = (e.team.warp * layout::warpSize + e.team.lane) * 16;
    b.doWhile(b.resize(e.scalar(op.getFirst()), b.i32) * type.getSwizzle(), [&](ArrayRef<Val> at) {
      for (int64_t panel = 0; panel < type.getBytes(); panel += panelBytes)
        storeVector("st.shared", {e.scalar(op.getBuffer()) + at[0] + mine, panel},
                    at[0] + mine < panelBytes, Vals(4, b.int32(0)));
      return Vals{at[0] + stride < panelBytes, at[0] + stride};
    });
    e.barrier(/*proxy=*/true);
  });
}

void emit(Emitter &e, sched::CopyOp op) {
  e.once([&] { emitCopy(e, op); });
}

void emit(Emitter &e, sched::StoreBlockOp op) {
  Builder &b = e.b;
  auto map = op.getMap().getDefiningOp<sched::TensorMapOp>();
  const Layout layout = e.layoutOf(op.getValue());
  const ArrayRef<int64_t> shape = tile::shapeOf(op.getValue());
  const sched::BufferType staging = op.getStaging().getType();
  const int64_t width = staging.getPanelWidth();
  const auto box =
      sched::BufferType::holding({sched::warpRows, width}, staging.getTile().getElementType(), 1);

  SmallVector<layout::Digit> inWarp = layout.digits(Owner::Register);
  inWarp.append(layout.digits(Owner::Lane));
  const Layout ofWarps(layout.digits(Owner::Warp));
  const Val top = e.position(ofWarps, 0), left = e.position(ofWarps, 1), leader = e.electLane();
  const Val mine = e.scalar(op.getStaging()) + e.team.warp * (2 * box.getBytes());

  // The last box to leave was from the other half, unless it ended a store of an odd number.
  const bool alternates =
      llvm::all_of(passes::collect<sched::StoreBlockOp>(op->getParentOfType<sched::LaunchOp>()),
                   [](sched::StoreBlockOp store) { return boxesOf(store).size() % 2 == 0; });
  const std::string store = fmt::format(
      "cp{}.async.bulk.tensor.{}d.global.shared::cta{}.bulk_group [$, $], [$];",
      op.getAdd() ? ".reduce" : "", op.getCorner().size(), op.getAdd() ? ".add.tile" : "");
  for (auto [turn, corner] : llvm::enumerate(boxesOf(op))) {
    b.ptx(fmt::format("cp.async.bulk.wait_group.read {};", turn > 0 || alternates ? 1 : 0));
    b.ptx("bar.warp.sync -1;");
    const Val half = mine + (turn % 2 ? box.getBytes() : 0);
    SharedTile(e, half, box)
        .write(Layout(inWarp), shape, {-corner[0], -corner[1]}, e[op.getValue()]);
    b.ptx("fence.proxy.async.shared::cta;");
    b.ptx("bar.warp.sync -1;");
    b.ptx(store,
          {e.scalar(map), boxAt(e, map, op.getCorner(), top + corner[0], left + corner[1]), half},
          leader);
    b.ptx("cp.async.bulk.commit_group;");
  }
}

} // namespace kiln::codegen
