// Stores tiles that are in the accumulator layout by TMA, which saves converting them
// and lets the warps go on while the data leaves. An `atomic_add` whose old values nobody reads
// becomes a TMA reduction in the same way.
//
//   %t = sched.convert %acc         ->     %s = sched.alloc
//   tile.store %t, %c[...]                 sched.store_block %acc, %map[%m, %n] through %s
//
// Beyond the rules of tma.h:
//  1. the tile's rows run along the unit axis, whose extent is a multiple of 16 bytes, because a
//     TMA store clips no finer; and no coordinate is negative;
//  2. the layout has no padding and no replicas;
//  3. nothing orders it with other accesses, so no element that a store touches is touched
//     again by its program, though it may have been loaded, and a sum meets only other such sums;
//     after an `acq_rel` atomic, any other program may touch it too;
//  4. the staging leaves room for two stages of each fetch in a loop.
//
// Where the rows may stop before the tensor does, only the tiles that are whole go by TMA.
#include "dialect/sched/layout_rules.h"
#include "dialect/tile/scalar.h"
#include "passes/analysis/footprint.h"
#include "passes/analysis/reuse.h"
#include "passes/plan/tma.h"
#include "passes/support/pass.h"

#include <mlir/Dialect/Utils/StaticValueUtils.h>

using namespace mlir;
using namespace kiln::layout;

namespace kiln::passes {
namespace {

bool onlyAdds(Operation *op) {
  auto atomic = dyn_cast<tile::AtomicOp>(op);
  if (!atomic || atomic.getKind() != tile::AtomicKind::Add || atomic.getAcqRel() ||
      !op->use_empty())
    return false;
  const DType type = tile::dtypeOf(atomic.getType());
  return isFloat(type) ? bytesOf(type) <= 4 : bytesOf(type) == 4;
}

/// Whether two accesses outside all loops are a fixed distance apart along some span.
bool liesBeside(tile::Access access, Operation *op) {
  auto other = dyn_cast<tile::Access>(op);
  if (!other || loopDepth(access) > 0 || loopDepth(other) > 0)
    return false;
  return llvm::any_of(llvm::zip(access.getSubscripts(), other.getSubscripts()), [&](auto pair) {
    const auto &[a, b] = pair;
    if (!a.isSpan() || !b.isSpan())
      return false;
    const int64_t distance = constantDifference(b.index, a.index).value_or(0);
    return llvm::isInt<32>(distance) && (distance >= tile::shapeOf(access.getTile())[a.axis] ||
                                         -distance >= tile::shapeOf(other.getTile())[b.axis]);
  });
}

/// Whether an op is a load that is over before a store that runs once.
bool isEarlierLoad(tile::Access store, Operation *op) {
  Operation *beside = store->getBlock()->findAncestorOpInBlock(*op);
  return isa<tile::LoadOp>(op) && loopDepth(store) == 0 && beside && beside->isBeforeInBlock(store);
}

/// Whether a tile has the accumulator layout, or with `turned`, its transpose has.
bool isAccumulator(Value tile, bool turned) {
  const ArrayRef<int64_t> shape = tile::shapeOf(tile);
  return shape.size() == 2 && sched::isAccumulator(layoutOf(tile).select({turned, !turned}),
                                                   {shape[turned], shape[!turned]});
}

/// The accumulator behind a stored tile, either way round, which may have had its rows split over
/// several axes. May be null.
Value accumulatorBehind(Value tile) {
  const ArrayRef<int64_t> stored = tile::shapeOf(tile);
  auto found = [&] { return isAccumulator(tile, false) || isAccumulator(tile, true); };
  while (isa_and_present<sched::ConvertOp, tile::ReshapeOp>(tile.getDefiningOp()) && !found())
    tile = tile.getDefiningOp()->getOperand(0);
  return found() && stored.size() >= 2 && tile::shapeOf(tile).back() == stored.back() ? tile
                                                                                      : Value();
}

Value transposed(Value tile, Writer &writer) {
  const ArrayRef<int64_t> shape = tile::shapeOf(tile);
  return writer.make<tile::PermuteOp>(
      withLayout(tile::tileType({shape[1], shape[0]}, getElementTypeOrSelf(tile)),
                 layoutOf(tile).select({1, 0})),
      tile, ArrayRef<int64_t>{1, 0});
}

Obstacle obstacleToStore(tile::GridOp grid, tile::Access store, Value tile, bool ragged,
                         const Integers &integers) {
  if (const Obstacle obstacle = obstacleToTma(store, integers, ragged))
    return obstacle;
  const bool byColumns =
      runOf(store, integers).axis != std::ssize(tile::shapeOf(store.getTile())) - 1;
  if (!isAccumulator(tile, byColumns))
    return "the tensor is not contiguous along the rows that the tensor cores give";
  // TMA writes a row's last vector whole, which does no harm where rows are padded.
  auto scratch = store.getMemory().getDefiningOp<tile::ScratchOp>();
  if (!tile::factsOf(store.getMemory()).getWholeVectors() &&
      !(scratch && scratch.getPitch() > 1 && !onlyAdds(store)))
    return "the tensor's rows are not a multiple of 16 bytes long";
  if (!ragged &&
      llvm::any_of(store.getIndices(), [&](Value index) { return integers[index].low < 0; }))
    return "an index may be negative";
  const bool handsOver =
      llvm::any_of(collect<tile::AtomicOp>(grid), std::mem_fn(&tile::AtomicOp::getAcqRel));
  if (!onlyAdds(store) && !touchesOnce(store))
    return "a program may store to an element twice";
  // Programs may take turns at one tile, even through a single store.
  if (!onlyAdds(store) && handsOver)
    return "an `acq_rel` atomic may have to order it";
  if (llvm::any_of(store.getMemory().getUsers(), [&](Operation *user) {
        return user != store && grid->isAncestor(user) && !(onlyAdds(store) && onlyAdds(user)) &&
               (handsOver || (!liesBeside(store, user) && !isEarlierLoad(store, user)));
      }))
    return "the grid has another access to this tensor";
  return nullptr;
}

/// Two boxes for each warp, as wide as its share of the columns and the spare bytes allow. Narrow
/// ones go several at a time, if there is room.
sched::BufferType stagingFor(Value tile, int64_t spare, bool mayOverhang) {
  const Layout layout = layoutOf(tile);
  const ArrayRef<int64_t> shape = tile::shapeOf(tile);
  const int64_t bytes = bytesOf(tile::dtypeOf(tile.getType()));
  int64_t rows = 2 * sched::warpRows * layout.count(Owner::Warp);
  int64_t rowBytes = shape[1] / layout.count(Owner::Warp, 1) * bytes;
  if (mayOverhang && layout.count(Owner::Warp, 1) == 1)
    rowBytes = static_cast<int64_t>(llvm::alignTo(rowBytes, rowBytes > 32 ? 64 : 32));
  int64_t boxBytes = std::gcd(rowBytes, 128);
  while (boxBytes > 32 && rows * boxBytes > spare)
    boxBytes /= 2;
  if (layout.isPadded(shape) || layout.hasReplicas() || boxBytes < 32)
    return {};
  for (int64_t together = 2 * boxBytes;
       together <= std::min<int64_t>(rowBytes, 128) && 2 * rows * boxBytes <= spare; together *= 2)
    rows *= 2;
  return sched::BufferType::holding({rows, boxBytes / bytes}, getElementTypeOrSelf(tile), 1);
}

Obstacle obstacleToStaging(Value tile, sched::BufferType staging, int64_t spare) {
  if (!staging && tile::shapeOf(tile)[1] * bytesOf(tile::dtypeOf(tile.getType())) % 32 != 0)
    return "the tile's rows are not a multiple of 32 bytes long; pad them with a longer span";
  if (!staging)
    return "the tile does not divide evenly among the warps, in rows of 32 bytes or more";
  return staging.getBytes() > spare
             ? "shared memory has no room to stage it, if no two buffers share bytes"
             : nullptr;
}

/// Staging competes with the channels for shared memory. On an H100, boxes wider than 64 bytes gain
/// less than another stage does, until there are five, so they get only what those leave. That is
/// not so for a store in every iteration.
int64_t stagingBytes(const Room &room, int64_t warps) {
  for (const int64_t moreStages : {3, 2, 1})
    if (const int64_t beside = room.spare() - moreStages * room.stageBytes();
        beside >= 2 * sched::warpRows * 64 * warps)
      return beside;
  return room.spare();
}

/// Whether a store's rows may stop before the tensor's do, and it could do without a conversion.
bool isRagged(tile::Access store, Value tile, const Integers &integers) {
  return tile::shapeOf(store.getTile()) == tile::shapeOf(tile) && store.getStops().size() == 2 &&
         store->use_empty() && tmaRowAxis(store) >= 0 &&
         !stopsAtExtent(store, tmaRowAxis(store), integers);
}

/// Puts a block store in a branch for the tiles that are whole. The few others go straight from the
/// accumulator, which needs no buffer.
void keepForRagged(tile::Access store, sched::StoreBlockOp block, Value accumulator,
                   const Integers &integers) {
  using enum arith::CmpIPredicate;
  Writer writer(store);
  const tile::Subscript rows = store.getSubscripts()[tmaRowAxis(store)];
  Value whole = writer.compare(
      sle, rows.index,
      writer.make<arith::SubIOp>(writer.clamp(rows.stop, 0, smallExtent),
                                 writer.index(tile::shapeOf(accumulator)[rows.axis])));
  for (const Value index : store.getIndices())
    if (integers[index].low < 0)
      whole = writer.make<arith::AndIOp>(whole, writer.compare(sge, index, writer.index(0)));
  auto branch = writer.make<scf::IfOp>(whole, /*withElseRegion=*/true);
  block->moveBefore(branch.thenYield());
  store->moveBefore(branch.elseYield());
  store->getOpOperand(0).set(accumulator);
  for (Value result : store->getResults())
    result.setType(accumulator.getType());
}

void storeBlocks(tile::GridOp grid, const Integers &integers) {
  const Room room(grid);
  // Stores whose staging has the same size and swizzle can take turns in one buffer.
  std::map<std::pair<int64_t, int64_t>, Value> stagings;
  auto keyOf = [](sched::BufferType type) { return std::pair(type.getBytes(), type.getSwizzle()); };
  // The chunks of an epilogue share a tensor map.
  std::map<std::tuple<const void *, int64_t, int64_t, SmallVector<int64_t>>, Value> maps;
  const auto teams = static_cast<int64_t>(grid.getTeams().value_or(1));
  int64_t used = 0;
  for (tile::Access store : collect<tile::Access>(grid)) {
    Value tile = accumulatorBehind(store.getTile());
    if (!(isa<tile::StoreOp>(store) || onlyAdds(store)) || !tile)
      continue;
    const Value accumulator = tile;
    const bool ragged = isRagged(store, tile, integers);
    if (ruledOut(store, "TMA store", obstacleToStore(grid, store, tile, ragged, integers)))
      continue;
    Writer writer(store);
    if (runOf(store, integers).axis == 0)
      tile = transposed(tile, writer);
    const sched::BufferType type = stagingFor(
        tile,
        (loopDepth(store) > 0 ? room.spare() : stagingBytes(room, teams * sched::warpsAt(grid))) /
            teams,
        endsWithTensor(store, integers));
    const bool known = type && stagings.contains(keyOf(type));
    if (!known &&
        ruledOut(store, "TMA store", obstacleToStaging(tile, type, room.spare() / teams - used)))
      continue;

    writer.setInsertionPoint(grid);
    Value &map =
        maps[{store.getMemory().getImpl(), tmaRowAxis(store), type.getSwizzle(), tmaFolds(store)}];
    if (!map)
      map = writer.make<sched::TensorMapOp>(writer.getType<sched::MapType>(), store.getMemory(),
                                            sched::warpRows, tmaRowAxis(store), type.getSwizzle(),
                                            tmaFolds(store), ArrayRef<int64_t>());
    if (!known) {
      writer.setInsertionPointToStart(grid.getBody());
      stagings[keyOf(type)] = writer.make<sched::AllocOp>(type);
      used += type.getBytes();
    }
    writer.setInsertionPoint(store);
    Value staging = stagings[keyOf(type)];
    if (staging.getType() != type)
      staging = writer.make<sched::ViewOp>(type, staging);
    auto block = writer.make<sched::StoreBlockOp>(tile, map, tmaCorner(store, integers, writer),
                                                  staging, onlyAdds(store));
    Value unused = store.getTile();
    if (ragged)
      keepForRagged(store, block, accumulator, integers);
    else
      store.erase();
    while (unused.use_empty()) {
      Operation *op = unused.getDefiningOp();
      unused = op->getOperand(0);
      op->erase();
    }
  }
}

} // namespace

#define GEN_PASS_DEF_STOREBLOCKS
#include "passes/passes.h.inc"

struct StoreBlocks : impl::StoreBlocksBase<StoreBlocks> {
  LogicalResult run(KernelOp kernel) override {
    if (!sched::cardAt(kernel).tma || collect<sched::DotOp>(kernel).empty())
      return success();
    const Integers integers(kernel);
    for (const tile::GridOp grid : collect<tile::GridOp>(kernel))
      storeBlocks(grid, integers);
    return success();
  }
};

} // namespace kiln::passes
