// Gives every tile a layout, as analysis/layout_classes.h chooses them, and makes each op agree
// with its neighbours: where two layouts meet there is a `sched.convert`, and a free tile is
// computed once for each layout that is asked of it. Nothing here can fail.
//
//   %d = sched.dot ...                  %d = sched.dot ... to tensor<..., #accumulator>
//   tile.store %d, %c[...]      ->      %t = sched.convert %d to tensor<..., #blocked>
//                                       tile.store %t, %c[...]
#include "dialect/sched/layout_rules.h"
#include "dialect/sched/parts.h"
#include "dialect/tile/scalar.h"
#include "passes/analysis/footprint.h"
#include "passes/analysis/layout_classes.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/slice.h"
#include "passes/support/hardware.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

#include <mlir/Transforms/RegionUtils.h>

using namespace mlir;
using namespace kiln::layout;

namespace kiln::passes {
namespace {

/// Whether an access in this layout uses the whole of each 32-byte sector that it touches, or is
/// so small that a conversion would cost more.
bool isEfficient(tile::Access access, const Layout &layout, const Run &run) {
  constexpr int64_t sectorBytes = 32;
  if (run.axis < 0 || layout.hasReplicas() || layout.count(Owner::Register) <= 4)
    return true;
  int64_t together = 1;
  for (const Digit &digit : layout.along(run.axis)) {
    if (digit.owner == Owner::Warp || (digit.owner == Owner::Register && digit.stride > 1))
      break;
    together *= digit.size;
  }
  return together >= tile::shapeOf(access.getTile())[run.axis] ||
         together * bytesOf(tile::dtypeOf(access.getTile().getType())) >= sectorBytes;
}

/// A tile of narrow elements that is transposed on its way to or from an access would pass through
/// shared memory one element at a time. So each thread gets neighbouring rows, a word of them.
Layout withWordsAcross(const Layout &accessed, const Layout &held, int64_t along, Value tile) {
  Point shape(tile::shapeOf(tile));
  const int64_t perWord = 4 / bytesOf(tile::dtypeOf(tile.getType())), across = 1 - along;
  if (shape.size() != 2 || perWord < 2 || held.vector(across) < perWord ||
      shape[across] % perWord != 0 || accessed.count(Owner::Register) < 4 * perWord ||
      sched::isAccumulator(held, shape) ||
      sched::isAccumulator(held.select({1, 0}), {shape[1], shape[0]}))
    return accessed;
  shape[across] /= perWord;
  const auto vector = std::bit_floor<uint64_t>(
      std::min(accessed.vector(along), accessed.count(Owner::Register) / perWord));
  SmallVector<Digit> digits(
      Layout::blocked(shape, along, static_cast<int64_t>(vector), accessed.count(Owner::Warp))
          .digits());
  for (Digit &digit : digits)
    digit.stride *= digit.axis == across ? perWord : 1;
  digits.push_back({Owner::Register, perWord, across, 1});
  return Layout(digits);
}

class Assigner {
public:
  Assigner(tile::GridOp grid, const Integers &integers)
      : integers(integers), canConvert(Room(grid).spare() >= exchangeBytes),
        streams(!collect<sched::FetchOp>(grid).empty()), classes(grid, integers),
        ops(collect<Operation *>(grid)) {}

  void run() {
    // Decide everything first, since the classes know only the values as they are now.
    for (Operation *op : ops)
      if (op->getNumResults() != 1 || !classes.isFree(op->getResult(0)))
        decide(op);
    for (const auto &[value, layout] : made)
      Value(value).setType(withLayout(value.getType(), layout));
    for (Operation *op : llvm::reverse(ops))
      if (op->getNumResults() == 1 && classes.isFree(op->getResult(0)))
        recompute(op);
    for (const auto &[value, layout] : made)
      convertUses(value);
  }

private:
  /// The layout that an op works in, which is its result's unless that does not suit it.
  Layout workingLayout(Operation *op, Value subject) {
    auto access = dyn_cast<tile::Access>(op);
    if (classes.isFree(subject))
      return layoutToStoreFree(access);
    const Layout &layout = classes[subject];
    if (auto dot = dyn_cast<sched::DotOp>(op); dot && dot.getUnit() != sched::Unit::Fma)
      return classes.ofDot(dot);
    // Beside channels, a buffer for a load would cost a stage, and L1 joins up its half sectors.
    const bool direct = streams && isa<tile::LoadOp>(op) &&
                        sched::isAccumulator(layout, tile::shapeOf(subject)) &&
                        runOf(access, integers).axis == 1;
    // Outside its loops, a program without a producer has the bytes of their buffers to spare.
    const bool hasRoom =
        canConvert || (isa<tile::StoreOp>(op) && !sched::cardAt(op).roles && loopDepth(op) == 0);
    const Run run = access ? runOf(access, integers) : Run();
    if (access && hasRoom && !direct && !isEfficient(access, layout, run))
      return withWordsAcross(classes.ofAccess(access), layout, run.axis, subject);
    if (auto scan = dyn_cast<tile::ScanOp>(op);
        scan && !sched::warpsHoldRanges(layout, scan.getAxisAttr().getInt()))
      return layout.sortedAlong(scan.getAxisAttr().getInt());
    return layout;
  }

  /// A free tile is made where the indices that scatter it already are.
  Layout layoutToStoreFree(tile::Access store) {
    for (const Value index : store.getIndices())
      if (isTile(index) && !classes.isFree(index) &&
          tile::shapeOf(index) == tile::shapeOf(store.getTile()))
        return classes[index];
    return classes.ofAccess(store);
  }

  Layout ownLayout(Value value) {
    return classes.isFree(value) ? classes.plain(value) : classes[value];
  }

  void decide(Operation *op) {
    if (auto sweep = dyn_cast<tile::SweepOp>(op))
      return decideSweep(sweep);
    if (op->getNumRegions() || op->hasTrait<OpTrait::IsTerminator>())
      return decideControlFlow(op);
    Value subject = op->getNumResults() ? op->getResult(0) : Value();
    if (auto store = dyn_cast<tile::StoreOp>(op))
      subject = store.getValue();
    std::optional<Layout> working;
    if (subject && isTile(subject))
      working = workingLayout(op, subject);
    for (OpOperand &operand : op->getOpOperands()) {
      if (!isTile(operand.get()))
        continue;
      std::optional<Layout> needed;
      if (isa<tile::ConcatOp>(op) && classes.isFree(operand.get()))
        needed = sched::partLayout(operand, *working);
      else if (working && !isa<tile::ReshapeOp>(op))
        needed = sched::operandLayout(operand, *working);
      wanted.try_emplace(&operand, needed ? *needed : ownLayout(operand.get()));
    }
    if (!working || !op->getNumResults())
      return;
    if (isa<tile::ReduceOp, tile::ReshapeOp>(op))
      working = sched::resultLayout(op, wanted.at(&op->getOpOperand(0))).value_or(*working);
    made.emplace_back(subject, *working);
  }

  void decideSweep(tile::SweepOp op) {
    Value subject = op.getRunning() ? op.getResult(0) : op.getSources().front();
    for (const Value source : op.getSources())
      subject = classes.isFree(source) ? subject : source;
    Layout layout = ownLayout(subject);
    if (const int64_t axis = op.getAxisAttr().getInt(); !sched::warpsHoldRanges(layout, axis))
      layout = layout.sortedAlong(axis);
    for (OpOperand &operand : op->getOpOperands())
      if (isTile(operand.get()))
        wanted.try_emplace(&operand, sched::sweptLayout(operand, layout));
    for (const Value result : llvm::make_filter_range(op.getResults(), isTile))
      made.emplace_back(result, sched::sweptLayout(op, layout));
  }

  void decideControlFlow(Operation *op) {
    SmallVector<Value> values(op->getResults());
    for (Region &region : op->getRegions())
      llvm::append_range(values, region.getArguments());
    for (const Value value : llvm::make_filter_range(values, isTile)) {
      made.emplace_back(value, classes[value]);
      for (OpOperand *operand : incoming(value))
        wanted.try_emplace(operand, classes[value]);
    }
  }

  /// Replaces a free tile by a copy for each layout that its users want.
  void recompute(Operation *op) {
    Writer writer(op);
    DenseMap<Type, Value> copies;
    for (OpOperand &use : llvm::make_early_inc_range(op->getUses())) {
      const Layout layout = wanted.at(&use);
      const Type type = withLayout(use.get().getType(), layout);
      Value &copy = copies[type];
      if (!copy && isa<arith::ConstantOp>(op)) {
        copy = writer.constant(type, tile::bitsOf(cast<arith::ConstantOp>(op).getValue()));
      } else if (!copy) {
        copy = writer.clone(*op)->getResult(0);
        copy.setType(type);
        for (OpOperand &operand : copy.getDefiningOp()->getOpOperands())
          if (isTile(operand.get()))
            wanted.insert_or_assign(&operand, *sched::operandLayout(operand, layout));
      }
      use.set(copy);
    }
    op->erase();
  }

  void convertUses(Value value) {
    OpBuilder builder(value.getContext());
    builder.setInsertionPointAfterValue(value);
    DenseMap<Type, Value> converted = {{value.getType(), value}};
    for (OpOperand *use : llvm::to_vector(llvm::make_pointer_range(value.getUses()))) {
      const Type type = withLayout(value.getType(), wanted.at(use));
      Value &result = converted[type];
      if (!result)
        result = sched::ConvertOp::create(builder, use->getOwner()->getLoc(), type, value);
      use->set(result);
    }
  }

  const Integers &integers;
  /// Whether there is shared memory to spend on converting a tile just to coalesce an access.
  const bool canConvert;
  const bool streams;
  const LayoutClasses classes;
  const SmallVector<Operation *> ops;
  /// The layout in which each tile that is not free comes to be, and the one each use needs.
  std::vector<std::pair<Value, Layout>> made;
  DenseMap<OpOperand *, Layout> wanted;
};

/// Folding leaves constant tiles at the top of the kernel, where there are no warps to hold them.
void sinkConstantTiles(KernelOp kernel) {
  for (auto constant : llvm::make_early_inc_range(kernel.getOps<arith::ConstantOp>())) {
    if (!isTile(constant))
      continue;
    for (OpOperand &use : llvm::make_early_inc_range(constant->getUses()))
      use.set(Writer(use.getOwner()).clone(*constant)->getResult(0));
    constant.erase();
  }
}

} // namespace

#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "passes/passes.h.inc"

struct AssignLayouts : impl::AssignLayoutsBase<AssignLayouts> {
  LogicalResult run(KernelOp kernel) override {
    sinkConstantTiles(kernel);
    const Integers integers(kernel);
    for (const tile::GridOp grid : collect<tile::GridOp>(kernel))
      Assigner(grid, integers).run();
    return success();
  }
};

} // namespace kiln::passes
