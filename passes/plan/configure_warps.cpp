// Chooses how many warps run each program, where the user gave no hint.
//
//   tile.grid (%m, %n) in (...) {   ->   tile.grid (%m, %n) in (...) attributes {warps = 8} {
//
// A program with a dot that wgmma can compute gets the warpgroups that suit its largest one. Any
// other gets enough warps to keep its largest tile at a few dozen elements to a thread, or
// another number if its live tiles fit the registers only with that. It gets fewer where each
// thread can then sum a short axis by itself, or where two blocks of `mma.sync` then fit.
#include "dialect/tile/scalar.h"
#include "passes/analysis/layout_classes.h"
#include "passes/analysis/registers.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/analysis/windows.h"
#include "passes/support/hardware.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

#include <bit>

using namespace mlir;

namespace kiln::passes {
namespace {

/// Beyond this, code grows so long that more warps are used whatever the hint says.
constexpr int64_t maxElementsPerThread = 512;

int64_t warpsFor(int64_t elements, int64_t perThread) {
  return static_cast<int64_t>(
      llvm::PowerOf2Ceil(llvm::divideCeil(elements, perThread * layout::warpSize)));
}

int64_t largestTile(tile::GridOp grid) {
  int64_t largest = 1;
  for (Operation *op : collect<Operation *>(grid))
    for (const Type type : op->getResultTypes())
      largest = std::max(largest, ShapedType::getNumElements(tile::shapeOf(type)));
  return largest;
}

/// The warps with which wgmma computes the most of these dots' work, or zero.
int64_t wgmmaWarps(tile::GridOp grid, ArrayRef<tile::DotOp> dots) {
  const bool chained = chainsDots(grid);
  int64_t best = 0, bestWork = 0;
  for (const int64_t warps : {8, 12, 4}) {
    int64_t work = 0;
    for (const tile::DotOp dot : dots) {
      const Product product(dot, chained);
      const ArrayRef<int64_t> shape = product.shape;
      const std::optional<layout::Layout> layout = wgmmaLayout(shape, warps);
      // fp8 that does not suit as it is will be widened.
      if (!layout || layout->hasReplicas() || !(suitsWgmma(product) || isFp8(product.type())))
        continue;
      // Warpgroups that share rows read the left operand twice, and exchange sums along rows.
      const bool shareRows = layout->count(layout::Owner::Warp, 1) > 1;
      work += shape[0] * shape[1] * product.terms() * (shareRows ? 2 : 3);
    }
    // Spilling costs more than anything.
    if (work && Registers(grid, warps).needed() + schedulingSlack >
                    consumerRegisters(warps / sched::warpgroupWarps))
      work /= 2;
    if (work > bestWork)
      std::tie(best, bestWork) = std::pair(warps, work);
  }
  return best;
}

/// Whether one warpgroup can hold a whole program, and do nothing in its loops but issue dots.
bool suitsOneWarpgroup(tile::GridOp grid, ArrayRef<tile::DotOp> dots) {
  auto keepsBusy = [](tile::DotOp dot) {
    const Product product(dot, /*chained=*/false);
    return loopDepth(dot) > 0 && suitsWgmma(product) && product.lhs.isLoaded() &&
           product.rhs.isLoaded() && wgmmaLayout(product.shape, sched::warpgroupWarps);
  };
  // A team keeps its turn through its loops, so the other would wait out any reduction in them.
  const bool reduces = llvm::any_of(collect<tile::ReduceOp>(grid),
                                    [](tile::ReduceOp reduce) { return loopDepth(reduce) > 0; });
  return !grid.getTogether() && !chainsDots(grid) && !reduces && llvm::all_of(dots, keepsBusy) &&
         Registers(grid, sched::warpgroupWarps).needed() <= consumerRegisters(2);
}

/// Whether two blocks of four warps can run a grid's `mma.sync` dots on one multiprocessor. Their
/// warps have larger tiles than eight of one block would, and so read less of shared memory, and
/// one block keeps the tensor cores busy while the other waits at a barrier or does arithmetic.
bool suitsFourWarps(tile::GridOp grid, ArrayRef<tile::DotOp> dots) {
  const Card &card = sched::cardAt(grid);
  const bool chained = chainsDots(grid);
  llvm::SetVector<Value> operands;
  for (const tile::DotOp dot : dots) {
    if (obstacleToTensorCores(dot) || loopDepth(dot) == 0)
      return false;
    const Product product(dot, chained);
    for (const Source &source : {product.lhs, product.rhs})
      if (source.isLoaded())
        operands.insert(source.value);
  }
  int64_t bytes = 0;
  for (const Value operand : operands)
    bytes += ShapedType::getNumElements(tile::shapeOf(operand)) *
             bytesOf(tile::dtypeOf(operand.getType()));
  // A loop that only accumulates holds the operands of two steps.
  constexpr int64_t twoSteps = 64;
  return (chained ? 1 : 2) * bytes <= card.sharedBytesOfEach(2) &&
         Registers(grid, sched::warpgroupWarps).needed() + (chained ? schedulingSlack : twoSteps) <=
             (card.roles ? consumerRegisters(1, leastRegisters, 2) : mostRegisters);
}

/// Whether a grid's warps wait for each other, and two of its blocks have room for what they hold
/// meanwhile. One can then load or store while the other waits. Chunks make the rest fit.
bool fitsTwice(tile::GridOp grid, int64_t warps) {
  const Registers registers(grid, warps);
  const SmallVector<tile::ReduceOp> reductions = collect<tile::ReduceOp>(grid);
  return !reductions.empty() && collect<LoopLikeOpInterface>(grid).empty() &&
         collect<tile::ScanOp>(grid).empty() &&
         llvm::all_of(reductions, [&](tile::ReduceOp reduce) {
           return registers.after(reduce) + besideTiles + schedulingSlack <=
                  registerLimit(warps, 2);
         });
}

/// The most warps whose threads can each load whole vectors of all the rows of the largest tile, if
/// it has few and they are combined or taken apart. Otherwise zero.
int64_t warpsForWholeColumns(tile::GridOp grid, int64_t largest) {
  for (const auto &[shape, axis, parts] : divisionsIn(grid)) {
    if (parts != shape[axis] || axis + 1 == std::ssize(shape) ||
        ShapedType::getNumElements(shape) != largest)
      continue;
    for (tile::LoadOp load : collect<tile::LoadOp>(grid))
      if (tile::shapeOf(load) == shape)
        return static_cast<int64_t>(
            std::bit_floor<uint64_t>(largest / parts * bytesOf(tile::dtypeOf(load.getType())) /
                                     vectorBytes / layout::warpSize));
  }
  return 0;
}

/// Whether several exact functions, each a long chain of dependent instructions, work on tiles of
/// this size. More warps hide those chains better: twice as many took a fifth off the time of a
/// focal loss and of Gumbel sampling on an H100.
bool hasLongFunctions(tile::GridOp grid, int64_t elements) {
  return llvm::count_if(collect<Operation *>(grid), [&](Operation *op) {
           return isLongFunction(op) &&
                  ShapedType::getNumElements(tile::shapeOf(op->getResult(0))) == elements;
         }) > 1;
}

int64_t chooseWarps(tile::GridOp grid, int64_t largest) {
  const SmallVector<tile::DotOp> dots = collect<tile::DotOp>(grid);
  if (const int64_t warps = sched::cardAt(grid).wgmma ? wgmmaWarps(grid, dots) : 0) {
    if (!suitsOneWarpgroup(grid, dots) || !sched::offer(grid, Tactic::PingPong))
      return warps;
    grid.setTeams(2);
    return sched::warpgroupWarps;
  }
  // A thread works out an index for each of its rows and columns, which a larger share repays, but
  // holds all that it has gathered at once.
  const int64_t gathers = llvm::count_if(collect<tile::LoadOp>(grid), [&](tile::LoadOp load) {
    return gathersColumns(load) && ShapedType::getNumElements(tile::shapeOf(load)) == largest;
  });
  if (gathers > 0 && dots.empty() && largest >= 1024 && largest <= 4096)
    return warpsFor(largest, gathers > 4 ? 8 : 16);
  if (dots.empty() && largest > 2048 && largest <= 4096 && hasLongFunctions(grid, largest))
    return warpsFor(largest, 16);
  // A recurrence on a small tile has no other way to spread its chains over the schedulers.
  if (largest <= 256 && hasLongFunctions(grid, largest) && !collect<scf::ForOp>(grid).empty() &&
      llvm::none_of(
          collect<Operation *>(grid),
          llvm::IsaPred<tile::DotOp, tile::ReduceOp, tile::ScanOp, tile::SweepOp, tile::TakeOp>))
    return warpsFor(largest, 1);
  // One warp reduces a small tile without any barrier.
  const bool alone =
      dots.empty() && warpsFor(largest, 8) == 1 && !collect<tile::ReduceOp>(grid).empty();
  const int64_t least = alone ? 1 : std::min<int64_t>(4, warpsFor(largest, 4));
  const int64_t usual =
      dots.empty()
          ? std::max(least, warpsFor(largest, 32))
          : std::max({least, std::min<int64_t>(8, warpsFor(largest, 64)), warpsFor(largest, 128)});
  if (!dots.empty() && usual == 2 * sched::warpgroupWarps && !sched::cardAt(grid).wgmma &&
      suitsFourWarps(grid, dots))
    return sched::warpgroupWarps;
  if (const int64_t warps = warpsForWholeColumns(grid, largest);
      warps > 0 && warps < usual && Registers(grid, warps).needed() <= registerLimit(warps))
    return warps;
  if (constexpr int64_t warps = 8; dots.empty() && usual == 2 * warps && fitsTwice(grid, warps)) {
    grid.setResident(2);
    return warps;
  }
  const bool chained = !sched::cardAt(grid).wgmma && chainsDots(grid);
  // Chained dots give each warp whole rows, in blocks of 16, so 192 rows would leave 2 of 8 idle.
  if (constexpr int64_t warps = 12;
      chained && usual == 8 &&
      llvm::all_of(
          dots, [](tile::DotOp dot) { return tile::shapeOf(dot)[0] == warps * sched::warpRows; }) &&
      Registers(grid, warps).needed() + schedulingSlack <= consumerRegisters(3))
    return warps;
  // Tiles that have no layout yet leave out the fragments of `mma.sync`, and exchanges.
  const int64_t fragments = chained && usual < 8 ? 4 * schedulingSlack : 0;
  // A thread has at most 255 registers, so it takes 8 warps to use them all, and each warp beyond
  // that needs more of them for its addresses.
  for (const int64_t warps : {usual, std::min<int64_t>(2 * usual, 16), int64_t{8}})
    if (Registers(grid, warps).needed() + fragments <= registerLimit(warps))
      return warps;
  return std::clamp<int64_t>(usual, 8, 16);
}

} // namespace

#define GEN_PASS_DEF_CONFIGUREWARPS
#include "passes/passes.h.inc"

struct ConfigureWarps : impl::ConfigureWarpsBase<ConfigureWarps> {
  LogicalResult run(KernelOp kernel) override {
    for (tile::GridOp grid : collect<tile::GridOp>(kernel)) {
      const int64_t largest = largestTile(grid);
      const int64_t warps =
          grid.getWarps() ? grid.getWarpsAttr().getInt() : chooseWarps(grid, largest);
      const int64_t enough = std::min(warpsFor(largest, maxElementsPerThread), maxWarps);
      if (grid.getWarps() && warps < enough)
        emitRemark(grid.getLoc()) << enough << " warps, not " << warps
                                  << ": a thread holds at most " << maxElementsPerThread
                                  << " elements of a tile";
      grid.setWarps(std::clamp(warps, enough, maxWarps));
    }
    return success();
  }
};

} // namespace kiln::passes
