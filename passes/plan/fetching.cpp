#include "passes/plan/fetching.h"

#include "dialect/sched/layout_rules.h"
#include "passes/analysis/demand.h"
#include "passes/analysis/slice.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/plan/pages.h"
#include "passes/plan/progressions.h"
#include "passes/plan/tma.h"
#include "runtime/base/variant.h"

using namespace mlir;

namespace kiln::passes {
namespace {

Obstacle obstacleToRunningAhead(tile::LoadOp load, tile::GridOp grid,
                                const DenseSet<Value> &written) {
  if (written.contains(load.getMemory()))
    return "the grid writes this tensor";
  Slice slice(grid);
  slice.add(load.getOperation());
  for (Operation *op : slice.operations()) {
    if (auto access = dyn_cast<tile::Access>(op); access && written.contains(access.getMemory()))
      return "its position, or whether it runs, depends on a tensor that the grid writes";
    if (op != load && !op->getNumRegions() &&
        llvm::any_of(op->getResultTypes(), llvm::IsaPred<RankedTensorType>))
      return "its position, or whether it runs, depends on a tile";
  }
  return nullptr;
}

/// How many rows to keep of those that TMA brings, or null if it clips them all by itself or
/// the others do no harm.
Value rowsBeforeStop(tile::LoadOp load, Value start, const Integers &integers, Writer &writer) {
  const int64_t axis = tmaRowAxis(load);
  if (stopsAtExtent(load, axis, integers) ||
      (!load->use_empty() && isUnusedPastStop(load, axis, integers)))
    return {};
  const tile::Subscript rows = tile::Access(load).getSubscripts()[axis];
  const int64_t count = tile::shapeOf(load)[rows.axis];
  const Value before = writer.make<arith::SubIOp>(writer.clamp(rows.stop, 0, smallExtent), start);
  return writer.select(
      writer.compare(arith::CmpIPredicate::slt, rows.stop, tile::extentsOf(load.getMemory())[axis]),
      writer.clamp(before, 0, count), writer.index(count));
}

} // namespace

Obstacle obstacleToFetch(tile::LoadOp load, sched::BufferType type, const DenseSet<Value> &written,
                         const Integers &integers) {
  if (const Obstacle obstacle = obstacleToTma(load, integers))
    return obstacle;
  if (!type.getSwizzle() || (type.getRows() == 1) != (tmaRowAxis(load) < 0))
    return "the tile's shape fits no swizzle";
  if (const Obstacle obstacle = obstacleToProducer(load))
    return obstacle;
  return obstacleToRunningAhead(load, load->getParentOfType<tile::GridOp>(), written);
}

Value fetch(Value tile, sched::BufferType type, const DenseSet<Value> &written,
            const Integers &integers) {
  if (!loadBehind(tile))
    return {};
  const SpacedLoad spaced(loadBehind(tile));
  Pages pages(spaced.load, integers);
  if (pages.loads.empty())
    pages.loads = {spaced.load};
  tile::LoadOp load = pages.loads.front();
  if (ruledOut(load, "TMA load", obstacleToFetch(load, type, written, integers)))
    return {};
  Writer writer(spaced.load);
  SmallVector<Value> corners;
  for (const tile::LoadOp page : pages.loads)
    corners.append(tmaCorner(page, integers, writer));
  const int64_t rowAxis = tmaRowAxis(load);
  if (rowAxis >= 0 && load == spaced.load)
    pages.rows = rowsBeforeStop(load, corners[rowAxis], integers, writer);
  const Value buffer = writer.make<sched::FetchOp>(
      type, load.getMemory(), corners, pages.rows, /*together=*/Value(), /*once=*/Value(), rowAxis,
      load.getStagesAttr(), tmaFolds(load), spaced.steps);
  // Reading late keeps registers free.
  Operation *first = nullptr;
  for (Operation *user : tile.getUsers())
    if (user = tile.getParentBlock()->findAncestorOpInBlock(*user);
        !isa<sched::WriteOp>(user) && (!first || user->isBeforeInBlock(first)))
      first = user;
  if (first) {
    // Blocks combine their values in the bytes of the slots.
    for (Operation *op = first; op && op != buffer.getDefiningOp(); op = op->getPrevNode())
      first = collect<sched::CombineOp>(op).empty() ? first : op;
    writer.setInsertionPoint(first);
    tile.replaceUsesWithIf(writer.read(buffer, tile.getType()),
                           [](OpOperand &use) { return !isa<sched::WriteOp>(use.getOwner()); });
  }
  return buffer;
}

} // namespace kiln::passes
