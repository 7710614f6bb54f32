// Plans for several blocks on a multiprocessor where one would leave it idle. Memory planning then
// shortens their channels, and roles share the registers out accordingly.
//
//   sched.launch ... warps 4 {     ->     sched.launch ... warps 4 attributes {resident = 2} {
//
// A block of at most one warpgroup cannot hide its arithmetic behind its own dots, and a launch can
// overlap the one before it only in the room which that leaves. There must be registers for all
// the blocks, and shared memory for two stages of each channel that a loop uses.
#include "passes/analysis/reuse.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/support/hardware.h"
#include "passes/support/passes.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// More blocks than this would each have too few bytes in flight.
constexpr int64_t maxResident = 4;

/// Whether the tensor cores can go from trip to trip with nothing to wait for.
bool onlyAccumulates(sched::DotOp dot) {
  return dot.getUnit() == sched::Unit::Wgmma && !dot.getPromoted() &&
         isa<sched::BufferType>(dot.getLhs().getType()) &&
         isa_and_present<BlockArgument>(Value(dot.getAccumulator())) &&
         llvm::all_of(dot->getUsers(), llvm::IsaPred<scf::YieldOp>);
}

int64_t leastSharedBytes(sched::LaunchOp launch) {
  int64_t bytes = 1024;
  for (sched::ChannelOp channel : launch.getOps<sched::ChannelOp>()) {
    const int64_t usual = loopDepth(*channel->user_begin()) > 0 ? 2 : 1;
    bytes += channel.getType().getSlotBytes() *
             (channel.getFlexible() ? usual : channel.getStagesAttr().getInt());
  }
  for (sched::AllocOp alloc : collect<sched::AllocOp>(launch))
    bytes += static_cast<int64_t>(llvm::alignTo(alloc.getType().getBytes(), 1024));
  return bytes;
}

int64_t residentBlocks(sched::LaunchOp launch, Target target) {
  const int64_t warps = sched::warpsAt(launch);
  if (!launch.getOverlap() && llvm::all_of(collect<sched::DotOp>(launch), onlyAccumulates))
    return 1;
  int64_t resident = std::clamp<int64_t>(2 * sched::warpgroupWarps / warps, 1, maxResident);
  const int64_t kept = collect<sched::CopyTileOp>(launch).empty() ? leastRegisters : 56;
  if (warps == sched::warpgroupWarps &&
      registersForDots(launch) > consumerRegisters(1, kept, resident))
    return 1;
  const int64_t bytes = leastSharedBytes(launch);
  while (resident > 1 && bytes > sharedMemoryBytes(target, resident))
    --resident;
  return resident;
}

} // namespace

LogicalResult chooseResidency(KernelOp kernel, Target target) {
  for (sched::LaunchOp launch : collect<sched::LaunchOp>(kernel))
    if (!launch.getOps<sched::ChannelOp>().empty())
      if (const int64_t resident = residentBlocks(launch, target); resident > 1)
        launch.setResident(resident);
  return success();
}

} // namespace kiln::passes
