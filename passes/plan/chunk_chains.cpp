// Works through a chain of elementwise ops a chunk at a time, where doing each op on the whole tile
// would take more registers than there are.
//
//   %t = f(%acc)                         %a0, %a1 = tile.slice %acc
//   %u = g(%t, %acc)            ->       tile.store g(f(%a0), %a0), %c[%m, %n]
//   tile.store %u, %c[%m, %n]            tile.store g(f(%a1), %a1), %c[%m, %n + 128]
//
// Every thread has an equal share of each chunk, so cutting and joining only renames registers.
// A chain is a run of ops on tiles of one shape, which may end in stores and in reductions along
// the last axis. If even its inputs and outputs do not fit, the
// loads and dots that make those inputs are cut up with it.
#include "dialect/sched/layout_rules.h"
#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/registers.h"
#include "passes/analysis/slice.h"
#include "passes/support/hardware.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"

using namespace mlir;
using namespace kiln::layout;

namespace kiln::passes {
namespace {

/// Chunks keep this many elements to a thread, so that their instructions hide each other's
/// latency.
constexpr int64_t leastElements = 4;
/// The ops on whole tiles beyond which a chain counts as long.
constexpr int64_t longChain = 32;

bool isTile(Value value) { return isa<RankedTensorType>(value.getType()); }

bool reduces(Operation *op) { return isa_and_present<tile::ReduceOp, sched::FoldOp>(op); }

/// The tile that an op makes, stores or reduces, or null.
Value subjectOf(Operation *op) {
  if (reduces(op))
    return op->getOperand(0);
  auto store = dyn_cast<tile::StoreOp>(op);
  const Value subject = store                      ? store.getValue()
                        : op->getNumResults() == 1 ? op->getResult(0)
                                                   : Value();
  return subject && isTile(subject) ? subject : Value();
}

/// A store that has only spans, of a tile that was converted just for that, can have each chunk
/// converted to a layout of the chunk's own.
bool isConvertedToStore(Operation *op) {
  auto store = dyn_cast<tile::StoreOp>(op);
  auto convert = store ? store.getValue().getDefiningOp<sched::ConvertOp>() : nullptr;
  return convert && convert->hasOneUse() && llvm::count_if(op->getOperands(), isTile) == 1;
}

bool hasOnlySpans(tile::Access access) { return llvm::none_of(access.getIndices(), isTile); }

/// A wgmma can take any run of its right operand's columns, if each warpgroup has all of them.
bool splitsByColumns(sched::DotOp dot) {
  return dot.getUnit() == sched::Unit::Wgmma && !dot.getTransposed() && !dot.getMetadata() &&
         !dot.getPromoted() && !dot.getAccumulator() && !isTile(dot.getLhs()) &&
         layoutOf(dot).count(Owner::Warp, 1) == 1;
}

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

/// Whether an op is a load, or a few elementwise ops after one.
bool followsLoad(Operation *op, int depth = 4) {
  return op && (isa<tile::LoadOp>(op) || (depth > 0 && op->hasTrait<OpTrait::Elementwise>() &&
                                          llvm::any_of(op->getOperands(), [&](Value operand) {
                                            return followsLoad(operand.getDefiningOp(), depth - 1);
                                          })));
}

struct Cut {
  int64_t axis = 0, length = 0;
};

/// Writes the chunks of a chain, after its last op.
class Chunker {
public:
  Chunker(ArrayRef<Operation *> chain, Cut cut, const Integers &integers)
      : chain(chain), cut(cut), integers(integers), writer(chain.back()),
        count(tile::shapeOf(subjectOf(chain.back()))[cut.axis] / cut.length) {
    writer.setInsertionPointAfter(chain.back());
  }

  void run() {
    const DenseSet<Operation *> members(chain.begin(), chain.end());
    for (Operation *op : chain)
      for (OpOperand &operand : op->getOpOperands())
        if (const int64_t axis = axisOf(operand);
            axis >= 0 && !members.contains(operand.get().getDefiningOp()))
          slice(operand.get(), axis);
    // Loads go one chunk ahead, so that they arrive during the arithmetic on the one before.
    auto goesAhead = [&](Operation *op) {
      return isa<tile::LoadOp>(op) && llvm::none_of(op->getOperands(), [&](Value operand) {
               return members.contains(operand.getDefiningOp());
             });
    };
    for (const int64_t number : llvm::seq<int64_t>(-1, count))
      for (const bool ahead : {true, false})
        for (Operation *op : chain)
          if (goesAhead(op) == ahead && number + ahead >= 0 && number + ahead < count)
            copy(op, number + ahead);

    for (Operation *op : llvm::reverse(chain)) {
      if (reduces(op)) {
        Operation *whole = writer.clone(*op);
        whole->setOperand(0, combined[op]);
        op->replaceAllUsesWith(whole);
      }
      // Indices take no registers only as long as they are seen to be linear.
      if (!op->use_empty() && Linear::of(op->getResult(0)))
        continue;
      if (!op->use_empty())
        op->getResult(0).replaceAllUsesWith(writer.make<tile::ConcatOp>(
            op->getResult(0).getType(), chunks[{op->getResult(0), cut.axis}], cut.axis));
      op->dropAllReferences();
    }
  }

private:
  /// The axis of an operand that is cut along with its op; -1 if all chunks take the whole of it.
  int64_t axisOf(OpOperand &operand) const {
    const ArrayRef<int64_t> shape = tile::shapeOf(operand.get());
    int64_t axis = cut.axis;
    if (auto broadcast = dyn_cast<tile::BroadcastOp>(operand.getOwner()))
      axis = llvm::find(broadcast.getAxes(), cut.axis) - broadcast.getAxes().begin();
    return axis < std::ssize(shape) && shape[axis] > 1 ? axis : -1;
  }

  Type chunkType(Value whole, int64_t axis) const {
    Point shape(tile::shapeOf(whole));
    shape[axis] = cut.length;
    return withLayout(tile::tileType(shape, getElementTypeOrSelf(whole)),
                      layoutOf(whole).chunk(axis, cut.length).value_or(layoutOf(whole)));
  }

  void slice(Value whole, int64_t axis) {
    SmallVector<Value> &parts = chunks[{whole, axis}];
    Point starts(tile::shapeOf(whole).size(), 0);
    for (; std::ssize(parts) < count; starts[axis] += cut.length)
      parts.push_back(writer.make<tile::SliceOp>(chunkType(whole, axis), whole, starts,
                                                 Point(starts.size(), 1)));
  }

  /// The chunks of a reduction are combined element by element, and that is reduced once.
  void combine(Operation *op, Value chunk) {
    const tile::Combiner combiner = op->getAttrOfType<tile::CombinerAttr>("combiner").getValue();
    Value &total = combined[op];
    total = total ? writer.combine(combiner, total, chunk) : chunk;
  }

  void copy(Operation *op, int64_t number) {
    const int64_t offset = number * cut.length;
    writer.setLoc(op->getLoc());
    if (reduces(op))
      return combine(op, chunks[{op->getOperand(0), cut.axis}][number]);
    const Value moved = isa<tile::Access>(op) && offset != 0 ? writer.index(offset) : Value();
    Operation *part = writer.clone(*op);
    for (OpOperand &operand : op->getOpOperands())
      if (const int64_t axis = axisOf(operand); axis >= 0)
        part->setOperand(operand.getOperandNumber(), chunks[{operand.get(), axis}][number]);
    if (moved)
      moveSpans(cast<tile::Access>(part), cut.axis, moved, std::nullopt);
    if (auto dot = dyn_cast<sched::DotOp>(part))
      dot.setFirstColumn(offset);
    if (auto read = dyn_cast<sched::ReadOp>(part)) {
      Point offsets(read.getOffsets());
      offsets[cut.axis] += offset;
      read.setOffsets(offsets);
    }
    if (!op->getNumResults())
      return;
    Type type = chunkType(op->getResult(0), cut.axis);
    if (isa<sched::ConvertOp>(op))
      type = withLayout(type, coalesced(tile::shapeOf(type),
                                        runOf(cast<tile::Access>(*op->user_begin()), integers),
                                        sched::warpsAt(op)));
    part->getResult(0).setType(type);
    chunks[{op->getResult(0), cut.axis}].push_back(part->getResult(0));
  }

  ArrayRef<Operation *> chain;
  const Cut cut;
  const Integers &integers;
  Writer writer;
  const int64_t count;
  DenseMap<std::pair<Value, int64_t>, SmallVector<Value>> chunks;
  DenseMap<Operation *, Value> combined;
};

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
        room(registerLimit(grid) - besideTiles), workingSet(workingSet), producers(grid) {
    grid.walk([&](sched::RelayOp relay) { producers.add(relay.getOperation()); });
    grid.walk([&](Block *block) { find(*block); });
  }

  struct Found {
    SmallVector<Operation *> ops;
    Cut cut;
  };
  std::vector<Found> found;

private:
  bool isLink(Operation *op, bool withSources) const {
    const Value subject = subjectOf(op);
    if (!subject || producers.contains(op) ||
        layoutOf(subject).count(Owner::Register) < 4 * leastElements)
      return false;
    if (isa<sched::ConvertOp>(op))
      return op->hasOneUse() && isConvertedToStore(*op->user_begin()) &&
             op->user_begin()->getBlock() == op->getBlock();
    if (auto access = dyn_cast<tile::Access>(op))
      return hasOnlySpans(access) &&
             (isa<tile::StoreOp>(op) || (withSources && isa<tile::LoadOp>(op)));
    if (auto dot = dyn_cast<sched::DotOp>(op))
      return withSources && splitsByColumns(dot);
    auto read = dyn_cast<sched::ReadOp>(op);
    if (reduces(op))
      return op->getAttrOfType<IntegerAttr>("axis").getInt() + 1 ==
             std::ssize(tile::shapeOf(subject));
    return op->hasTrait<OpTrait::Elementwise>() || isa<tile::BroadcastOp>(op) ||
           (read && !read.getOther() &&
            llvm::all_of(read.getSteps(), [](int64_t s) { return s == 1; }));
  }

  /// Whether moving the chain below an op, or interleaving the two, could change what either does.
  static bool conflicts(Operation *op, const llvm::SetVector<Operation *> &chain, bool isLink) {
    auto access = dyn_cast<tile::Access>(op);
    if (llvm::any_of(op->getOperands(), [&](Value operand) {
          return reduces(operand.getDefiningOp()) && chain.contains(operand.getDefiningOp());
        }))
      return true;
    if (!isLink &&
        (op->getNumRegions() || op->hasTrait<OpTrait::IsTerminator>() ||
         !(isMemoryEffectFree(op) || isa<tile::LoadOp, sched::FetchOp, sched::ReadOp>(op)) ||
         llvm::any_of(op->getOperands(),
                      [&](Value operand) { return chain.contains(operand.getDefiningOp()); })))
      return true;
    return access && llvm::any_of(chain, [&](Operation *link) {
             auto other = dyn_cast<tile::Access>(link);
             if (!other || other.getMemory() != access.getMemory() ||
                 (isa<tile::LoadOp>(op) && isa<tile::LoadOp>(link)))
               return false;
             return !isLink || isa<tile::StoreOp>(link) ||
                    other.getSubscripts() != access.getSubscripts();
           });
  }

  /// Whether an op loads a tile of fewer axes than the chain's, such as a bias that is about to be
  /// broadcast, or works on one. It stays whole, ahead of the chunks, and need not end the chain.
  static bool isSideInput(Operation *op, const llvm::SetVector<Operation *> &chain) {
    return !chain.empty() &&
           tile::shapeOf(subjectOf(op)).size() < tile::shapeOf(subjectOf(chain.front())).size() &&
           followsLoad(op) && !conflicts(op, chain, /*isLink=*/false);
  }

  void find(Block &block) {
    const bool withSources =
        crowded || registers.neededIn(block.getParentOp()) - besideTiles > room;
    llvm::SetVector<Operation *> chain;
    for (Operation &op : block) {
      const bool link = isLink(&op, withSources) && !isSideInput(&op, chain);
      if (!chain.empty() &&
          (conflicts(&op, chain, link) ||
           (link && tile::shapeOf(subjectOf(&op)) != tile::shapeOf(subjectOf(chain.front())))))
        consider(chain.takeVector());
      if (link)
        chain.insert(&op);
    }
    if (!chain.empty())
      consider(chain.takeVector());
  }

  static bool canCut(ArrayRef<Operation *> chain, Cut cut) {
    return llvm::all_of(chain, [&](Operation *op) {
      const bool stored =
          isConvertedToStore(op) && llvm::is_contained(chain, op->getOperand(0).getDefiningOp());
      if (stored)
        return true;
      if (isa<sched::ConvertOp>(op) && !llvm::is_contained(chain, *op->user_begin()))
        return false;
      const Value subject = isa<sched::ConvertOp>(op) ? op->getOperand(0) : subjectOf(op);
      const std::optional<Layout> chunk = layoutOf(subject).chunk(cut.axis, cut.length);
      auto dot = dyn_cast<sched::DotOp>(op);
      // Narrower instructions would be bound by reading their left operand.
      return chunk && chunk->count(Owner::Register) >= leastElements &&
             !layoutOf(subject).isPadded(tile::shapeOf(subject)) &&
             (!dot || (cut.axis == 1 && cut.length % 64 == 0)) &&
             (!reduces(op) || cut.axis + 1 == std::ssize(tile::shapeOf(subject)));
    });
  }

  /// The registers of the loads that stand among a chain's ops without being part of it.
  int64_t loadedAlong(ArrayRef<Operation *> chain) const {
    int64_t loaded = 0;
    for (Operation *op = chain.front(); op != chain.back(); op = op->getNextNode())
      if (auto load = dyn_cast<tile::LoadOp>(op); load && !llvm::is_contained(chain, op))
        loaded += registers.of(load);
    return loaded;
  }

  void consider(SmallVector<Operation *> chain) {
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
  /// What a producer is going to copy, and to spread over its own warps.
  Slice producers;
};

} // namespace

#define GEN_PASS_DEF_CHUNKCHAINS
#include "passes/passes.h.inc"

struct ChunkChains : impl::ChunkChainsBase<ChunkChains> {
  using Base::Base;

  LogicalResult run(KernelOp kernel) override {
    std::vector<Chains::Found> found;
    for (const tile::GridOp grid : collect<tile::GridOp>(kernel)) {
      sinkIndexTiles(grid);
      llvm::append_range(found, Chains(grid, workingSet).found);
    }
    if (found.empty())
      return success();
    const Integers integers(kernel);
    for (const Chains::Found &chain : found)
      Chunker(chain.ops, chain.cut, integers).run();
    for (const Chains::Found &chain : found)
      for (Operation *op : chain.ops)
        if (op->use_empty())
          op->erase();
    cleanUp(kernel);
    return success();
  }
};

} // namespace kiln::passes
