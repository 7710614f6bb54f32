// Lets each block of a cluster finish a part of the sums that they share, so that no block has to
// receive all the parts, nor do all that follows.
//
//   %sum = sched.combine add %part to first           %sum = sched.combine add %part to scattered
//   scf.if %rank == 0 { ... }                   ->    scf.if warp % blocks == %rank { ... }
//
// Each warp must have elements of its own, and need no other warp from there on.
#include "passes/analysis/linear.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// The branch that the first block takes, if it holds every use of these sums. May be null.
scf::IfOp branchOfFirst(ArrayRef<sched::CombineOp> sums) {
  auto branch =
      llvm::dyn_cast<scf::IfOp>(*std::prev(sums.back()->getBlock()->without_terminator().end()));
  auto test = branch ? branch.getCondition().getDefiningOp<arith::CmpIOp>() : nullptr;
  auto program = test ? test.getLhs().getDefiningOp<sched::ProgramOp>() : nullptr;
  if (!program || test.getLhs() != program.getIndices().back() || branch.elseBlock() ||
      test.getPredicate() != arith::CmpIPredicate::eq || !isZeros(test.getRhs()))
    return nullptr;
  return llvm::all_of(sums,
                      [&](sched::CombineOp sum) {
                        return llvm::all_of(sum->getUsers(), [&](Operation *user) {
                          return branch->isAncestor(user);
                        });
                      })
             ? branch
             : nullptr;
}

void scatter(sched::LaunchOp launch) {
  SmallVector<sched::CombineOp> sums = collect<sched::CombineOp>(launch);
  llvm::erase_if(
      sums, [](sched::CombineOp sum) { return sum.getReceivers() != sched::Receivers::First; });
  scf::IfOp branch = sums.empty() ? nullptr : branchOfFirst(sums);
  if (!branch ||
      llvm::any_of(sums,
                   [](sched::CombineOp sum) { return layout::layoutOf(sum).hasReplicas(); }) ||
      llvm::any_of(collect<Operation *>(branch),
                   llvm::IsaPred<sched::BarrierOp, sched::ReadOp, sched::ReleaseOp>))
    return;
  for (sched::CombineOp sum : sums)
    sum.setReceivers(sched::Receivers::Scattered);
  Writer writer(branch);
  const Value owner = writer.make<tile::ModOp>(writer.make<sched::WarpOp>(), launch.getCluster());
  branch.getConditionMutable().assign(writer.compare(
      arith::CmpIPredicate::eq, owner, branch.getCondition().getDefiningOp()->getOperand(0)));
}

} // namespace

#define GEN_PASS_DEF_SCATTERSUMS
#include "passes/passes.h.inc"

struct ScatterSums : impl::ScatterSumsBase<ScatterSums> {
  LogicalResult run(KernelOp kernel) override {
    llvm::for_each(collect<sched::LaunchOp>(kernel), scatter);
    return success();
  }
};

} // namespace kiln::passes
