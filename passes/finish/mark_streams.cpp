// Marks the loads whose data is read just once, in whole sectors, so that it does not push what is
// reused out of L1. A gather is not known to be such a load: its absent rows, for one, are all the
// first. Also marks the accesses of the last loop that reads again what an earlier one did, so that
// they do not push the rest of that out of L1 and L2.
//
//   tile.load %x[%row, ...]     ->     tile.load %x[%row, ...] {sched.streamed}
#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/support/hardware.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

void markLastWalk(sched::LaunchOp launch) {
  const SmallVector<Reread> rereads = rereadsIn(launch);
  if (rereads.empty() || hasLoadedBounds(rereads.back().later))
    return;
  for (const tile::StoreOp store : collect<tile::StoreOp>(rereads.back().later))
    sched::setMark(store, sched::Mark::Streamed);
  // Only a long walk has stages. What all programs share of a short one does well to stay in L1.
  scf::ForOp loop = rereads.back().later;
  for (tile::LoadOp load : loop.getOps<tile::LoadOp>())
    if (load.getStages() && advancesWith(load, loop) && !tile::shapeOf(load).empty())
      sched::setMark(load, sched::Mark::Streamed);
}

} // namespace

#define GEN_PASS_DEF_MARKSTREAMS
#include "passes/passes.h.inc"

struct MarkStreams : impl::MarkStreamsBase<MarkStreams> {
  LogicalResult run(KernelOp kernel) override {
    for (const sched::LaunchOp launch : collect<sched::LaunchOp>(kernel))
      if (collect<sched::DotOp>(launch).empty())
        markLastWalk(launch);
    SmallVector<tile::LoadOp> loads = collect<tile::LoadOp>(kernel);
    llvm::erase_if(loads, [](tile::LoadOp load) { return !isStreamed(load) || isIndexed(load); });
    if (loads.empty())
      return success();
    const Integers integers(kernel);
    for (tile::LoadOp load : loads) {
      const Run run = runOf(load, integers);
      if (run.vector * bytesOf(tile::dtypeOf(load.getType())) == vectorBytes &&
          layout::layoutOf(load).vector(run.axis) == run.vector &&
          !layout::layoutOf(load).hasReplicas())
        sched::setMark(load, sched::Mark::Streamed);
    }
    return success();
  }
};

} // namespace kiln::passes
