// Works through a chain of elementwise ops a chunk at a time, where doing each op on the whole tile
// would take more registers than there are.
//
//   %t = f(%acc)                         %a0, %a1 = tile.slice %acc
//   %u = g(%t, %acc)            ->       tile.store g(f(%a0), %a0), %c[%m, %n]
//   tile.store %u, %c[%m, %n]            tile.store g(f(%a1), %a1), %c[%m, %n + 128]
//
// If even a chain's inputs and outputs do not fit, the loads and dots that make those inputs are
// cut up with it.
#include "dialect/sched/layout_rules.h"
#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/registers.h"
#include "passes/plan/chains.h"
#include "passes/support/hardware.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"

using namespace mlir;
using namespace kiln::layout;

namespace kiln::passes {
namespace {

/// The ops on whole tiles beyond which a chain counts as long.
constexpr int64_t longChain = 32;

/// Whether an op's code branches, once for all of a thread's elements or for each.
bool branchesOnTile(Operation *op) {
  const std::optional<Arithmetic> arithmetic = tile::arithmeticOf(op);
  using enum Opcode;
  return arithmetic && isFloat(arithmetic->type) && !isRepeated(op->getResult(0)) &&
         llvm::is_contained({Div, Mod, Pow, Sqrt, Tanh, Sin, Cos, Atan2}, arithmetic->op);
}

/// Whether an op needs all its elements at once: because it starts them all before any is done, or
/// because its code branches.
bool holdsWholeTile(Operation *op) {
  return branchesOnTile(op) || isa<tile::LoadOp, sched::DotOp, sched::ConvertOp>(op);
}

/// Where registers are short, computes each tile that comes from indices and scalars alone, such
/// as random bits, just before it is used. It then joins that use's chain, and is never held whole.
void sinkIndexTiles(tile::GridOp grid) {
  const Registers registers(grid);
  const int64_t room = registerLimit(grid) - besideTiles;
  llvm::SetVector<Operation *> free;
  DenseSet<Block *> crowded;
  for (Operation *op : collect<Operation *>(grid)) {
    if (!(op->hasTrait<OpTrait::Elementwise>() || isa<tile::IotaOp, tile::BroadcastOp>(op)) ||
        !isTile(op->getResult(0)) || llvm::any_of(op->getOperands(), [&](Value operand) {
          return isTile(operand) && !free.contains(operand.getDefiningOp());
        }))
      continue;
    free.insert(op);
    if (registers.after(op) > room)
      crowded.insert(op->getBlock());
  }
  for (Operation *op : llvm::reverse(free))
    if (crowded.contains(op->getBlock()))
      sinkToFirstUser(op);
}

/// Whether ptxas would spill by starting several loads together, such as the weights and the biases
/// of a norm. It does in a block that has to leave half the registers to another.
bool crowdsLoads(tile::GridOp grid) {
  if (!grid.getResident())
    return false;
  const Registers kept = Registers(grid).keepingFloats();
  int64_t held = 0;
  for (Operation &op : *grid.getBody()) {
    if (reduces(&op) || op.getNumRegions())
      held = 0;
    if (auto load = dyn_cast<tile::LoadOp>(op))
      held = held ? held + kept.of(load) : kept.after(load);
    if (held + besideTiles > registerLimit(grid))
      return true;
  }
  return false;
}

class Chains {
public:
  Chains(tile::GridOp grid, int64_t workingSet)
      : crowded(crowdsLoads(grid)),
        registers(crowded ? Registers(grid).keepingFloats() : Registers(grid)),
        room(registerLimit(grid) - besideTiles), workingSet(workingSet) {
    Slice producers(grid);
    grid.walk([&](sched::RelayOp relay) { producers.add(relay.getOperation()); });
    grid.walk([&](Block *block) {
      const bool withSources =
          crowded || registers.neededIn(block->getParentOp()) - besideTiles > room;
      for (Chain &chain : chainsIn(*block, withSources, producers))
        consider(std::move(chain));
    });
  }

  std::vector<CutChain> found;

private:
  /// The registers of the loads that stand among a chain's ops without being part of it.
  int64_t loadedAlong(ArrayRef<Operation *> chain) const {
    int64_t loaded = 0;
    for (Operation *op = chain.front(); op != chain.back(); op = op->getNextNode())
      if (auto load = dyn_cast<tile::LoadOp>(op); load && !llvm::is_contained(chain, op))
        loaded += registers.of(load);
    return loaded;
  }

  void consider(Chain chain) {
    int64_t peak = 0;
    for (Operation *op : chain)
      peak = std::max(peak, registers.after(op));
    // Where the code branches, ptxas has every load under way at the first branch, and keeps that
    // op's operand beside its result.
    int64_t start = registers.before(chain.front());
    if (const auto branch = llvm::find_if(chain, branchesOnTile); branch != chain.end()) {
      start += loadedAlong(chain);
      peak = std::max(peak, start + registers.of((*branch)->getResult(0)));
    }
    // ptxas gives a very long chain all the registers that it may, and so leaves room for few
    // blocks. One `pow` makes a chain that long.
    constexpr size_t veryLong = 96;
    const bool isVeryLong = chain.size() >= veryLong || llvm::any_of(chain, isPower);
    if (peak <= room && (!isVeryLong || peak < 2 * workingSet))
      return;
    const int64_t ends = std::max(start, registers.after(chain.back()));
    // ptxas interleaves a short chain by itself, given some slack. It loses its way in a long one,
    // whose chunks therefore stay well inside the room that there is.
    const bool isLong =
        llvm::any_of(chain, isPower) ||
        llvm::count_if(chain, [&](Operation *op) {
          return op->getNumResults() && registers.of(op->getResult(0)) >= leastElements;
        }) > longChain;
    if (!isLong && ends + schedulingSlack <= room && llvm::none_of(chain, holdsWholeTile))
      return;
    // An exact function also holds its temporaries.
    if (const auto exact = llvm::find_if(chain, isLongFunction); exact != chain.end())
      peak += registers.of((*exact)->getResult(0));
    // Loads run a chunk ahead, so two chunks share the room.
    const int64_t spare =
        (room - ends) / (llvm::any_of(chain, llvm::IsaPred<tile::LoadOp>) ? 2 : 1);
    const int64_t allowed = isLong ? std::min(spare, workingSet) : spare;
    const ArrayRef<int64_t> shape = tile::shapeOf(subjectOf(chain.front()));
    std::optional<Cut> best;
    int64_t mostChunks = 1;
    for (const int64_t axis : llvm::reverse(llvm::seq(std::ssize(shape)))) {
      for (int64_t count = mostChunks + 1;
           count <= shape[axis] && (peak - ends) / mostChunks > allowed; ++count) {
        if (const Cut cut{axis, shape[axis] / count};
            shape[axis] % count == 0 && canCut(chain, cut))
          std::tie(best, mostChunks) = std::pair(cut, count);
      }
    }
    if (best)
      found.push_back({std::move(chain), *best});
    else if (ends <= room && peak - ends > allowed)
      ruledOut(chain.back(), "chunks to save registers",
               "its tiles cannot be cut into parts that all threads share evenly");
  }

  const bool crowded;
  const Registers registers;
  const int64_t room, workingSet;
};

} // namespace

#define GEN_PASS_DEF_CHUNKCHAINS
#include "passes/passes.h.inc"

struct ChunkChains : impl::ChunkChainsBase<ChunkChains> {
  using Base::Base;

  LogicalResult run(KernelOp kernel) override {
    std::vector<CutChain> found;
    for (const tile::GridOp grid : collect<tile::GridOp>(kernel)) {
      sinkIndexTiles(grid);
      llvm::append_range(found, Chains(grid, workingSet).found);
    }
    if (!found.empty())
      cutChains(kernel, found);
    return success();
  }
};

} // namespace kiln::passes
