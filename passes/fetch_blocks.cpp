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

bool canRunAhead(tile::LoadOp load, tile::GridOp grid, const DenseSet<Value> &written) {
  Slice slice(grid);
  slice.add(load);
  return llvm::all_of(slice.operations(), [&](Operation *op) {
    if (auto access = dyn_cast<tile::Access>(op); access && written.contains(access.getMemory()))
      return false;
    return op == load || op->getNumRegions() ||
           llvm::none_of(op->getResultTypes(), llvm::IsaPred<RankedTensorType>);
  });
}

void fetchBlocks(tile::GridOp grid, const Integers &integers) {
  const int64_t warps = sched::warpsAt(grid);
  if (warps > 3 * sched::warpgroupWarps)
    return;
  const DenseSet<Value> written = writtenIn(grid);
  for (sched::WriteOp write : collect<sched::WriteOp>(grid)) {
    auto load = write.getValue().getDefiningOp<tile::LoadOp>();
    const sched::BufferType type = write.getBuffer().getType();
    const std::optional<int64_t> rowAxis = load ? tmaRowAxis(load, integers) : std::nullopt;
    if (!rowAxis || !type.getSwizzle() || !fillsWithZero(load) || !canRunAhead(load, grid, written))
      continue;
    Writer writer(load);
    const Value buffer = writer.make<sched::FetchOp>(
        type, load.getMemory(), tmaCorner(load, integers, writer), *rowAxis, load.getStagesAttr());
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
