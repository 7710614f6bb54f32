// How many registers ptxas is likely to take, where it has room for more than a thread needs.
//
// It spends them on speed: it keeps widened values and addresses instead of making them again,
// starts loads early, and overlaps the work on several elements. Each term below is one such habit,
// as seen in its machine code. Their shares were fitted to the examples, with
// `scripts/registers.py`.
#include "dialect/sched/layout_rules.h"
#include "passes/analysis/registers.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/windows.h"
#include "passes/support/hardware.h"
#include "passes/support/rewriting.h"

#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace kiln::passes {
namespace {

/// The loads that bring tiles into registers.
SmallVector<tile::LoadOp> tileLoadsIn(sched::LaunchOp launch) {
  SmallVector<tile::LoadOp> loads = collect<tile::LoadOp>(launch);
  llvm::erase_if(loads, [](tile::LoadOp load) {
    return tile::shapeOf(load).empty() || load->use_empty() || isOnlyCopied(load);
  });
  return loads;
}

/// The most for tiles at any op that takes many steps for each element: a call for rare operands, a
/// logarithm's polynomial, or a scan's shuffles. Its temporaries come to half its result.
int64_t atLongOps(Operation *scope, const Registers &roomy) {
  int64_t most = 0;
  for (Operation *op : collect<Operation *>(scope))
    if (branches(op) || isa<math::LogOp, math::Log1pOp, tile::ScanOp, sched::ScanOp>(op))
      most = std::max(most,
                      std::max(roomy.before(op), roomy.after(op)) + roomy.of(op->getResult(0)) / 2);
  return most;
}

/// The most registers if all the loads between two branches or barriers were started together, as
/// those of a stencil could be. A load for a loop's next iteration is early already.
int64_t withLoadsTogether(sched::LaunchOp launch, const Registers &roomy) {
  int64_t most = 0;
  launch.walk([&](Block *block) {
    int64_t held = 0;
    for (Operation &op : *block) {
      if (op.getNumRegions() || isa<sched::BarrierOp>(op) || branches(&op))
        held = 0;
      if (auto load = dyn_cast<tile::LoadOp>(op);
          load && !llvm::all_of(op.getUsers(), llvm::IsaPred<scf::YieldOp>))
        held = (held ? held : roomy.before(load)) + roomy.of(load);
      most = std::max(most, held);
    }
  });
  return most;
}

/// Gathered elements that are narrower than a register arrive in one each, beside their tile.
int64_t unpackedGathers(sched::LaunchOp launch) {
  int64_t elements = 0;
  for (tile::LoadOp load : tileLoadsIn(launch))
    if (gathersColumns(load) && getElementTypeOrSelf(load.getType()).getIntOrFloatBitWidth() < 32)
      elements += elementsPerThread(load);
  return elements;
}

/// A tile that is updated in place keeps the 64-bit address of each row from its load to its store.
/// That of a single row is counted already.
int64_t addressesInPlace(sched::LaunchOp launch) {
  const SmallVector<tile::StoreOp> stores = collect<tile::StoreOp>(launch);
  int64_t kept = 0;
  for (tile::LoadOp load : tileLoadsIn(launch)) {
    const int64_t last = std::ssize(tile::shapeOf(load)) - 1;
    const int64_t rows =
        elementsPerThread(load) / layout::layoutOf(load).count(layout::Owner::Register, last);
    if (rows > 1 && llvm::any_of(stores, [&](tile::StoreOp store) {
          return store.getMemory() == load.getMemory();
        }))
      kept += 2 * rows;
  }
  return kept;
}

/// Whether a launch's tiles go from their loads straight into reductions, so that ptxas can make
/// each load wait until the one before it is used up. It cannot move one across a branch.
bool onlyReduces(sched::LaunchOp launch, const Registers &registers) {
  constexpr int64_t few = 12;
  return llvm::all_of(collect<Operation *>(launch), [&](Operation *op) {
    if (isa<tile::StoreOp, tile::AtomicOp>(op))
      return registers.before(op) <= few;
    return !isa<LoopLikeOpInterface>(op) && !(branches(op) && registers.after(op) > few) &&
           (!isa<tile::ReduceOp, sched::ReadOp, sched::ScanOp>(op) || registers.after(op) <= few);
  });
}

/// Whether a launch waits more than once: in a loop, at a barrier, or for an index. ptxas then uses
/// the registers that cost no occupancy to start things early.
bool hasLatencies(sched::LaunchOp launch) {
  return llvm::any_of(collect<Operation *>(launch), [](Operation *op) {
    return isa<LoopLikeOpInterface, sched::BarrierOp>(op) ||
           (isa<tile::LoadOp>(op) && tile::shapeOf(op->getResult(0)).empty());
  });
}

/// Whether a launch stores one value at many addresses a thread. Its tile takes no registers, but
/// ptxas makes all those first. The vectors of one row share theirs.
bool fills(sched::LaunchOp launch) {
  constexpr int64_t many = 8;
  return llvm::any_of(collect<tile::StoreOp>(launch), [](tile::StoreOp store) {
    if (!store.getValue().getDefiningOp<tile::BroadcastOp>())
      return false;
    const layout::Layout layout = layout::layoutOf(store.getValue());
    const int64_t last = std::ssize(tile::shapeOf(store.getValue())) - 1;
    return layout.count(layout::Owner::Register) >=
           many * (layout.vector(last) > 1 ? layout.count(layout::Owner::Register, last) : 1);
  });
}

/// A loop keeps a pointer for each tensor of which it moves tiles. The first is counted already.
int64_t pointersIn(sched::LaunchOp launch) {
  unsigned most = 1;
  for (const scf::ForOp loop : collect<scf::ForOp>(launch)) {
    DenseSet<Value> tensors;
    for (tile::Access access : collect<tile::Access>(loop))
      if (!tile::shapeOf(access.getTile()).empty())
        tensors.insert(access.getMemory());
    most = std::max(most, tensors.size());
  }
  return 2 * static_cast<int64_t>(most - 1);
}

/// Whether a tile comes from shared memory in rounds that each serve only some of the threads, so
/// that all its registers are taken from the first round on.
bool fillsByThreads(sched::ReadOp read) {
  const ArrayRef<int64_t> round = read.getBuffer().getType().getShape();
  return read.getOther() && llvm::any_of(llvm::seq(std::ssize(round)), [&](int64_t axis) {
           return layout::layoutOf(read).threadReach(axis) >= round[axis];
         });
}

/// A loop's wgmma sum is narrowed only as each such round needs it, and so is held beside that
/// tile.
int64_t withSumReadBack(Operation *scope, const Registers &registers) {
  int64_t sum = 0, most = 0;
  for (Operation *op : collect<Operation *>(scope)) {
    if (auto dot = dyn_cast<sched::DotOp>(op); dot && isa<sched::TokenType>(dot.getType()))
      sum = loopDepth(dot) > 0 ? registers.of(dot) : 0;
    if (auto read = dyn_cast<sched::ReadOp>(op); sum && read && fillsByThreads(read))
      most = std::max(most, sum + registers.of(read));
  }
  return most;
}

} // namespace

int64_t Registers::expected() const {
  const int64_t limit = registerLimit(scope);
  if (needed() >= limit)
    return needed();
  // ptxas saves registers for the sake of more blocks, unless it is told how many there will be.
  auto launch = dyn_cast<sched::LaunchOp>(scope);
  const bool saves = launch && !fixesResidentBlocks(launch);
  const Registers roomy = keepingFloats(/*inDetail=*/saves);
  const int64_t tiles = roomy.needed() - untiled;
  int64_t inRuns = tiles;
  for (const Point &point : llvm::make_second_range(roomy.points))
    inRuns = std::max(inRuns, point.after);
  int64_t longOps = atLongOps(scope, roomy);
  longOps += longOps ? untiled : 0;
  if (saves) {
    // Scalars are counted one by one here. Nothing is gained by saving below 32 registers.
    constexpr int64_t usualScalars = 3, free = 20, spent = 27, savedAcrossWait = 5;
    const int64_t together = std::max(tiles, withLoadsTogether(launch, roomy));
    const int64_t gathered = unpackedGathers(launch);
    int64_t all =
        std::max(tiles, std::min(inRuns, free)) + untiled - usualScalars + pointersIn(launch);
    // Beyond that it saves a few across a wait, overlaps a little of a run of elementwise ops, and
    // starts a few loads early.
    if (all > spent)
      all = std::max(spent, all - (hasLatencies(launch) ? savedAcrossWait : 0) +
                                (inRuns - tiles) / 12 + (together - tiles) / 6);
    all = std::max(all + gathered, longOps) + addressesInPlace(launch);
    // It gives up full occupancy sooner than make very many loads wait for each other.
    const bool streams = onlyReduces(launch, *this) && together + gathered <= 2 * fullOccupancy;
    return std::min(streams ? fullOccupancy : limit,
                    hasLatencies(launch) || fills(launch) ? std::max(all, spent) : all);
  }
  // It reads operands of FMAs as far ahead as fits.
  if (llvm::any_of(collect<sched::DotOp>(scope),
                   [](sched::DotOp dot) { return dot.getUnit() == sched::Unit::Fma; }))
    return limit;
  // The shares of a split come in from the other blocks several at a time.
  const int64_t least = fullOccupancy + (collect<sched::CombineOp>(scope).empty() ? 0 : 8);
  // It overlaps most of a run of elementwise ops, and all of it within the registers that a role's
  // block starts with.
  const int64_t atStart = launch ? 0 : registerLimit(scope->getParentOfType<sched::LaunchOp>());
  // Without a loop over programs, their counter and the places in the channels need not be kept.
  constexpr int64_t ofPrograms = 4;
  const bool runsOnce = !launch && !scope->getParentOfType<sched::LaunchOp>().getPersistent();
  return std::min(limit, std::max({least, longOps, withSumReadBack(scope, *this) + untiled,
                                   (tiles + 2 * inRuns) / 3 + untiled - (runsOnce ? ofPrograms : 0),
                                   std::min(inRuns + untiled, atStart)}));
}

} // namespace kiln::passes
