// TMA transfers into and out of shared memory.
#include "codegen/device/kernel.h"
#include "codegen/device/shared_tile.h"
#include "passes/analysis/registers.h"
#include "passes/support/rewriting.h"

#include <fmt/format.h>
#include <llvm/Support/SaveAndRestore.h>

using namespace mlir;

namespace kiln::codegen {
namespace {

/// The coordinates, in a map's order, of the box that lies `rows` and `columns` from a corner.
Operand boxAt(Emitter &e, sched::TensorMapOp map, ValueRange corner, Val rows, Val columns) {
  Vals byAxis = llvm::map_to_vector(
      corner, [&](Value index) { return e.b.resize(e.scalar(index), e.b.i32); });
  int64_t axis = map.getRowAxisAttr().getInt();
  for (ArrayRef<int64_t> folds = map.getFolds(); !folds.empty(); folds = folds.drop_front(2)) {
    byAxis[axis] = byAxis[axis] + rows % folds[0] * map.getStep(axis);
    std::tie(rows, axis) = std::pair(rows / folds[0], folds[1]);
  }
  if (axis >= 0)
    byAxis[axis] = byAxis[axis] + rows * map.getStep(axis);
  Vals coordinates = llvm::map_to_vector(mapAxes(map), [&](int64_t a) { return byAxis[a]; });
  coordinates[0] = coordinates[0] + columns;
  return list(coordinates);
}

/// How many of the multicast copies to a slot come before this one.
int64_t turnOf(sched::CopyOp op) {
  return llvm::count_if(op.getBuffer().getDefiningOp()->getUsers(), [&](Operation *user) {
    auto other = dyn_cast<sched::CopyOp>(user);
    return other && other.getMulticast() && other->getBlock() == op->getBlock() &&
           other->isBeforeInBlock(op);
  });
}

/// Copies one box of rows, from `row` on, to each panel of a buffer. It goes to all of `blocks` if
/// that is set, and otherwise under `policy` if that is.
struct Transfer {
  Emitter &e;
  sched::TensorMapOp map;
  ValueRange corner;
  sched::BufferType type;
  Val address, barrier, policy;

  void copyRows(Val row, Val blocks, Val through) const {
    const auto [modifier, extra] = blocks.isSet()   ? std::pair(".multicast::cluster", blocks)
                                   : policy.isSet() ? std::pair(".L2::cache_hint", policy)
                                                    : std::pair("", Val());
    const int64_t width = type.getPanelWidth();
    for (const int64_t panel : llvm::seq(type.getShape()[type.getInner()] / width)) {
      SmallVector<Operand> operands = {
          address + (row + panel * type.getRows()) * type.getSwizzle(), through,
          boxAt(e, map, corner, row, e.b.int32(panel * width)), barrier};
      if (extra.isSet())
        operands.emplace_back(extra);
      e.b.ptx(
          fmt::format("cp.async.bulk.tensor.{}d.shared::{}.global.mbarrier::complete_tx::bytes{} "
                      "[$], [$, $], [$]{};",
                      corner.size(), e.card.multicast ? "cluster" : "cta", modifier,
                      extra.isSet() ? ", $" : ""),
          operands);
    }
  }
};

void emitCopy(Emitter &e, sched::CopyOp op) {
  Builder &b = e.b;
  auto map = op.getMap().getDefiningOp<sched::TensorMapOp>();
  const sched::BufferType type = op.getBuffer().getType();
  const Vals buffer = e[op.getBuffer()];
  const int64_t boxRows = map.getRowsAttr().getInt();
  const auto firstRow = static_cast<int64_t>(op.getFirstRow().value_or(0));
  Transfer transfer{e,        map, op.getCorner(), type, buffer[0] + firstRow * type.getSwizzle(),
                    buffer[1]};
  auto copyAll = [&] {
    for (int64_t row = 0; row < (op.getFirstRow() ? boxRows : type.getRows()); row += boxRows)
      transfer.copyRows(b.int32(row), {}, e.scalar(map));
    return Vals();
  };
  // The blocks of a cluster take a copy's boxes in turn, or a slot's copies if each is one box.
  auto rank = [&] { return b.special("cluster.ctarank"); };
  const Val isMine = op.getMulticast() && boxRows == type.getRows()
                         ? rank() == ((e.clusterSize - 1) & turnOf(op))
                         : Val();
  auto copyShare = [&] {
    const Val blocks = b.resize((b.int32(1) << e.clusterSize) - 1, b.i16);
    if (isMine.isSet()) {
      b.when(isMine, [&] { transfer.copyRows(b.int32(0), blocks, e.scalar(map)); });
      return Vals();
    }
    const Val first = rank() * boxRows;
    for (int64_t turn = 0; 2 * turn * boxRows < type.getRows(); ++turn) {
      const Val row = first + e.clusterSize * (turn * boxRows);
      b.when(row < type.getRows(), [&] { transfer.copyRows(row, blocks, e.scalar(map)); });
    }
    return Vals();
  };
  auto copyWhole = [&] {
    const Val together = op.getTogether() ? e.scalar(op.getTogether()) : b.boolean(true);
    return op.getMulticast() ? b.ifElse((e.clusterSize == 1) | (together == 0), copyAll, copyShare)
                             : copyAll();
  };
  const int64_t axis = map.getRowAxisAttr().getInt();
  auto copyTrimmed = [&] {
    if (!op.getEdge())
      return copyWhole();
    const Val start = b.resize(e.scalar(op.getCorner()[axis]), b.i32);
    const Val inside = b.resize(e.scalar(tile::extentsOf(map.getMemory())[axis]), b.i32) - start;
    auto copyInside = [&] {
      for (int64_t row = 0; row < type.getRows(); row += boxRows)
        b.when(inside > row, [&] {
          transfer.copyRows(
              b.int32(row), {},
              b.select(inside >= row + boxRows, e.scalar(map), e.scalar(op.getEdge())));
        });
      b.ptx("mbarrier.complete_tx.shared::cta.b64 [$], $;",
            {buffer[1], (b.int32(type.getRows()) - inside) * (type.getBytes() / type.getRows())});
      return Vals();
    };
    return b.ifElse(e.scalar(op.getAgain()) & below(inside, b.int32(type.getRows())) &
                        (start >= 0) & (start % boxRows == 0),
                    copyInside, copyWhole);
  };
  if (!op.getOnce()) {
    copyTrimmed();
    return;
  }
  // `evict_normal` is not known to be neutral for what many blocks read, so those get no policy.
  auto copyOnce = [&] {
    const llvm::SaveAndRestore hinted(transfer.policy, b.l2Policy("evict_first"));
    return copyTrimmed();
  };
  b.ifElse(e.scalar(op.getOnce()), copyOnce, copyTrimmed);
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

/// How many boxes leave together: those that fit half of a warp's staging. Each batch costs a
/// fence, so all go in one if they fit the whole, unless the next store would have to wait for
/// them.
size_t batchOf(sched::StoreBlockOp op) {
  const size_t half =
      op.getStaging().getType().getRows() / (2 * sched::warpRows * sched::warpsAt(op));
  const bool alone = llvm::hasSingleElement(op->getBlock()->getOps<sched::StoreBlockOp>());
  return alone && boxesOf(op).size() <= 2 * half ? 2 * half : half;
}

/// What an epilogue loads after its dots, if the registers cannot hold all its inputs at once, as
/// with a scale and a bias for each column. Most of that has to wait for the first boxes to leave.
Vals crowdedLoads(Emitter &e, sched::StoreBlockOp op) {
  llvm::SetVector<Value> tiles;
  tiles.insert(op.getValue());
  SmallVector<Value> inputs;
  for (size_t next = 0; next < tiles.size(); ++next) {
    Operation *maker = tiles[next].getDefiningOp();
    if (maker && (maker->hasTrait<OpTrait::Elementwise>() || isa<tile::BroadcastOp>(maker)))
      tiles.insert_range(maker->getOperands());
    else
      inputs.push_back(tiles[next]);
  }
  Vals loaded;
  for (const Value input : inputs)
    if (auto load = input.getDefiningOp<tile::LoadOp>();
        load && !e.changing.contains(load.getMemory()))
      loaded.append(e[input]);
  if (loaded.empty())
    return {};
  const passes::Registers registers(op->getParentOp());
  int64_t held = passes::besideTiles;
  for (const Value input : inputs)
    held += registers.of(input);
  return held > passes::registerLimit(op) ? loaded : Vals();
}

} // namespace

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
  e.b.when(wasFilledAhead(e, op.getBuffer()) == 0, [&] { e.once([&] { emitCopy(e, op); }); });
}

void emit(Emitter &e, sched::PrefetchOp op) {
  Builder &b = e.b;
  auto map = op.getMap().getDefiningOp<sched::TensorMapOp>();
  const sched::BufferType type = op.getBuffer();
  const int64_t boxRows = map.getRowsAttr().getInt();
  auto toSlot = [&](Val address, Val barrier) {
    const Transfer transfer{e,       map,     op.getCorner(),           type,
                            address, barrier, b.l2Policy("evict_first")};
    for (int64_t row = 0; row < type.getRows(); row += boxRows)
      transfer.copyRows(b.int32(row), {}, e.scalar(map));
  };
  auto toL2 = [&] {
    const std::string text =
        fmt::format("cp.async.bulk.prefetch.tensor.{}d.L2.global [$, $];", op.getCorner().size());
    for (int64_t row = 0; row < type.getRows(); row += boxRows)
      for (int64_t column = 0; column < type.getShape()[type.getInner()];
           column += type.getPanelWidth())
        b.ptx(text, {e.scalar(map), boxAt(e, map, op.getCorner(), b.int32(row), b.int32(column))});
  };
  const Val filled = op.getChannel() ? fillAhead(e, op, toSlot) : b.boolean(false);
  b.when(filled == 0, [&] { e.once(toL2); });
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
  const size_t batch = batchOf(op);
  const int64_t halfBytes = staging.getBytes() / e.team.warps / 2;
  const Val mine = e.scalar(op.getStaging()) + e.team.warp * (2 * halfBytes);

  // Batches take the halves in turn, and go on doing so from one store to the next if all are in
  // one block. The last to leave was then from the other half, unless an odd number came round.
  const auto stores = passes::collect<sched::StoreBlockOp>(op->getParentOfType<sched::LaunchOp>());
  const bool inOneBlock = llvm::all_of(
      stores, [&](sched::StoreBlockOp other) { return other->getBlock() == op->getBlock(); });
  size_t earlier = 0, all = 0;
  bool eachIsEven = true;
  for (const sched::StoreBlockOp other : stores) {
    const size_t batches = llvm::divideCeil(boxesOf(other).size(), batchOf(other));
    earlier = other == op && inOneBlock ? all : earlier;
    all += batches;
    eachIsEven &= batches % 2 == 0;
  }
  const bool alternates = inOneBlock ? all % 2 == 0 : eachIsEven;
  const std::string store = fmt::format(
      "cp{}.async.bulk.tensor.{}d.global.shared::cta{}.bulk_group [$, $], [$];",
      op.getAdd() ? ".reduce" : "", op.getCorner().size(), op.getAdd() ? ".add.tile" : "");
  const SmallVector<Point> corners = boxesOf(op);
  // ptxas moves nothing down past a wait, so it would hold all results beside their accumulator.
  b.inParts(llvm::divideCeil(corners.size(), batch), crowdedLoads(e, op), [&](size_t turn) {
    const ArrayRef<Point> some = ArrayRef(corners).drop_front(turn * batch).take_front(batch);
    auto boxFor = [&](size_t index) {
      return mine + (((earlier + turn) % 2 ? halfBytes : 0) +
                     static_cast<int64_t>(index) * box.getBytes());
    };
    b.ptx(
        fmt::format("cp.async.bulk.wait_group.read {};", earlier + turn > 0 || alternates ? 1 : 0));
    b.ptx("bar.warp.sync -1;");
    for (auto [index, corner] : llvm::enumerate(some))
      SharedTile(e, boxFor(index), box)
          .write(Layout(inWarp), shape, {-corner[0], -corner[1]}, e[op.getValue()]);
    b.ptx("fence.proxy.async.shared::cta;");
    b.ptx("bar.warp.sync -1;");
    for (auto [index, corner] : llvm::enumerate(some))
      b.ptx(store,
            {e.scalar(map), boxAt(e, map, op.getCorner(), top + corner[0], left + corner[1]),
             boxFor(index)},
            leader);
    b.ptx("cp.async.bulk.commit_group;");
  });
}

} // namespace kiln::codegen
