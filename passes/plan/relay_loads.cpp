// Copies by `cp.async`, 16 bytes at a time, the operands that TMA does not bring: gathers of rows,
// or all of them on a card without it. Where there are roles, a producer's threads do that, and
// compute the indices themselves.
//
//   %t = tile.load %cache[gather ...]              %t = tile.load %cache[gather ...]
//   %b = sched.alloc;  sched.write %t, %b    ->    %b = sched.relay %t
//
// That needs
//  1. a load with no fill but zero, that goes nowhere but to the buffer;
//  2. whole vectors of 16 bytes, which no mask divides, though the tensor's edge may;
//  3. indices, a mask and control flow that follow from tensors that nothing in the grid writes;
//  4. for a producer, a load in a loop, all of which each thread can work out alone.
//
// On a card without TMA, the other rows and blocks that a loop loads beside a dot come the same way
// and are then read from the buffer, so that their latency is hidden without holding registers.
#include "passes/analysis/footprint.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/slice.h"
#include "passes/plan/tma.h"
#include "passes/schedule/loop_schedule.h"
#include "passes/support/hardware.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

bool needsNoOtherThread(Operation *op) {
  return isa<RegionBranchOpInterface>(op) || op->hasTrait<OpTrait::Elementwise>() ||
         isa<arith::ConstantOp, tile::IotaOp, tile::BroadcastOp, tile::PermuteOp, tile::LoadOp>(op);
}

Obstacle obstacleToRelay(tile::LoadOp load, sched::BufferType type, const DenseSet<Value> &written,
                         const Integers &integers) {
  const Run run = runOf(load, integers);
  const int64_t length = vectorBytes / type.getElementBytes();
  if (const Obstacle obstacle = obstacleToProducer(load))
    return obstacle;
  const auto merged = std::ssize(tile::shapeOf(load)) - std::ssize(type.getShape());
  if (run.vector != length || run.axis != type.getInner() + merged ||
      (merged && !layout::layoutOf(load).reshape(tile::shapeOf(load), type.getShape())) ||
      layout::layoutOf(load).vector(run.axis) < length ||
      (load.getMask() && !isSameAlong(load.getMask(), run.axis)))
    return "it does not move in whole vectors of 16 bytes";
  Slice slice(load->getParentOfType<tile::GridOp>());
  slice.add(load.getOperation());
  for (Operation *op : slice.operations()) {
    if (auto access = dyn_cast<tile::Access>(op); access && written.contains(access.getMemory()))
      return "it depends on a tensor that the grid writes";
    if (sched::cardAt(load).roles && !needsNoOtherThread(op))
      return "its indices pass between threads";
  }
  return nullptr;
}

/// Relays a load of spans in the layout that suits memory, and reads it in those that are needed.
void relayAndRead(tile::LoadOp load, Room &room, const DenseSet<Value> &written,
                  const Integers &integers) {
  const Run run = runOf(load, integers);
  const ArrayRef<int64_t> shape = tile::shapeOf(load);
  const auto type = sched::BufferType::holding(shape, getElementTypeOrSelf(load.getType()),
                                               std::max<int64_t>(run.axis, 0));
  const int64_t length = vectorBytes / type.getElementBytes();
  if (run.axis < 0 || shape[run.axis] % length != 0 || obstacleToSkewing(load) ||
      ruledOut(load, "cp.async", room.obstacleTo(load, type)))
    return;
  Writer writer(load);
  auto copy = cast<tile::LoadOp>(writer.clone(*load));
  copy.getResult().setType(layout::withLayout(
      load.getType(), layout::Layout::blocked(shape, run.axis, length, sched::warpsAt(load))));
  if (ruledOut(load, "cp.async", obstacleToRelay(copy, type, written, integers)))
    return copy.erase();
  room.take(load, type);
  const Value buffer = writer.make<sched::RelayOp>(type, copy, load.getStagesAttr());
  auto readInto = [&](Operation *op) {
    const Value tile = writer.read(buffer, op->getResult(0).getType());
    replace(op, tile);
    // Reading late keeps registers free.
    sinkToFirstUser(tile.getDefiningOp());
  };
  for (Operation *user : llvm::to_vector(load->getUsers()))
    if (isa<sched::ConvertOp>(user))
      readInto(user);
  load->use_empty() ? load.erase() : readInto(load);
}

void relayOthers(tile::GridOp grid, const DenseSet<Value> &written, const Integers &integers) {
  Room room(grid);
  const DenseSet<Operation *> indices = indexLoadsIn(grid);
  for (tile::LoadOp load : collect<tile::LoadOp>(grid)) {
    const size_t rank = tile::shapeOf(load).size();
    if (rank > 0 && rank <= 2 && load.getStops().size() == rank && !load.getMask() &&
        !load->getBlock()->getOps<sched::DotOp>().empty() && !indices.contains(load) &&
        llvm::none_of(load->getUsers(), llvm::IsaPred<sched::WriteOp, sched::RelayOp>))
      relayAndRead(load, room, written, integers);
  }
}

} // namespace

#define GEN_PASS_DEF_RELAYLOADS
#include "passes/passes.h.inc"

struct RelayLoads : impl::RelayLoadsBase<RelayLoads> {
  LogicalResult run(KernelOp kernel) override {
    const bool roles = sched::cardAt(kernel).roles;
    if (collect<sched::WriteOp>(kernel).empty())
      return success();
    const Integers integers(kernel);
    for (const tile::GridOp grid : collect<tile::GridOp>(kernel)) {
      if (roles && Room(grid).obstacleToChannels())
        continue;
      const DenseSet<Value> written = writtenIn(grid);
      for (sched::WriteOp write : collect<sched::WriteOp>(grid)) {
        const Value operand = write.getValue();
        auto load = loadBehind(operand);
        const sched::BufferType type = write.getBuffer().getType();
        if (!load || (roles && loopDepth(load) == 0) ||
            ruledOut(load, "cp.async",
                     operand.hasOneUse() ? obstacleToRelay(load, type, written, integers)
                                         : "the tile is used outside dots too"))
          continue;
        if (!roles && loopDepth(load) > 0)
          ruledOut(load, "copies ahead of their iteration", obstacleToSkewing(load));
        const Value buffer = Writer(write).make<sched::RelayOp>(type, load, load.getStagesAttr());
        Operation *alloc = write.getBuffer().getDefiningOp();
        write.erase();
        if (operand != load)
          operand.getDefiningOp()->erase();
        replace(alloc, buffer);
      }
      if (!roles)
        relayOthers(grid, written, integers);
    }
    return success();
  }
};

} // namespace kiln::passes
