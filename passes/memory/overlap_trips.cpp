// In a loop that only accumulates, lets one trip's wgmma dots run while the next one's are issued.
//
//   scf.for iter_args(%acc = zeros) {         %last = scf.for iter_args(%acc = undefined) {
//     %d = sched.dot wgmma plus(%acc)           %d = sched.dot wgmma plus(%acc) if %not_first
//     sched.release %c keep 0          ->       sched.wait pending 1
//     scf.yield %d                              sched.release %c keep 1
//   }                                         }
//                                             sched.wait pending 0 %last
//                                             sched.release %c keep 0
//
// That needs, of every wgmma in the loop:
//  1. it is directly in the body, is not promoted, and does nothing but carry an accumulator round;
//  2. each operand is a buffer from before the loop, or from a channel of two or more stages; so
//     it has no metadata, which is in registers.
#include "passes/analysis/integers.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/support/passes.h"
#include "passes/support/rewriting.h"

#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace kiln::passes {
namespace {

bool outlastsIteration(Value operand, scf::ForOp loop) {
  if (!isa<sched::BufferType>(operand.getType()))
    return false;
  const Value buffer = sched::underlying(operand);
  auto slot = buffer.getDefiningOp<sched::ReceiveOp>();
  return loop.isDefinedOutsideOfLoop(buffer) ||
         (slot && slot.getChannel().getDefiningOp<sched::ChannelOp>().getStages() >= 2);
}

bool onlyAccumulates(sched::DotOp dot, scf::ForOp loop) {
  auto carried = dyn_cast_if_present<BlockArgument>(Value(dot.getAccumulator()));
  return dot->getParentOp() == loop && !dot.getMetadata() && !dot.getPromoted() && carried &&
         carried.getOwner() == loop.getBody() && carried.hasOneUse() && dot->hasOneUse() &&
         &*dot->use_begin() == loop.getTiedLoopYieldedValue(carried) &&
         outlastsIteration(dot.getLhs(), loop) && outlastsIteration(dot.getRhs(), loop);
}

bool isZeros(Value tile) {
  auto broadcast = tile.getDefiningOp<tile::BroadcastOp>();
  return broadcast && (matchPattern(broadcast.getSource(), m_PosZeroFloat()) ||
                       matchPattern(broadcast.getSource(), m_Zero()));
}

/// Puts a loop, and the ops after it up to `last`, in a branch that is taken if it has any trips.
void skipIfEmpty(scf::ForOp loop, sched::WaitOp wait, Operation *last) {
  SmallVector<Value> results(loop.getResults());
  for (auto [result, finished] : llvm::zip(wait.getDots(), wait.getFinished()))
    results[cast<OpResult>(result).getResultNumber()] = finished;
  Writer writer(loop);
  auto branch = writer.make<scf::IfOp>(
      loop.getResultTypes(),
      writer.compare(arith::CmpIPredicate::slt, loop.getLowerBound(), loop.getUpperBound()),
      /*withElseRegion=*/true);
  Block *taken = branch.thenBlock();
  taken->getOperations().splice(taken->end(), loop->getBlock()->getOperations(),
                                loop->getIterator(), std::next(last->getIterator()));
  for (auto [inner, outer] : llvm::zip(results, branch.getResults()))
    inner.replaceAllUsesWith(outer);
  writer.setInsertionPointToEnd(taken);
  writer.make<scf::YieldOp>(results);
  writer.setInsertionPointToEnd(branch.elseBlock());
  writer.make<scf::YieldOp>(loop.getInitArgs());
}

/// The first trip overwrites an accumulator, which saves clearing its registers.
void startWithoutZeros(scf::ForOp loop, sched::DotOp dot) {
  OpOperand *start = loop.getTiedLoopInit(cast<BlockArgument>(dot.getAccumulator()));
  if (!isZeros(start->get()))
    return;
  start->set(Writer(loop).make<sched::UndefinedOp>(dot.getType()));
  dot.getAccumulateMutable().assign(
      Writer(dot).compare(arith::CmpIPredicate::ne, loop.getInductionVar(), loop.getLowerBound()));
}

void waitLate(scf::ForOp loop, ArrayRef<sched::DotOp> dots, const Integers &integers) {
  SmallVector<Value> results;
  llvm::SetVector<Value> channels;
  for (sched::DotOp dot : dots) {
    results.push_back(loop.getTiedLoopResult(cast<BlockArgument>(dot.getAccumulator())));
    for (const Value operand : {Value(dot.getLhs()), Value(dot.getRhs())})
      if (auto slot = sched::underlying(operand).getDefiningOp<sched::ReceiveOp>();
          slot && slot->getParentOp() == loop)
        channels.insert(slot.getChannel());
  }
  Writer inside(loop.getBody()->getTerminator()), after(dots.back());
  inside.setLoc(after.getLoc());
  inside.make<sched::WaitOp>(std::ssize(dots), ValueRange());
  after.setInsertionPointAfter(loop);
  const sched::WaitOp wait = waitFor(after, 0, results);
  Operation *last = wait;
  for (auto release : llvm::to_vector(loop.getOps<sched::ReleaseOp>())) {
    if (!channels.contains(release.getChannel()))
      continue;
    inside.make<sched::ReleaseOp>(release.getChannel(), 1);
    release->moveAfter(last);
    last = release;
  }
  if (integers[loop.getLowerBound()].high >= integers[loop.getUpperBound()].low)
    skipIfEmpty(loop, wait, last);
  for (const sched::DotOp dot : dots)
    startWithoutZeros(loop, dot);
}

} // namespace

LogicalResult overlapTrips(KernelOp kernel, Target) {
  const Integers integers(kernel);
  for (const scf::ForOp loop : collect<scf::ForOp>(kernel)) {
    const SmallVector<sched::DotOp> dots = wgmmasIn(loop);
    if (!dots.empty() &&
        llvm::all_of(dots, [&](sched::DotOp d) { return onlyAccumulates(d, loop); }))
      waitLate(loop, dots, integers);
  }
  return success();
}

} // namespace kiln::passes
