// Sends the fetches of a launch through channels. The program is still one sequence, in which
// each slot is filled just before it is needed, so later passes may copy and move the steps.
//
//   %a = sched.fetch ...          %x, %y = sched.acquire %c
//   %b = sched.fetch ...    ->    sched.copy ... to %x;  sched.copy ... to %y
//   sched.dot %a, %b              %a, %b = sched.receive %c
//                                 sched.dot %a, %b
//                                 sched.release %c keep 0
//
// Consecutive fetches that the same ops use share a channel, and so its barriers.
#include "passes/analysis/reuse.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// Where memory planning starts from, for fetches in a loop and for those once a program.
constexpr int64_t streamStages = 8, programStages = 2;

/// Fetches that travel in one slot.
struct Stream {
  SmallVector<sched::FetchOp> fetches;
  /// The first and last ops of the fetches' block that read the buffers.
  Operation *first = nullptr, *last = nullptr;
  bool onlyWgmma = true;

  void noteReaders(Value buffer, Block *block) {
    for (Operation *user : buffer.getUsers()) {
      if (auto view = dyn_cast<sched::ViewOp>(user)) {
        noteReaders(view, block);
        continue;
      }
      auto dot = dyn_cast<sched::DotOp>(user);
      onlyWgmma = onlyWgmma && dot && dot.getUnit() == sched::Unit::Wgmma;
      user = block->findAncestorOpInBlock(*user);
      first = !first || user->isBeforeInBlock(first) ? user : first;
      last = !last || last->isBeforeInBlock(user) ? user : last;
    }
  }
};

SmallVector<Stream> streamsOf(sched::LaunchOp launch) {
  SmallVector<Stream> streams;
  for (sched::FetchOp fetch : collect<sched::FetchOp>(launch)) {
    Stream own{{fetch}};
    own.noteReaders(fetch, fetch->getBlock());
    if (streams.empty() || streams.back().first != own.first || streams.back().last != own.last ||
        streams.back().fetches.front().getStages() != fetch.getStages()) {
      streams.push_back(own);
      continue;
    }
    streams.back().fetches.push_back(fetch);
    streams.back().onlyWgmma &= own.onlyWgmma;
  }
  return streams;
}

Value makeChannel(Writer &writer, const Stream &stream) {
  sched::FetchOp first = stream.fetches.front();
  const auto buffers = llvm::map_to_vector(stream.fetches, [](sched::FetchOp f) { return f.getType(); });
  const bool multicast = llvm::any_of(stream.fetches, [](sched::FetchOp f) { return f.getShares() > 1; });
  writer.setLoc(first.getLoc());
  return writer.make<sched::ChannelOp>(
      writer.getType<sched::ChannelType>(buffers),
      first.getStages().value_or(loopDepth(first) ? streamStages : programStages),
      /*flexible=*/!first.getStages(), stream.onlyWgmma, multicast, nullptr, nullptr);
}

/// The largest boxes, of at most 256 rows, that divide each block's share of a fetch.
Value makeMap(sched::FetchOp fetch, sched::LaunchOp launch) {
  const sched::BufferType type = fetch.getType();
  const int64_t share = type.getRows() / fetch.getSharesAttr().getInt();
  Writer writer(fetch);
  writer.setInsertionPoint(launch);
  return writer.make<sched::TensorMapOp>(writer.getType<sched::MapType>(), fetch.getMemory(),
                                         8 * layout::divisorUpTo(share / 8, 32), fetch.getRowAxis(), type.getSwizzle());
}

void send(const Stream &stream, Value channel, sched::LaunchOp launch) {
  // Views come just before the dots that use them, and must follow the receive too.
  Operation *start = stream.first;
  for (const sched::FetchOp fetch : stream.fetches)
    for (Operation *user : fetch->getUsers())
      if (user->getBlock() == start->getBlock() && user->isBeforeInBlock(start))
        start = user;
  Writer writer(stream.last);
  writer.setInsertionPointAfter(stream.last);
  writer.make<sched::ReleaseOp>(channel, 0);

  writer.setInsertionPoint(start);
  writer.setLoc(channel.getLoc());
  auto empty = writer.make<sched::AcquireOp>(channel);
  for (auto [fetch, buffer] : llvm::zip(llvm::to_vector(stream.fetches), empty.getBuffers())) {
    writer.setLoc(fetch.getLoc());
    writer.make<sched::CopyOp>(makeMap(fetch, launch), fetch.getCorner(), buffer, fetch.getShares() > 1);
  }
  auto full = writer.make<sched::ReceiveOp>(channel);
  for (auto [fetch, buffer] : llvm::zip(llvm::to_vector(stream.fetches), full.getBuffers())) {
    if (fetch.getRows())
      writer.make<sched::ClearOp>(buffer, fetch.getRows());
    replace(fetch, buffer);
  }
}

} // namespace

LogicalResult makeChannels(KernelOp kernel, Target) {
  for (sched::LaunchOp launch : collect<sched::LaunchOp>(kernel)) {
    Writer top(&launch.getBody()->front());
    for (const Stream &stream : streamsOf(launch))
      send(stream, makeChannel(top, stream), launch);
  }
  return success();
}

} // namespace kiln::passes
