// Moves the copies of a launch to a producer, which runs ahead of the warps that use them.
//
//   scf.for %k {                     sched.role warps 8 {         sched.role single warps 4 {
//     %x = sched.acquire %c            scf.for %k {                 scf.for %k {
//     sched.copy ... to %x     ->        %a = sched.receive %c        %x = sched.acquire %c
//     %a = sched.receive %c              sched.dot %a, ...            sched.copy ... to %x
//     sched.dot %a, ...                  sched.release %c           }
//
// The producer is a copy of the program with all but its copies, and what they depend on, taken
// out. Both roles therefore follow the same control flow, and every wait is for something earlier
// in program order, so no trip count can deadlock them.
#include "passes/analysis/slice.h"
#include "passes/hardware.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

#include <mlir/IR/IRMapping.h>

using namespace mlir;

namespace kiln::passes {
namespace {

/// Takes out of a block whatever is not in the slice. Control flow is left carrying undefined
/// values in place of those removed, until it is cleaned up.
void prune(Block &block, const Slice &slice) {
  auto undefine = [&](ValueRange values, Operation *before) {
    for (Value value : values)
      if (!slice.contains(value) && !value.use_empty())
        value.replaceAllUsesWith(Writer(before).make<sched::UndefinedOp>(value.getType()));
  };
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    undefine(op.getResults(), &op);
    if (!slice.contains(&op) && !op.hasTrait<OpTrait::IsTerminator>()) {
      op.erase();
      continue;
    }
    for (Region &region : op.getRegions()) {
      for (Block &inner : region) {
        prune(inner, slice);
        undefine(inner.getArguments(), &op);
      }
    }
  }
}

void split(sched::LaunchOp launch) {
  // Beyond eight warps a block's registers run short, and the producer gives most of its own up.
  const int64_t warps = sched::warpsAt(launch);
  const bool trades = warps >= 8 && warps % sched::warpgroupWarps == 0;
  const int64_t producerWarps = trades ? sched::warpgroupWarps : 1;
  launch.setWarps(warps + producerWarps);

  Region program;
  program.takeBody(launch.getBodyRegion());
  Writer writer(launch);
  Block *top = writer.createBlock(&launch.getBodyRegion());
  for (const sched::ChannelOp channel : llvm::make_early_inc_range(program.getOps<sched::ChannelOp>()))
    channel->moveBefore(top, top->end());
  auto consumer = writer.make<sched::RoleOp>(warps, /*single=*/false, nullptr);
  auto producer = writer.make<sched::RoleOp>(producerWarps, /*single=*/true, nullptr);
  if (trades) {
    consumer.setRegisters(consumerRegisters(warps / sched::warpgroupWarps));
    producer.setRegisters(producerRegisters);
  }
  IRMapping copies;
  program.cloneInto(&producer.getBodyRegion(), copies);
  consumer.getBodyRegion().takeBody(program);

  Slice slice(producer);
  for (const sched::CopyOp copy : collect<sched::CopyOp>(producer))
    slice.add(copy);
  prune(*producer.getBody(), slice);
  for (sched::CopyOp copy : collect<sched::CopyOp>(consumer))
    copy.erase();
  for (sched::AcquireOp acquire : collect<sched::AcquireOp>(consumer))
    acquire.erase();
}

} // namespace

LogicalResult splitRoles(KernelOp kernel, Target) {
  if (collect<sched::ChannelOp>(kernel).empty())
    return success();
  for (sched::LaunchOp launch : collect<sched::LaunchOp>(kernel))
    if (!launch.getOps<sched::ChannelOp>().empty())
      split(launch);
  cleanUp(kernel);
  return success();
}

} // namespace kiln::passes
