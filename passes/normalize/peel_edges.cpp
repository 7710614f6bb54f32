// Runs a loop's whole tiles without the mask for its ragged edge, where arithmetic on all pairs of
// loaded elements makes that mask a large part of the work, and keeps products from their sums.
//
//   for j = 0 to N step 64:                       for j = 0 to N - 63 step 64:
//     sum(select(j + iota < N, f(j), 0))    ->      sum(f(j))
//                                                 the loop as it was, for what is left
//
// The stop must not change during the loop. Beside dots, guard-masks skips such a mask instead.
#include "passes/analysis/integers.h"
#include "passes/normalize/tidy.h"
#include "passes/schedule/loop_schedule.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// The stop in `iv + iota < stop`, if that is what a comparison is. May be null.
Value stopIn(arith::CmpIOp test, scf::ForOp loop) {
  auto positions = test.getLhs().getDefiningOp<arith::AddIOp>();
  const Value stop = repeatedBy(test.getRhs());
  return test.getPredicate() == arith::CmpIPredicate::slt && positions && stop &&
                 tile::shapeOf(stop).empty() && loop.isDefinedOutsideOfLoop(stop) &&
                 repeatedBy(positions.getLhs()) == loop.getInductionVar() &&
                 positions.getRhs().getDefiningOp<tile::IotaOp>()
             ? stop
             : Value();
}

/// The test for the edge that is spread over a tile far larger than any that the loop loads.
arith::CmpIOp costlyEdgeOf(scf::ForOp loop) {
  constexpr int64_t usesOfEachElement = 16;
  int64_t loaded = 0;
  for (Operation &op : *loop.getBody()) {
    if (op.getNumRegions() || isa<tile::DotOp>(op))
      return {};
    if (isa<tile::LoadOp>(op))
      loaded = std::max(loaded, elementsOf(op.getResult(0)));
  }
  for (tile::BroadcastOp mask : loop.getOps<tile::BroadcastOp>())
    if (auto test = mask.getSource().getDefiningOp<arith::CmpIOp>();
        test && loaded > 0 && elementsOf(mask) >= usesOfEachElement * loaded && stopIn(test, loop))
      return test;
  return {};
}

void peel(scf::ForOp loop, arith::CmpIOp test) {
  Writer writer(loop);
  const Value start = loop.getLowerBound(), step = loop.getStep();
  const Value end = writer.make<arith::MinSIOp>(
      loop.getUpperBound(),
      writer.make<arith::SubIOp>(stopIn(test, loop), writer.index(elementsOf(test) - 1)));
  const Value steps = countSteps(writer, start, end, step, /*moderate=*/true);
  loop.setLowerBound(writer.make<arith::AddIOp>(start, writer.make<arith::MulIOp>(steps, step)));
  IRMapping copies;
  auto whole = cast<scf::ForOp>(writer.clone(*loop, copies));
  whole.setLowerBound(start);
  whole.setUpperBound(end);
  loop.getInitArgsMutable().assign(whole.getResults());
  Operation *always = copies.lookup(test.getResult()).getDefiningOp();
  replace(always, Writer(always).constant(test.getType(), 1));
}

} // namespace

#define GEN_PASS_DEF_PEELEDGES
#include "passes/passes.h.inc"

struct PeelEdges : impl::PeelEdgesBase<PeelEdges> {
  LogicalResult run(KernelOp kernel) override {
    SmallVector<scf::ForOp> loops =
        llvm::filter_to_vector(collect<scf::ForOp>(kernel), costlyEdgeOf);
    if (loops.empty())
      return success();
    const Integers integers(kernel);
    llvm::erase_if(loops, [&](scf::ForOp loop) {
      const bool isModerate =
          canUnroll(loop, integers) && integers[stopIn(costlyEdgeOf(loop), loop)].isModerate();
      return ruledOut(loop, "iterations without the mask for its edge",
                      isModerate ? nullptr : "its bounds may be huge");
    });
    for (const scf::ForOp loop : loops)
      peel(loop, costlyEdgeOf(loop));
    tidy(kernel);
    return success();
  }
};

} // namespace kiln::passes
