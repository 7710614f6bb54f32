#include "passes/plan/chains.h"

#include "dialect/sched/layout_rules.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/linear.h"
#include "passes/support/loops.h"

using namespace mlir;
using namespace kiln::layout;

namespace kiln::passes {
namespace {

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

/// Whether an op is a load, or a few elementwise ops after one.
bool followsLoad(Operation *op, int depth = 4) {
  return op && (isa<tile::LoadOp>(op) || (depth > 0 && op->hasTrait<OpTrait::Elementwise>() &&
                                          llvm::any_of(op->getOperands(), [&](Value operand) {
                                            return followsLoad(operand.getDefiningOp(), depth - 1);
                                          })));
}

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
    auto goesAhead = [&](Operation *op) {
      return cut.loadsAhead && isa<tile::LoadOp>(op) &&
             llvm::none_of(op->getOperands(), [&](Value operand) {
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

bool isLink(Operation *op, bool withSources, const Slice &producers) {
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
bool conflicts(Operation *op, const llvm::SetVector<Operation *> &chain, bool isLink) {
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
bool isSideInput(Operation *op, const llvm::SetVector<Operation *> &chain) {
  return !chain.empty() &&
         tile::shapeOf(subjectOf(op)).size() < tile::shapeOf(subjectOf(chain.front())).size() &&
         followsLoad(op) && !conflicts(op, chain, /*isLink=*/false);
}

} // namespace

bool reduces(Operation *op) { return isa_and_present<tile::ReduceOp, sched::FoldOp>(op); }

Value subjectOf(Operation *op) {
  if (reduces(op))
    return op->getOperand(0);
  auto store = dyn_cast<tile::StoreOp>(op);
  const Value subject = store                      ? store.getValue()
                        : op->getNumResults() == 1 ? op->getResult(0)
                                                   : Value();
  return subject && isTile(subject) ? subject : Value();
}

std::vector<Chain> chainsIn(Block &block, bool withSources, const Slice &producers) {
  std::vector<Chain> chains;
  llvm::SetVector<Operation *> chain;
  for (Operation &op : block) {
    const bool link = isLink(&op, withSources, producers) && !isSideInput(&op, chain);
    if (!chain.empty() &&
        (conflicts(&op, chain, link) ||
         (link && tile::shapeOf(subjectOf(&op)) != tile::shapeOf(subjectOf(chain.front())))))
      chains.emplace_back(chain.takeVector());
    if (link)
      chain.insert(&op);
  }
  if (!chain.empty())
    chains.emplace_back(chain.takeVector());
  return chains;
}

bool canCut(ArrayRef<Operation *> chain, Cut cut) {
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

void cutChains(tile::KernelOp kernel, ArrayRef<CutChain> chains) {
  const Integers integers(kernel);
  for (const CutChain &chain : chains)
    Chunker(chain.ops, chain.cut, integers).run();
  for (const CutChain &chain : chains)
    for (Operation *op : chain.ops)
      if (op->use_empty())
        op->erase();
  cleanUp(kernel);
}

} // namespace kiln::passes
