// Plans for several blocks on a multiprocessor where one would leave it idle. Memory planning then
// shortens their channels, and roles share the registers out accordingly.
//
//   sched.launch ... warps 4 {     ->     sched.launch ... warps 4 attributes {resident = 2} {
//
// A block of at most one warpgroup cannot hide its arithmetic behind its own dots, and a launch can
// overlap the one before it only in the room which that leaves. There must be registers for all
// the blocks, and shared memory for two stages of each channel that a loop uses. Skewed channels
// that take turns can do with one.
#include "passes/analysis/footprint.h"
#include "passes/analysis/registers.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/support/hardware.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// Whether the tensor cores go from one iteration to the next with nothing to wait for.
bool onlyAccumulates(sched::DotOp dot) {
  auto loop = dyn_cast<scf::ForOp>(dot->getParentOp());
  return loop && !obstacleToAccumulating(dot, loop);
}

int64_t residentBlocks(sched::LaunchOp launch, int64_t most) {
  constexpr StringLiteral faster = "second block on each multiprocessor";
  const int64_t warps = sched::warpsAt(launch) * static_cast<int64_t>(launch.getTeams());
  const bool leavesRoom = launch.getOverlap() || launch.getTogether();
  int64_t resident = std::clamp<int64_t>(2 * sched::warpgroupWarps / warps, 1, most);
  if (resident == 1 ||
      (!leavesRoom && llvm::all_of(collect<sched::DotOp>(launch), onlyAccumulates)))
    return 1;
  const int64_t kept =
      collect<sched::CopyTileOp>(launch).empty() ? leastRegisters : gatheringRegisters;
  const bool fits = warps != sched::warpgroupWarps ||
                    Registers(launch).needed() <= consumerRegisters(1, kept, resident);
  if (ruledOut(launch, faster, fits ? nullptr : "the registers hold only one"))
    return 1;
  while (resident > 1 && Room(launch, resident).spare() < 0)
    --resident;
  ruledOut(launch, faster, resident > 1 ? nullptr : "shared memory holds only one");
  return resident;
}

/// The shared memory of a launch whose channels are skewed, if those that run ahead have so many
/// stages. Buffers outside its loops can have the same bytes.
int64_t skewedBytes(sched::LaunchOp launch, int64_t stages) {
  int64_t bytes = 0;
  for (sched::ChannelOp channel : launch.getOps<sched::ChannelOp>())
    bytes += channel.getType().getSlotBytes() *
             (channel.getHinted() ? channel.getStagesAttr().getInt()
                                  : std::min(stages, channel.getStagesAttr().getInt()));
  for (sched::AllocOp alloc : collect<sched::AllocOp>(launch))
    if (llvm::any_of(alloc->getUsers(), [](Operation *user) { return loopDepth(user) > 0; }))
      bytes += alloc.getType().getBytes();
  return bytes;
}

/// Eight warps keep the tensor cores busy. Where dots wait for arithmetic, more hide that better.
int64_t residentSkewed(sched::LaunchOp launch, int64_t most) {
  constexpr int64_t enoughWarps = 8;
  const int64_t warps = sched::warpsAt(launch), needed = Registers(launch).needed();
  const bool chained = chainsDots(launch);
  auto holds = [&](int64_t blocks, int64_t stages) {
    return skewedBytes(launch, stages) <= sched::cardAt(launch).sharedBytesOfEach(blocks);
  };
  const int64_t enough = std::clamp<int64_t>(enoughWarps / warps, 1, most);
  for (int64_t blocks = std::min(most, 2 * enoughWarps / warps); chained && blocks > enough;
       --blocks)
    if (holds(blocks, 2) && needed + 4 * schedulingSlack <= registerLimit(warps, blocks))
      return blocks;
  int64_t blocks = enough;
  while (blocks > 1 && !holds(blocks, chained ? 1 : 2))
    --blocks;
  ruledOut(launch, "second block on each multiprocessor",
           blocks == 1 && enough > 1 ? "shared memory holds only one" : nullptr);
  return blocks;
}

/// A launch that starts early saves a microsecond or two. But it cannot use the read-only cache,
/// each of its blocks has to look whether it may go on, and where several fit a multiprocessor,
/// they crowd onto those that come free first.
bool gainsByOverlap(sched::LaunchOp launch) {
  const SmallVector<tile::LoadOp> loads = collect<tile::LoadOp>(launch);
  if (launch.getOps<sched::ChannelOp>().empty())
    return launch.getTogether() || llvm::any_of(loads, [](tile::LoadOp load) {
             return load.getMemory().getDefiningOp<tile::ScratchOp>() != nullptr;
           });
  return (launch.getResident() == 1 || launch.getTogether()) &&
         llvm::none_of(loads, [](tile::LoadOp load) { return loopDepth(load) > 0; });
}

} // namespace

#define GEN_PASS_DEF_CHOOSERESIDENCY
#include "passes/passes.h.inc"

struct ChooseResidency : impl::ChooseResidencyBase<ChooseResidency> {
  using Base::Base;

  LogicalResult run(KernelOp kernel) override {
    for (sched::LaunchOp launch : collect<sched::LaunchOp>(kernel)) {
      if (!launch.getOps<sched::ChannelOp>().empty())
        if (const int64_t resident =
                (sched::cardAt(launch).roles ? residentBlocks : residentSkewed)(launch, mostBlocks);
            resident > 1)
          launch.setResident(resident);
      if (launch.getMayOverlap() && gainsByOverlap(launch))
        launch.setOverlap(true);
      launch.setMayOverlap(false);
    }
    return success();
  }
};

} // namespace kiln::passes
