// Keeps each warpgroup some iterations ahead of the next in a loop that only accumulates. One
// warpgroup alone can keep the tensor cores busy, so the first does its epilogue while the second
// catches up, and has started on the next sum by the time the second does its own.
//
//   scf.for %k {                         sched.take_turn
//     sched.dot wgmma ...       ->       scf.for %k {
//   }                                      sched.dot wgmma ...
//                                          scf.if %k == second step { sched.pass_turn }
//                                        }
//                                        scf.if there was no second step { sched.pass_turn }
//
// The slots between the first warpgroup and the last cannot be refilled, so the lead is half of
// the shallowest channel. The loop must be inside another, and do nothing but arithmetic and
// dots on its slots.
#include "passes/analysis/accesses.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;
static bool kx(const char *s) { return getenv("KILN_KX") && strstr(getenv("KILN_KX"), s); }

namespace kiln::passes {
namespace {

/// The iterations by which a warpgroup may lead the next.
int64_t leadIn(scf::ForOp loop) {
  DenseMap<Operation *, int64_t> slots;
  for (sched::ReceiveOp receive : collect<sched::ReceiveOp>(loop)) {
    if (receive->getParentOp() != loop)
      return 0;
    ++slots[receive.getChannel().getDefiningOp()];
  }
  int64_t held = slots.empty() ? 0 : INT64_MAX;
  for (auto [channel, each] : slots)
    held = std::min(held, cast<sched::ChannelOp>(channel).getStagesAttr().getInt() / each);
  const int64_t gaps = sched::warpsAt(loop) / sched::warpgroupWarps - 1;
  return held / 2 / gaps;
}

void stagger(scf::ForOp loop, int64_t lead) {
  using enum arith::CmpIPredicate;
  Writer writer(loop);
  writer.make<sched::TakeTurnOp>();
  const Value start = loop.getLowerBound();
  const Value distance = writer.make<arith::MulIOp>(loop.getStep(), writer.index(lead - 1));
  const Value mark = writer.make<arith::AddIOp>(start, distance);
  auto passIf = [&](Value condition) {
    writer.setInsertionPointToStart(writer.make<scf::IfOp>(condition, false).thenBlock());
    writer.make<sched::PassTurnOp>();
  };
  writer.setInsertionPointToStart(loop.getBody());
  const Value atMark = writer.compare(eq, loop.getInductionVar(), mark);
  writer.setInsertionPoint(loop.getBody()->getTerminator());
  passIf(atMark);
  writer.setInsertionPointAfter(loop);
  const Value stop = writer.make<arith::MaxSIOp>(loop.getUpperBound(), start);
  passIf(writer.compare(ule, writer.make<arith::SubIOp>(stop, start), distance));
}

/// The role's only loop of dots, if its warpgroups can be staggered in that.
scf::ForOp loopToStagger(sched::RoleOp role, const Integers &integers) {
  SmallVector<scf::ForOp> loops = collect<scf::ForOp>(role);
  llvm::erase_if(loops, [](scf::ForOp loop) {
    return llvm::none_of(loop.getResultTypes(), llvm::IsaPred<sched::TokenType>);
  });
  if (loops.size() != 1 || sched::warpsAt(role) < 2 * sched::warpgroupWarps ||
      !collect<sched::TakeTurnOp>(role).empty())
    return nullptr;
  scf::ForOp loop = loops[0];
  auto outer = loop->getParentOfType<LoopLikeOpInterface>();
  // Other ops may hold a barrier.
  auto waitsForNoWarpgroup = [](Operation *op) {
    return isPure(op) ||
           isa<scf::ForOp, sched::ReceiveOp, sched::ReleaseOp, sched::DotOp, sched::WaitOp>(op);
  };
  const bool suits = outer && role->isAncestor(outer) && loop.getStep().getType().isInteger(64) &&
                     integers[loop.getStep()].isModerate() &&
                     llvm::all_of(collect<Operation *>(loop), waitsForNoWarpgroup);
  return suits ? loop : nullptr;
}

} // namespace

#define GEN_PASS_DEF_STAGGERWARPGROUPS
#include "passes/passes.h.inc"

struct StaggerWarpgroups : impl::StaggerWarpgroupsBase<StaggerWarpgroups> {
  LogicalResult run(KernelOp kernel) override {
    if (wgmmasIn(kernel).empty() || kx("nostagger"))
      return success();
    const Integers integers(kernel);
    for (const sched::RoleOp role : collect<sched::RoleOp>(kernel))
      if (const scf::ForOp loop = loopToStagger(role, integers))
        if (const int64_t lead = leadIn(loop); lead > 0)
          stagger(loop, lead);
    return success();
  }
};

} // namespace kiln::passes
