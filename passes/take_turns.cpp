// Makes the warpgroups of a role issue their dots in turn, so that one does its arithmetic while
// another has the tensor cores.
//
//   scf.for {                        scf.for {
//     sched.dot wgmma ...              sched.take_turn
//     sched.dot wgmma ...      ->      sched.dot wgmma ...;  sched.dot wgmma ...
//     sched.wait pending 1             sched.pass_turn
//                                      sched.wait pending 1
//
// It applies to a loop that issues all its dots, at least two, before it waits for the first, as a
// rotated loop does; and only if nothing among them makes the warpgroups wait for each other.
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "passes/tensor_cores.h"

using namespace mlir;

namespace kiln::passes {
namespace {

bool issuesInOneGo(scf::ForOp loop, ArrayRef<sched::DotOp> dots) {
  if (dots.size() < 2 ||
      llvm::any_of(dots, [&](sched::DotOp dot) { return dot->getParentOp() != loop; }))
    return false;
  for (Operation *op = dots.front(); op != dots.back(); op = op->getNextNode())
    if (isa<sched::WaitOp, sched::BarrierOp, sched::ClearOp>(op) || op->getNumRegions())
      return false;
  // A loop that waits for no result has no arithmetic to hide.
  return llvm::any_of(loop.getOps<sched::WaitOp>(),
                      [](sched::WaitOp wait) { return !wait.getDots().empty(); });
}

} // namespace

LogicalResult takeTurns(KernelOp kernel, Target) {

  for (const scf::ForOp loop : collect<scf::ForOp>(kernel)) {
    const SmallVector<sched::DotOp> dots = wgmmasIn(loop);
    if (!loop->getParentOfType<sched::RoleOp>() ||
        sched::warpsAt(loop) < 2 * sched::warpgroupWarps || !issuesInOneGo(loop, dots))
      continue;
    Writer writer(dots.front());
    writer.make<sched::TakeTurnOp>();
    writer.setInsertionPointAfter(dots.back());
    writer.make<sched::PassTurnOp>();
  }
  return success();
}

} // namespace kiln::passes
