// Lets a launch that overlaps the one before it start on its largest stream at once. The first
// blocks of its first program go into their channel, if the runtime finds that nothing still
// running writes them. The rest go to L2, which is right even if they are still being written.
//
//   sched.role single {                  scf.for %k = 0 to min(%K, ...) {
//     scf.for %k {                ->       sched.prefetch %weights[%n, %k] into %c if %settled
//       sched.copy %weights[%n, %k]      }
//                                        sched.role single { ...as before...
//
// The stream's only loop but that over programs must be a counted one. Where its corners depend on
// tensors, such as a table of pages, all this happens only if those are settled too. To go into the
// channel, it must be of a parameter, fill its buffer in every slot, and not go on from where
// another stream ends.
//
// If the whole stream fits the prefetch, the launch also lets the next one start at once.
#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/slice.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

Obstacle obstacleToPrefetch(sched::CopyOp copy, sched::RoleOp producer) {
  // Each page has a load from the table and a box of its own, and the roles start only after all.
  if (copy.getFirstRow())
    return "it comes in several pages";
  Slice slice(producer);
  slice.add(copy.getOperation());
  for (Operation *op : slice.operations())
    if (auto access = dyn_cast<tile::Access>(op);
        access && !access.getMemory().getDefiningOp<tile::TensorOp>())
      return "its position, or whether it runs, depends on scratch";
  return loopDepth(copy) > 1 || llvm::any_of(slice.operations(), llvm::IsaPred<scf::WhileOp>)
             ? "it is inside several loops, or depends on a while loop"
             : nullptr;
}

/// Whether a copy's position follows from another loop of copies, which may be cut short.
bool followsOtherStream(sched::CopyOp copy) {
  Slice slice(copy->getParentOfType<sched::RoleOp>());
  slice.add(copy.getOperation());
  return llvm::any_of(slice.operations(), [&](Operation *op) {
    return isa<scf::ForOp>(op) && !op->isAncestor(copy) && !collect<sched::CopyOp>(op).empty();
  });
}

/// Makes a prefetch fill the slots that `copy` would, if nothing else can come to fill them.
void sendIntoChannel(sched::PrefetchOp prefetch, sched::CopyOp copy) {
  auto slot = copy.getBuffer().getDefiningOp<sched::AcquireOp>();
  auto launch = copy->getParentOfType<sched::LaunchOp>();
  const Value tensor = copy.getMap().getDefiningOp<sched::TensorMapOp>().getMemory();
  // `copy` is in a clone of the producer, so two acquires mean that the channel has just this one.
  if (!tensor.getDefiningOp<tile::TensorOp>() || followsOtherStream(copy) ||
      !copy.getBuffer().hasOneUse() || slot->getBlock() != copy->getBlock() ||
      llvm::count_if(slot.getChannel().getUsers(), llvm::IsaPred<sched::AcquireOp>) != 2)
    return;
  prefetch.getChannelMutable().assign(slot.getChannel());
  prefetch.getConditionMutable().assign(Writer(launch).make<sched::SettledOp>(tensor));
  prefetch.setPart(cast<OpResult>(copy.getBuffer()).getResultNumber());
}

/// All blocks together take a quarter of L2, which must also keep what the launch ahead is reading.
int64_t prefetchBytesAt(Operation *op) { return sched::cardAt(op).l2Bytes / 4 >> 20 << 20; }

/// Where a launch has prefetched all that it streams, memory would stand idle until it ends. So it
/// admits the next at once.
void leadIfSmall(sched::LaunchOp launch, const llvm::SetVector<Value> &tensors, Operation *before) {
  Writer host(launch);
  Value bytes = host.index(0);
  for (const Value tensor : tensors) {
    Value size = host.index(bytesOf(tile::dtypeOf(tensor.getType())));
    for (const Value extent : tile::extentsOf(tensor))
      size = host.make<arith::MulIOp>(size, extent);
    bytes = host.make<arith::AddIOp>(bytes, size);
  }
  const Value isSmall =
      host.compare(arith::CmpIPredicate::ule, bytes, host.index(prefetchBytesAt(launch)));
  Writer(before).make<sched::AdmitOp>(host.make<sched::LeadsOp>(isSmall));
}

/// Cuts the loop over programs to the first, and any other to this block's share of the bytes.
void limitIterations(scf::ForOp loop, int64_t iterationBytes) {
  const int64_t prefetchBytes = prefetchBytesAt(loop);
  Writer writer(loop);
  const Value iterations =
      isProgramLoop(loop)
          ? writer.index(1)
          : writer.make<tile::CeilDivOp>(writer.index(prefetchBytes / iterationBytes),
                                         writer.make<sched::BlockCountOp>());
  const Value length = writer.make<arith::MulIOp>(loop.getStep(), iterations);
  loop.setUpperBound(writer.make<arith::MinSIOp>(
      loop.getUpperBound(), writer.make<arith::AddIOp>(loop.getLowerBound(), length)));
}

/// A condition at the start of the launch. Null if there are no loads.
Value areSettled(ArrayRef<tile::LoadOp> loads, sched::LaunchOp launch) {
  Writer host(launch), device(&launch.getBody()->front());
  Value all;
  for (tile::LoadOp load : loads) {
    const Value one = host.make<sched::SettledOp>(load.getMemory());
    all = all ? device.make<arith::AndIOp>(all, one) : one;
  }
  return all;
}

void prefetch(sched::LaunchOp launch, sched::RoleOp producer) {
  Writer writer(*launch.getOps<sched::RoleOp>().begin());
  auto early = cast<sched::RoleOp>(writer.clone(*producer));
  SmallVector<sched::CopyOp> copies = collect<sched::CopyOp>(early);
  auto weight = [](sched::CopyOp copy) {
    return std::pair(loopDepth(copy), copy.getBuffer().getType().getBytes());
  };
  const auto largest = std::ranges::max(llvm::map_to_vector(copies, weight));
  llvm::erase_if(copies, [&](sched::CopyOp copy) {
    return weight(copy) != largest ||
           ruledOut(copy, "prefetch during the launch ahead", obstacleToPrefetch(copy, early));
  });

  Slice slice(early);
  llvm::SetVector<Value> tensors;
  for (sched::CopyOp copy : copies) {
    auto prefetch = Writer(copy).make<sched::PrefetchOp>(
        copy.getMap(), copy.getCorner(), copy.getBuffer().getType(), nullptr, nullptr);
    sendIntoChannel(prefetch, copy);
    slice.add(prefetch.getOperation());
    tensors.insert(copy.getMap().getDefiningOp<sched::TensorMapOp>().getMemory());
  }
  prune(*early.getBody(), slice);
  for (const scf::ForOp loop : collect<scf::ForOp>(early))
    if (!collect<sched::PrefetchOp>(loop).empty())
      limitIterations(loop, largest.second * std::ssize(copies));
  Operation *place = early;
  if (const Value condition = areSettled(collect<tile::LoadOp>(early), launch))
    place = Writer(early).make<scf::IfOp>(condition, /*withElseRegion=*/false).thenYield();
  else if (!tensors.empty())
    leadIfSmall(launch, tensors, early->getNextNode());
  place->getBlock()->getOperations().splice(place->getIterator(), early.getBody()->getOperations());
  early.erase();
}

} // namespace

#define GEN_PASS_DEF_PREFETCHBLOCKS
#include "passes/passes.h.inc"

struct PrefetchBlocks : impl::PrefetchBlocksBase<PrefetchBlocks> {
  LogicalResult run(KernelOp kernel) override {
    bool changed = false;
    for (sched::LaunchOp launch : collect<sched::LaunchOp>(kernel)) {
      const SmallVector<sched::CopyOp> copies = collect<sched::CopyOp>(launch);
      // With no room beside the launch ahead, a block starts too late to gain anything.
      if (!launch.getOverlap() || copies.empty() || launch.getResident() == 1)
        continue;
      prefetch(launch, copies.front()->getParentOfType<sched::RoleOp>());
      changed = true;
    }
    if (changed)
      cleanUp(kernel);
    return success();
  }
};

} // namespace kiln::passes
