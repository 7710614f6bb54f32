// Turns each grid into a launch, and chooses the order of its programs.
//
//   tile.grid (%m, %n) in (%r, %c) {       sched.launch persistent (%r * %c) cluster %size {
//     ...                            ->      scf.for %p = block_index to %r * %c step block_count {
//   }                                          %m, %n = sched.program %p in (%r, %c)
//
// A grid with fetches is persistent, so that its producer runs on into the next program while the
// consumers finish this one. Neighbours that fetch the same data form clusters when the count
// along their axis divides evenly. Failing that, the programs that are left over form clusters that
// share nothing, if they divide evenly, all take the same steps and are few or in the only wave.
// The host decides at each launch: otherwise the clusters have one block, so that no block runs a
// program that is not in the grid.
//
// The tactic `stream-k` then evens out the last waves, as stream_k.h describes. Without it, every
// second wave of a product runs its sum backwards. It so starts on the part of its band that the
// wave before read last, which is the only part that L2 is sure to have.
#include "passes/analysis/reuse.h"
#include "passes/analysis/slice.h"
#include "passes/plan/stream_k.h"
#include "passes/support/loops.h"
#include "passes/support/obstacle.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

constexpr int64_t maxPrograms = INT32_MAX;

Value countPrograms(Writer &writer, ValueRange counts) {
  Value programs;
  for (Value count : counts) {
    count = writer.clamp(count, 0, maxPrograms + 1);
    programs = programs
                   ? writer.clamp(writer.make<arith::MulIOp>(programs, count), 0, maxPrograms + 1)
                   : count;
  }
  writer.make<tile::CheckOp>(
      writer.compare(arith::CmpIPredicate::sle, programs, writer.index(maxPrograms)),
      "a grid has at most 2147483647 programs; use larger tiles");
  return programs;
}

/// `wanted` if there are that many neighbours and it divides `count`; or else 2, or 1.
Value clusterSize(Writer &writer, Value neighbours, Value count, Value programs, int64_t wanted) {
  using enum arith::CmpIPredicate;
  Value chosen = writer.index(1);
  for (const int64_t blocks : {int64_t{2}, wanted}) {
    const Value size = writer.index(blocks);
    Value fits = writer.make<arith::AndIOp>(
        writer.compare(eq, writer.make<tile::ModOp>(count, size), writer.index(0)),
        writer.compare(sge, neighbours, size));
    if (blocks > 2) {
      // Such clusters leave some multiprocessors out, which must not cost a wave.
      const Value all = writer.make<tile::SmCountOp>();
      auto waves = [&](Value room) { return writer.make<tile::CeilDivOp>(programs, room); };
      fits = writer.make<arith::AndIOp>(
          fits,
          writer.compare(eq, waves(all),
                         waves(writer.make<arith::SubIOp>(all, writer.index(4 * (blocks - 1))))));
    }
    if (wanted % blocks == 0)
      chosen = writer.select(fits, size, chosen);
    if (wanted == 2)
      break;
  }
  return chosen;
}

/// Four for tiles so small that L2 cannot feed their dots even in pairs, and otherwise two.
int64_t usualCluster(tile::GridOp grid) {
  constexpr int64_t productsPerByte = 30;
  int64_t products = 0, bytes = 0;
  grid.walk([&](sched::DotOp dot) {
    products += dot.getTile().getNumElements() * dot.getRhs().getType().getShape()[0] *
                dot.getRhs().getType().getElementBytes() / 2;
  });
  bool divides = true;
  grid.walk([&](sched::FetchOp fetch) {
    if (fetch.getGuest())
      return;
    bytes += fetch.getType().getBytes();
    divides &= fetch.getType().getRows() % 32 == 0;
  });
  return divides && products < productsPerByte * bytes ? 4 : 2;
}

/// Makes the fetches shared only in the programs that fill whole clusters along their axis.
void exceptLeftovers(tile::GridOp grid, const Reuse &reuse, Value size) {
  Writer writer(grid);
  const Value count = grid.getCounts()[reuse.clusterAxis];
  const Value whole = writer.make<arith::SubIOp>(count, writer.make<tile::ModOp>(count, size));
  writer.setInsertionPointToStart(grid.getBody());
  const Value together = writer.compare(arith::CmpIPredicate::slt,
                                        grid.getBody()->getArgument(reuse.clusterAxis), whole);
  for (sched::FetchOp fetch : reuse.shared)
    fetch.getTogetherMutable().assign(together);
}

/// Finds the streams that are read just once at a call's sizes, such as the weights of a few rows.
/// In a chain of launches, they would otherwise push out of L2 the little that the next launch
/// waits for.
void markSingleReads(tile::GridOp grid) {
  Writer writer(grid);
  writer.setInsertionPointToStart(grid.getBody());
  for (sched::FetchOp fetch : collect<sched::FetchOp>(grid)) {
    Value repeats;
    for (const size_t axis : axesThatRepeat(fetch, grid)) {
      const Value count = grid.getCounts()[axis];
      repeats = repeats ? writer.make<arith::MaxSIOp>(repeats, count) : count;
    }
    if (repeats)
      fetch.getOnceMutable().assign(
          writer.compare(arith::CmpIPredicate::eq, repeats, writer.index(1)));
  }
}

/// Whether the last of a grid's axes runs through several sequences: it decides, through memory,
/// where a loop starts.
bool packsSequences(tile::GridOp grid) {
  Slice starts(grid);
  for (scf::ForOp loop : collect<scf::ForOp>(grid)) {
    starts.add(loop.getLowerBound());
    for (const Value first : loop.getInitArgs())
      if (first.getType().isInteger())
        starts.add(first);
  }
  Slice places(grid);
  for (Operation *op : starts.operations())
    if (auto load = dyn_cast<tile::LoadOp>(op))
      for (const Value index : load.getIndices())
        places.add(index);
  return grid.getCounts().size() > 1 && places.contains(grid.getBody()->getArguments().back());
}

/// Gives the launch.
sched::LaunchOp lower(tile::GridOp grid, int64_t bandRows) {
  const int64_t wanted =
      std::clamp<int64_t>(grid.getCluster() ? grid.getClusterAttr().getInt() : usualCluster(grid),
                          1, sched::cardAt(grid).multicast ? sched::cardAt(grid).clusterBlocks : 1);
  Reuse reuse = grid.getTogether() ? Reuse() : reuseIn(grid, wanted);
  // Multicast makes the blocks of a cluster wait for each other. That is repaid only where both
  // operands are shared with neighbours, as in a matrix product, and L2 bandwidth runs short,
  // as it does not at the pace of `mma.sync`.
  if (!grid.getCluster() && !(reuse.crosswise && sched::cardAt(grid).wgmma))
    reuse.shared.clear();
  for (sched::FetchOp fetch : reuse.shared)
    fetch.setShares(wanted);
  if (grid.getOverlap() == true)
    markSingleReads(grid);
  if (grid.getCluster() > 1 && reuse.shared.empty() && !grid.getTogether())
    ruledOut(grid, "clusters",
             wanted == 1 ? "the card has no multicast"
                         : "no loop has a TMA load that blocks can share");
  if (grid.getOverlap() == true && !sched::cardAt(grid).dependentLaunch)
    ruledOut(grid, "overlap with the launch ahead",
             "the card has no programmatic dependent launch");
  const bool hasProducer = sched::cardAt(grid).roles && (!collect<sched::FetchOp>(grid).empty() ||
                                                         !collect<sched::RelayOp>(grid).empty());
  // A producer that gathers cannot claim programs, and taking every n-th may give one block all the
  // long ones. The card's own dispatch evens them out.
  const bool cannotBalance =
      reuse.uneven && reuse.shared.empty() && !collect<sched::RelayOp>(grid).empty();
  const bool persistent =
      !grid.getTogether() && grid.getPersistent().value_or(hasProducer && !cannotBalance);

  Writer writer(grid);
  const Value programs = countPrograms(writer, grid.getCounts());
  Value cluster = grid.getTogether() ? grid.getCounts().back() : writer.index(1);
  if (!reuse.shared.empty()) {
    const Value neighbours = grid.getCounts()[reuse.clusterAxis];
    const bool mixes = !reuse.uneven && grid.getCounts().size() > 1;
    Value count = neighbours;
    // Those left over come last, and fetch from memory again what the others shared. That costs
    // more than clusters gain, unless they are a small part or there is only one wave.
    if (mixes)
      count = writer.select(
          writer.make<arith::OrIOp>(
              writer.compare(arith::CmpIPredicate::sgt, neighbours, writer.index(bandRows)),
              writer.compare(arith::CmpIPredicate::sle, programs, writer.make<tile::SmCountOp>())),
          programs, neighbours);
    cluster = clusterSize(writer, neighbours, count, programs, wanted);
    if (mixes)
      exceptLeftovers(grid, reuse, cluster);
  }
  auto launch = writer.make<sched::LaunchOp>(
      programs, cluster, sched::warpsAt(grid), persistent,
      grid.getOverlap() == true && sched::cardAt(grid).dependentLaunch, nullptr);
  launch.setTogether(grid.getTogether());
  if (grid.getResident())
    launch.setResidentAttr(grid.getResidentAttr());
  launch.setMayOverlap(!grid.getOverlap() && sched::cardAt(grid).dependentLaunch);
  writer.createBlock(&launch.getBodyRegion());
  Value number = writer.make<sched::BlockIndexOp>();
  if (persistent) {
    auto loop = writer.make<scf::ForOp>(number, programs, writer.make<sched::BlockCountOp>());
    writer.setInsertionPointToStart(loop.getBody());
    number = loop.getInductionVar();
  }
  // The blocks of a cluster keep in step, so they cannot each go at their own pace.
  const bool uneven = reuse.uneven && reuse.shared.empty();
  if (grid.getTeams() && persistent && !uneven && !collect<sched::FetchOp>(grid).empty())
    launch.setTeamsAttr(grid.getTeamsAttr());
  // The last of several sequences has to fill the device by itself, or its long programs end late.
  const int64_t band = reuse.crosswise                  ? bandRows
                       : uneven && packsSequences(grid) ? bandRows / 2
                                                        : 0;
  auto program = writer.make<sched::ProgramOp>(
      grid.getCounts().getTypes(), number, grid.getCounts(),
      reuse.shared.empty() ? nullptr : writer.getI64IntegerAttr(reuse.clusterAxis),
      band ? writer.getI64IntegerAttr(band) : nullptr, uneven, uneven && reuse.grows);
  IRRewriter(writer).inlineBlockBefore(grid.getBody(), program->getBlock(),
                                       writer.getInsertionPoint(), program.getIndices());
  grid.erase();
  return launch;
}

struct Sum {
  scf::ForOp loop;
  bool alwaysRuns = false, isCrosswise = false;
};

/// For each grid, if it has one. Smaller blocks may share a multiprocessor, and even out by that.
SmallVector<Sum> sumsToStream(KernelOp kernel, ArrayRef<tile::GridOp> grids) {
  SmallVector<Sum> sums(grids.size());
  if (!sched::cardAt(kernel).wgmma || collect<sched::FetchOp>(kernel).empty())
    return sums;
  const Integers integers(kernel);
  for (const size_t i : llvm::seq(grids.size())) {
    tile::GridOp grid = grids[i];
    if (grid.getSplit() ||
        sched::warpsAt(grid) * grid.getTeams().value_or(1) < 2 * sched::warpgroupWarps)
      continue;
    if (scf::ForOp loop = loopToStream(grid, integers))
      if (const Reuse reuse = reuseIn(grid, 1); !reuse.uneven)
        sums[i] = {loop, integers[loop.getLowerBound()].high < integers[loop.getUpperBound()].low,
                   reuse.crosswise};
  }
  return sums;
}

/// Only such loops have been seen to gain by running backwards, and not those that read scales.
bool onlyMultiplies(scf::ForOp sum) {
  return llvm::none_of(collect<Operation *>(sum), llvm::IsaPred<tile::LoadOp, sched::ReadOp>);
}

void alternate(scf::ForOp sum) {
  auto programs = cast<scf::ForOp>(sum->getParentOp());
  Writer writer(sum);
  const Value wave = writer.make<tile::FloorDivOp>(programs.getInductionVar(), programs.getStep());
  reverse(sum, writer.compare(arith::CmpIPredicate::ne,
                              writer.make<arith::AndIOp>(wave, writer.index(1)), writer.index(0)));
}

} // namespace

#define GEN_PASS_DEF_LOWERGRIDS
#include "passes/passes.h.inc"

struct LowerGrids : impl::LowerGridsBase<LowerGrids> {
  using Base::Base;

  LogicalResult run(KernelOp kernel) override {
    const SmallVector<tile::GridOp> grids = collect<tile::GridOp>(kernel);
    const SmallVector<Sum> sums = sumsToStream(kernel, grids);
    for (auto [grid, sum] : llvm::zip(grids, sums)) {
      sched::LaunchOp launch = lower(grid, band);
      if (!sum.loop || !launch.getPersistent())
        continue;
      if (sched::offer(launch, Tactic::StreamK))
        stream(sum.loop, sum.alwaysRuns);
      else if (sum.isCrosswise && onlyMultiplies(sum.loop))
        alternate(sum.loop);
    }
    return success();
  }
};

} // namespace kiln::passes
