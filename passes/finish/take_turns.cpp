// Makes the warpgroups of a role issue their dots in turn, so that one does its arithmetic while
// another has the tensor cores.
//
//   scf.for {                        scf.for {
//     sched.dot wgmma ...              sched.take_turn
//     sched.dot wgmma ...      ->      sched.dot wgmma ...;  sched.dot wgmma ...
//     sched.wait pending 1             sched.pass_turn
//                                      sched.wait pending 1
//
// Each run of dots between two waits is a turn. It applies to a loop that waits for results, and
// so has arithmetic to hide, unless something in it makes the warpgroups wait for each other
// anyway. Taking a turn costs more than it gains where there is as little arithmetic as adding up
// partial sums, or where stagger-operands has already put it beside the dot.
#include "passes/analysis/tensor_cores.h"
#include "passes/support/passes.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// The first and last of dots that are issued in one go.
using Turn = std::pair<Operation *, Operation *>;

SmallVector<Turn> turnsOf(ArrayRef<sched::DotOp> dots) {
  SmallVector<Turn> turns;
  for (Operation *dot : dots) {
    Operation *before = dot->getPrevNode();
    while (before && !before->getNumRegions() &&
           !isa<sched::DotOp, sched::WaitOp, sched::BarrierOp, sched::ClearOp>(before))
      before = before->getPrevNode();
    if (!turns.empty() && turns.back().second == before)
      turns.back().second = dot;
    else
      turns.emplace_back(dot, dot);
  }
  return turns;
}

/// Whether a result goes nowhere but through a few elementwise ops to the next trip.
bool isOnlyAdded(Value result, int64_t ops = 2) {
  if (!result.hasOneUse())
    return false;
  OpOperand &use = *result.use_begin();
  Operation *user = use.getOwner();
  if (auto wait = dyn_cast<sched::WaitOp>(user))
    return isOnlyAdded(wait.getResult(use.getOperandNumber()), ops);
  return isa<scf::YieldOp>(user) || (ops > 0 && user->hasTrait<OpTrait::Elementwise>() &&
                                     isOnlyAdded(user->getResult(0), ops - 1));
}

bool hasArithmeticToHide(sched::DotOp dot) {
  return dot.getPieces() == 1 &&
         (isa<RankedTensorType>(dot.getLhs().getType()) || !isOnlyAdded(dot));
}

bool gainsFromTurns(scf::ForOp loop, ArrayRef<sched::DotOp> dots) {
  return loop->getParentOfType<sched::RoleOp>() &&
         sched::warpsAt(loop) >= 2 * sched::warpgroupWarps &&
         llvm::all_of(dots, [&](sched::DotOp dot) { return dot->getParentOp() == loop; }) &&
         llvm::any_of(dots, hasArithmeticToHide) && loop.getOps<sched::BarrierOp>().empty() &&
         llvm::any_of(loop.getOps<sched::WaitOp>(),
                      [](sched::WaitOp wait) { return !wait.getDots().empty(); });
}

} // namespace

LogicalResult takeTurns(KernelOp kernel, Target) {
  for (const scf::ForOp loop : collect<scf::ForOp>(kernel)) {
    const SmallVector<sched::DotOp> dots = wgmmasIn(loop);
    if (dots.empty() || !gainsFromTurns(loop, dots))
      continue;
    for (auto [first, last] : turnsOf(dots)) {
      Writer writer(first);
      writer.make<sched::TakeTurnOp>();
      writer.setInsertionPointAfter(last);
      writer.make<sched::PassTurnOp>();
    }
  }
  return success();
}

} // namespace kiln::passes
