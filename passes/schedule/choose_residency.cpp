// Plans for several blocks on a multiprocessor where one would leave it idle. Memory planning then
// shortens their channels, and roles share the registers out accordingly.
//
//   sched.launch ... warps 4 {     ->     sched.launch ... warps 4 attributes {resident = 2} {
//
// A block of at most one warpgroup cannot hide its arithmetic behind its own dots, and a launch can
// overlap the one before it only in the room which that leaves. There must be registers for all
// the blocks, and shared memory for two stages of each channel that a loop uses.
#include "passes/analysis/footprint.h"
#include "passes/analysis/registers.h"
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
  if (getenv("KILN_RES1"))
    return 1;
  int64_t resident = std::clamp<int64_t>(2 * sched::warpgroupWarps / warps, 1, most);
  if (resident == 1 ||
      (!launch.getOverlap() && llvm::all_of(collect<sched::DotOp>(launch), onlyAccumulates)))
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

} // namespace

#define GEN_PASS_DEF_CHOOSERESIDENCY
#include "passes/passes.h.inc"

struct ChooseResidency : impl::ChooseResidencyBase<ChooseResidency> {
  using Base::Base;

  LogicalResult run(KernelOp kernel) override {
    for (sched::LaunchOp launch : collect<sched::LaunchOp>(kernel))
      if (!launch.getOps<sched::ChannelOp>().empty())
        if (const int64_t resident = residentBlocks(launch, mostBlocks); resident > 1)
          launch.setResident(resident);
    return success();
  }
};

} // namespace kiln::passes
