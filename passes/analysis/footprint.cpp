#include "passes/analysis/footprint.h"

#include "dialect/tile/scalar.h"
#include "passes/analysis/reuse.h"
#include "passes/support/hardware.h"
#include "passes/support/rewriting.h"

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

Room::Room(Operation *scope, int64_t resident)
    : comfortable(sched::cardAt(scope).sharedBytesOfEach(resident) - barriersAndPadding),
      least(comfortable) {
  scope->walk([&](Operation *op) {
    auto fetch = dyn_cast<sched::FetchOp>(op);
    if (fetch ? !fetch.getGuest() : isa<sched::AllocOp, sched::RelayOp>(op))
      take(op, cast<sched::BufferType>(op->getResult(0).getType()));
  });
  for (sched::ChannelOp channel : collect<sched::ChannelOp>(scope)) {
    const int64_t usual = !channel->use_empty() && loopDepth(*channel->user_begin()) > 0 ? 2 : 1;
    comfortable -= channel.getType().getSlotBytes() *
                   (channel.getHinted() ? channel.getStagesAttr().getInt() : usual);
  }
  // Tiles that meet may need an exchange, as large as the largest of them.
  int64_t exchange = 0;
  scope->walk([&](Operation *op) {
    for (const Type type : op->getResultTypes())
      if (auto tile = dyn_cast<RankedTensorType>(type))
        exchange = std::max(exchange, tile.getNumElements() * bytesOf(tile::dtypeOf(tile)));
  });
  // Where shared memory is scarce, channels gain more than exchanges in small pieces lose.
  const bool scarce = sched::cardAt(scope).sharedBytes < 4 * exchangeBytes;
  least -= std::min(exchange, scarce ? 1024 : exchangeBytes);
}

void Room::take(Operation *op, sched::BufferType type) {
  const auto hint = op->getAttrOfType<IntegerAttr>("stages");
  const bool streams = isLoadedInto(op) && loopDepth(op) > 0;
  const int64_t usual = std::min<int64_t>(streams ? 2 : 1, hint ? hint.getInt() : 2);
  comfortable -= type.getBytes() * usual;
  hinted += hint ? type.getBytes() * (hint.getInt() - usual) : 0;
  stage += !hint && streams ? type.getBytes() : 0;
  least -= static_cast<int64_t>(llvm::alignTo(type.getBytes(), 1024));
}

Obstacle Room::obstacleToChannels() const {
  return least < 0 ? "each operand of each dot would need a channel, and as channels share no "
                     "bytes, they would not fit; use smaller tiles, or a loop for repeated code"
                   : nullptr;
}

Obstacle Room::obstacleTo(tile::LoadOp load, sched::BufferType type) const {
  Room after = *this;
  after.take(load, type);
  return after.least < 0 || after.comfortable < 0 ? "shared memory has no room for it" : nullptr;
}

int64_t heldBytes(Type tile) {
  // Tiles of indices are wide only in name: they are computed where they are used.
  const DType element = tile::dtypeOf(tile);
  return ShapedType::getNumElements(tile::shapeOf(tile)) *
         (element == DType::I64 ? 2 : bytesOf(element));
}

} // namespace kiln::passes
