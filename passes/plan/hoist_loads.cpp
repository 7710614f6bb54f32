// Issues what a program loads after its dots, such as a residual or a bias, before their loop, so
// that the tensor cores do not stand idle while it comes.
//
//   %acc = scf.for { sched.dot }             %r = tile.load %residual
//   %r = tile.load %residual         ->      %acc = scf.for { sched.dot }
//
// The load's position must not depend on the loop, nothing in between may write its tensor, and the
// registers must hold its tile all through the loop. Where another team or block has the tensor
// cores meanwhile, or most blocks never get to the load, it stays.
#include "passes/analysis/accesses.h"
#include "passes/analysis/registers.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/support/hardware.h"
#include "passes/support/pass.h"

#include <mlir/Transforms/RegionUtils.h>

using namespace mlir;

namespace kiln::passes {
namespace {

/// The loads that follow a loop, and could as well come before it.
SmallVector<tile::LoadOp> loadsAfter(scf::ForOp loop) {
  SmallVector<tile::LoadOp> loads;
  DenseSet<Value> written = writtenIn(loop);
  for (Operation *op = loop->getNextNode(); op && !isa<LoopLikeOpInterface, tile::AtomicOp>(op);
       op = op->getNextNode()) {
    written.insert_range(writtenIn(op));
    if (auto load = dyn_cast<tile::LoadOp>(op);
        load && !written.contains(load.getMemory()) &&
        llvm::none_of(load->getUsers(), llvm::IsaPred<sched::WriteOp, sched::RelayOp>))
      loads.push_back(load);
  }
  return loads;
}

void hoistOver(scf::ForOp loop, const Registers &registers) {
  SmallVector<tile::LoadOp> loads = loadsAfter(loop);
  // The loads that stay are all started at once, so the largest is the one to leave behind.
  llvm::sort(loads, [&](tile::LoadOp a, tile::LoadOp b) {
    return registers.of(a) != registers.of(b) ? registers.of(a) < registers.of(b)
                                              : a->isBeforeInBlock(b);
  });
  int64_t spare = registerLimit(loop) - registers.neededIn(loop) - schedulingSlack;
  for (tile::LoadOp load : loads)
    if (IRRewriter rewriter(loop);
        registers.of(load) <= spare &&
        succeeded(moveValueDefinitions(rewriter, load->getOperands(), loop))) {
      load->moveBefore(loop);
      spare -= registers.of(load);
    }
}

} // namespace

#define GEN_PASS_DEF_HOISTLOADS
#include "passes/passes.h.inc"

struct HoistLoads : impl::HoistLoadsBase<HoistLoads> {
  LogicalResult run(KernelOp kernel) override {
    for (tile::GridOp grid : collect<tile::GridOp>(kernel)) {
      SmallVector<scf::ForOp> loops = collect<scf::ForOp>(grid);
      // A loop whose dots feed each other needs its registers for pipelining.
      llvm::erase_if(loops, [](scf::ForOp loop) {
        return loopDepth(loop) > 1 || wgmmasIn(loop).empty() || chainsDots(loop);
      });
      if (!loops.empty() && !grid.getTeams() && !grid.getTogether())
        hoistOver(loops.back(), Registers(grid));
    }
    return success();
  }
};

} // namespace kiln::passes
