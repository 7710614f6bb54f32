// Lets two teams of warps take a block's programs in turn, from the same channels. One has the
// tensor cores for the whole of its loops, while the other finishes its last program.
//
//   scf.for %p = %block step %count {         scf.for %p = %block + team * %count step 2 * %count {
//     scf.for %k { sched.receive ... }   ->     sched.take_turn
//     tile.store ...                            scf.for %k { sched.receive ... }
//   }                                           sched.pass_turn
//                                               tile.store ...
//
// The producer is unchanged: it fills the slots program by program, and a team starts at the slot
// where the other stopped.
#include "passes/analysis/accesses.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

void pair(scf::ForOp programs, int64_t teams) {
  Writer writer(programs);
  const Value step = programs.getStep();
  programs.setLowerBound(writer.make<arith::AddIOp>(
      programs.getLowerBound(), writer.make<arith::MulIOp>(writer.make<sched::TeamOp>(), step)));
  programs.setStep(writer.make<arith::MulIOp>(step, writer.index(teams)));
  const SmallVector<sched::ReceiveOp> receives = collect<sched::ReceiveOp>(programs);
  if (receives.empty())
    return;
  writer.setInsertionPoint(programs.getBody()->findAncestorOpInBlock(*receives.front()));
  writer.make<sched::TakeTurnOp>();
  writer.setInsertionPointAfter(programs.getBody()->findAncestorOpInBlock(*receives.back()));
  writer.make<sched::PassTurnOp>();
}

} // namespace

#define GEN_PASS_DEF_PAIRPROGRAMS
#include "passes/passes.h.inc"

struct PairPrograms : impl::PairProgramsBase<PairPrograms> {
  LogicalResult run(KernelOp kernel) override {
    for (sched::LaunchOp launch : collect<sched::LaunchOp>(kernel)) {
      auto roles = launch.getOps<sched::RoleOp>();
      if (launch.getTeams() == 1 || !collect<sched::TeamOp>(launch).empty())
        continue;
      if (roles.empty()) {
        launch.setTeams(1);
        continue;
      }
      for (const scf::ForOp loop : llvm::to_vector((*roles.begin()).getOps<scf::ForOp>()))
        pair(loop, static_cast<int64_t>(launch.getTeams()));
    }
    return success();
  }
};

} // namespace kiln::passes
