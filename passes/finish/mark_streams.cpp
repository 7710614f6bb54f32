// Marks the loads whose data is read just once, in whole sectors, so that it does not push what is
// reused out of L1.
//
//   tile.load %x[%row, ...]     ->     tile.load %x[%row, ...] {sched.streamed}
#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/support/hardware.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {

#define GEN_PASS_DEF_MARKSTREAMS
#include "passes/passes.h.inc"

struct MarkStreams : impl::MarkStreamsBase<MarkStreams> {
  LogicalResult run(KernelOp kernel) override {
    SmallVector<tile::LoadOp> loads = collect<tile::LoadOp>(kernel);
    llvm::erase_if(loads, [](tile::LoadOp load) { return !isStreamed(load); });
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
