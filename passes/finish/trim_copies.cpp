// Spares TMA the rows of a tile that lie past the end of its tensor. It fills those with zeros,
// which on an H100 takes it nearly three times as long as to load them.
//
//   scf.for %k {                                 scf.for %k {
//     sched.copy %map[%m, %k] to %a       ->       sched.copy %map[%m, %k] to %a edge %short again
//     %lapped
//
// Where a loop copies the same rows in each iteration, every slot has their zeros after one lap of
// its ring, and later copies can leave them. The loop must take exactly one slot in each iteration.
#include "passes/analysis/accesses.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

void trim(sched::CopyOp copy, const Integers &integers) {
  auto loop = dyn_cast<scf::ForOp>(copy->getParentOp());
  auto map = copy.getMap().getDefiningOp<sched::TensorMapOp>();
  auto slot = copy.getBuffer().getDefiningOp<sched::AcquireOp>();
  const int64_t axis = map.getRowAxisAttr().getInt();
  if (!loop || isProgramLoop(loop) || slot->getParentOp() != loop || copy.getEdge() ||
      copy.getFirstRow() || axis < 0 || !map.getFolds().empty() || !map.getSteps().empty() ||
      !isInvariant(copy.getCorner()[axis], loop) || !integers[loop.getStep()].fitsInt32() ||
      llvm::any_of(
          slot.getChannel().getUsers(),
          [&](Operation *user) { return user != slot && loop->isAncestor(user); }) ||
      !collect<sched::SkipOp>(loop).empty())
    return;
  const Bounds extent = integers[tile::extentsOf(map.getMemory())[axis]];
  if (extent.low == extent.high && extent.low % copy.getBuffer().getType().getRows() == 0)
    return;
  auto edge = cast<sched::TensorMapOp>(Writer(map).clone(*map));
  edge.setEdge(true);
  Writer writer(copy);
  const int64_t stages =
      slot.getChannel().getDefiningOp<sched::ChannelOp>().getStagesAttr().getInt();
  copy.getEdgeMutable().assign(edge);
  copy.getAgainMutable().assign(
      writer.compare(arith::CmpIPredicate::uge,
                     writer.make<arith::SubIOp>(loop.getInductionVar(), loop.getLowerBound()),
                     writer.make<arith::MulIOp>(
                         loop.getStep(), writer.constant(loop.getStep().getType(), stages))));
}

} // namespace

#define GEN_PASS_DEF_TRIMCOPIES
#include "passes/passes.h.inc"

struct TrimCopies : impl::TrimCopiesBase<TrimCopies> {
  LogicalResult run(KernelOp kernel) override {
    const SmallVector<sched::CopyOp> copies = collect<sched::CopyOp>(kernel);
    if (copies.empty())
      return success();
    const Integers integers(kernel);
    for (const sched::CopyOp copy : copies)
      trim(copy, integers);
    return success();
  }
};

} // namespace kiln::passes
