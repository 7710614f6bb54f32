// Software-pipelines a loop in which dots and arithmetic depend on each other, so that the tensor
// cores work on the last dots of one iteration during the arithmetic of the next.
//
//   for j:                              for j:
//     s = dot(q, k[j])                    s = dot(q, k[j])
//     p = f(s)                  ->        acc = dot(p, v[j - 1], acc)      the second stage
//     acc = dot(p, v[j], acc)             p = f(s)
//
// The stages follow from the dependences. A wgmma *trails* if nothing in its iteration waits for it
// but arithmetic that the loop carries round. The trailing dots, that arithmetic, and the channel
// steps that feed them make the second stage. It needs that
//  1. all wgmma dots are directly in the body, none is promoted, and some trail and some lead;
//  2. the trailing dots' buffers come from before the loop, or from slots that nothing else reads;
//  3. no leading dot, and nothing else with an effect, depends on the second stage's last results;
//  4. the registers can hold both stages at once.
//
// In any other loop, the dots that only accumulate follow the last of the rest, and so hide what is
// done with its result.
#include "passes/analysis/accesses.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/registers.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/schedule/loop_schedule.h"
#include "passes/support/hardware.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

constexpr StringLiteral faster = "overlap of dots with the next iteration's arithmetic";

class DotScheduler {
public:
  explicit DotScheduler(scf::ForOp loop) : schedule{loop}, body(loop.getBody()) {}

  Obstacle assignStages() {
    for (sched::DotOp dot : wgmmasIn(schedule.loop)) {
      if (dot->getBlock() != body)
        return "a dot is inside a branch or an inner loop";
      if (dot.getPromoted())
        return "an fp8 dot has to add up its partial sums";
      const DenseSet<Operation *> users = dependents(dot->getResults());
      if (!llvm::all_of(users, [&](Operation *user) { return canTrail(user, dot, users); })) {
        lastLeading = dot;
        continue;
      }
      lastTrailing = dot;
      schedule.second.insert(dot);
      schedule.second.insert_range(users);
      if (!addFeeders(dot))
        return "the last dot takes an operand that the loop writes to shared memory";
    }
    if ((!lastLeading || !lastTrailing) &&
        collect<sched::DotOp>(schedule.loop).size() > wgmmasIn(schedule.loop).size())
      return "not all of its dots use wgmma";
    if (!lastTrailing)
      return "every dot's result is needed within its iteration";
    if (llvm::any_of(schedule.second, [&](Operation *op) {
          return !llvm::all_of(dependents(op->getResults()),
                               [&](Operation *user) { return schedule.second.contains(user); });
        }))
      return "the last dot shares an operand with an earlier one";

    addUpdates();
    repeatCheapOps();
    findLateOps();
    return lastLeading && llvm::all_of(late, [](Operation *op) { return isMemoryEffectFree(op); })
               ? nullptr
               : "each iteration starts from the result of the one before";
  }

  /// The leading dots go first and the trailing ones straight after, so that both run during the
  /// arithmetic. Whatever has to wait for the trailing ones goes last.
  const LoopSchedule &order() {
    Operation *leadingEnd = withReleases(lastLeading), *trailingEnd = withReleases(lastTrailing);
    // Clearing a slot has a barrier, which would part the trailing dots from the leading ones.
    Operation *cleared = nullptr;
    for (Operation *op = &body->front(); !(isa<sched::DotOp>(op) && schedule.second.contains(op));
         op = op->getNextNode())
      cleared = isa<sched::ClearOp>(op) && schedule.second.contains(op) ? op : cleared;
    // An iteration that is skipped has no second stage either.
    auto guards = body->getOps<sched::GuardOp>();
    auto place = [&](Operation *op) {
      if (!guards.empty() && !(*guards.begin())->isBeforeInBlock(op) &&
          !schedule.second.contains(op) && !late.contains(op))
        return -2;
      if (cleared && schedule.second.contains(op) && !cleared->isBeforeInBlock(op))
        return -1;
      if (schedule.second.contains(op))
        return trailingEnd->isBeforeInBlock(op) ? 3 : 1;
      return late.contains(op) ? 4 : leadingEnd->isBeforeInBlock(op) ? 2 : 0;
    };
    for (const int wanted : llvm::seq(-2, 5))
      for (Operation &op : body->without_terminator())
        if (place(&op) == wanted)
          schedule.order.push_back(&op);

    // The slots that the whole loop read are free before the epilogue, unless that reads them too.
    for (Operation *next = schedule.loop->getNextNode(); isa_and_present<sched::ReleaseOp>(next);
         next = next->getNextNode())
      if (!trailingChannels.contains(next->getOperand(0)))
        schedule.beforeEpilogue.push_back(next);
    return schedule;
  }

private:
  /// The ops of the body that use some values, directly or not, within one iteration.
  DenseSet<Operation *> dependents(ValueRange values, bool withinFirstStage = false) const {
    DenseSet<Operation *> found;
    for (SmallVector<Value> pending(values); !pending.empty();) {
      for (Operation *user : pending.pop_back_val().getUsers()) {
        user = body->findAncestorOpInBlock(*user);
        if (user != body->getTerminator() &&
            !(withinFirstStage && schedule.second.contains(user)) && found.insert(user).second)
          llvm::append_range(pending, user->getResults());
      }
    }
    return found;
  }

  /// Another dot may add to a trailing one's result, but may not multiply it.
  static bool canTrail(Operation *user, Operation *dot, const DenseSet<Operation *> &users) {
    auto next = dyn_cast<sched::DotOp>(user);
    if (!next)
      return isMemoryEffectFree(user);
    Operation *lhs = next.getLhs().getDefiningOp();
    return next.getUnit() == sched::Unit::Wgmma && lhs != dot && !users.contains(lhs);
  }

  /// Puts the steps that bring a dot's buffers into the second stage, if they are a channel's.
  bool addFeeders(sched::DotOp dot) {
    for (Value operand : {Value(dot.getLhs()), Value(dot.getRhs())}) {
      if (!isa<sched::BufferType>(operand.getType()))
        continue;
      for (; operand.getDefiningOp<sched::ViewOp>();
           operand = operand.getDefiningOp()->getOperand(0))
        if (operand.getParentBlock() == body)
          schedule.second.insert(operand.getDefiningOp());
      auto slot = operand.getDefiningOp<sched::ReceiveOp>();
      if (slot)
        trailingChannels.insert(slot.getChannel());
      if (operand.getParentBlock() != body)
        continue;
      if (!slot || !llvm::all_of(slot.getChannel().getUsers(),
                                 [&](Operation *step) { return step->getBlock() == body; }))
        return false;
      for (Operation *step : slot.getChannel().getUsers()) {
        schedule.second.insert(step);
        for (Operation *user : step->getUsers()) {
          if (isa<sched::CopyOp, sched::CopyTileOp, sched::ClearOp>(user))
            schedule.second.insert(user);
          if (auto copy = dyn_cast<sched::CopyTileOp>(user))
            schedule.second.insert(copy.getTile().getDefiningOp());
        }
      }
    }
    return true;
  }

  /// The values that the loop carries round from the second stage.
  SmallVector<Value> carriedFromSecond() {
    SmallVector<Value> results;
    for (auto [carried, next] :
         llvm::zip(schedule.loop.getRegionIterArgs(), schedule.loop.getYieldedValues()))
      if (schedule.second.contains(next.getDefiningOp()))
        results.push_back(carried);
    return results;
  }

  /// What only rescales a trailing sum trails too. It then runs while the leading dots do, when the
  /// warps would otherwise wait.
  void addUpdates() {
    const SmallVector<Value> sums = carriedFromSecond();
    const DenseSet<Operation *> updates = dependents(sums, /*withinFirstStage=*/true);
    auto isSmallOrSum = [&](Value operand) {
      return isRepeated(operand) || llvm::is_contained(sums, operand) ||
             updates.contains(operand.getDefiningOp());
    };
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(llvm::reverse(*body))))
      if (updates.contains(op) && op->hasTrait<OpTrait::Elementwise>() && !op->use_empty() &&
          llvm::all_of(op->getOperands(), isSmallOrSum) &&
          llvm::all_of(op->getUsers(),
                       [&](Operation *user) { return schedule.second.contains(user); })) {
        schedule.second.insert(op);
        sinkToFirstUser(op);
      }
  }

  /// Gives the second stage its own copy of the broadcasts and the indices that it uses, which
  /// would take many registers to carry round.
  void repeatCheapOps() {
    auto isSecond = [&](OpOperand &use) { return schedule.second.contains(use.getOwner()); };
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(llvm::reverse(*body)))) {
      if (schedule.second.contains(op) || !isMovable(op) || llvm::none_of(op->getUses(), isSecond))
        continue;
      auto tile = dyn_cast<RankedTensorType>(op->getResult(0).getType());
      if (!tile ||
          !(isa<tile::BroadcastOp>(op) ||
            (tile.getRank() == 1 && tile.getElementType().isInteger() &&
             (isa<tile::LoadOp, tile::IotaOp>(op) || op->hasTrait<OpTrait::Elementwise>()))))
        continue;
      Operation *copy = Writer(op).clone(*op);
      op->replaceUsesWithIf(copy, isSecond);
      schedule.second.insert(copy);
    }
  }

  /// What of the first stage must follow the wait for the second: the users of its results, and
  /// whatever overwrites the registers that it is reading.
  void findLateOps() {
    late = dependents(carriedFromSecond(), /*withinFirstStage=*/true);
    for (sched::DotOp dot : body->getOps<sched::DotOp>()) {
      if (!schedule.second.contains(dot))
        continue;
      for (tile::CastOp cast : body->getOps<tile::CastOp>()) {
        if (cast.getType() != dot.getLhs().getType() || schedule.second.contains(cast))
          continue;
        const DenseSet<Operation *> users = dependents(cast.getResult(), /*withinFirstStage=*/true);
        if (llvm::all_of(users, [](Operation *op) { return isMemoryEffectFree(op); })) {
          late.insert(cast);
          late.insert_range(users);
        }
      }
    }
  }

  static Operation *withReleases(Operation *dot) {
    while (isa<sched::ReleaseOp>(dot->getNextNode()))
      dot = dot->getNextNode();
    return dot;
  }

  LoopSchedule schedule;
  Block *body;
  Operation *lastLeading = nullptr, *lastTrailing = nullptr;
  DenseSet<Operation *> late;
  DenseSet<Value> trailingChannels;
};

void sinkAccumulatingDots(scf::ForOp loop) {
  SmallVector<sched::DotOp> dots = wgmmasIn(loop);
  if (llvm::any_of(dots, [&](Operation *dot) { return dot->getParentOp() != loop; }))
    return;
  const auto needed =
      llvm::find_if(llvm::reverse(dots), [&](sched::DotOp dot) { return !onlyAddsTo(dot, loop); });
  if (needed == dots.rend() ||
      llvm::any_of((*needed)->getUsers(), llvm::IsaPred<scf::YieldOp, sched::DotOp>))
    return;
  // Their slots have to stay with them.
  SmallVector<Operation *> sunk;
  for (Operation &op : llvm::make_range(loop.getBody()->begin(), (*needed)->getIterator()))
    if (auto dot = dyn_cast<sched::DotOp>(op);
        dot ? llvm::is_contained(dots, dot) && onlyAddsTo(dot, loop)
            : !sunk.empty() && isa<sched::ReleaseOp>(op))
      sunk.push_back(&op);
  Operation *last = *needed;
  while (isa<sched::DotOp>(last->getNextNode()))
    last = last->getNextNode();
  for (Operation *op : llvm::reverse(sunk))
    op->moveAfter(last);
}

/// `outside` is the registers of the tiles that are live across the loop.
void pipeline(scf::ForOp loop, int64_t outside) {
  DotScheduler scheduler(loop);
  if (ruledOut(loop, faster, scheduler.assignStages()))
    return sinkAccumulatingDots(loop);
  const LoopSchedule &schedule = scheduler.order();
  const scf::IfOp expanded = expand(schedule);
  // ptxas overlaps neighbouring chunks of a chain, which the model takes one at a time.
  const int64_t slack = loop.getOps<tile::ConcatOp>().empty() ? 0 : 4 * schedulingSlack;
  const bool fits = outside + Registers(expanded).needed() + slack <= registerLimit(loop);
  if (ruledOut(loop, faster, fits ? nullptr : "the registers cannot hold two iterations at once"))
    expanded->erase();
  else
    commit(schedule, expanded);
}

} // namespace

#define GEN_PASS_DEF_PIPELINEDOTS
#include "passes/passes.h.inc"

struct PipelineDots : impl::PipelineDotsBase<PipelineDots> {
  LogicalResult run(KernelOp kernel) override {
    for (const sched::LaunchOp launch : collect<sched::LaunchOp>(kernel)) {
      llvm::MapVector<scf::ForOp, int64_t> loops;
      for (const sched::DotOp dot : wgmmasIn(launch))
        if (auto loop = dyn_cast<scf::ForOp>(dot->getParentOp());
            loop && !isProgramLoop(loop) && !loops.contains(loop) && chainsDots(loop))
          loops[loop] = 0;
      if (loops.empty())
        continue;
      const Registers registers(launch);
      for (auto &[loop, outside] : loops) {
        outside = registers.after(loop);
        for (const Value result : loop.getResults())
          outside -= result.use_empty() ? 0 : registers.of(result);
      }
      // A loop that is pipelined has no dots further in, so none of these is inside another.
      for (auto [loop, outside] : loops)
        pipeline(loop, outside);
    }
    return success();
  }
};

} // namespace kiln::passes
