#include "passes/analysis/footprint.h"

#include "passes/analysis/reuse.h"
#include "passes/hardware.h"

using namespace mlir;

namespace kiln::passes {

constexpr int64_t barriersAndPadding = 2048;

int64_t spareSharedBytes(tile::GridOp grid, Target target) {
  int64_t spare = sharedMemoryBytes(target) - barriersAndPadding;
  grid.walk([&](Operation *op) {
    if (auto fetch = dyn_cast<sched::FetchOp>(op))
      spare -= fetch.getType().getBytes() *
               static_cast<int64_t>(fetch.getStages().value_or(loopDepth(op) ? 2 : 1));
    if (auto relay = dyn_cast<sched::RelayOp>(op))
      spare -= relay.getType().getBytes() * static_cast<int64_t>(relay.getStages().value_or(2));
    if (auto alloc = dyn_cast<sched::AllocOp>(op))
      spare -= alloc.getType().getBytes();
  });
  return spare;
}

Obstacle obstacleToChannels(tile::GridOp grid, Target target) {
  int64_t bytes = barriersAndPadding + exchangeBytes;
  grid.walk([&](Operation *op) {
    if (isa<sched::AllocOp, sched::FetchOp>(op))
      bytes += static_cast<int64_t>(
          llvm::alignTo(cast<sched::BufferType>(op->getResult(0).getType()).getBytes(), 1024));
  });
  return bytes > sharedMemoryBytes(target) ? "shared memory cannot hold all the operands at once"
                                           : nullptr;
}

} // namespace kiln::passes
