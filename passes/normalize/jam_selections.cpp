// Lets a running top-k take several iterations at a time. A selection is a long chain of exchanges
// between warps, so it takes hardly longer on four tiles than on one.
//
//   for v:                                      for v, four at a time:
//     top = topk(x[v], k)               ->        tops = topk(stack(x[v], x[v + 1], ...), k)
//     best = topk(concat(best, top), k)           best = topk(concat(best, tops[0], tops[1], ...),
//     k)
//                                               the loop as it was, for what is left
//
// Sorts keep ties in their order, so the result is the same to the bit. The loop may have no
// effects, and may carry nothing but the best so far and tiles that follow them, as indices do in
// `at = take(concat(at, new), order)`. What it carries has to come first in each `concat`.
#include "passes/analysis/integers.h"
#include "passes/schedule/loop_schedule.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// The op that makes a carried tile anew from itself and further elements. May be null.
Operation *mergeOf(BlockArgument carried, Value next) {
  Operation *merge = next.getDefiningOp();
  if (!isa_and_present<tile::SortOp, tile::TakeOp>(merge) || next != merge->getResult(0) ||
      !next.hasOneUse() || !carried.hasOneUse())
    return nullptr;
  auto joined = merge->getOperand(0).getDefiningOp<tile::ConcatOp>();
  return joined && joined->hasOneUse() && joined->getOperand(0) == carried &&
                 joined.getAxisAttr() == merge->getAttr("axis")
             ? merge
             : nullptr;
}

/// The one sort by which a loop merges, and the takes that follow it. None if it does anything
/// else.
SmallVector<Operation *> mergesOf(scf::ForOp loop) {
  SmallVector<Operation *> merges;
  for (auto [carried, next] : llvm::zip(loop.getRegionIterArgs(), loop.getYieldedValues()))
    merges.push_back(mergeOf(carried, next));
  if (llvm::is_contained(merges, nullptr) ||
      llvm::count_if(merges, llvm::IsaPred<tile::SortOp>) != 1)
    return {};
  auto sort = cast<tile::SortOp>(*llvm::find_if(merges, llvm::IsaPred<tile::SortOp>));
  auto follows = [&](Operation *op) {
    return op == sort ||
           (op->getOperand(1) == sort.getIndices() && op->getAttr("axis") == sort.getAxisAttr() &&
            tile::shapeOf(op->getOperand(0)) == tile::shapeOf(sort.getSource()));
  };
  const bool onlyMerges =
      llvm::all_of(merges, follows) && sort.getIndices().hasNUses(merges.size() - 1) &&
      llvm::all_of(loop.getBody()->without_terminator(),
                   [](Operation &op) { return !op.getNumRegions() && isMovable(&op); });
  return onlyMerges ? merges : SmallVector<Operation *>();
}

/// Sorts the tiles of all the iterations as one with a further axis.
void sortTogether(tile::SortOp sort, MutableArrayRef<IRMapping> iterations, Writer &writer) {
  auto stacked = [](Value tile, int64_t layers) {
    SmallVector<int64_t> shape = {layers};
    llvm::append_range(shape, tile::shapeOf(tile));
    return tile::tileType(shape, getElementTypeOrSelf(tile));
  };
  const int64_t count = std::ssize(iterations);
  const Value source = sort.getSource();
  const auto layers = llvm::map_to_vector(iterations, [&](IRMapping &copies) -> Value {
    return writer.make<tile::ReshapeOp>(stacked(source, 1), copies.lookupOrDefault(source));
  });
  auto all =
      writer.make<tile::SortOp>(stacked(sort.getValues(), count), stacked(sort.getIndices(), count),
                                writer.make<tile::ConcatOp>(stacked(source, count), layers, 0),
                                sort.getAxis() + 1, sort.getDescending(), sort.getIsUnsigned());
  SmallVector<int64_t> starts(tile::shapeOf(source).size() + 1, 0);
  const SmallVector<int64_t> steps(starts.size(), 1);
  for (IRMapping &copies : iterations) {
    for (auto [own, whole] : llvm::zip(sort.getResults(), all.getResults()))
      if (!own.use_empty())
        copies.map(own, writer.make<tile::ReshapeOp>(
                            own.getType(),
                            writer.make<tile::SliceOp>(stacked(own, 1), whole, starts, steps)));
    ++starts[0];
  }
}

Value joinAll(tile::ConcatOp joined, ArrayRef<IRMapping> iterations, Writer &writer) {
  const uint64_t axis = joined.getAxis();
  SmallVector<Value> parts = {iterations[0].lookup(joined->getOperand(0))};
  SmallVector<int64_t> shape(tile::shapeOf(parts[0]));
  for (const IRMapping &copies : iterations) {
    for (const Value part : joined->getOperands().drop_front()) {
      parts.push_back(copies.lookupOrDefault(part));
      shape[axis] += tile::shapeOf(part)[axis];
    }
  }
  return writer.make<tile::ConcatOp>(tile::tileType(shape, getElementTypeOrSelf(parts[0])), parts,
                                     axis);
}

void jam(scf::ForOp loop, ArrayRef<Operation *> merges, int64_t factor) {
  scf::ForOp jammed = unroll(loop, factor);
  Operation *yield = jammed.getBody()->getTerminator();
  Writer writer(yield);
  SmallVector<IRMapping> iterations(factor);
  Value at = jammed.getInductionVar();
  for (IRMapping &copies : iterations) {
    copies.map(loop.getInductionVar(), at);
    at = writer.make<arith::AddIOp>(at, loop.getStep());
  }
  IRMapping &first = iterations[0];
  first.map(loop.getRegionIterArgs(), jammed.getRegionIterArgs());
  for (Operation &op : loop.getBody()->without_terminator()) {
    writer.setLoc(op.getLoc());
    if (op.getNumOperands() && llvm::is_contained(loop.getRegionIterArgs(), op.getOperand(0)))
      first.map(op.getResult(0), joinAll(cast<tile::ConcatOp>(op), iterations, writer));
    else if (llvm::is_contained(merges, &op))
      writer.clone(op, first);
    else if (auto sort = dyn_cast<tile::SortOp>(op))
      sortTogether(sort, iterations, writer);
    else
      for (IRMapping &copies : iterations)
        writer.clone(op, copies);
  }
  // The plain copies that unrolling made are left unused.
  yield->setOperands(
      llvm::map_to_vector(loop.getYieldedValues(), [&](Value next) { return first.lookup(next); }));
}

int64_t largestTileIn(scf::ForOp loop, ArrayRef<Operation *> merges) {
  int64_t largest = 1;
  for (Operation &op : loop.getBody()->without_terminator())
    if (llvm::none_of(merges,
                      [&](Operation *merge) { return merge->getOperand(0) == op.getResult(0); }))
      largest = std::max(largest, ShapedType::getNumElements(tile::shapeOf(op.getResult(0))));
  return largest;
}

} // namespace

#define GEN_PASS_DEF_JAMSELECTIONS
#include "passes/passes.h.inc"

struct JamSelections : impl::JamSelectionsBase<JamSelections> {
  using Base::Base;

  LogicalResult run(KernelOp kernel) override {
    // More would leave too many iterations to the loop as it was.
    constexpr int64_t mostIterations = 8;
    SmallVector<std::pair<scf::ForOp, int64_t>> chosen;
    std::optional<Integers> integers;
    for (const scf::ForOp loop : collect<scf::ForOp>(kernel)) {
      const SmallVector<Operation *> merges = mergesOf(loop);
      const int64_t fitting = merges.empty() ? 0 : elements / largestTileIn(loop, merges);
      if (fitting < 2)
        continue;
      if (!integers)
        integers.emplace(kernel);
      if (!ruledOut(loop, "selection from several iterations at once",
                    canUnroll(loop, *integers) ? nullptr : "its bounds may be huge"))
        chosen.emplace_back(loop,
                            std::min<int64_t>(mostIterations, llvm::bit_floor<uint64_t>(fitting)));
    }
    for (auto [loop, factor] : chosen)
      jam(loop, mergesOf(loop), factor);
    if (!chosen.empty())
      cleanUp(kernel);
    return success();
  }
};

} // namespace kiln::passes
