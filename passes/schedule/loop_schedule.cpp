#include "passes/schedule/loop_schedule.h"

#include "passes/support/loops.h"

using namespace mlir;

namespace kiln::passes {
namespace {

class Expander {
public:
  explicit Expander(const LoopSchedule &schedule)
      : schedule(schedule), loop(schedule.loop), body(loop.getBody()), writer(loop) {
    if (schedule.speculative)
      state.insert_range(loop.getRegionIterArgs());
    for (Operation &op : *body)
      if (isSecond(&op) || op.hasTrait<OpTrait::IsTerminator>())
        op.walk([&](Operation *user) {
          llvm::for_each(user->getOperands(), [&](Value v) { keep(v); });
        });
  }

  scf::IfOp run() {
    auto branch = writer.make<scf::IfOp>(loop.getResultTypes(), runsAtAll(loop, writer),
                                         /*addThenBlock=*/true, /*addElseBlock=*/true);
    writer.setInsertionPointToStart(branch.thenBlock());
    IRMapping first;
    first.map(loop.getInductionVar(), loop.getLowerBound());
    first.map(loop.getRegionIterArgs(), loop.getInitArgs());
    // A loop with a guard starts at an iteration that passes it.
    for (Operation &op : body->without_terminator())
      if (!isSecond(&op) && !isa<sched::GuardOp>(op))
        writer.clone(op, first);

    IRMapping last;
    last.map(state, buildSteadyState(stateIn(first)).getResults());
    leave([&] {
      if (schedule.speculative)
        return valuesIn(last, loop.getRegionIterArgs());
      for (Operation &op : *body)
        if (isSecond(&op))
          writer.clone(op, last);
      return valuesIn(last, loop.getYieldedValues());
    });
    writer.setInsertionPointToStart(branch.elseBlock());
    leave([&] { return SmallVector<Value>(loop.getInitArgs()); });
    return branch;
  }

private:
  bool isSecond(Operation *op) const { return schedule.second.contains(op); }

  /// The state between iterations is what the second stage and the yield take from the first.
  void keep(Value value) {
    if (value.getParentBlock() == body && !isSecond(value.getDefiningOp()) &&
        !(schedule.speculative && value == loop.getInductionVar()))
      state.insert(value);
  }

  template <class Range>
  static SmallVector<Value> valuesIn(const IRMapping &copies, const Range &values) {
    return llvm::map_to_vector(values, [&](Value value) { return copies.lookupOrDefault(value); });
  }
  SmallVector<Value> stateIn(const IRMapping &copies) const { return valuesIn(copies, state); }

  void leave(function_ref<SmallVector<Value>()> results) {
    for (Operation *op : schedule.beforeEpilogue)
      writer.clone(*op);
    writer.make<scf::YieldOp>(results());
  }

  scf::ForOp buildSteadyState(ValueRange initial) {
    const Value start = schedule.speculative
                            ? loop.getLowerBound()
                            : writer.make<arith::AddIOp>(loop.getLowerBound(), loop.getStep());
    auto steady = writer.make<scf::ForOp>(start, loop.getUpperBound(), loop.getStep(), initial);
    const OpBuilder::InsertionGuard guard(writer);
    steady.getBody()->clear();
    writer.setInsertionPointToStart(steady.getBody());

    IRMapping older, newer;
    older.map(state, steady.getRegionIterArgs());
    Value index = steady.getInductionVar(), exists;
    if (schedule.speculative) {
      older.map(loop.getInductionVar(), index);
      exists = writer.compare(arith::CmpIPredicate::ult, loop.getStep(),
                              writer.make<arith::SubIOp>(loop.getUpperBound(), index));
      index = writer.select(exists, writer.make<arith::AddIOp>(index, loop.getStep()), index);
    }
    newer.map(loop.getInductionVar(), index);
    auto carryRound = [&] {
      newer.map(loop.getRegionIterArgs(), valuesIn(older, loop.getYieldedValues()));
    };
    carryRound();
    for (Operation *op : schedule.order) {
      Operation *copy = writer.clone(*op, isSecond(op) ? older : newer);
      if (isSecond(op) && llvm::is_contained(op->getUsers(), body->getTerminator()))
        carryRound();
      if (auto load = dyn_cast<tile::LoadOp>(copy); load && exists && !isSecond(op))
        skipUnless(exists, load);
    }
    writer.make<scf::YieldOp>(stateIn(newer));
    return steady;
  }

  /// Saves the traffic of loading a tile for an iteration that does not exist.
  static void skipUnless(Value condition, tile::LoadOp load) {
    if (!load.getMask() && !tile::shapeOf(load).empty())
      load.getMaskMutable().assign(Writer(load).make<tile::BroadcastOp>(
          withElement(load.getType(), condition.getType()), condition, ArrayRef<int64_t>()));
  }

  const LoopSchedule &schedule;
  scf::ForOp loop;
  Block *body;
  Writer writer;
  llvm::SetVector<Value> state;
};

} // namespace

scf::IfOp expand(const LoopSchedule &schedule) { return Expander(schedule).run(); }

void commit(const LoopSchedule &schedule, scf::IfOp pipeline) {
  for (Operation *op : schedule.beforeEpilogue)
    op->erase();
  replace(schedule.loop, pipeline.getResults());
}

scf::ForOp unroll(scf::ForOp loop, int64_t factor) {
  Writer writer(loop);
  const Value start = loop.getLowerBound(), step = loop.getStep();
  auto advanced = [&](Value from, Value count, Value by) -> Value {
    return writer.make<arith::AddIOp>(from, writer.make<arith::MulIOp>(count, by));
  };
  const Value stride = writer.make<arith::MulIOp>(step, writer.index(factor));
  const Value groups = writer.make<tile::FloorDivOp>(
      countSteps(writer, start, loop.getUpperBound(), step, /*moderate=*/true),
      writer.index(factor));
  const Value stop = advanced(start, groups, stride);
  auto unrolled = writer.make<scf::ForOp>(start, stop, stride, loop.getInitArgs());
  unrolled.getBody()->clear();
  writer.setInsertionPointToStart(unrolled.getBody());
  SmallVector<Value> carried(unrolled.getRegionIterArgs());
  for (const int64_t number : llvm::seq(factor)) {
    IRMapping copies;
    copies.map(loop.getInductionVar(),
               advanced(unrolled.getInductionVar(), writer.index(number), step));
    copies.map(loop.getRegionIterArgs(), carried);
    for (Operation &op : loop.getBody()->without_terminator())
      writer.clone(op, copies);
    carried = llvm::map_to_vector(loop.getYieldedValues(),
                                  [&](Value value) { return copies.lookupOrDefault(value); });
  }
  writer.make<scf::YieldOp>(carried);
  loop.setLowerBound(stop);
  loop.getInitArgsMutable().assign(unrolled.getResults());
  return unrolled;
}

} // namespace kiln::passes
