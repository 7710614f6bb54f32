// Makes threads finish reading a slot before they hand it back to TMA. A release can otherwise
// overtake their reads, when the tensor cores keep shared memory busy.
//
//   %s = sched.read %scales              %s = sched.read %scales
//   sched.dot wgmma ...                  sched.dot wgmma ...
//   sched.wait pending 0         ->      sched.fence
//   sched.release %c                     sched.wait pending 0
//                                        sched.release %c
//
// The fence goes before the first wait after the reads, if there is one, where it costs nothing.
// A release that a barrier with a fence soon follows waits for that instead, if there are slots to
// spare.
#include "passes/analysis/reuse.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// Whether a slot is released in its own block, straight after a barrier with a fence.
bool isFenced(sched::ReceiveOp slot) {
  Operation *next = slot->getNextNode();
  while (next && !llvm::is_contained(next->getOperands(), slot.getChannel()))
    next = next->getNextNode();
  auto release = dyn_cast_if_present<sched::ReleaseOp>(next);
  auto barrier = release ? dyn_cast<sched::BarrierOp>(release->getPrevNode()) : nullptr;
  return barrier && barrier.getProxy() && release.getKeep() == 0 && loopDepth(slot) == 0;
}

/// Whether an op, or one inside it, reads a slot of a channel other than by wgmma, with no fence.
bool readsSlot(Operation *scope, Value channel) {
  return llvm::any_of(collect<Operation *>(scope), [&](Operation *op) {
    auto dot = dyn_cast<sched::DotOp>(op);
    if (isa<sched::ViewOp, sched::ClearOp>(op) || (dot && dot.getUnit() == sched::Unit::Wgmma))
      return false;
    return llvm::any_of(op->getOperands(), [&](Value operand) {
      auto slot = sched::underlying(operand).getDefiningOp<sched::ReceiveOp>();
      return slot && slot.getChannel() == channel && !isFenced(slot);
    });
  });
}

/// The next barrier with a proxy fence, before any control flow or other use of the channel.
Operation *fenceAfter(sched::ReleaseOp release) {
  for (Operation *op = release->getNextNode();
       op && !op->getNumRegions() && !llvm::is_contained(op->getOperands(), release.getChannel());
       op = op->getNextNode())
    if (auto barrier = dyn_cast<sched::BarrierOp>(op); barrier && barrier.getProxy())
      return op;
  return nullptr;
}

void fenceBefore(sched::ReleaseOp release) {
  Operation *place = release;
  for (Operation *op = release->getPrevNode(); op && !readsSlot(op, release.getChannel());
       op = op->getPrevNode()) {
    if (auto barrier = dyn_cast<sched::BarrierOp>(op);
        isa<sched::FenceOp>(op) || (barrier && barrier.getProxy()))
      return;
    place = isa<sched::WaitOp>(op) ? op : place;
  }
  Writer(place).make<sched::FenceOp>();
}

} // namespace

#define GEN_PASS_DEF_FENCEREADS
#include "passes/passes.h.inc"

struct FenceReads : impl::FenceReadsBase<FenceReads> {
  LogicalResult run(KernelOp kernel) override {
    for (sched::ChannelOp channel : collect<sched::ChannelOp>(kernel)) {
      if (!isFilledByTma(channel) || !readsSlot(channel->getParentOp(), channel))
        continue;
      for (sched::ReleaseOp release : collect<sched::ReleaseOp>(channel->getParentOp())) {
        if (release.getChannel() != channel)
          continue;
        if (Operation *fence = fenceAfter(release); fence && channel.getStages() > 1)
          release->moveAfter(fence);
        else
          fenceBefore(release);
      }
    }
    return success();
  }
};

} // namespace kiln::passes
