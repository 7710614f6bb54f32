// On Hopper, lets TMA bring the operands of dots straight to shared memory.
//
//   %t = tile.load %a[span 0 from %m to %M, span 1 from %k to %K]
//   %b = sched.alloc;  sched.write %t, %b             ->     %b = sched.fetch %a[%m, %k] rows on 0
//
// A single row that a loop loads beside such operands comes the same way, so that its latency is
// hidden too without holding registers.
//
// Beyond the rules of tma.h, the fetch will run early and on one thread of a producer, so:
//  1. it has no fill but zero, and a buffer with panels;
//  2. nothing in the grid writes its tensor;
//  3. its corner, and whether it runs, follow from scalar arithmetic and from scalar loads of
//     tensors that nothing in the grid writes;
//  4. the block has room for the producer's warps, and for all the grid's operands at once.
#include "passes/analysis/footprint.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/slice.h"
#include "passes/hardware.h"
#include "passes/passes.h"
#include "passes/tma.h"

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

Obstacle obstacleToFetch(tile::LoadOp load, sched::BufferType type, const Integers &integers) {
  if (const Obstacle obstacle = obstacleToTma(load, integers))
    return obstacle;

  if (!type.getSwizzle() || (type.getRows() == 1) != (tmaRowAxis(load) < 0))
    return "the tile's shape fits no swizzle";
  return obstacleToProducer(load);
}

/// How many rows to keep of those that TMA brings, or null if it clips them all by itself.
Value rowsBeforeStop(tile::LoadOp load, Value start, const Integers &integers, Writer &writer) {
  const int64_t axis = tmaRowAxis(load);
  if (stopsAtExtent(load, axis, integers))
    return {};
  const tile::Subscript rows = tile::Access(load).getSubscripts()[axis];
  const int64_t count = tile::shapeOf(load)[rows.axis];
  const Value before = writer.make<arith::SubIOp>(writer.clamp(rows.stop, 0, smallExtent), start);
  return writer.select(
      writer.compare(arith::CmpIPredicate::slt, rows.stop, tile::extentsOf(load.getMemory())[axis]),
      writer.clamp(before, 0, count), writer.index(count));
}

/// Replaces a load by a fetch, and gives the buffer. Null if that is not legal.
Value fetch(tile::LoadOp load, sched::BufferType type, const DenseSet<Value> &written,
            const Integers &integers) {
  constexpr StringLiteral faster = "TMA load";
  if (ruledOut(load, faster, obstacleToFetch(load, type, integers)) ||
      ruledOut(load, faster,
               obstacleToRunningAhead(load, load->getParentOfType<tile::GridOp>(), written)))
    return {};
  Writer writer(load);
  const SmallVector<Value> corner = tmaCorner(load, integers, writer);
  const int64_t rowAxis = tmaRowAxis(load);
  const Value rows =
      rowAxis < 0 ? Value() : rowsBeforeStop(load, corner[rowAxis], integers, writer);
  const Value buffer = writer.make<sched::FetchOp>(type, load.getMemory(), corner, rows, rowAxis,
                                                   load.getStagesAttr());
  // Reading late keeps registers free.
  Operation *first = nullptr;
  for (Operation *user : load->getUsers())
    if (user = load->getBlock()->findAncestorOpInBlock(*user);
        !isa<sched::WriteOp>(user) && (!first || user->isBeforeInBlock(first)))
      first = user;
  if (first) {
    writer.setInsertionPoint(first);
    load.getResult().replaceUsesWithIf(writer.read(buffer, load.getType()), [](OpOperand &use) {
      return !isa<sched::WriteOp>(use.getOwner());
    });
  }
  return buffer;
}

void fetchBlocks(tile::GridOp grid, const Integers &integers) {
  const DenseSet<Value> written = writtenIn(grid);
  DenseSet<Block *> streaming;
  for (sched::WriteOp write : collect<sched::WriteOp>(grid)) {
    auto load = write.getValue().getDefiningOp<tile::LoadOp>();
    const Value buffer =
        load ? fetch(load, write.getBuffer().getType(), written, integers) : Value();
    if (!buffer)
      continue;
    if (loopDepth(load) > 0)
      streaming.insert(load->getBlock());
    Operation *alloc = write.getBuffer().getDefiningOp();
    write.erase();
    replace(alloc, buffer);
    load.erase();
  }
  for (tile::LoadOp load : collect<tile::LoadOp>(grid))
    if (streaming.contains(load->getBlock()) && tile::shapeOf(load).size() == 1 &&
        fetch(load,
              sched::BufferType::holding(tile::shapeOf(load), getElementTypeOrSelf(load.getType()),
                                         0),
              written, integers))
      load.erase();
}

} // namespace

LogicalResult fetchBlocks(KernelOp kernel, Target target) {
  if (target != Target::Sm90a)
    return success();
  const Integers integers(kernel);
  for (const tile::GridOp grid : collect<tile::GridOp>(kernel))
    if (!ruledOut(grid, "TMA load", obstacleToChannels(grid, target)))
      fetchBlocks(grid, integers);
  return success();
}

} // namespace kiln::passes
