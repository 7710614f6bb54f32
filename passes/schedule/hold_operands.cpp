// Reads a left operand that a loop's narrow dots use again and again into registers, once. Each
// then takes at most half as much from shared memory, whose bandwidth bounds it.
//
//   %q = sched.receive %c                      %b = sched.receive %c
//   scf.for {                                  %q = sched.read %b;  sched.release %c
//     sched.dot wgmma %q, %k          ->       scf.for {
//   }                                            sched.dot wgmma %q, %k
//   sched.release %c                           }
//
// If the registers have room for only its last terms, each dot becomes two. A loop that only
// accumulates is left alone, since its dots overlap the next iteration only with both operands in
// buffers.
#include "dialect/sched/layout_rules.h"
#include "passes/analysis/registers.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/support/hardware.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// With more columns to a warpgroup, shared memory keeps up, and an operand in registers is slower.
constexpr int64_t mostColumns = 64;
/// Fewer bytes of each row than this are not worth a dot of their own.
constexpr int64_t leastBytes = 128;
/// What a producer that issues TMA copies needs, to be sure not to spill.
constexpr int64_t copyingRegisters = 40;

/// The dots that could take a buffer from registers, all in one layout, if some do so repeatedly.
SmallVector<sched::DotOp> readersToHold(Value buffer) {
  SmallVector<sched::DotOp> dots;
  for (OpOperand &use : buffer.getUses()) {
    auto dot = dyn_cast<sched::DotOp>(use.getOwner());
    if (!dot || &use != &dot.getLhsMutable() || dot.getUnit() != sched::Unit::Wgmma ||
        dot.getPromoted() || dot.getMetadata() || dot.getTerms() ||
        sched::productShape(dot)[1] >
            mostColumns * sched::productLayout(dot).count(layout::Owner::Warp, 1))
      continue;
    auto loop = dyn_cast<scf::ForOp>(dot->getParentOp());
    if ((!loop || obstacleToAccumulating(dot, loop)) &&
        (dots.empty() || sched::productLayout(dot).count(layout::Owner::Warp, 0) ==
                             sched::productLayout(dots[0]).count(layout::Owner::Warp, 0)))
      dots.push_back(dot);
  }
  if (llvm::none_of(
          dots, [&](Operation *dot) { return loopDepth(dot) > loopDepth(buffer.getDefiningOp()); }))
    dots.clear();
  return dots;
}

/// The last op that brings a slot.
Operation *arrivalOf(sched::ReceiveOp slot) {
  Operation *last = slot;
  while (isa<sched::ClearOp, sched::ViewOp, sched::ReadOp>(last->getNextNode()))
    last = last->getNextNode();
  return last;
}

/// Holds as many of a buffer's last terms as fit `spare` registers.
void hold(Value buffer, ArrayRef<sched::DotOp> dots, int64_t spare) {
  const auto type = cast<sched::BufferType>(buffer.getType());
  const int64_t rows = type.getShape()[0], terms = type.getShape()[1],
                bytes = type.getElementBytes();
  const layout::Layout product = sched::productLayout(dots[0]);
  const int64_t rowWarps = product.count(layout::Owner::Warp, 0);
  auto fitting = [&](int64_t registers) {
    return registers * 4 * layout::warpSize * rowWarps / rows;
  };
  const int64_t held = terms * bytes <= fitting(spare)
                           ? terms
                           : fitting(spare - 8) / leastBytes * leastBytes / bytes;
  if (held <= 0)
    return;
  Writer writer(buffer.getDefiningOp());
  writer.setInsertionPointAfter(arrivalOf(buffer.getDefiningOp<sched::ReceiveOp>()));
  const Value tile = writer.make<sched::ReadOp>(
      layout::withLayout(tile::tileType({rows, held}, type.getTile().getElementType()),
                         layout::Layout::accumulator({rows, held}, rowWarps, 1,
                                                     product.count(layout::Owner::Warp),
                                                     4 / bytes)),
      buffer, ArrayRef<int64_t>{0, terms - held}, ArrayRef<int64_t>{1, 1}, Value());
  for (sched::DotOp dot : dots) {
    if (held < terms) {
      auto first = cast<sched::DotOp>(Writer(dot).clone(*dot));
      first.setTerms(terms - held);
      dot.getAccumulatorMutable().assign(first);
    }
    dot.getLhsMutable().assign(tile);
  }
}

/// A slot that no dot reads any more is free for the next program at once, so one is enough.
void releaseEarly(sched::ReceiveOp slot) {
  Operation *arrival = arrivalOf(slot);
  if (loopDepth(slot) > 0 || !llvm::all_of(slot->getUsers(), [&](Operation *user) {
        return !isa<sched::ViewOp>(user) && user->getBlock() == slot->getBlock() &&
               !arrival->isBeforeInBlock(user);
      }))
    return;
  auto channel = slot.getChannel().getDefiningOp<sched::ChannelOp>();
  for (Operation *step : llvm::to_vector(channel->getUsers()))
    if (isa<sched::ReleaseOp>(step))
      step->erase();
  Writer(arrival->getNextNode()).make<sched::ReleaseOp>(channel, 0);
  if (!channel.getHinted())
    channel.setStages(1);
}

void holdOperands(sched::LaunchOp launch) {
  // The producer is not squeezed for this.
  const int64_t groups = llvm::divideCeilSigned(sched::warpsAt(launch), sched::warpgroupWarps);
  const int64_t kept =
      collect<sched::CopyTileOp>(launch).empty() ? copyingRegisters : gatheringRegisters;
  const int64_t limit = registerLimit(launch) - (kept - leastRegisters) / groups;
  for (sched::ReceiveOp slot : collect<sched::ReceiveOp>(launch)) {
    bool changed = false;
    for (const Value buffer : slot.getBuffers()) {
      const SmallVector<sched::DotOp> dots = readersToHold(buffer);
      if (dots.empty())
        continue;
      hold(buffer, dots, limit - Registers(launch).needed() - schedulingSlack);
      changed |= sched::DotOp(dots[0]).getLhs() != buffer;
    }
    if (changed) {
      // Threads now read the slot themselves, so one warp cannot answer for its warpgroup.
      slot.getChannel().getDefiningOp<sched::ChannelOp>().setByWarpgroup(false);
      releaseEarly(slot);
    }
  }
}

} // namespace

#define GEN_PASS_DEF_HOLDOPERANDS
#include "passes/passes.h.inc"

struct HoldOperands : impl::HoldOperandsBase<HoldOperands> {
  LogicalResult run(KernelOp kernel) override {
    llvm::for_each(collect<sched::LaunchOp>(kernel), holdOperands);
    return success();
  }
};

} // namespace kiln::passes
