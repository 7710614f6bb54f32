// Turns each guard back into a branch, and lets its loop go straight to the next iteration that has
// work. While one iteration runs, the lanes of each warp try the guard on the next 32.
//
//   scf.for %j {                            scf.for %j iter_args(%set = tile.load %mask[%start]) {
//     %set = tile.load %mask[%j]              %ahead = tile.load %mask[%j + 1 + sched.lane]
//     sched.guard %set                ->      scf.if %set { ...dots... }
//     ...dots...                              scf.yield (sched.skip %ahead)
//
// Looking ahead needs
//  1. a condition that follows from the loop's variable by arithmetic and loads, of tensors that
//     the launch does not write;
//  2. whole warps, and a variable that stays within 32 bits when it overshoots.
#include "passes/analysis/accesses.h"
#include "passes/analysis/slice.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

#include <mlir/IR/IRMapping.h>

using namespace mlir;
using enum mlir::arith::CmpIPredicate;

namespace kiln::passes {
namespace {

scf::IfOp makeBranch(sched::GuardOp guard) {
  scf::ForOp loop = guard.getParentOp();
  Writer writer(guard);
  auto branch = writer.make<scf::IfOp>(loop.getResultTypes(), guard.getCondition(),
                                       /*addThenBlock=*/true, /*addElseBlock=*/true);
  branch.thenBlock()->getOperations().splice(
      branch.thenBlock()->end(), loop.getBody()->getOperations(), std::next(guard->getIterator()),
      loop.getBody()->end());
  writer.make<scf::YieldOp>(branch.getResults());
  writer.setInsertionPointToStart(branch.elseBlock());
  writer.make<scf::YieldOp>(loop.getRegionIterArgs());
  guard.erase();
  return branch;
}

/// The ops that work out a guard's condition, if lanes can do that for other iterations.
std::optional<SmallVector<Operation *>> testOf(sched::GuardOp guard,
                                               const DenseSet<Value> &written) {
  scf::ForOp loop = guard.getParentOp();
  Slice slice(loop);
  slice.add(Value(guard.getCondition()));
  if (llvm::any_of(loop.getRegionIterArgs(), [&](Value value) { return slice.contains(value); }))
    return std::nullopt;
  SmallVector<Operation *> test;
  for (Operation &op : *loop.getBody()) {
    if (!slice.contains(&op))
      continue;
    auto load = dyn_cast<tile::LoadOp>(op);
    if (op.getNumRegions() || (load && written.contains(load.getMemory())))
      return std::nullopt;
    test.push_back(&op);
  }
  return test;
}

bool mayOvershoot(scf::ForOp loop, const Integers &integers) {
  const Bounds stop = integers[loop.getUpperBound()], step = integers[loop.getStep()];
  return integers[loop.getLowerBound()].fitsInt32() && stop.fitsInt32() && step.fitsInt32() &&
         stop.high + layout::warpSize * step.high <= INT32_MAX;
}

void skipIterations(sched::GuardOp guard, ArrayRef<Operation *> test) {
  scf::ForOp loop = guard.getParentOp();
  const Value condition = guard.getCondition(), stop = loop.getUpperBound();
  auto testAt = [&](Writer &writer, Value iteration) {
    IRMapping values;
    values.map(loop.getInductionVar(), iteration);
    for (Operation *op : test)
      writer.clone(*op, values);
    return values.lookupOrDefault(condition);
  };

  // No iteration is loaded that does not run: its elements may never have been written.
  Writer writer(loop);
  auto first = writer.make<scf::IfOp>(condition.getType(), runsAtAll(loop, writer),
                                      /*withElseRegion=*/true);
  writer.setInsertionPointToStart(first.thenBlock());
  writer.make<scf::YieldOp>(testAt(writer, loop.getLowerBound()));
  writer.setInsertionPointToStart(first.elseBlock());
  writer.make<scf::YieldOp>(writer.constant(condition.getType(), 0));

  writer.setInsertionPoint(guard);
  const Value present = loop.getInductionVar();
  const Value distance = writer.make<arith::AddIOp>(writer.make<sched::LaneOp>(), writer.index(1));
  const Value ahead =
      writer.make<arith::AddIOp>(present, writer.make<arith::MulIOp>(distance, loop.getStep()));
  const Value runs = writer.compare(slt, ahead, stop);
  const Value works = testAt(writer, writer.select(runs, ahead, present));

  scf::IfOp branch = makeBranch(guard);
  writer.setInsertionPointAfter(branch);
  const Value found =
      writer.make<sched::SkipOp>(writer.make<arith::AndIOp>(runs, works)).getFound();
  IRRewriter rewriter(writer);
  std::ignore = loop.replaceWithAdditionalYields(
      rewriter, first.getResults(), /*replaceInitOperandUsesInLoop=*/false,
      [&](OpBuilder &, Location, ArrayRef<BlockArgument> carried) {
        branch.getConditionMutable().assign(carried[0]);
        return SmallVector<Value>{found};
      });
  for (Operation *op : llvm::reverse(test))
    if (op->use_empty())
      op->erase();
}

} // namespace

#define GEN_PASS_DEF_LOWERGUARDS
#include "passes/passes.h.inc"

struct LowerGuards : impl::LowerGuardsBase<LowerGuards> {
  LogicalResult run(KernelOp kernel) override {
    const SmallVector<sched::GuardOp> guards = collect<sched::GuardOp>(kernel);
    if (guards.empty())
      return success();
    // Asked before any loop is replaced, as one loop's results may be the bounds of another.
    const Integers integers(kernel);
    const auto fitting = llvm::map_to_vector(
        guards, [&](sched::GuardOp guard) { return mayOvershoot(guard.getParentOp(), integers); });
    for (const size_t i : llvm::seq(guards.size())) {
      sched::GuardOp guard = guards[i];
      auto role = guard->getParentOfType<sched::RoleOp>();
      const auto test = testOf(guard, writtenIn(guard->getParentOfType<sched::LaunchOp>()));
      const Obstacle obstacle =
          !test ? "its test depends on the iteration before, a branch, or a tensor that is written"
          : fitting[i] ? nullptr
                       : "its bounds may not fit in 32 bits";
      if (!(role && role.getSingle()) &&
          !ruledOut(guard.getParentOp(), "jump over idle iterations", obstacle))
        skipIterations(guard, *test);
      else
        makeBranch(guard);
    }
    return success();
  }
};

} // namespace kiln::passes
