// Shares each program's loops among several blocks, for a grid that would leave the card idle.
//
//   tile.grid (%m) in (%rows) {              tile.grid (%m, %rank) in (%rows, %shares) together {
//     %sum = scf.for %k = 0 to %K     ->       %part = scf.for %k = ...this rank's share...
//     tile.store %sum                          %sum = sched.combine add %part to first
//   }                                          scf.if %rank == 0 { tile.store %sum }
//
// That is the tactic `split-in-cluster`. With `split-in-scratch` there may be more shares than a
// cluster has blocks: they store their parts, and a second grid combines those and does the rest.
// The host works out the number of shares from the sizes alone, so results repeat bit for bit.
//
// A loop is shared if all that it carries are sums, maxima or minima. Every block runs what comes
// before the last such loop, and the first block what follows it. So
//  1. nothing before that loop, but other shared loops, has an effect;
//  2. a tensor is written in only one shared loop, or after them all, and touched nowhere else;
//     and the iterations of that loop touch different elements;
//  3. no dot follows a loop that carries something, since the producer has to be done by then.
#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/sums.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/normalize/tidy.h"
#include "passes/support/hardware.h"
#include "passes/support/loops.h"
#include "passes/support/obstacle.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// The block that holds a program's work, behind any tests that end the program early.
Block *workOf(tile::GridOp grid) {
  Block *block = grid.getBody();
  while (block->getOps<scf::ForOp>().empty() && !block->without_terminator().empty()) {
    auto branch = dyn_cast<scf::IfOp>(*std::prev(block->without_terminator().end()));
    if (!branch || branch.getNumResults() ||
        (branch.elseBlock() && !branch.elseBlock()->without_terminator().empty()))
      break;
    block = branch.thenBlock();
  }
  return block;
}

bool canShare(scf::ForOp loop, const Integers &integers) {
  return llvm::all_of(loop->getOperands().take_front(3),
                      [&](Value bound) { return integers[bound].isModerate(); }) &&
         runsInAnyOrder(loop, loop->getParentOfType<tile::GridOp>());
}

/// A value that a shared loop leaves in each block, and how those of all blocks make the whole.
struct Part {
  Value value;
  tile::Combiner combiner{};
  /// What the loop started from, if that has yet to be added.
  Value start;
};

class Splitter {
public:
  Splitter(tile::GridOp grid, ArrayRef<scf::ForOp> loops, int64_t leastBytes)
      : grid(grid), loops(loops), leastBytes(leastBytes) {}

  Obstacle obstacle() {
    if (loops.empty())
      return "each of its loops does more than add up sums, maxima or minima, or stores where "
             "another iteration or another part of the program may look";
    bool carried = false, ended = false;
    DenseSet<Value> touched;
    const DenseSet<Operation *> shared(loops.begin(), loops.end());
    const WalkResult walk = grid.walk([&](Operation *op) {
      auto access = dyn_cast<tile::Access>(op);
      const bool inLoop = shared.contains(loops[0]->getBlock()->findAncestorOpInBlock(*op));
      if (carried && isa<tile::DotOp>(op))
        found = "a dot follows its loop";
      if (hasEffect(op) && !inLoop && (!ended || (access && touched.contains(access.getMemory()))))
        found = "it writes something before its last loop, or what it has read by then";
      if (access && !ended)
        touched.insert(access.getMemory());
      carried |= shared.contains(op) && op->getNumResults();
      ended |= op == loops.back();
      return found ? WalkResult::interrupt() : WalkResult::advance();
    });
    return walk.wasInterrupted() ? found : nullptr;
  }

  bool suitsScratch() {
    constexpr size_t mostAxes = 6;
    return loops.size() == 1 && loops[0].getNumResults() &&
           llvm::none_of(collect<Operation *>(loops[0]), hasEffect) &&
           llvm::all_of(loops[0].getResults(),
                        [](Value part) { return tile::shapeOf(part).size() <= mostAxes; });
  }

  void splitInCluster() {
    const Value shares = countShares(sched::cardAt(grid).clusterBlocks),
                rank = insertAxis(grid, grid.getCounts().size(), shares);
    for (scf::ForOp loop : loops) {
      const bool isLast = loop == loops.back();
      const SmallVector<Part> parts = share(loop, rank, shares);
      Operation *last = lastOf(loop, parts);
      Writer writer(loop);
      writer.setInsertionPointAfter(last);
      SmallVector<Value> wholes;
      for (const Part &part : parts) {
        last = writer.make<sched::CombineOp>(
            part.combiner, part.value, isLast ? sched::Receivers::First : sched::Receivers::All);
        wholes.push_back(last->getResult(0));
        Value(part.value).replaceAllUsesExcept(wholes.back(), last);
        grid.setTogether(true);
      }
      if (isLast)
        last = writer.compare(arith::CmpIPredicate::eq, rank, writer.index(0)).getDefiningOp();
      for (auto [part, whole] : llvm::zip(parts, wholes))
        addStart(part, whole, writer);
      if (Operation *end = &*std::prev(loop->getBlock()->without_terminator().end());
          isLast && end != last)
        runOnlyIf(last->getResult(0), last->getNextNode(), end);
    }
  }

  /// Gives the second grid.
  tile::GridOp splitInScratch() {
    constexpr int64_t mostShares = 1024;
    const Value shares = countShares(mostShares);
    Writer host(grid);
    const Value programs = countPrograms(grid, host);
    // As the first axis, the shares leave neighbouring programs to use the same data.
    const Value rank = insertAxis(grid, 0, shares);
    const SmallVector<Part> parts = share(loops[0], rank, shares);
    Operation *last = lastOf(loops[0], parts);
    // The second grid is a copy of the first, with the parts in place of the loop.
    IRMapping copies;
    host.setInsertionPointAfter(grid);
    auto second = cast<tile::GridOp>(host.clone(*grid, copies));
    Writer reader(copies.lookup(last));
    reader.setInsertionPointAfter(copies.lookup(last));
    while (last->getNextNode() && !isa<scf::YieldOp>(last->getNextNode()))
      std::prev(last->getBlock()->without_terminator().end())->erase();
    Writer writer(last);
    writer.setInsertionPointAfter(last);
    host.setInsertionPoint(grid);
    for (const Part &part : parts) {
      const Value scratch = scratchFor(part.value, shares, programs, host);
      writer.make<tile::StoreOp>(part.value, scratch, placeIn(scratch, rank, grid, writer));
      const Value whole = gather(part, scratch, second, reader);
      copies.lookup(part.value).replaceAllUsesWith(whole);
      addStart({{}, part.combiner, copies.lookupOrDefault(part.start)}, whole, reader);
    }
    second.getBody()->getArgument(0).replaceAllUsesWith(host.index(0));
    second.getBody()->eraseArgument(0);
    second.getCountsMutable().erase(0);
    second.getProperties() = {};
    second.setOverlap(grid.getOverlap());
    return second;
  }

private:
  /// Code without dots needs several blocks on a multiprocessor to keep memory busy, and more if
  /// they are small. Where rows are no wider than a line, programs share pages of device memory
  /// with their neighbours, and with too many in flight those drift apart.
  int64_t blocksToKeepBusy() {
    if (!collect<tile::DotOp>(grid).empty())
      return 1;
    constexpr int64_t smallTile = 2048;
    int64_t most = 0, rowBytes = 0;
    for (const scf::ForOp loop : loops) {
      for (tile::LoadOp load : collect<tile::LoadOp>(loop)) {
        const ArrayRef<int64_t> shape = tile::shapeOf(load);
        if (const int64_t elements = ShapedType::getNumElements(shape); elements > most) {
          const int64_t unit = tile::factsOf(load.getMemory()).getUnitAxis();
          const SmallVector<tile::Subscript> place = tile::Access(load).getSubscripts();
          most = elements;
          const bool cutsRows =
              unit >= 0 && place[unit].isSpan() && !constantInteger(place[unit].index);
          rowBytes = (cutsRows ? shape[place[unit].axis] : elements) *
                     bytesOf(tile::dtypeOf(load.getType()));
        }
      }
    }
    return most >= smallTile ? (rowBytes <= lineBytes ? 2 : 4) : rereadsIn(grid).empty() ? 4 : 10;
  }

  /// As many as fill the card, while each still has enough to load.
  Value countShares(int64_t most) {
    Writer host(grid);
    if (grid.getSplit())
      return host.index(std::min(grid.getSplitAttr().getInt(), most));
    const Value programs = countPrograms(grid, host);
    auto sharesFor = [&](int64_t resident, int64_t bytes) {
      const Value filling = sharesToFill(resident, programs, most, host);
      Value worth = host.index(1);
      for (scf::ForOp loop : loops)
        worth = host.make<arith::MaxSIOp>(worth,
                                          sharesWorthHaving(loop, bytes, host).value_or(filling));
      return std::pair(host.clamp(filling, 1, most), worth);
    };
    const auto [filling, worth] = sharesFor(blocksToKeepBusy(), leastBytes);
    const Value shares = host.make<arith::MinSIOp>(filling, worth);
    if (!streamsThroughDots() || most > sched::cardAt(grid).clusterBlocks)
      return shares;
    // Such blocks start two to a multiprocessor wherever the launch ahead ends first, and read
    // memory evenly only if all multiprocessors get two. That pays where each has this much to
    // load.
    constexpr int64_t longStream = 120 << 10;
    const auto [twice, worthTwice] = sharesFor(2, longStream);
    // A cluster starts only once one group of multiprocessors has room for all its blocks. In a
    // chain of layers on an H100, four were about 1% faster than seven.
    const Value prompt =
        host.make<arith::MinSIOp>(twice, host.make<arith::MaxSIOp>(shares, host.index(4)));
    return host.select(host.compare(arith::CmpIPredicate::sge, worthTwice, twice), prompt, shares);
  }

  /// Whether its dots only add to sums that one warpgroup holds with ease, as for a few rows.
  bool streamsThroughDots() {
    constexpr int64_t fewSums = 4096;
    int64_t sums = 0;
    for (tile::DotOp dot : collect<tile::DotOp>(grid))
      sums += ShapedType::getNumElements(tile::shapeOf(dot));
    return sched::cardAt(grid).wgmma && sums > 0 && sums <= fewSums && !chainsDots(grid) &&
           llvm::all_of(collect<tile::DotOp>(grid),
                        [](tile::DotOp dot) { return std::ranges::max(tile::shapeOf(dot)) <= 64; });
  }

  /// The shares that give each multiprocessor so many blocks.
  Value sharesToFill(int64_t resident, Value programs, int64_t most, Writer &host) {
    const Value room = host.make<arith::MulIOp>(host.make<tile::SmCountOp>(), host.index(resident));
    const Value shares = host.make<tile::FloorDivOp>(room, programs);
    if (most > sched::cardAt(grid).clusterBlocks)
      return shares;
    // A cluster of more than two lies within one group of multiprocessors, and leaves some of that
    // over. Clusters of four leave the least.
    const Value usable = host.make<arith::SubIOp>(room, host.index(8));
    const Value fours = host.make<tile::FloorDivOp>(usable, programs);
    return host.make<arith::MaxSIOp>(
        host.select(host.compare(arith::CmpIPredicate::sge, fours, host.index(4)), host.index(4),
                    host.clamp(shares, 1, 2)),
        host.make<tile::FloorDivOp>(usable, host.make<arith::AddIOp>(programs, host.index(2))));
  }

  /// Nothing if the host cannot tell.
  std::optional<Value> sharesWorthHaving(scf::ForOp loop, int64_t least, Writer &host) {
    const SmallVector<Value> bounds(loop->getOperands().take_front(3));
    if (!llvm::all_of(bounds, [&](Value bound) { return isKnownToHost(bound, grid); }))
      return std::nullopt;
    int64_t bytes = 1;
    loop.walk([&](tile::Access access) {
      bytes += ShapedType::getNumElements(tile::shapeOf(access.getTile())) *
               bytesOf(tile::dtypeOf(access.getTile().getType()));
    });
    const auto copies =
        llvm::map_to_vector(bounds, [&](Value bound) { return copyOutOf(grid, bound, host); });
    return host.make<tile::FloorDivOp>(
        countSteps(host, copies[0], copies[1], copies[2], /*moderate=*/true),
        host.index(llvm::divideCeilSigned(least, bytes)));
  }

  /// Cuts a loop down to one rank's iterations, which start from nothing.
  static SmallVector<Part> share(scf::ForOp loop, Value rank, Value shares) {
    Writer writer(loop);
    const Value start = loop.getLowerBound(), stop = loop.getUpperBound(), step = loop.getStep();
    const Value steps = countSteps(writer, start, stop, step, /*moderate=*/true);
    const Value each = writer.make<tile::CeilDivOp>(steps, shares);
    auto after = [&](Value from, Value count) -> Value {
      return writer.make<arith::AddIOp>(from, writer.make<arith::MulIOp>(count, step));
    };
    loop.setLowerBound(
        after(start, writer.make<arith::MinSIOp>(writer.make<arith::MulIOp>(rank, each), steps)));
    loop.setUpperBound(writer.make<arith::MinSIOp>(stop, after(loop.getLowerBound(), each)));

    SmallVector<Part> parts;
    for (auto [carried, init, result] :
         llvm::zip(loop.getRegionIterArgs(), loop.getInitArgsMutable(), loop.getResults())) {
      Part &part = parts.emplace_back(result, *combinerOf(loop, carried));
      // Only a sum changes by having its start taken several times.
      if (part.combiner == tile::Combiner::Add && !isZeros(init.get())) {
        part.start = init.get();
        init.set(writer.identity(part.combiner, result.getType()));
      }
      while (!part.start && part.value.hasOneUse()) {
        auto reduce = dyn_cast<tile::ReduceOp>(*part.value.user_begin());
        if (!reduce || reduce.getCombiner() != part.combiner)
          break;
        reduce->moveAfter(part.value.getDefiningOp());
        part.value = reduce;
      }
    }
    return parts;
  }

  static Operation *lastOf(Operation *loop, ArrayRef<Part> parts) {
    for (const Part &part : parts)
      if (loop->isBeforeInBlock(part.value.getDefiningOp()))
        loop = part.value.getDefiningOp();
    return loop;
  }

  static void addStart(const Part &part, Value whole, Writer &writer) {
    if (const Value sum = part.start ? writer.combine(part.combiner, whole, part.start) : Value())
      whole.replaceAllUsesExcept(sum, sum.getDefiningOp());
  }

  static Value scratchFor(Value part, Value shares, Value programs, Writer &host) {
    SmallVector<Value> extents = {shares, programs};
    for (const int64_t extent : tile::shapeOf(part))
      extents.push_back(host.index(extent));
    const Type element = tile::storageTypeOf(tile::dtypeOf(part.getType()), host.getContext());
    return host.make<tile::ScratchOp>(
        tile::MemoryType::get(host.getContext(), std::ssize(extents), element), extents,
        /*zeroed=*/false, nullptr);
  }

  static SmallVector<tile::Subscript> placeIn(Value scratch, Value share, tile::GridOp grid,
                                              Writer &writer) {
    Value program = writer.index(0);
    for (auto [index, count] :
         llvm::zip(grid.getBody()->getArguments().drop_front(), grid.getCounts().drop_front()))
      program = writer.make<arith::AddIOp>(writer.make<arith::MulIOp>(program, count), index);
    SmallVector<tile::Subscript> place = {{share}, {writer.clamp(program, 0, INT32_MAX)}};
    for (auto [axis, extent] : llvm::enumerate(tile::extentsOf(scratch).drop_front(2)))
      place.push_back({writer.index(0), extent, static_cast<int64_t>(axis)});
    return place;
  }

  static Value gather(const Part &part, Value scratch, tile::GridOp grid, Writer &writer) {
    const Type type = part.value.getType();
    auto loop = writer.make<scf::ForOp>(writer.index(0), tile::extentsOf(scratch)[0],
                                        writer.index(1), writer.identity(part.combiner, type));
    const OpBuilder::InsertionGuard guard(writer);
    writer.setInsertionPointToStart(loop.getBody());
    const Value one = writer.make<tile::LoadOp>(
        type, scratch, placeIn(scratch, loop.getInductionVar(), grid, writer));
    writer.make<scf::YieldOp>(writer.combine(part.combiner, loop.getRegionIterArg(0), one));
    return loop.getResult(0);
  }

  tile::GridOp grid;
  SmallVector<scf::ForOp> loops;
  int64_t leastBytes;
  Obstacle found = nullptr;
};

/// Whether it changed anything. A grid that gathers parts is split in a cluster wherever it can be.
bool split(tile::GridOp grid, const Integers &integers, int64_t leastBytes,
           SmallVectorImpl<tile::GridOp> *gathering) {
  SmallVector<scf::ForOp> loops(workOf(grid)->getOps<scf::ForOp>());
  if (loops.empty() || grid.getTogether() || grid.getSplit() == 1)
    return false;
  llvm::erase_if(loops, [&](scf::ForOp loop) { return !canShare(loop, integers); });
  Splitter splitter(grid, loops, leastBytes);
  if (const Obstacle obstacle = splitter.obstacle()) {
    ruledOut(grid, "split among blocks", grid.getSplit() ? obstacle : nullptr);
    return false;
  }
  // Each loop ends in a combination, and many of those cost more than the split gains.
  constexpr size_t mostLoops = 16;
  if (loops.size() > mostLoops && !grid.getSplit())
    return false;
  auto wants = [&](Tactic tactic) { return grid.getSplit() || sched::offer(grid, tactic); };
  if (sched::cardAt(grid).clusterBlocks > 1 && (!gathering || wants(Tactic::SplitInCluster))) {
    splitter.splitInCluster();
    return true;
  }
  if (!gathering || !splitter.suitsScratch() || !wants(Tactic::SplitInScratch))
    return false;
  // Large parts are better gathered a piece to a block, which cut-tiles sees to.
  constexpr int64_t large = 24576;
  const bool isLarge = llvm::any_of(loops[0].getResults(), [](Value part) {
    return ShapedType::getNumElements(tile::shapeOf(part)) >= large;
  });
  if (const tile::GridOp second = splitter.splitInScratch(); !isLarge)
    gathering->push_back(second);
  return true;
}

} // namespace

#define GEN_PASS_DEF_SPLITLOOPS
#include "passes/passes.h.inc"

struct SplitLoops : impl::SplitLoopsBase<SplitLoops> {
  using Base::Base;

  LogicalResult run(KernelOp kernel) override {
    if (collect<scf::ForOp>(kernel).empty())
      return success();
    SmallVector<tile::GridOp> gathering;
    splitAll(kernel, collect<tile::GridOp>(kernel), &gathering);
    // Tidying erases a grid that has no effect.
    SmallVector<tile::GridOp> left = collect<tile::GridOp>(kernel);
    llvm::erase_if(left, [&](tile::GridOp grid) { return !llvm::is_contained(gathering, grid); });
    if (!left.empty())
      splitAll(kernel, left, nullptr);
    return success();
  }

  void splitAll(KernelOp kernel, ArrayRef<tile::GridOp> grids,
                SmallVectorImpl<tile::GridOp> *gathering) {
    const Integers integers(kernel);
    if (llvm::count_if(
            grids, [&](tile::GridOp grid) { return split(grid, integers, leastBytes, gathering); }))
      tidy(kernel);
  }
};

} // namespace kiln::passes
