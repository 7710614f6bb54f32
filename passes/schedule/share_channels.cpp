// Lets loops that run one after the other use the same channel. Each then has the shared memory of
// all for its stages, and the producer runs on from one loop into the next.
//
//   %c = sched.channel;  %d = sched.channel          %c = sched.channel
//   scf.for { sched.receive %c ... }          ->     scf.for { sched.receive %c ... }
//   scf.for { sched.receive %d ... }                 scf.for { sched.receive %c ... }
//
// Both ends count slots as they go, so nothing else changes. Two channels become one if
//  1. they have the same buffers and attributes, and are both filled by TMA or both by `cp.async`,
//     so that their barriers expect the same arrivals;
//  2. each is used in a loop, and neither within the stretch of the program in which the other is.
//     Slots are released oldest first, so one loop's must all be free before the next takes any.
//
// Skewed channels are left alone, since memory planning lets those share their bytes.
#include "passes/analysis/reuse.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// The shortest run of ops in one block that has all the steps of a channel. A step in a loop
/// stands for the whole loop, since a later pass may hold its slot into the next iteration.
class Stretch {
public:
  explicit Stretch(sched::ChannelOp channel) {
    for (Operation *step : channel->getUsers())
      add(loopDepth(step) > 0 ? step->getParentOfType<LoopLikeOpInterface>() : step);
  }

  bool contains(Operation *op) const {
    op = first->getBlock()->findAncestorOpInBlock(*op);
    return op && !op->isBeforeInBlock(first) && !last->isBeforeInBlock(op);
  }

private:
  void add(Operation *op) {
    if (!first)
      first = last = op;
    while (!first->getBlock()->findAncestorOpInBlock(*op))
      first = last = first->getParentOp();
    op = first->getBlock()->findAncestorOpInBlock(*op);
    first = op->isBeforeInBlock(first) ? op : first;
    last = last->isBeforeInBlock(op) ? op : last;
  }

  Operation *first = nullptr, *last = nullptr;
};

bool isUsedDuring(sched::ChannelOp channel, sched::ChannelOp other) {
  const Stretch stretch(other);
  return llvm::any_of(channel->getUsers(), [&](Operation *step) { return stretch.contains(step); });
}

bool canShare(sched::ChannelOp one, sched::ChannelOp other) {
  return one.getType() == other.getType() &&
         one->getAttrDictionary() == other->getAttrDictionary() &&
         isFilledByTma(one) == isFilledByTma(other) && !isUsedDuring(one, other) &&
         !isUsedDuring(other, one);
}

void shareChannels(sched::LaunchOp launch) {
  SmallVector<sched::ChannelOp> kept;
  for (sched::ChannelOp channel : llvm::make_early_inc_range(launch.getOps<sched::ChannelOp>())) {
    if (channel.getSkewed() ||
        llvm::none_of(channel->getUsers(), [](Operation *step) { return loopDepth(step) > 0; }))
      continue;
    auto *earlier =
        llvm::find_if(kept, [&](sched::ChannelOp other) { return canShare(other, channel); });
    if (earlier == kept.end())
      kept.push_back(channel);
    else
      replace(channel, earlier->getResult());
  }
}

} // namespace

#define GEN_PASS_DEF_SHARECHANNELS
#include "passes/passes.h.inc"

struct ShareChannels : impl::ShareChannelsBase<ShareChannels> {
  LogicalResult run(KernelOp kernel) override {
    llvm::for_each(collect<sched::LaunchOp>(kernel), shareChannels);
    return success();
  }
};

} // namespace kiln::passes
