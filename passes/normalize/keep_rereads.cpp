// Helps the caches keep what a program's loop reads until a later loop reads it again.
//
//   for k = 0 to n: ...x[row, k]...            for k = 0 to n: ...x[row, k]...
//   for k = 0 to n: ...x[row, k]...     ->     for k = n - 1 down to 0: ...x[row, k]...
//
// The later loop starts from what was read last, if its iterations may run in any order and the
// host knows its length. Where the rows of all the blocks on the card would overflow L2, versions
// of the grid have two blocks on each multiprocessor, or one, whose loads run far enough ahead to
// keep memory busy. That needs large tiles, and no hint of warps or stages.
//
// A sum of dots that reads the same rows in every iteration of an outer loop runs backwards in
// every second one, where those of all the blocks would overflow L2.
#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/registers.h"
#include "passes/analysis/slice.h"
#include "passes/analysis/sums.h"
#include "passes/normalize/tidy.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// A block whose loads in flight take so many registers that few fit a multiprocessor.
struct LargeBlock {
  int64_t warps, bytesInFlight;
  /// It is for rows longer than this part of a multiprocessor's share of L2. With shorter ones it
  /// loses more at the ends of its loops than it gains.
  double share;
};
/// Two to a multiprocessor, and one. Measured on cross-entropy on an H100.
constexpr std::array largeBlocks = {LargeBlock{8, 32768, 0.15}, LargeBlock{16, 65536, 0.5}};
/// The tiles that suit them.
constexpr int64_t leastElements = 4096, mostElementsOfThread = 32;

int64_t sizeOf(tile::LoadOp load) {
  return ShapedType::getNumElements(tile::shapeOf(load)) * bytesOf(tile::dtypeOf(load.getType()));
}

Value stepsOf(scf::ForOp loop, Writer &writer, function_ref<Value(Value)> copy) {
  return countSteps(writer, copy(loop.getLowerBound()), copy(loop.getUpperBound()),
                    copy(loop.getStep()), /*moderate=*/true);
}

/// Whether a loop's length follows from sizes and from its program's place alone. Those whose
/// bounds are loaded are mostly too short to gain.
bool isRegular(scf::ForOp loop, const Integers &integers) {
  return !hasLoadedBounds(loop) &&
         llvm::all_of(loop->getOperands().take_front(3),
                      [&](Value bound) { return integers[bound].isModerate(); });
}

bool suits(LargeBlock block, tile::GridOp grid, Reread reread) {
  return !grid.getWarps() && !grid.getTogether() && reread.load->getParentOp() == reread.later &&
         llvm::all_of(reread.later->getOperands().take_front(3),
                      [&](Value bound) { return isKnownToHost(bound, grid); }) &&
         ShapedType::getNumElements(tile::shapeOf(reread.load)) >= leastElements &&
         llvm::none_of(collect<tile::LoadOp>(grid), std::mem_fn(&tile::LoadOp::getStagesAttr)) &&
         llvm::all_of(collect<Operation *>(grid), [&](Operation *op) {
           return llvm::all_of(op->getResults(), [&](Value result) {
             return ShapedType::getNumElements(tile::shapeOf(result)) <=
                    block.warps * layout::warpSize * mostElementsOfThread;
           });
         });
}

/// Whether the rows that are read again are long, and there are several for each multiprocessor.
/// Fewer are better spread over clusters, where there are any.
Value overflowsL2(tile::GridOp grid, scf::ForOp later, int64_t bytesPerStep, double share) {
  using enum arith::CmpIPredicate;
  const Card &card = sched::cardAt(grid);
  Writer host(grid);
  const Value steps = stepsOf(later, host, [&](Value v) { return copyOutOf(grid, v, host); });
  const int64_t each = card.l2Bytes / card.multiprocessors;
  const int64_t fit = std::llround(share * static_cast<double>(each)) / bytesPerStep;
  const Value isLong = host.compare(sgt, steps, host.index(fit));
  if (card.clusterBlocks == 1)
    return isLong;
  const Value many = host.make<arith::MulIOp>(host.make<tile::SmCountOp>(), host.index(3));
  return host.make<arith::AndIOp>(isLong, host.compare(sgt, countPrograms(grid, host), many));
}

/// A long body hides its loads by itself, and needs the registers. A branch for each element, as an
/// exact division has, makes any body long.
bool hasLongBody(scf::ForOp loop) {
  constexpr size_t manyOps = 64;
  return loop.getBody()->getOperations().size() > manyOps ||
         llvm::any_of(*loop.getBody(), [](Operation &op) {
           return branches(&op) && !tile::shapeOf(op.getResult(0)).empty();
         });
}

void give(LargeBlock block, tile::GridOp grid) {
  grid.setWarps(block.warps);
  // Without clusters the long rows of norms come here too. Their short bodies would leave the
  // registers for a further block, whose row L1 cannot hold as well.
  if (sched::cardAt(grid).clusterBlocks == 1)
    grid.setResident(largeBlocks.back().warps / block.warps);
  for (scf::ForOp loop : collect<scf::ForOp>(grid)) {
    int64_t bytes = 0;
    for (const tile::LoadOp load : loop.getOps<tile::LoadOp>())
      bytes += sizeOf(load);
    if (hasLongBody(loop))
      continue;
    for (tile::LoadOp load : loop.getOps<tile::LoadOp>())
      if (bytes >= leastElements)
        load.setStages(
            llvm::divideCeilSigned(block.bytesInFlight, std::max(bytes, 2 * leastElements)));
  }
}

/// The bytes that each step of a sum of dots loads for its program alone, and has loaded in the
/// iteration before of the loop around it.
int64_t bytesReadAgain(scf::ForOp loop) {
  auto outer = dyn_cast<scf::ForOp>(loop->getParentOp());
  auto grid = loop->getParentOfType<tile::GridOp>();
  if (!outer || !grid || !grid->isAncestor(outer) || loop.getOps<tile::DotOp>().empty() ||
      !runsInAnyOrder(loop, loop) ||
      !llvm::all_of(loop->getOperands().take_front(3),
                    [&](Value bound) { return isKnownToHost(bound, grid); }))
    return 0;
  int64_t bytes = 0;
  for (tile::LoadOp load : loop.getOps<tile::LoadOp>()) {
    Slice position(grid);
    for (const Value index : load.getIndices())
      position.add(index);
    auto follows = [&](Value index) { return position.contains(index); };
    if (llvm::none_of(outer.getBody()->getArguments(), follows) &&
        llvm::all_of(grid.getBody()->getArguments(), follows))
      bytes += sizeOf(load);
  }
  return bytes;
}

void alternate(scf::ForOp loop, int64_t bytesPerStep) {
  using enum arith::CmpIPredicate;
  auto grid = loop->getParentOfType<tile::GridOp>();
  auto outer = cast<scf::ForOp>(loop->getParentOp());
  const Card &card = sched::cardAt(grid);
  Writer host(grid), writer(loop);
  const Value steps = stepsOf(loop, host, [&](Value v) { return copyOutOf(grid, v, host); });
  const Value overflows =
      host.compare(sgt, steps, host.index(card.l2Bytes / 2 / card.multiprocessors / bytesPerStep));
  const Value turn = writer.make<tile::FloorDivOp>(
      writer.make<arith::SubIOp>(outer.getInductionVar(), outer.getLowerBound()), outer.getStep());
  const Value odd =
      writer.compare(ne, writer.make<arith::AndIOp>(turn, writer.index(1)), writer.index(0));
  reverse(loop, writer.make<arith::AndIOp>(odd, overflows));
}

/// Whether it changed anything.
bool keep(tile::GridOp grid, const Integers &integers) {
  SmallVector<Reread> rereads = rereadsIn(grid);
  llvm::erase_if(rereads, [&](const Reread &reread) { return !isRegular(reread.later, integers); });
  if (rereads.empty() || !collect<tile::DotOp>(grid).empty())
    return false;
  const Reread &first = rereads.front();
  int64_t bytes = 0;
  for (const Reread &reread : rereads)
    bytes += reread.later == first.later ? sizeOf(reread.load) : 0;
  SmallVector<std::pair<LargeBlock, Value>> versions;
  for (const LargeBlock &block : largeBlocks)
    if (suits(block, grid, first))
      versions.emplace_back(block, overflowsL2(grid, first.later, bytes, block.share));
  // After a loop that now runs backwards, the next one does well to run forwards.
  DenseSet<Operation *> reversed;
  for (const Reread &reread : rereads)
    if (!reversed.contains(reread.earlier) && runsInAnyOrder(reread.later, reread.later) &&
        reversed.insert(reread.later).second)
      reverse(reread.later);
  for (const auto &[block, overflows] : versions) {
    versionOn(overflows, grid);
    give(block, grid);
  }
  return true;
}

} // namespace

#define GEN_PASS_DEF_KEEPREREADS
#include "passes/passes.h.inc"

struct KeepRereads : impl::KeepRereadsBase<KeepRereads> {
  LogicalResult run(KernelOp kernel) override {
    SmallVector<tile::GridOp> grids = collect<tile::GridOp>(kernel);
    llvm::erase_if(grids, [](tile::GridOp grid) { return rereadsIn(grid).empty(); });
    SmallVector<scf::ForOp> sums = collect<scf::ForOp>(kernel);
    llvm::erase_if(sums, [](scf::ForOp loop) { return bytesReadAgain(loop) == 0; });
    if (grids.empty() && sums.empty())
      return success();
    const Integers integers(kernel);
    llvm::erase_if(sums, [&](scf::ForOp loop) { return !isRegular(loop, integers); });
    for (const scf::ForOp loop : sums)
      alternate(loop, bytesReadAgain(loop));
    if (llvm::count_if(grids, [&](tile::GridOp grid) { return keep(grid, integers); }) ||
        !sums.empty())
      tidy(kernel);
    return success();
  }
};

} // namespace kiln::passes
