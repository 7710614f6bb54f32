// Sends the fetches of a launch through channels. The program is still one sequence, in which
// each slot is filled just before it is needed, so later passes may copy and move the steps.
//
//   %a = sched.fetch ...          %x, %y = sched.acquire %c
//   %b = sched.fetch ...    ->    sched.copy ... to %x;  sched.copy ... to %y
//   sched.dot %a, %b              %a, %b = sched.receive %c
//                                 sched.dot %a, %b
//                                 sched.release %c keep 0
//
// Consecutive fetches that the same ops use share a channel, and so its barriers, each of which
// costs the reader tens of cycles. So do all that lead up to one dot, where slots can be held for
// the whole iteration. A relay has a channel of its own, except on a card without roles. There
// channels are skewed, and relays are grouped like fetches. Guests fill, as many at a time as fit,
// the slots of the largest channel of the loop before them.
#include "passes/analysis/footprint.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/analysis/twins.h"
#include "passes/schedule/loop_schedule.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

#include <mlir/Transforms/RegionUtils.h>

using namespace mlir;

namespace kiln::passes {
namespace {

/// A fetch that runs once a program needs only the slot for the next program.
constexpr int64_t programStages = 2;

/// Whether the fetches of a loop's body lose nothing by being held for the whole iteration: there
/// is room for several iterations' worth, and no dot feeds another, so all are in one stage of the
/// loop.
bool sharesOneSlot(Block *block) {
  constexpr int64_t enoughStages = 4;
  auto loop = dyn_cast<scf::ForOp>(block->getParentOp());
  if (!loop || loopDepth(&block->front()) == 0)
    return false;
  int64_t bytes = 0;
  for (sched::FetchOp fetch : block->getOps<sched::FetchOp>())
    bytes += fetch.getType().getBytes();
  if (!sched::cardAt(loop).roles)
    return !chainsDots(loop);
  return enoughStages * bytes <= sched::cardAt(loop).sharedBytes && !chainsDots(loop);
}

/// The same for a loop whose warps exchange an operand. It cannot be pipelined, and its tensor
/// cores stand idle during each wait for a slot, so three iterations' worth beside the rest will
/// do.
bool keepsInStep(Block *block) {
  auto launch = block->getParentOp()->getParentOfType<sched::LaunchOp>();
  if (!launch || loopDepth(&block->front()) == 0 || !sched::cardAt(launch).wgmma ||
      !chainsDots(block->getParentOp()) ||
      llvm::none_of(block->getOps<sched::WriteOp>(), [](sched::WriteOp write) {
        return llvm::any_of(write.getBuffer().getUsers(),
                            llvm::IsaPred<sched::DotOp, sched::ViewOp>);
      }))
    return false;
  const Room room(launch);
  return room.spare() >= room.stageBytes();
}

/// From `first` on, and before `stop`. One that can be issued with `stop` does not count.
bool hasDotBetween(Operation *first, Operation *stop) {
  auto later = dyn_cast<sched::DotOp>(stop);
  for (Operation *op = first; op->isBeforeInBlock(stop); op = op->getNextNode())
    for (const sched::DotOp dot : collect<sched::DotOp>(op))
      if (!later || !couldBeTwins(dot, later))
        return true;
  return false;
}

/// Moves the arithmetic that a fetch needs before `point`, if that is all it needs from after it.
bool hoistOperands(Operation *fetch, Operation *point) {
  if (fetch->isBeforeInBlock(point) && isa<sched::RelayOp>(fetch))
    return true;
  IRRewriter rewriter(fetch);
  return succeeded(moveValueDefinitions(rewriter, fetch->getOperands(), point));
}

/// Fetches that travel in one slot, or one relay.
struct Stream {
  SmallVector<Operation *> sources;
  /// The first and last ops of the fetches' block that read the buffers.
  Operation *first = nullptr, *last = nullptr;
  /// One warp may release a slot for its warpgroup if only wgmma reads it, and one surely does,
  /// which shows that the other warps have received it too.
  bool onlyWgmma = true, surelyRead = false;
  /// For guests, the number of the stream whose channel they use.
  std::optional<size_t> host;

  sched::ChannelType slotType() const {
    return sched::ChannelType::get(first->getContext(),
                                   llvm::map_to_vector(sources, [](Operation *source) {
                                     return cast<sched::BufferType>(source->getResult(0).getType());
                                   }));
  }

  IntegerAttr stages() const { return sources.front()->getAttrOfType<IntegerAttr>("stages"); }
  bool isSkewed() const { return !sched::cardAt(first).roles; }
  /// Of a skewed one.
  bool runsAhead() const {
    return !obstacleToSkewing(sources.front()->getOperand(0).getDefiningOp<tile::LoadOp>());
  }
  bool canJoin(const Stream &next) const {
    return (isSkewed() ? runsAhead() == next.runsAhead()
                       : isa<sched::FetchOp>(sources.front()) &&
                             isa<sched::FetchOp>(next.sources.front())) &&
           first->getBlock() == next.first->getBlock() && stages() == next.stages() &&
           ((first == next.first && last == next.last) ||
            (((sharesOneSlot(first->getBlock()) && !hasDotBetween(first, next.first)) ||
              keepsInStep(first->getBlock())) &&
             hoistOperands(next.sources.front(), first)));
  }

  void join(const Stream &next) {
    sources.append(next.sources);
    first = next.first->isBeforeInBlock(first) ? next.first : first;
    last = last->isBeforeInBlock(next.last) ? next.last : last;
    onlyWgmma &= next.onlyWgmma;
  }

  void noteReaders(Value buffer, Block *block) {
    for (Operation *user : buffer.getUsers()) {
      if (auto view = dyn_cast<sched::ViewOp>(user)) {
        noteReaders(view, block);
        continue;
      }
      auto dot = dyn_cast<sched::DotOp>(user);
      onlyWgmma = onlyWgmma && dot && dot.getUnit() == sched::Unit::Wgmma;
      surelyRead = surelyRead || user->getBlock() == block;
      user = block->findAncestorOpInBlock(*user);
      first = !first || user->isBeforeInBlock(first) ? user : first;
      last = !last || last->isBeforeInBlock(user) ? user : last;
    }
  }
};

/// The stream of fetches with the largest slots in the last loop before a guest, if it fits those.
std::optional<size_t> hostOf(const Stream &guest, ArrayRef<Stream> streams) {
  auto loop = dyn_cast<scf::ForOp>(guest.first);
  for (Operation *op = guest.first; !loop && !isa<sched::LaunchOp>(op);) {
    op = op->getPrevNode() ? op->getPrevNode() : op->getParentOp();
    loop = dyn_cast<scf::ForOp>(op);
  }
  std::optional<size_t> host;
  int64_t most = guest.slotType().getSlotBytes() - 1;
  for (auto [number, stream] : llvm::enumerate(streams))
    if (const int64_t bytes = stream.slotType().getSlotBytes();
        loop && !loop->isAncestor(guest.first) && loop->isAncestor(stream.first) && !stream.host &&
        isa<sched::FetchOp>(stream.sources.front()) && bytes > most)
      std::tie(host, most) = std::pair(number, bytes);
  return host;
}

/// Guests must come in the order in which they are read, since slots are released oldest first.
void addGuest(Stream guest, SmallVector<Stream> &streams) {
  const std::optional<size_t> host = hostOf(guest, streams);
  auto earlier = llvm::make_filter_range(llvm::reverse(streams), [&](const Stream &other) {
    return other.host && other.host == host;
  });
  Stream *open = earlier.empty() ? nullptr : &*earlier.begin();
  const bool isBeside = open && open->first->getBlock() == guest.first->getBlock();
  if (isBeside &&
      open->slotType().getSlotBytes() + guest.slotType().getSlotBytes() <=
          streams[*host].slotType().getSlotBytes() &&
      hoistOperands(guest.sources.front(), open->first))
    return open->join(guest);
  if (!open || (isBeside && open->last->isBeforeInBlock(guest.first)))
    guest.host = host;
  streams.push_back(guest);
}

SmallVector<Stream> streamsOf(sched::LaunchOp launch) {
  SmallVector<Stream> streams;
  DenseMap<Operation *, SmallVector<Stream, 1>> guestsReadBy;
  for (Operation *source : collect<Operation *>(launch)) {
    if (!isa<sched::FetchOp, sched::RelayOp>(source))
      continue;
    // Its readers may have been folded away since it was made.
    if (source->use_empty()) {
      source->erase();
      continue;
    }
    Stream own{{source}};
    own.noteReaders(source->getResult(0), source->getBlock());
    if (auto fetch = dyn_cast<sched::FetchOp>(source); fetch && fetch.getGuest())
      guestsReadBy[own.first].push_back(own);
    else if (!streams.empty() && streams.back().canJoin(own))
      streams.back().join(own);
    else
      streams.push_back(own);
  }
  for (Operation *reader : collect<Operation *>(launch))
    for (const Stream &guest : guestsReadBy.lookup(reader))
      addGuest(guest, streams);
  return streams;
}

Value makeChannel(Writer &writer, const Stream &stream, int64_t streamStages) {
  bool multicast = false;
  for (Operation *source : stream.sources) {
    auto fetch = dyn_cast<sched::FetchOp>(source);
    multicast |= fetch && fetch.getShares() > 1;
  }
  // It is the bytes in flight that hide the latency of memory, so small slots come in greater
  // numbers.
  const int64_t fitting =
      sched::cardAt(stream.first).sharedBytes / stream.slotType().getSlotBytes();
  const int64_t stages = !loopDepth(stream.sources.front()) ? programStages
                         : sharesOneSlot(stream.first->getBlock())
                             ? std::clamp(fitting, streamStages, 3 * streamStages)
                             : streamStages;
  writer.setLoc(stream.sources.front()->getLoc());
  if (stream.isSkewed()) {
    // Each stage costs a round of the prologue, and only copies that run ahead can use a second.
    // Those that cannot are marked by not being flexible.
    const bool hinted = stream.runsAhead() && stream.stages();
    return writer.make<sched::ChannelOp>(stream.slotType(),
                                         hinted               ? stream.stages().getInt()
                                         : stream.runsAhead() ? streamStages
                                                              : 1,
                                         /*flexible=*/stream.runsAhead(), /*by_warpgroup=*/false,
                                         multicast, nullptr, nullptr, hinted, /*skewed=*/true);
  }
  return writer.make<sched::ChannelOp>(
      stream.slotType(), stream.stages() ? stream.stages().getInt() : stages,
      /*flexible=*/true, stream.onlyWgmma && stream.surelyRead, multicast, nullptr, nullptr,
      /*hinted=*/stream.stages() != nullptr);
}

int64_t pagesOf(sched::FetchOp fetch) {
  return std::ssize(fetch.getCorner()) / fetch.getMemory().getType().getRank();
}

/// Into how many parts the blocks of a cluster cut a fetch. Each box costs the producer the same
/// instructions however small it is. So where the parts would be small, and the slot has enough
/// such fetches to go round evenly, they stay whole and the blocks take them in turn.
int64_t partsOf(sched::FetchOp fetch, const Stream &stream) {
  constexpr int64_t fewRows = 16;
  const int64_t shares = fetch.getSharesAttr().getInt();
  int64_t alike = 0;
  for (Operation *source : stream.sources)
    if (auto other = dyn_cast<sched::FetchOp>(source); other && other.getShares() > 1) {
      if (other.getType() != fetch.getType())
        return shares;
      ++alike;
    }
  const bool staysWhole = llvm::isPowerOf2_64(shares) && alike % shares == 0 &&
                          fetch.getType().getRows() <= fewRows * shares;
  return staysWhole ? 1 : shares;
}

/// The largest boxes, reaching over at most 256 rows, that divide each of a fetch's equal parts.
Value makeMap(sched::FetchOp fetch, int64_t parts, sched::LaunchOp launch) {
  const sched::BufferType type = fetch.getType();
  const int64_t share = std::gcd(type.getRows() / parts / pagesOf(fetch),
                                 fetch.getFolds().empty() ? 0 : fetch.getFolds().front());
  Writer writer(fetch);
  writer.setInsertionPoint(launch);
  auto map = writer.make<sched::TensorMapOp>(writer.getType<sched::MapType>(), fetch.getMemory(),
                                             share, fetch.getRowAxis(), type.getSwizzle(),
                                             fetch.getFolds(), fetch.getSteps());
  if (share > 8)
    map.setRows(8 *
                layout::divisorUpTo(share / 8, 32 / map.getStep(map.getRowAxisAttr().getInt())));
  return map;
}

void copy(sched::FetchOp fetch, Value map, Value buffer, Writer &writer) {
  const int64_t pages = pagesOf(fetch), rank = fetch.getMemory().getType().getRank();
  for (const int64_t page : llvm::seq(pages)) {
    auto one =
        writer.make<sched::CopyOp>(map, fetch.getCorner().slice(page * rank, rank), buffer,
                                   fetch.getTogether(), fetch.getOnce(), fetch.getShares() > 1,
                                   /*first_row=*/nullptr, /*edge=*/Value(), /*again=*/Value());
    if (pages > 1)
      one.setFirstRow(page * fetch.getType().getRows() / pages);
  }
}

void send(const Stream &stream, Value channel, sched::LaunchOp launch) {
  Writer writer(stream.last);
  writer.setInsertionPointAfter(stream.last);
  // The channel may count on one warp to speak for its warpgroup.
  if (stream.host)
    writer.make<sched::BarrierOp>(/*proxy=*/true, /*cluster=*/false);
  writer.make<sched::ReleaseOp>(channel, 0);
  const SmallVector<Type> buffers(stream.slotType().getBuffers());

  // Without a producer, a copy starts no earlier than it stands.
  writer.setInsertionPoint(stream.isSkewed() && stream.sources.back()->isBeforeInBlock(stream.first)
                               ? stream.sources.back()
                               : stream.first);
  writer.setLoc(channel.getLoc());
  auto empty = writer.make<sched::AcquireOp>(buffers, channel, /*condition=*/Value());
  for (auto [source, buffer] : llvm::zip(stream.sources, empty.getBuffers())) {
    writer.setLoc(source->getLoc());
    if (auto fetch = dyn_cast<sched::FetchOp>(source))
      copy(fetch, makeMap(fetch, partsOf(fetch, stream), launch), buffer, writer);
    else
      writer.make<sched::CopyTileOp>(source->getOperand(0), buffer);
  }
  writer.setInsertionPoint(stream.first);
  auto full = writer.make<sched::ReceiveOp>(buffers, channel);
  for (auto [source, buffer] : llvm::zip(stream.sources, full.getBuffers())) {
    if (auto fetch = dyn_cast<sched::FetchOp>(source); fetch && fetch.getRows())
      writer.make<sched::ClearOp>(buffer, fetch.getRows());
    // Views come before the dots that use them, and must follow the receive too.
    for (Operation *user : source->getUsers())
      if (isa<sched::ViewOp>(user) && user->getBlock() == full->getBlock())
        user->moveAfter(full);
    replace(source, buffer);
  }
}

} // namespace

#define GEN_PASS_DEF_MAKECHANNELS
#include "passes/passes.h.inc"

struct MakeChannels : impl::MakeChannelsBase<MakeChannels> {
  using Base::Base;

  LogicalResult run(KernelOp kernel) override {
    for (sched::LaunchOp launch : collect<sched::LaunchOp>(kernel)) {
      // Sending erases ops, and the launch's first may be one of them.
      Writer top(&launch.getBody()->front());
      const auto streams = streamsOf(launch);
      SmallVector<Value> channels;
      for (const Stream &stream : streams)
        channels.push_back(stream.host ? Value(channels[*stream.host])
                                       : makeChannel(top, stream, streamStages));
      for (auto [stream, channel] : llvm::zip(streams, channels))
        send(stream, channel, launch);
    }
    return success();
  }
};

} // namespace kiln::passes
