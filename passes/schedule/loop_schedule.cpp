#include "passes/schedule/loop_schedule.h"

#include "passes/analysis/accesses.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/slice.h"
#include "passes/support/loops.h"

#include <map>

using namespace mlir;

namespace kiln::passes {
namespace {

/// What decides some ops or values in a loop. A branch is copied whole, so all its results count.
template <class Range>
Slice sourcesIn(scf::ForOp loop, const Range &roots) {
  Slice slice(loop);
  for (const auto root : roots)
    slice.add(root);
  for (size_t known = 0; known != slice.operations().size();) {
    known = slice.operations().size();
    for (Operation *op : llvm::filter_to_vector(slice.operations(), llvm::IsaPred<scf::IfOp>))
      for (Operation *inner : collect<Operation *>(op))
        slice.add(inner);
  }
  return slice;
}

class Expander {
public:
  explicit Expander(const LoopSchedule &schedule)
      : schedule(schedule), loop(schedule.loop), body(loop.getBody()), writer(loop) {
    if (schedule.speculative)
      state.insert_range(loop.getRegionIterArgs());
    loadsRegisters = llvm::any_of(body->getOps<tile::LoadOp>(), [&](tile::LoadOp load) {
      return !isSecond(load) && llvm::none_of(load->getUsers(), llvm::IsaPred<sched::CopyTileOp>);
    });
    for (Operation &op : *body)
      if (isSecond(&op) || op.hasTrait<OpTrait::IsTerminator>())
        op.walk([&](Operation *user) {
          llvm::for_each(user->getOperands(), [&](Value v) { keep(v); });
        });
    const Slice early = sourcesIn(loop, llvm::make_first_range(schedule.lead));
    counters = llvm::filter_to_vector(ValueRange(loop.getRegionIterArgs()),
                                      [&](Value carried) { return early.contains(carried); });
  }

  scf::IfOp run() {
    auto branch = writer.make<scf::IfOp>(loop.getResultTypes(), runsAtAll(loop, writer),
                                         /*addThenBlock=*/true, /*addElseBlock=*/true);
    writer.setInsertionPointToStart(branch.thenBlock());
    const IRMapping first = buildPrologue();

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

  int64_t leadOf(Operation *op) const { return schedule.lead.lookup_or(op, 1); }

  /// An iteration of the first stage, and whether the loop gets that far; null if it surely does.
  struct Iteration {
    IRMapping copies;
    Value exists;
  };

  /// The one that comes `count` after `index`. If there is none, loads into registers repeat those
  /// at `index`.
  Iteration iterationAfter(Value index, int64_t count) {
    Iteration later;
    if (count > 0) {
      const Value distance =
          count == 1 ? loop.getStep()
                     : Value(writer.make<arith::MulIOp>(loop.getStep(), writer.index(count)));
      later.exists = writer.compare(arith::CmpIPredicate::ult, distance,
                                    writer.make<arith::SubIOp>(loop.getUpperBound(), index));
      const Value next = writer.make<arith::AddIOp>(index, distance);
      index = loadsRegisters ? writer.select(later.exists, next, index) : next;
    }
    later.copies.map(loop.getInductionVar(), index);
    return later;
  }

  /// Gives an iteration the counters that follow `count` steps after those in `now`, at `index`.
  void stepCounters(Iteration &later, const IRMapping &now, Value index, int64_t count) {
    const Slice steps = sourcesIn(loop, counters);
    SmallVector<Value> values = valuesIn(now, counters);
    for (; count > 0 && !counters.empty(); --count) {
      IRMapping copies;
      copies.map(counters, values);
      copies.map(loop.getInductionVar(), index);
      for (Operation &op : body->without_terminator())
        if (steps.contains(&op))
          writer.clone(op, copies);
      for (auto [value, counter] : llvm::zip(values, counters))
        value = copies.lookupOrDefault(
            loop.getTiedLoopYieldedValue(cast<BlockArgument>(counter))->get());
      index = writer.make<arith::AddIOp>(index, loop.getStep());
    }
    later.copies.map(counters, values);
  }

  void cloneInto(Iteration &iteration, Operation *op) {
    Operation *copy = writer.clone(*op, iteration.copies);
    if (auto load = dyn_cast<tile::LoadOp>(copy);
        load && iteration.exists && !schedule.lead.contains(op))
      skipUnless(iteration.exists, load);
    if (auto slot = dyn_cast<sched::AcquireOp>(copy); slot && iteration.exists)
      slot.getConditionMutable().assign(iteration.exists);
  }

  /// Runs the first stage as the iterations before the loop's first would. Gives its copies for
  /// that first iteration.
  IRMapping buildPrologue() {
    int64_t rounds = 1;
    for (const int64_t lead : llvm::make_second_range(schedule.lead))
      rounds = std::max(rounds, lead);
    SmallVector<Iteration, 1> early;
    for (const int64_t round : llvm::seq(rounds)) {
      early.push_back(iterationAfter(loop.getLowerBound(), round));
      early.back().copies.map(loop.getRegionIterArgs(), loop.getInitArgs());
      stepCounters(early.back(), early.front().copies, loop.getLowerBound(), round);
      // A loop with a guard starts at an iteration that passes it.
      for (Operation &op : body->without_terminator())
        if (const int64_t number = round - rounds + leadOf(&op);
            number >= 0 && !isSecond(&op) && !isa<sched::GuardOp>(op))
          cloneInto(early[number], &op);
    }
    return early.front().copies;
  }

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
    // A first step that overflows ends the loop.
    Value stop = loop.getUpperBound();
    if (!schedule.speculative && !isZeros(loop.getLowerBound()))
      stop = writer.select(writer.compare(arith::CmpIPredicate::slt, start, loop.getLowerBound()),
                           start, stop);
    auto steady = writer.make<scf::ForOp>(start, stop, loop.getStep(), initial);
    const OpBuilder::InsertionGuard guard(writer);
    steady.getBody()->clear();
    writer.setInsertionPointToStart(steady.getBody());

    IRMapping older;
    older.map(state, steady.getRegionIterArgs());
    const Value index = steady.getInductionVar();
    if (schedule.speculative)
      older.map(loop.getInductionVar(), index);
    std::map<int64_t, Iteration> ahead = {{1, iterationAfter(index, schedule.speculative)}},
                                 counted;
    IRMapping &newer = ahead[1].copies;
    auto carryRound = [&] {
      newer.map(loop.getRegionIterArgs(), valuesIn(older, loop.getYieldedValues()));
    };
    carryRound();
    for (Operation *op : schedule.order) {
      if (isSecond(op)) {
        writer.clone(*op, older);
        if (llvm::is_contained(op->getUsers(), body->getTerminator()))
          carryRound();
        continue;
      }
      const int64_t lead = leadOf(op);
      // The counters of the next iteration are needed before the second stage has made them.
      std::map<int64_t, Iteration> &iterations = counters.empty() ? ahead : counted;
      if (!iterations.contains(lead))
        stepCounters(iterations[lead] = iterationAfter(index, lead), older, index, lead);
      cloneInto(iterations[lead], op);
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
  /// What the ops with a lead take from the iteration before.
  SmallVector<Value> counters;
  /// Whether the first stage does, as opposed to only copying.
  bool loadsRegisters = false;
};

/// Whether a load's elements stay as they are from the start of the loop until its own iteration.
bool staysUnchanged(tile::LoadOp load, scf::ForOp loop, const DenseSet<Value> &written) {
  return !written.contains(load.getMemory()) ||
         (!load.getMask() && !tile::shapeOf(load).empty() && advancesWith(load, loop) &&
          llvm::all_of(collect<tile::Access>(loop), [&](tile::Access other) {
            return other.getMemory() != load.getMemory() || isa<tile::LoadOp>(other) ||
                   (other->getBlock() == load->getBlock() && load->isBeforeInBlock(other) &&
                    haveSameOwners(load, other));
          }));
}

/// Whether an op is a branch that does nothing but arithmetic on scalars, or ends one.
bool choosesScalars(Operation *op) {
  return isa<scf::YieldOp>(op) ||
         (isa<scf::IfOp>(op) && llvm::all_of(collect<Operation *>(op), [](Operation *inner) {
            return (isMovable(inner) || isa<scf::IfOp, scf::YieldOp>(inner)) &&
                   llvm::none_of(inner->getResultTypes(), llvm::IsaPred<RankedTensorType>);
          }));
}

bool isCounter(Value carried, scf::ForOp loop) {
  const Slice steps = sourcesIn(loop, std::array{carried});
  return carried.getType().isInteger() && llvm::all_of(steps.operations(), [](Operation *op) {
           return isMovable(op) || choosesScalars(op);
         });
}

} // namespace

scf::IfOp expand(const LoopSchedule &schedule) { return Expander(schedule).run(); }

void commit(const LoopSchedule &schedule, scf::IfOp pipeline) {
  for (Operation *op : schedule.beforeEpilogue)
    op->erase();
  replace(schedule.loop, pipeline.getResults());
}

bool canUnroll(scf::ForOp loop, const Integers &integers) {
  return integers[loop.getLowerBound()].isModerate() &&
         integers[loop.getUpperBound()].isModerate() && integers[loop.getStep()].fitsInt32();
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

Obstacle obstacleToLoadingEarly(tile::LoadOp load, scf::ForOp loop, const DenseSet<Value> &written,
                                bool throughLoads, bool throughCounters) {
  const Slice slice = sourcesIn(loop, std::array{load.getOperation()});
  if (llvm::any_of(loop.getRegionIterArgs(), [&](Value carried) {
        return slice.contains(carried) && !(throughCounters && isCounter(carried, loop));
      }))
    return "its position depends on the iteration before";
  for (Operation *op : slice.operations()) {
    auto read = dyn_cast<tile::LoadOp>(op);
    if (read && !staysUnchanged(read, loop, written))
      return "the loop may write what it reads";
    if (read && op != load && !throughLoads)
      return "its position comes from another load, for which the dots would have to wait";
    if (!read && !isMovable(op) && !(throughCounters && choosesScalars(op)))
      return "its position is not a matter of arithmetic alone";
  }
  return nullptr;
}

Obstacle obstacleToSkewing(tile::LoadOp load) {
  auto loop = dyn_cast<scf::ForOp>(load->getParentOp());
  if (!loop || isProgramLoop(loop))
    return "it is inside a branch or a while loop, or follows a break or a continue";
  return obstacleToLoadingEarly(load, loop, {}, /*throughLoads=*/true, /*throughCounters=*/true);
}

void cloneWithSubscripts(tile::LoadOp load, scf::ForOp loop, IRMapping &copies, Writer &writer) {
  const Slice slice = sourcesIn(loop, std::array{load.getOperation()});
  for (Operation &op : *loop.getBody())
    if (slice.contains(&op) && !copies.contains(&op))
      writer.clone(op, copies);
}

} // namespace kiln::passes
