// On Hopper, lets TMA bring the operands of dots straight to shared memory.
//
//   %t = tile.load %a[span 0 from %m to %M, span 1 from %k to %K]
//   %b = sched.alloc;  sched.write %t, %b             ->     %b = sched.fetch %a[%m, %k] rows on 0
//
// Beyond the rules of tma.h, the fetch will run early and on one thread of a producer, so:
//  1. it has no fill but zero, and a buffer with panels;
//  2. nothing in the grid writes its tensor;
//  3. its corner, and whether it runs, follow from scalar arithmetic and from scalar loads of
//     tensors that nothing in the grid writes;
//  4. the block has room for the producer's warps.
#include "passes/analysis/slice.h"
#include "passes/hardware.h"
#include "passes/passes.h"
#include "passes/tma.h"

#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace kiln::passes {
namespace {

bool fillsWithZero(tile::LoadOp load) {
  return !load.getFill() || matchPattern(load.getFill(), m_Zero()) ||
         matchPattern(load.getFill(), m_PosZeroFloat());
}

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
  if (!fillsWithZero(load))
    return "its fill is not zero";
  if (!type.getSwizzle())
    return "the tile's shape fits no swizzle";
  if (sched::warpsAt(load) > 3 * sched::warpgroupWarps)
    return "more than 12 warps leave no room for a producer";
  return nullptr;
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

void fetchBlocks(tile::GridOp grid, const Integers &integers) {
  constexpr StringLiteral faster = "TMA load";
  const DenseSet<Value> written = writtenIn(grid);
  for (sched::WriteOp write : collect<sched::WriteOp>(grid)) {
    auto load = write.getValue().getDefiningOp<tile::LoadOp>();
    const sched::BufferType type = write.getBuffer().getType();
    if (!load || ruledOut(load, faster, obstacleToFetch(load, type, integers)) ||
        ruledOut(load, faster, obstacleToRunningAhead(load, grid, written)))
      continue;
    Writer writer(load);
    const SmallVector<Value> corner = tmaCorner(load, integers, writer);
    const Value rows = rowsBeforeStop(load, corner[tmaRowAxis(load)], integers, writer);
    const Value buffer = writer.make<sched::FetchOp>(type, load.getMemory(), corner, rows,
                                                     tmaRowAxis(load), load.getStagesAttr());
    Operation *alloc = write.getBuffer().getDefiningOp();
    write.erase();
    replace(alloc, buffer);
    if (!load->use_empty())
      load.replaceAllUsesWith(writer.read(buffer, load.getType()));
    load.erase();
  }
}

} // namespace

LogicalResult fetchBlocks(KernelOp kernel, Target target) {
  if (target != Target::Sm90a)
    return success();
  const Integers integers(kernel);
  for (const tile::GridOp grid : collect<tile::GridOp>(kernel))
    fetchBlocks(grid, integers);
  return success();
}

} // namespace kiln::passes
