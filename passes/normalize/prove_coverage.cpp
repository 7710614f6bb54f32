// Finds when a tensor that starts as zeros, an allocated `Out` or zeroed scratch, is written in
// full before it is read, so that the host need not clear it.
//
//   tile.grid (%m) in (%rows) {                     %fits = arith.cmpi sge, %c128, %n
//     tile.store %t, %y[%m, span 0 from %c0 to %n]  ->  tile.covered %y if %fits
//   }                                               tile.grid ...
//
// A store counts if it has no mask, and its indices, the counts of its loops and the tests that
// lead to it follow from loop variables and the host's values. Any test will do where both of its
// sides store. A load or an atomic ends the search at the outermost loop or grid around it, unless
// a store with the same subscripts has gone before.
#include "passes/analysis/boxes.h"
#include "passes/support/obstacle.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

using Union = std::vector<Box>;

class Prover {
public:
  /// `users` has each op that uses the tensor or holds a use, and `first` is the first of them.
  Prover(Value memory, const DenseSet<Operation *> &users, Operation *first,
         const Integers &integers, const DominanceInfo &dominance)
      : memory(memory), users(users), first(first), symbols(first, integers, dominance),
        boxes(symbols, tile::extentsOf(memory)) {}

  Obstacle run() {
    std::vector<Conditions> alternatives;
    for (const Box &box : closeAll(writtenBy(*first->getBlock())))
      if (std::optional<Conditions> conditions = boxes.conditionsToFill(box))
        alternatives.push_back(std::move(*conditions));
    const Value covered = symbols.emitAny(alternatives);
    if (!covered)
      return isRead ? "it is read or updated before all of it is stored" : obstacle;
    Writer(first).make<tile::CoveredOp>(memory, covered);
    return nullptr;
  }

private:
  Union closeAll(const Union &open) {
    Union closed;
    for (const Box &box : open)
      if (const std::optional<Box> whole = boxes.close(box))
        boxes.add(closed, *whole);
    return closed;
  }

  Union giveUp(Obstacle reason) {
    obstacle = reason;
    return {};
  }

  Union writtenBy(Block &block) {
    Union all;
    const size_t outer = stores.size();
    for (Operation &op : block)
      if (!isRead && users.contains(&op))
        for (const Box &box : writtenBy(&op))
          boxes.add(all, box);
    stores.truncate(outer);
    return all;
  }

  Union writtenBy(Operation *op) {
    if (auto store = dyn_cast<tile::StoreOp>(op))
      return writtenBy(store);
    if (auto branch = dyn_cast<scf::IfOp>(op))
      return writtenBy(branch);
    if (auto grid = dyn_cast<tile::GridOp>(op))
      return writtenBy(grid);
    if (auto loop = dyn_cast<scf::ForOp>(op))
      return writtenBy(loop);
    if (op->getNumRegions() == 0) {
      isRead = !readsBack(dyn_cast<tile::Access>(op));
      return {};
    }
    for (Region &region : op->getRegions())
      writtenBy(region.front());
    return giveUp("a store is in a loop that can end early");
  }

  bool readsBack(tile::Access read) const {
    return read && llvm::any_of(stores, [&](tile::Access store) {
             return store.getSubscripts() == read.getSubscripts() &&
                    tile::shapeOf(store.getTile()) == tile::shapeOf(read.getTile());
           });
  }

  /// The index of each element of a gather, given the position along each axis of its index tile.
  std::optional<Polynomial> indexOf(Value tile, ArrayRef<Box::Sweep> positions) {
    const std::optional<Linear> linear = Linear::of(tile);
    if (!linear || !getElementTypeOrSelf(tile).isInteger(64))
      return std::nullopt;
    Polynomial index = linear->constant;
    for (auto [slope, position] : llvm::zip(linear->slopes, positions))
      index = index + Polynomial(slope) * position.variable;
    for (auto [scalar, factor] : linear->terms) {
      const std::optional<Polynomial> term = symbols.of(scalar);
      if (!term)
        return std::nullopt;
      index = index + *term * factor;
    }
    return symbols.fits(index) ? std::optional(index) : std::nullopt;
  }

  Union writtenBy(tile::StoreOp store) {
    if (store.getMask())
      return giveUp("a store has a mask");
    stores.push_back(store);
    Box box;
    for (auto [axis, extent] : llvm::enumerate(tile::shapeOf(store.getValue()))) {
      const auto [entry, isNew] = positions.try_emplace({axis, extent});
      if (isNew)
        entry->second = symbols.variableBelow(extent);
      box.sweeps.push_back({entry->second, extent});
    }
    for (auto [axis, subscript] : llvm::enumerate(stores.back().getSubscripts())) {
      std::optional<Polynomial> index =
          subscript.isGather()
              ? indexOf(subscript.index, ArrayRef(box.sweeps).drop_front(subscript.axis))
              : symbols.of(subscript.index);
      const auto stop = subscript.isSpan() ? symbols.of(subscript.stop) : index;
      if (!index || !stop)
        return giveUp("the place of a store does not follow from sizes and loop variables");
      if (subscript.isSpan())
        index = *index + box.sweeps[subscript.axis].variable;
      box.axes.push_back({*index, {*index + 1}});
      if (subscript.isSpan())
        boxes.addStop(box, axis, *stop);
    }
    boxes.simplify(box);
    return {box};
  }

  Union writtenBy(scf::IfOp branch) {
    const Union taken = writtenBy(*branch.thenBlock());
    const bool readIfTaken = std::exchange(isRead, false);
    const Union skipped = branch.elseBlock() ? writtenBy(*branch.elseBlock()) : Union();
    isRead |= readIfTaken;

    Union all;
    const Union others = closeAll(skipped);
    for (const Box &a : closeAll(taken))
      for (const Box &b : others)
        if (const std::optional<Box> both = boxes.intersect(a, b))
          all.push_back(*both);
    for (const bool outcome : {true, false}) {
      for (Box box : outcome ? taken : skipped) {
        const std::optional<Conditions> test =
            symbols.conditionsFor(branch.getCondition(), outcome);
        if (!test && all.empty())
          obstacle = "a store depends on a test or an assert that only the program can decide";
        if (test && boxes.require(box, *test))
          all.push_back(box);
      }
    }
    return all;
  }

  Union writtenBy(tile::GridOp grid) {
    std::vector<Box::Sweep> sweeps;
    for (auto [index, value] : llvm::zip(grid.getBody()->getArguments(), grid.getCounts())) {
      if (const std::optional<Polynomial> count = symbols.of(value)) {
        sweeps.insert(sweeps.begin(), {symbols.variableBelow(*count), *count});
        symbols.bind(index, sweeps.front().variable);
      }
    }
    return sweep(*grid.getBody(), sweeps, sweeps.size() == grid.getCounts().size());
  }

  Union writtenBy(scf::ForOp loop) {
    if (!loop.getInductionVar().getType().isInteger(64) || loop.getUnsignedCmp())
      return sweep(*loop.getBody(), {}, /*isCounted=*/false);
    const auto start = symbols.of(loop.getLowerBound()), stop = symbols.of(loop.getUpperBound()),
               step = symbols.of(loop.getStep());
    if (!start || !stop || !step)
      return sweep(*loop.getBody(), {}, /*isCounted=*/false);
    const Polynomial count = symbols.apply(Symbols::Kind::Ceil, *stop - *start, *step);
    const Symbol trip = symbols.variableBelow(count);
    symbols.bind(loop.getInductionVar(), *start + *step * trip);
    return sweep(*loop.getBody(), {{trip, count}}, /*isCounted=*/true);
  }

  Union sweep(Block &body, const std::vector<Box::Sweep> &sweeps, bool isCounted) {
    const Union each = writtenBy(body);
    if (isRead || !isCounted)
      return giveUp("the count of a loop around a store does not follow from sizes");
    Union all;
    for (Box box : each) {
      llvm::append_range(box.sweeps, sweeps);
      boxes.simplify(box);
      boxes.add(all, box);
    }
    return all;
  }

  Value memory;
  const DenseSet<Operation *> &users;
  Operation *first;
  Symbols symbols;
  Boxes boxes;
  /// The variable for the position along a tile's axis of some extent. Stores share them, so that
  /// those which interleave can be joined.
  std::map<std::pair<size_t, int64_t>, Symbol> positions;
  /// Those without a mask that are sure to have gone before.
  SmallVector<tile::Access> stores;
  /// Whether an element may have been read while it was unwritten. No later store counts.
  bool isRead = false;
  Obstacle obstacle = "its stores leave gaps, or follow an order that is not recognised";
};

Obstacle prove(Value memory, const Integers &integers, const DominanceInfo &dominance) {
  Block *block = memory.getParentBlock();
  DenseSet<Operation *> users;
  Operation *first = nullptr;
  for (Operation *op : memory.getUsers()) {
    if (isa<tile::CoveredOp>(op))
      return nullptr;
    for (; users.insert(op).second && op->getBlock() != block;)
      op = op->getParentOp();
    if (op->getBlock() == block && (!first || op->isBeforeInBlock(first)))
      first = op;
  }
  return first ? Prover(memory, users, first, integers, dominance).run() : "nothing stores to it";
}

} // namespace

#define GEN_PASS_DEF_PROVECOVERAGE
#include "passes/passes.h.inc"

struct ProveCoverage : impl::ProveCoverageBase<ProveCoverage> {
  LogicalResult run(KernelOp kernel) override {
    const Integers integers(kernel);
    const DominanceInfo dominance;
    for (tile::TensorOp tensor : collect<tile::TensorOp>(kernel))
      if (tensor.getMode() == tile::Mode::Out)
        ruledOut(tensor,
                 "proof that all of '" + tensor.getName().str() +
                     "' is written, so it is cleared when allocated",
                 prove(tensor, integers, dominance));
    for (tile::ScratchOp scratch : collect<tile::ScratchOp>(kernel))
      if (scratch.getZeroed())
        prove(scratch, integers, dominance);
    return success();
  }
};

} // namespace kiln::passes
