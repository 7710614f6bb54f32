// Rotates a loop in which one dot's result passes through arithmetic into another, so that the
// tensor cores work on the second dot of one iteration during the arithmetic of the next.
//
//   for j:                              s = dot(q, k[0]);  p = f(s)
//     s = dot(q, k[j])                  for j from 1:
//     p = f(s)                  ->        s = dot(q, k[j])
//     acc = dot(p, v[j], acc)             acc = dot(p, v[j - 1], acc)      the tail, one trip late
//                                         p = f(s)
//                                       acc = dot(p, v[last], acc)
//
// The tail is the wgmma dots whose results are only carried round, with the channel steps that
// feed them. Rotation needs that
//  1. all wgmma dots are directly in the body, none is promoted, and some are in the tail and some
//  are not;
//  2. the tail's buffers come from before the loop, or from slots that nothing else reads;
//  3. what the rest computes from the tail's earlier results has no effects, and feeds no dot
//     but the tail, so that it can wait until the end of the body;
//  4. the results and register operands of all the dots fit in registers at once.

#include "passes/analysis/tensor_cores.h"
#include "passes/support/hardware.h"
#include "passes/support/passes.h"
#include "passes/support/rewriting.h"

#include <mlir/IR/IRMapping.h>

using namespace mlir;

namespace kiln::passes {
namespace {

/// For addresses, counters, and the rows' running values.
constexpr int64_t spareRegisters = 32;

class Rotation {
public:
  explicit Rotation(scf::ForOp loop)
      : loop(loop), body(loop.getBody()), yield(body->getTerminator()) {}

  bool isPossible() {
    int64_t registers = spareRegisters;
    for (sched::DotOp dot : wgmmasIn(loop)) {
      if (dot->getBlock() != body || dot.getPromoted())
        return false;
      registers += registersOf(dot) + registersOf(dot.getLhs());
      if (!dot->hasOneUse() || *dot->user_begin() != yield)
        lastLeading = dot;
      else if (!addToTail(dot))
        return false;
    }
    return lastLeading && !tail.empty() && tailIsClosed() && findLateOps() &&
           registers <= consumerRegisters(sched::warpsAt(loop) / sched::warpgroupWarps);
  }

  void apply() {
    findCarried();
    Writer writer(loop);
    const Value runs =
        writer.compare(arith::CmpIPredicate::slt, loop.getLowerBound(), loop.getUpperBound());
    auto branch = writer.make<scf::IfOp>(loop.getResultTypes(), runs, /*withElseRegion=*/true);
    // The slots that the whole loop read are free before the last tail, unless that reads them too.
    SmallVector<Operation *> releases;
    for (Operation *next = loop->getNextNode(); isa_and_present<sched::ReleaseOp>(next);
         next = next->getNextNode())
      if (!tailChannels.contains(next->getOperand(0)))
        releases.push_back(next);
    auto release = [&] {
      for (Operation *op : releases)
        writer.clone(*op);
    };

    writer.setInsertionPointToStart(branch.thenBlock());
    IRMapping first;
    first.map(loop.getInductionVar(), loop.getLowerBound());
    first.map(loop.getRegionIterArgs(), loop.getInitArgs());
    // guard-trips has made sure that the first trip is not skipped.
    cloneIf(writer, first,
            [&](Operation *op) { return !tail.contains(op) && !isa<sched::GuardOp>(op); });
    scf::ForOp rotated = buildSteadyState(writer, stateOf(first));
    release();
    writer.make<scf::YieldOp>(finishIteration(writer, rotated.getResults()));

    writer.setInsertionPointToStart(branch.elseBlock());
    release();
    writer.make<scf::YieldOp>(loop.getInitArgs());
    for (Operation *op : releases)
      op->erase();
    replace(loop, branch.getResults());
  }

private:
  bool addToTail(sched::DotOp dot) {
    tail.insert(dot);
    for (Value operand : {Value(dot.getLhs()), Value(dot.getRhs())}) {
      if (!isa<sched::BufferType>(operand.getType()))
        continue;
      for (; operand.getDefiningOp<sched::ViewOp>();
           operand = operand.getDefiningOp()->getOperand(0))
        if (operand.getParentBlock() == body)
          tail.insert(operand.getDefiningOp());
      auto slot = operand.getDefiningOp<sched::ReceiveOp>();
      if (slot)
        tailChannels.insert(slot.getChannel());
      if (operand.getParentBlock() != body)
        continue;
      if (!slot)
        return false;
      for (Operation *step : slot.getChannel().getUsers()) {
        tail.insert(step);
        for (Operation *user : step->getUsers()) {
          if (isa<sched::CopyOp, sched::CopyTileOp, sched::ClearOp>(user))
            tail.insert(user);
          if (auto copy = dyn_cast<sched::CopyTileOp>(user))
            tail.insert(copy.getTile().getDefiningOp());
        }
      }
    }
    return true;
  }

  bool tailIsClosed() const {
    return llvm::all_of(tail, [&](Operation *op) {
      return llvm::all_of(op->getUsers(),
                          [&](Operation *user) { return user == yield || tail.contains(user); });
    });
  }

  /// What must follow the wait for the tail: the users of its results, and whatever overwrites the
  /// registers that it is reading.
  bool findLateOps() {
    SmallVector<Value> pending;
    for (auto [carried, next] : llvm::zip(loop.getRegionIterArgs(), yield->getOperands()))
      if (tail.contains(next.getDefiningOp()))
        pending.push_back(carried);
    while (!pending.empty()) {
      for (Operation *user : pending.pop_back_val().getUsers()) {
        user = body->findAncestorOpInBlock(*user);
        if (user != yield && !tail.contains(user) && late.insert(user).second)
          llvm::append_range(pending, user->getResults());
      }
    }
    for (sched::DotOp dot : body->getOps<sched::DotOp>())
      if (auto cast = dot.getLhs().getDefiningOp<tile::CastOp>();
          cast && tail.contains(dot) && cast->hasOneUse() && cast->getBlock() == body)
        late.insert(cast);
    return llvm::all_of(late, [](Operation *op) { return isMemoryEffectFree(op); });
  }

  /// The state between iterations is what the tail takes from the rest, and what the rest yields.
  void findCarried() {
    for (Operation &op : *body)
      if (tail.contains(&op) || &op == yield)
        for (Value operand : op.getOperands())
          if (operand.getParentBlock() == body && !tail.contains(operand.getDefiningOp()))
            carried.insert(operand);
  }

  SmallVector<Value> stateOf(const IRMapping &values) const {
    return llvm::map_to_vector(carried, [&](Value value) { return values.lookup(value); });
  }

  void cloneIf(Writer &writer, IRMapping &values, function_ref<bool(Operation *)> wanted) const {
    for (Operation &op : body->without_terminator())
      if (wanted(&op))
        writer.clone(op, values);
  }

  /// What an iteration yields, once its ops have been cloned.
  SmallVector<Value> yielded(const IRMapping &values) const {
    return llvm::map_to_vector(yield->getOperands(),
                               [&](Value value) { return values.lookupOrDefault(value); });
  }

  SmallVector<Value> finishIteration(Writer &writer, ValueRange state) const {
    IRMapping values;
    values.map(carried, state);
    cloneIf(writer, values, [&](Operation *op) { return tail.contains(op); });
    return yielded(values);
  }

  scf::ForOp buildSteadyState(Writer &writer, ValueRange state) const {
    scf::ForOp old = loop;
    auto rotated =
        writer.make<scf::ForOp>(writer.make<arith::AddIOp>(old.getLowerBound(), old.getStep()),
                                old.getUpperBound(), old.getStep(), state);
    const OpBuilder::InsertionGuard guard(writer);
    writer.setInsertionPointToStart(rotated.getBody());
    IRMapping previous, current;
    previous.map(carried, rotated.getRegionIterArgs());
    current.map(old.getInductionVar(), rotated.getInductionVar());
    current.map(old.getRegionIterArgs(), yielded(previous));

    Operation *split = lastLeading;
    while (isa<sched::ReleaseOp>(split->getNextNode()))
      split = split->getNextNode();
    auto isEarly = [&](Operation *op) { return !tail.contains(op) && !late.contains(op); };
    cloneIf(writer, current,
            [&](Operation *op) { return isEarly(op) && !split->isBeforeInBlock(op); });
    current.map(old.getRegionIterArgs(), finishIteration(writer, rotated.getRegionIterArgs()));
    cloneIf(writer, current,
            [&](Operation *op) { return isEarly(op) && split->isBeforeInBlock(op); });
    cloneIf(writer, current, [&](Operation *op) { return late.contains(op); });
    writer.make<scf::YieldOp>(stateOf(current));
    return rotated;
  }

  scf::ForOp loop;
  Block *body;
  Operation *yield;
  Operation *lastLeading = nullptr;
  DenseSet<Operation *> tail, late;
  DenseSet<Value> tailChannels;
  llvm::SetVector<Value> carried;
};

} // namespace

LogicalResult rotateLoops(KernelOp kernel, Target) {
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) { loops.push_back(loop); });
  for (const scf::ForOp loop : loops)
    if (Rotation rotation(loop); rotation.isPossible())
      rotation.apply();
  return success();
}

} // namespace kiln::passes
