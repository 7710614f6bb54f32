// Waits for each wgmma dot just before something needs its result, and holds back the release of
// its slots until then. Dots finish in order, so a wait leaves the later ones running.
//
//   %s = sched.dot wgmma %q, %k             %s = sched.dot wgmma %q, %k
//   sched.release %keys                     %o = sched.dot wgmma %p, %v
//   %o = sched.dot wgmma %p, %v      ->     sched.wait pending 1 %s;  sched.release %keys
//   sched.release %values                   tile.reduce max %s
//   tile.reduce max %s                      sched.wait pending 0 %o;  sched.release %values
//
// Nothing stays in flight across the end of a block, or across control flow that has effects.
// The dots of loops that overlap-trips has dealt with are left alone.
#include "passes/analysis/tensor_cores.h"
#include "passes/support/passes.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

class Waits {
public:
  void place(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(block)) {
      if (auto release = dyn_cast<sched::ReleaseOp>(op)) {
        holdBack(release);
        continue;
      }
      const auto needed =
          llvm::find_if(llvm::reverse(running), [&](Running &r) { return needs(&op, r); });
      finish(running.rend() - needed, Writer(&op));
      if (auto dot = dyn_cast<sched::DotOp>(op); dot && dot.getUnit() == sched::Unit::Wgmma)
        running.push_back({dot});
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

    template <class Source>
    SmallVector<Source> buffersFrom() {
      SmallVector<Source> sources;
      for (const Value operand : {Value(dot.getLhs()), Value(dot.getRhs())})
        if (auto source = sched::underlying(operand).getDefiningOp<Source>())
          sources.push_back(source);
      return sources;
    }

    bool reads(Value channel) {
      return llvm::any_of(buffersFrom<sched::ReceiveOp>(),
                          [&](sched::ReceiveOp slot) { return slot.getChannel() == channel; });
    }
  };

  /// Whether an op makes the next trip's value of the registers that a dot is reading.
  static bool overwritesOperand(Operation *op, sched::DotOp dot) {
    auto loop = dyn_cast<scf::ForOp>(op->getParentOp());
    auto carried = dyn_cast<BlockArgument>(Value(dot.getLhs()));
    OpOperand *next = loop && carried ? loop.getTiedLoopYieldedValue(carried) : nullptr;
    return next && next->get().getDefiningOp() == op;
  }

  static bool needs(Operation *op, Running &running) {
    sched::DotOp dot = running.dot;
    if (op->hasTrait<OpTrait::IsTerminator>() || (op->getNumRegions() && !isMemoryEffectFree(op)))
      return true;
    if (auto slot = dyn_cast<sched::ReceiveOp>(op))
      return running.reads(slot.getChannel());
    // Memory planning may have given an allocated buffer's bytes to the next one.
    const bool allocated = !running.buffersFrom<sched::AllocOp>().empty();
    if ((allocated && isa<sched::WriteOp>(op)) || overwritesOperand(op, dot))
      return true;
    return ((allocated || !isContinued(dot)) &&
            llvm::any_of(dot->getUsers(), [&](Operation *user) { return op->isAncestor(user); }));
  }

  /// Whether another wgmma adds to a result in its registers, and nothing else reads it.
  static bool isContinued(sched::DotOp dot) {
    auto next = dot->hasOneUse() ? dyn_cast<sched::DotOp>(*dot->user_begin()) : nullptr;
    return next && next.getUnit() == sched::Unit::Wgmma && !next.getPromoted() &&
           next->getBlock() == dot->getBlock() && next.getAccumulator() == dot.getResult();
  }

  void holdBack(sched::ReleaseOp release) {
    for (Running &reader : llvm::reverse(running))
      if (reader.reads(release.getChannel()))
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

} // namespace

LogicalResult placeWaits(KernelOp kernel, Target) {
  llvm::SetVector<Block *> blocks;
  for (const sched::DotOp dot : wgmmasIn(kernel))
    blocks.insert(dot->getBlock());
  for (Block *block : blocks)
    if (llvm::none_of(block->getOps<sched::WaitOp>(),
                      [](sched::WaitOp w) { return w.getDots().empty(); }))
      Waits().place(*block);
  return success();
}

} // namespace kiln::passes
