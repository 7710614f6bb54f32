// Moves the fetches of a launch to a producer, which runs ahead of the warps that use them.
//
//   scf.for %k {                     sched.role warps 8 {            sched.role single warps 4 {
//     %a = sched.fetch ...             scf.for %k {                    scf.for %k {
//     %b = sched.fetch ...     ->        %a, %b = sched.receive %c       %a, %b = sched.acquire %c
//     sched.dot %a, %b                   sched.dot %a, %b                sched.copy ... to %a
//   }                                    sched.release %c keep 0         sched.copy ... to %b
//
// The producer is a copy of the program with all but its fetches, and what they depend on, taken
// out. Both roles therefore follow the same control flow, and every wait is for something earlier
// in program order, so no trip count can deadlock them. Consecutive fetches that one op uses share
// a channel.
#include "passes/analysis/reuse.h"
#include "passes/analysis/slice.h"
#include "passes/hardware.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

#include <mlir/IR/IRMapping.h>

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
  Value channel;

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

Value makeChannel(Writer &writer, Stream &stream) {
  sched::FetchOp first = stream.fetches.front();
  const auto buffers =
      llvm::map_to_vector(stream.fetches, [](sched::FetchOp f) { return f.getType(); });
  const bool multicast =
      llvm::any_of(stream.fetches, [](sched::FetchOp f) { return f.getShares() > 1; });
  writer.setLoc(first.getLoc());
  return writer.make<sched::ChannelOp>(
      writer.getType<sched::ChannelType>(buffers),
      first.getStages().value_or(loopDepth(first) ? streamStages : programStages),
      /*flexible=*/!first.getStages(), stream.onlyWgmma, multicast, nullptr, nullptr);
}

void consume(Stream &stream) {
  // Views come just before the dots that use them, and must follow the receive too.
  Operation *start = stream.first;
  for (const sched::FetchOp fetch : stream.fetches)
    for (Operation *user : fetch->getUsers())
      if (user->getBlock() == start->getBlock() && user->isBeforeInBlock(start))
        start = user;
  Writer writer(start);
  auto slot = writer.make<sched::ReceiveOp>(stream.channel);
  writer.setInsertionPointAfter(stream.last);
  writer.make<sched::ReleaseOp>(stream.channel, 0);
  for (auto [fetch, buffer] : llvm::zip(stream.fetches, slot.getBuffers()))
    replace(fetch, buffer);
}

void produce(const Stream &stream, const IRMapping &copies, sched::LaunchOp launch) {
  auto slot =
      Writer(copies.lookup(&*stream.fetches.front())).make<sched::AcquireOp>(stream.channel);
  for (auto [original, buffer] : llvm::zip(stream.fetches, slot.getBuffers())) {
    auto fetch = cast<sched::FetchOp>(copies.lookup(&*original));
    const sched::BufferType type = fetch.getType();
    const int64_t share = type.getRows() / fetch.getSharesAttr().getInt();
    Writer writer(fetch);
    writer.setInsertionPoint(launch);
    const Value map = writer.make<sched::TensorMapOp>(
        writer.getType<sched::MapType>(), fetch.getMemory(), 8 * layout::divisorUpTo(share / 8, 32),
        fetch.getRowAxis(), type.getSwizzle());
    writer.setInsertionPoint(fetch);
    writer.make<sched::CopyOp>(map, fetch.getCorner(), buffer, fetch.getShares() > 1);
    fetch.erase();
  }
}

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
  SmallVector<Stream> streams = streamsOf(launch);
  if (streams.empty())
    return;
  // Beyond eight warps a block's registers run short, and the producer gives most of its own up.
  const int64_t warps = sched::warpsAt(launch);
  const bool trades = warps >= 8 && warps % sched::warpgroupWarps == 0;
  const int64_t producerWarps = trades ? sched::warpgroupWarps : 1;
  launch.setWarps(warps + producerWarps);

  Region program;
  program.takeBody(launch.getBodyRegion());
  Writer writer(launch);
  writer.createBlock(&launch.getBodyRegion());
  auto registers = [&](int64_t count) {
    return trades ? writer.getI64IntegerAttr(count) : nullptr;
  };
  auto consumer = writer.make<sched::RoleOp>(
      warps, /*single=*/false,
      registers(consumerRegisters(std::max<int64_t>(1, warps / sched::warpgroupWarps))));
  auto producer =
      writer.make<sched::RoleOp>(producerWarps, /*single=*/true, registers(producerRegisters));
  IRMapping copies;
  program.cloneInto(&producer.getBodyRegion(), copies);
  consumer.getBodyRegion().takeBody(program);

  Slice slice(producer);
  for (const sched::FetchOp fetch : collect<sched::FetchOp>(producer))
    slice.add(fetch);
  prune(*producer.getBody(), slice);
  writer.setInsertionPoint(consumer);
  for (Stream &stream : streams) {
    stream.channel = makeChannel(writer, stream);
    produce(stream, copies, launch);
    consume(stream);
  }
}

} // namespace

LogicalResult splitRoles(KernelOp kernel, Target) {
  if (collect<sched::FetchOp>(kernel).empty())
    return success();
  for (const sched::LaunchOp launch : collect<sched::LaunchOp>(kernel))
    split(launch);
  cleanUp(kernel);
  return success();
}

} // namespace kiln::passes
