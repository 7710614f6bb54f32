#include "passes/analysis/footprint.h"

#include "passes/analysis/reuse.h"
#include "passes/support/hardware.h"

using namespace mlir;

namespace kiln::passes {

namespace {

constexpr int64_t barriersAndPadding = 2048;

/// Whether a buffer is a channel's, or may yet become one.
bool isLoadedInto(Operation *op) {
  return !isa<sched::AllocOp>(op) || llvm::any_of(op->getUsers(), [](Operation *user) {
    auto write = dyn_cast<sched::WriteOp>(user);
    return write && write.getValue().getDefiningOp<tile::LoadOp>();
  });
}

} // namespace

Room::Room(tile::GridOp grid, Target target)
    : comfortable(sharedMemoryBytes(target) - barriersAndPadding),
      least(comfortable - exchangeBytes) {
  grid.walk([&](Operation *op) {
    if (isa<sched::AllocOp, sched::FetchOp, sched::RelayOp>(op))
      take(op, cast<sched::BufferType>(op->getResult(0).getType()));
  });
}

void Room::take(Operation *op, sched::BufferType type) {
  const auto hint = op->getAttrOfType<IntegerAttr>("stages");
  const int64_t usual = isLoadedInto(op) && loopDepth(op) > 0 ? 2 : 1;
  comfortable -= type.getBytes() * (hint ? hint.getInt() : usual);
  stage += !hint && usual == 2 ? type.getBytes() : 0;
  least -= static_cast<int64_t>(llvm::alignTo(type.getBytes(), 1024));
}

Obstacle Room::obstacleToChannels() const {
  return least < 0 ? "shared memory cannot hold all the operands at once" : nullptr;
}

Obstacle Room::obstacleTo(tile::LoadOp load, sched::BufferType type) const {
  Room after = *this;
  after.take(load, type);
  // Stages that the user has fixed cannot give way to an exchange.
  return after.least < 0 || after.comfortable < (load.getStages() ? exchangeBytes : 0)
             ? "shared memory has no room for it"
             : nullptr;
}

} // namespace kiln::passes
