// Lets TMA bring the tiles that a product loads after its loop, such as a residual. They come in
// chunks of columns, through the slots that the loop's last iterations leave free, and so need
// neither registers nor shared memory of their own.
//
//   %acc = scf.for { sched.dot }             %acc = scf.for { sched.dot }
//   %r = tile.load %x[%m, %n]        ->      %r0 = sched.read (sched.fetch %x[%m, %n] {guest})
//   tile.store %acc + %r                     tile.store %acc0 + %r0
//                                            %r1 = sched.read (sched.fetch %x[%m, %n + 64] {guest})
//
// Beyond the rules of fetching.h, a tile must have the accumulator's layout and be part of a chain
// (chains.h). The slots must be the program's alone: another team would need them meanwhile, and
// the blocks of a split combine their sums in them.
#include "dialect/sched/layout_rules.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/plan/chains.h"
#include "passes/plan/fetching.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// Smaller tiles take few registers, and `hoist-loads` serves them as well.
constexpr int64_t leastPerThread = 64;

bool isLikeAccumulator(tile::LoadOp load) {
  return tile::shapeOf(load).size() == 2 &&
         sched::isAccumulator(layout::layoutOf(load), tile::shapeOf(load));
}

bool isLarge(tile::LoadOp load) {
  return isLikeAccumulator(load) &&
         layout::layoutOf(load).count(layout::Owner::Register) >= leastPerThread;
}

sched::BufferType bufferFor(tile::LoadOp load, int64_t width) {
  return sched::BufferType::holding({tile::shapeOf(load)[0], width},
                                    getElementTypeOrSelf(load.getType()), 1);
}

class Epilogue {
public:
  Epilogue(tile::GridOp grid, const Integers &integers)
      : integers(integers), written(writtenIn(grid)) {
    const SmallVector<scf::ForOp> loops = collect<scf::ForOp>(grid);
    if (loops.empty() || grid.getTeams() || grid.getTogether() || chainsDots(grid) ||
        loopDepth(loops.back()) > 1 || wgmmasIn(loops.back()).empty())
      return;
    loop = loops.back();
    for (sched::FetchOp fetch : loop.getOps<sched::FetchOp>())
      slotBytes = std::max(slotBytes, fetch.getType().getBytes());
  }

  /// The chains that have tiles to fetch, with cuts after which those fit the slots.
  std::vector<CutChain> chains() const {
    if (!slotBytes)
      return {};
    sinkLoads();
    std::vector<CutChain> found;
    for (const Chain &chain : chainsIn(*loop->getBlock(), /*withSources=*/true, Slice(loop)))
      if (loop->isBeforeInBlock(chain.front()))
        if (const std::optional<Cut> cut = cutFor(chain))
          found.push_back({chain, *cut});
    return found;
  }

  void fetchChunks(ArrayRef<int64_t> widths) const {
    for (tile::LoadOp load : slotBytes ? loadsBeside() : SmallVector<tile::LoadOp>()) {
      const int64_t width = tile::shapeOf(load)[1];
      if (!loop->isBeforeInBlock(load) || !llvm::is_contained(widths, width) || !suits(load, width))
        continue;
      if (const Value buffer = fetch(load, bufferFor(load, width), written, integers)) {
        buffer.getDefiningOp<sched::FetchOp>().setGuest(true);
        load.erase();
      }
    }
  }

private:
  SmallVector<tile::LoadOp> loadsBeside() const {
    return llvm::filter_to_vector(loop->getBlock()->getOps<tile::LoadOp>(), isLikeAccumulator);
  }

  /// TMA takes as long over rows of 32 bytes as over wider ones.
  bool suits(tile::LoadOp load, int64_t width) const {
    const sched::BufferType type = bufferFor(load, width);
    return type.getSwizzle() >= 64 && type.getBytes() <= slotBytes &&
           runOf(load, integers).axis == 1 && !obstacleToFetch(load, type, written, integers);
  }

  /// Moves large loads, and what is computed from them, down to where they are used.
  void sinkLoads() const {
    llvm::SetVector<Operation *> moved;
    for (Operation &op : *loop->getBlock())
      if (auto load = dyn_cast<tile::LoadOp>(op);
          load ? isLarge(load) && !written.contains(load.getMemory())
               : op.hasTrait<OpTrait::Elementwise>() && op.isBeforeInBlock(loop) &&
                     llvm::any_of(op.getOperands(), [&](Value operand) {
                       return moved.contains(operand.getDefiningOp());
                     }))
        moved.insert(&op);
    llvm::for_each(llvm::reverse(moved), sinkToFirstUser);
  }

  std::optional<Cut> cutFor(const Chain &chain) const {
    SmallVector<tile::LoadOp> loads;
    for (Operation *op : chain)
      if (auto load = dyn_cast<tile::LoadOp>(op))
        loads.push_back(load);
    if (loads.empty() || !llvm::all_of(loads, isLarge) ||
        llvm::any_of(chain, llvm::IsaPred<sched::DotOp>))
      return std::nullopt;
    for (const int64_t width : {64, 32})
      if (const Cut cut{1, width, /*loadsAhead=*/false};
          tile::shapeOf(loads.front())[1] % width == 0 && canCut(chain, cut) &&
          llvm::all_of(loads, [&](tile::LoadOp load) { return suits(load, width); }))
        return cut;
    return std::nullopt;
  }

  const Integers &integers;
  const DenseSet<Value> written;
  /// The last of the program. Both are unset if that has no slots to lend.
  scf::ForOp loop;
  int64_t slotBytes = 0;
};

} // namespace

#define GEN_PASS_DEF_FETCHEPILOGUES
#include "passes/passes.h.inc"

struct FetchEpilogues : impl::FetchEpiloguesBase<FetchEpilogues> {
  LogicalResult run(KernelOp kernel) override {
    if (collect<sched::FetchOp>(kernel).empty() ||
        llvm::none_of(collect<tile::LoadOp>(kernel), isLarge))
      return success();
    std::vector<CutChain> chains;
    llvm::MapVector<tile::GridOp, SmallVector<int64_t>> widths;
    const Integers before(kernel);
    for (const tile::GridOp grid : collect<tile::GridOp>(kernel))
      for (const CutChain &chain : Epilogue(grid, before).chains())
        widths[grid].push_back(chains.emplace_back(chain).cut.length);
    if (chains.empty())
      return success();
    cutChains(kernel, chains);
    for (const tile::GridOp grid : collect<tile::GridOp>(kernel))
      if (widths.contains(grid))
        Epilogue(grid, Integers(kernel)).fetchChunks(widths[grid]);
    return success();
  }
};

} // namespace kiln::passes
