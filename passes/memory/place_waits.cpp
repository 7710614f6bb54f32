// Makes each wgmma give a token, waits for that just before something needs the result, and holds
// back the release of its slots until then. Dots finish in order, so a wait leaves later ones
// running.
//
//   %s = sched.dot wgmma %q, %k             %s = sched.dot wgmma %q, %k
//   sched.release %keys                     %o = sched.dot wgmma %p, %v
//   %o = sched.dot wgmma %p, %v      ->     sched.wait pending 1 %s;  sched.release %keys
//   sched.release %values                   tile.reduce max %s
//   tile.reduce max %s                      sched.wait pending 0 %o;  sched.release %values
//
// In a loop that only accumulates, nothing needs a result until the end, so the loop carries the
// tokens round. Each run of dots is followed by the wait for the run before it, and by the release
// of that run's slots.
//
//   scf.for iter_args(%acc = zeros) {       %last = scf.for iter_args(%acc = undefined) {
//     %d = sched.dot wgmma plus(%acc)         %d = sched.dot wgmma plus(%acc) if %not_first
//     sched.release %c keep 0        ->       sched.wait pending 1
//     scf.yield %d                            sched.release %c keep 1
//   }                                       }
//                                           sched.wait pending 0 %last;  sched.release %c keep 0
//
// Otherwise nothing stays in flight across the end of a block, or across control flow that has
// effects.
#include "passes/analysis/accesses.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

void makeToken(Value tile) {
  tile.setType(sched::TokenType::get(tile.getContext(), cast<RankedTensorType>(tile.getType())));
}

/// Makes a `sched.wait`, and gives its tiles to the other users of these tokens.
sched::WaitOp waitFor(Writer &writer, int64_t pending, ValueRange tokens) {
  auto wait = writer.make<sched::WaitOp>(pending, tokens);
  for (auto [token, finished] : llvm::zip(tokens, wait.getFinished()))
    Value(token).replaceAllUsesExcept(finished, wait);
  return wait;
}

template <class Source>
SmallVector<Source> buffersFrom(sched::DotOp dot) {
  SmallVector<Source> sources;
  for (const Value operand : {Value(dot.getLhs()), Value(dot.getRhs())})
    if (auto source = sched::underlying(operand).getDefiningOp<Source>())
      sources.push_back(source);
  return sources;
}

bool reads(sched::DotOp dot, Value channel) {
  return llvm::any_of(buffersFrom<sched::ReceiveOp>(dot),
                      [&](sched::ReceiveOp slot) { return slot.getChannel() == channel; });
}

class WaitsInBlock {
public:
  void place(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(block)) {
      if (auto release = dyn_cast<sched::ReleaseOp>(op)) {
        holdBack(release);
        continue;
      }
      const auto needed =
          llvm::find_if(llvm::reverse(running), [&](Running &r) { return needs(&op, r.dot); });
      finish(running.rend() - needed, Writer(&op));
      if (auto dot = dyn_cast<sched::DotOp>(op); dot && dot.getUnit() == sched::Unit::Wgmma) {
        makeToken(dot);
        running.push_back({dot});
      }
    }
    if (!running.empty()) {
      Writer end(&block.back());
      end.setInsertionPointToEnd(&block);
      finish(running.size(), end);
    }
  }

private:
  struct Running {
    sched::DotOp dot;
    SmallVector<sched::ReleaseOp> releases;
  };

  /// Whether an op may make the next iteration's value of the registers that a dot is reading.
  static bool overwritesOperand(Operation *op, sched::DotOp dot) {
    return isa<BlockArgument>(dot.getLhs()) && !isa<tile::BroadcastOp>(op) &&
           llvm::is_contained(op->getResultTypes(), dot.getLhs().getType());
  }

  static bool needs(Operation *op, sched::DotOp dot) {
    if (op->hasTrait<OpTrait::IsTerminator>() || (op->getNumRegions() && !isMemoryEffectFree(op)))
      return true;
    if (auto slot = dyn_cast<sched::ReceiveOp>(op))
      return reads(dot, slot.getChannel());
    // Memory planning may have given an allocated buffer's bytes to the next one.
    const bool allocated = !buffersFrom<sched::AllocOp>(dot).empty();
    if ((allocated && isa<sched::WriteOp>(op)) || overwritesOperand(op, dot))
      return true;
    return ((allocated || !continuationOf(dot)) &&
            llvm::any_of(dot->getUsers(), [&](Operation *user) { return op->isAncestor(user); }));
  }

  void holdBack(sched::ReleaseOp release) {
    for (Running &reader : llvm::reverse(running))
      if (reads(reader.dot, release.getChannel()))
        return reader.releases.push_back(release);
  }

  /// Waits for the oldest `count` dots.
  void finish(size_t count, Writer writer) {
    if (count == 0)
      return;
    const auto done = MutableArrayRef(running).take_front(count);
    SmallVector<Value> results;
    for (Running &one : done)
      if (llvm::none_of(running,
                        [&](Running &r) { return r.dot.getAccumulator() == one.dot.getResult(); }))
        results.push_back(one.dot);
    writer.setLoc(done.back().dot.getLoc());
    Operation *last = waitFor(writer, std::ssize(running) - std::ssize(done), results);
    for (Running &one : done)
      for (const sched::ReleaseOp release : one.releases)
        release->moveAfter(std::exchange(last, release));
    running.erase(done.begin(), done.end());
  }

  SmallVector<Running> running;
};

class WaitsRoundLoop {
public:
  explicit WaitsRoundLoop(scf::ForOp loop) : loop(loop), dots(wgmmasIn(loop)) {
    for (Operation &op : *loop.getBody()) {
      auto release = dyn_cast<sched::ReleaseOp>(op);
      if (llvm::is_contained(dots, &op)) {
        if (runs.empty() || !runs.back().releases.empty())
          runs.emplace_back();
        ++runs.back().dots;
        runs.back().last = &op;
      } else if (release && !runs.empty() &&
                 llvm::any_of(dots, [&](auto dot) { return reads(dot, release.getChannel()); })) {
        runs.back().releases.push_back(release);
      }
    }
  }

  Obstacle obstacle() {
    for (const sched::DotOp dot : dots)
      if (const Obstacle own = obstacleToAccumulating(dot, loop))
        return own;
    for (sched::ReleaseOp release : runs.back().releases)
      if (isRefilledFirst(release) &&
          release.getChannel().getDefiningOp<sched::ChannelOp>().getStages() < 2)
        return "its operands have only one stage";
    return nullptr;
  }

  void place(const Integers &integers) {
    SmallVector<sched::DotOp> firsts;
    SmallVector<Value> results;
    for (sched::DotOp dot : dots) {
      if (auto carried = dyn_cast<BlockArgument>(dot.getAccumulator())) {
        firsts.push_back(dot);
        results.push_back(loop.getTiedLoopResult(carried));
        makeToken(carried);
        makeToken(results.back());
      }
      makeToken(dot);
    }
    Writer after(dots.back());
    // The other team can start as soon as the last dot has been issued.
    auto turn = dyn_cast_if_present<sched::PassTurnOp>(loop->getNextNode());
    after.setInsertionPointAfter(turn ? turn : loop.getOperation());
    const sched::WaitOp wait = waitFor(after, 0, results);
    Operation *last = wait;
    for (const sched::ReleaseOp release : runs.back().releases)
      last = after.clone(*release);

    for (auto [number, run] : llvm::enumerate(runs)) {
      Writer inside(run.last);
      inside.setInsertionPoint(runs.size() == 1 ? loop.getBody()->getTerminator()
                                                : run.last->getNextNode());
      Operation *previous = inside.make<sched::WaitOp>(run.dots, ValueRange());
      for (sched::ReleaseOp release : runs[(number + runs.size() - 1) % runs.size()].releases) {
        release.setKeep(number == 0 && isRefilledFirst(release));
        release->moveAfter(std::exchange(previous, release));
      }
    }
    if (integers[loop.getLowerBound()].high >= integers[loop.getUpperBound()].low)
      skipIfEmpty(wait, last);
    for (const sched::DotOp dot : firsts)
      startToken(dot);
  }

private:
  /// Dots that are issued together, and the slots that they are the last to read.
  struct Run {
    int64_t dots = 0;
    Operation *last = nullptr;
    SmallVector<sched::ReleaseOp> releases;
  };

  /// Whether the next iteration receives from a channel before its first wait.
  bool isRefilledFirst(sched::ReleaseOp release) {
    return llvm::any_of(loop.getOps<sched::ReceiveOp>(), [&](sched::ReceiveOp slot) {
      return slot.getChannel() == release.getChannel() && slot->isBeforeInBlock(runs.front().last);
    });
  }

  /// Puts the loop, and the ops after it up to `last`, in a branch that is taken if it runs at all.
  /// ptxas serialises the dots if tokens and tiles meet where the paths join.
  void skipIfEmpty(sched::WaitOp wait, Operation *last) {
    SmallVector<Value> results(loop.getResults());
    for (auto [result, finished] : llvm::zip(wait.getDots(), wait.getFinished()))
      results[cast<OpResult>(result).getResultNumber()] = finished;
    Writer writer(loop);
    auto branch = writer.make<scf::IfOp>(TypeRange(ValueRange(results)), runsAtAll(loop, writer),
                                         /*addThenBlock=*/true, /*addElseBlock=*/true);
    Block *taken = branch.thenBlock();
    taken->getOperations().splice(taken->end(), loop->getBlock()->getOperations(),
                                  loop->getIterator(), std::next(last->getIterator()));
    for (auto [inner, outer] : llvm::zip(results, branch.getResults()))
      inner.replaceAllUsesWith(outer);
    writer.setInsertionPointToEnd(taken);
    writer.make<scf::YieldOp>(results);
    writer.setInsertionPointToEnd(branch.elseBlock());
    if (isa<sched::PassTurnOp>(loop->getNextNode()))
      writer.make<sched::PassTurnOp>();
    writer.make<scf::YieldOp>(loop.getInitArgs());
  }

  /// The first iteration overwrites a sum that starts from zero, which saves clearing it.
  void startToken(sched::DotOp dot) {
    OpOperand *start = loop.getTiedLoopInit(cast<BlockArgument>(dot.getAccumulator()));
    if (!isZeros(start->get()))
      return start->set(Writer(loop).make<sched::AsTokenOp>(dot.getType(), start->get()));
    start->set(Writer(loop).make<sched::UndefinedOp>(dot.getType()));
    if (!isLater)
      isLater = Writer(dot).compare(arith::CmpIPredicate::ne, loop.getInductionVar(),
                                    loop.getLowerBound());
    dot.getAccumulateMutable().assign(isLater);
  }

  scf::ForOp loop;
  const SmallVector<sched::DotOp> dots;
  SmallVector<Run, 1> runs;
  /// Whether an iteration is not the first.
  Value isLater;
};

} // namespace

#define GEN_PASS_DEF_PLACEWAITS
#include "passes/passes.h.inc"

struct PlaceWaits : impl::PlaceWaitsBase<PlaceWaits> {
  LogicalResult run(KernelOp kernel) override {
    llvm::SetVector<Block *> blocks;
    for (const sched::DotOp dot : wgmmasIn(kernel))
      blocks.insert(dot->getBlock());
    if (blocks.empty())
      return success();
    const Integers integers(kernel);
    for (Block *block : blocks) {
      auto loop = dyn_cast<scf::ForOp>(block->getParentOp());
      // Loops whose dots feed each other are the business of pipeline-dots.
      if (loop && !isProgramLoop(loop) && !chainsDots(loop)) {
        if (WaitsRoundLoop waits(loop);
            !ruledOut(loop, "overlap of iterations", waits.obstacle())) {
          waits.place(integers);
          continue;
        }
      }
      WaitsInBlock().place(*block);
    }
    return success();
  }
};

} // namespace kiln::passes
