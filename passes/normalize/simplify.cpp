// Folds constants, merges equal ops, and turns masks made of index comparisons so that they are
// true where data is kept, with no negation left in them.
//
//   where(n > m, -inf, s)     ->     where(n <= m, s, -inf)
//   ~((n > m) | (n >= L))     ->     (n <= m) & (n < L)
//   where(a, where(b, s, 0), 0) ->     where(a & b, s, 0)
//
// It also gives back their axes to grids that were flattened by hand, and takes the axis of 1 off
// the columns that a loop carries, as `keepdims` makes them.
//
// Only folders and the patterns of `scf` run. The rewrite patterns of `arith` would bring in ops
// that the language gives no meaning, and LLVM finds the same gains later.
#include "passes/analysis/integers.h"
#include "passes/normalize/tidy.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// The mask that an op negates, or null.
Value negatedBy(Operation *op) {
  if (isa_and_present<arith::XOrIOp>(op) && getElementTypeOrSelf(op->getResult(0)).isInteger(1))
    for (const unsigned side : {1, 0})
      if (constantInteger(op->getOperand(side)).value_or(0) != 0)
        return op->getOperand(1 - side);
  return {};
}

/// Whether a mask's opposite takes no more work than the mask.
bool turnsFreely(Value mask, int depth = 6) {
  Operation *op = mask.getDefiningOp();
  if (tile::shapeOf(mask).empty() || negatedBy(op) || isa_and_present<arith::CmpIOp>(op))
    return true;
  return depth > 0 &&
         isa_and_present<arith::AndIOp, arith::OrIOp, tile::BroadcastOp, tile::PermuteOp>(op) &&
         llvm::all_of(op->getOperands(), [&](Value part) { return turnsFreely(part, depth - 1); });
}

Value opposite(Value mask, PatternRewriter &rewriter) {
  Operation *op = mask.getDefiningOp();
  const Location loc = mask.getLoc();
  if (const Value inner = negatedBy(op))
    return inner;
  if (tile::shapeOf(mask).empty())
    return arith::XOrIOp::create(rewriter, loc, mask,
                                 arith::ConstantIntOp::create(rewriter, loc, 1, 1));
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return arith::CmpIOp::create(rewriter, loc, arith::invertPredicate(compare.getPredicate()),
                                 compare.getLhs(), compare.getRhs());
  const auto parts =
      llvm::map_to_vector(op->getOperands(), [&](Value part) { return opposite(part, rewriter); });
  if (isa<arith::AndIOp>(op))
    return arith::OrIOp::create(rewriter, loc, parts[0], parts[1]);
  if (isa<arith::OrIOp>(op))
    return arith::AndIOp::create(rewriter, loc, parts[0], parts[1]);
  Operation *moved = rewriter.clone(*op);
  moved->setOperands(parts);
  return moved->getResult(0);
}

LogicalResult dropNegation(arith::XOrIOp op, PatternRewriter &rewriter) {
  const Value mask = negatedBy(op);
  if (!mask || tile::shapeOf(mask).empty() || !turnsFreely(mask))
    return failure();
  rewriter.replaceOp(op, opposite(mask, rewriter));
  return success();
}

/// Of two constants, as in a mask that is added to scores, the lower one hides.
LogicalResult keepWhereTrue(arith::SelectOp select, PatternRewriter &rewriter) {
  const Value mask = select.getCondition();
  const auto first = constantReal(select.getTrueValue()),
             second = constantReal(select.getFalseValue());
  if (!first || (second && !(*first < *second)) || tile::shapeOf(mask).empty() ||
      !turnsFreely(mask))
    return failure();
  rewriter.replaceOpWithNewOp<arith::SelectOp>(select, opposite(mask, rewriter),
                                               select.getFalseValue(), select.getTrueValue());
  return success();
}

/// Two selects that put the same constant are one.
LogicalResult joinSelects(arith::SelectOp outer, PatternRewriter &rewriter) {
  auto inner = outer.getTrueValue().getDefiningOp<arith::SelectOp>();
  const Value fill = repeatedBy(outer.getFalseValue());
  if (!inner || !inner->hasOneUse() || !fill || repeatedBy(inner.getFalseValue()) != fill ||
      inner.getCondition().getType() != outer.getCondition().getType())
    return failure();
  rewriter.replaceOpWithNewOp<arith::SelectOp>(
      outer,
      arith::AndIOp::create(rewriter, outer.getLoc(), inner.getCondition(), outer.getCondition()),
      inner.getTrueValue(), outer.getFalseValue());
  return success();
}

/// Whether an op is elementwise, and all that comes of it is dropped where `mask` is false.
bool showsOnlyUnder(Operation *op, Value mask, int &budget) {
  --budget;
  return op->hasTrait<OpTrait::Elementwise>() && budget >= 0 &&
         llvm::all_of(op->getUses(), [&](OpOperand &use) {
           auto select = dyn_cast<arith::SelectOp>(use.getOwner());
           return (select && select.getCondition() == mask &&
                   &use == &select.getTrueValueMutable()) ||
                  showsOnlyUnder(use.getOwner(), mask, budget);
         });
}

/// A masked tile serves whatever is masked in the same way later, so that the tile is not kept
/// twice. The absent positions of a ragged softmax are left out like that.
LogicalResult shareMasked(arith::SelectOp select, PatternRewriter &rewriter) {
  const Value mask = select.getCondition(), whole = select.getTrueValue();
  if (tile::shapeOf(mask).empty() || repeatedBy(whole) || select->use_empty())
    return failure();
  bool changed = false;
  rewriter.replaceUsesWithIf(whole, select, [&](OpOperand &use) {
    Operation *user = use.getOwner();
    int budget = 16;
    const bool shares = user->getBlock() == select->getBlock() && select->isBeforeInBlock(user) &&
                        !isa<arith::SelectOp>(user) && !user->use_empty() &&
                        showsOnlyUnder(user, mask, budget);
    changed |= shares;
    return shares;
  });
  return success(changed);
}

/// Zeros are put in before a cast, if the wider tile gets the same ones.
LogicalResult maskBeforeCast(arith::SelectOp select, PatternRewriter &rewriter) {
  auto cast = select.getTrueValue().getDefiningOp<tile::CastOp>();
  if (!cast || !isZeros(select.getFalseValue()))
    return failure();
  auto putsZeros = [&](Operation *op) {
    auto other = dyn_cast_if_present<arith::SelectOp>(op);
    return other && other.getCondition() == select.getCondition() && isZeros(other.getFalseValue());
  };
  Writer writer(select);
  writer.setListener(rewriter.getListener());
  Value source = cast.getSource();
  if (!putsZeros(source.getDefiningOp())) {
    if (llvm::none_of(source.getUsers(), putsZeros))
      return failure();
    source = writer.select(select.getCondition(), source, writer.constant(source.getType(), 0));
  }
  rewriter.replaceOpWithNewOp<tile::CastOp>(select, select.getType(), source, cast.getIsUnsigned());
  return success();
}

/// A mask of two constants that is subtracted from scores is added to them instead.
LogicalResult addMask(arith::SubFOp difference, PatternRewriter &rewriter) {
  auto mask = difference.getRhs().getDefiningOp<arith::SelectOp>();
  if (!mask || !mask->hasOneUse() || !constantReal(mask.getTrueValue()) ||
      !constantReal(mask.getFalseValue()))
    return failure();
  Writer writer(difference);
  writer.setListener(rewriter.getListener());
  auto negative = [&](Value constant) {
    return writer.real(mask.getType(), -*constantReal(constant));
  };
  const Value whenTrue = negative(mask.getTrueValue()), whenFalse = negative(mask.getFalseValue());
  rewriter.replaceOpWithNewOp<arith::AddFOp>(
      difference, difference.getLhs(), writer.select(mask.getCondition(), whenTrue, whenFalse));
  return success();
}

/// `x - x % c` is `x // c * c`, which shows what divides it.
LogicalResult roundDown(arith::SubIOp difference, PatternRewriter &rewriter) {
  auto rest = difference.getRhs().getDefiningOp<tile::ModOp>();
  if (!rest || rest.getLhs() != difference.getLhs() ||
      constantInteger(rest.getRhs()).value_or(0) <= 0)
    return failure();
  rewriter.replaceOpWithNewOp<arith::MulIOp>(difference,
                                             tile::FloorDivOp::create(rewriter, rest.getLoc(),
                                                                      rest.getLhs(), rest.getRhs(),
                                                                      rest.getIsUnsigned()),
                                             rest.getRhs());
  return success();
}

/// A reshape that only adds axes of 1 is a broadcast, and one that takes them off again undoes it.
LogicalResult reshapeAsBroadcast(tile::ReshapeOp reshape, PatternRewriter &rewriter) {
  Value source = reshape.getSource();
  const ArrayRef<int64_t> shape = tile::shapeOf(reshape);
  if (auto inner = source.getDefiningOp<tile::BroadcastOp>();
      inner && ShapedType::getNumElements(tile::shapeOf(inner.getSource())) ==
                   ShapedType::getNumElements(shape))
    source = inner.getSource();
  if (source.getType() == reshape.getType()) {
    rewriter.replaceOp(reshape, source);
    return success();
  }
  const ArrayRef<int64_t> from = tile::shapeOf(source);
  SmallVector<int64_t> axes;
  for (auto [axis, extent] : llvm::enumerate(shape))
    if (axes.size() < from.size() && extent == from[axes.size()])
      axes.push_back(static_cast<int64_t>(axis));
  if (axes.size() < from.size())
    return failure();
  rewriter.replaceOpWithNewOp<tile::BroadcastOp>(reshape, reshape.getType(), source, axes);
  return success();
}

/// Casts first, so that a store sees how its tile was reshaped.
LogicalResult castBeforeReshape(tile::CastOp cast, PatternRewriter &rewriter) {
  auto reshape = cast.getSource().getDefiningOp<tile::ReshapeOp>();
  if (!reshape || !cast->hasOneUse() || !isa<tile::Access>(*cast->user_begin()))
    return failure();
  const Value source = reshape.getSource();
  rewriter.replaceOpWithNewOp<tile::ReshapeOp>(
      cast, cast.getType(),
      tile::CastOp::create(rewriter, cast.getLoc(),
                           withElement(source.getType(), getElementTypeOrSelf(cast.getType())),
                           source, cast.getIsUnsigned()));
  return success();
}

/// `for p in grid(a * b)`, with `p // b` and `p % b`, is `for i, j in grid(a, b)`.
bool unflatten(tile::GridOp grid, std::optional<Integers> &integers) {
  auto product =
      grid.getCounts().empty() ? nullptr : grid.getCounts().back().getDefiningOp<arith::MulIOp>();
  if (!product)
    return false;
  const Value flat = grid.getBody()->getArguments().back();
  auto dividesBy = [&](Operation *user, Value count) {
    return isa<tile::FloorDivOp, tile::ModOp>(user) && user->getOperand(1) == count;
  };
  for (const unsigned side : {1, 0}) {
    const Value inner = product->getOperand(side), outer = product->getOperand(1 - side);
    if (flat.use_empty() ||
        !llvm::all_of(flat.getUsers(), [&](Operation *user) { return dividesBy(user, inner); }))
      continue;
    if (!integers)
      integers.emplace(grid->getParentOfType<KernelOp>());
    if (llvm::any_of(product->getOperands(), [&](Value count) {
          return (*integers)[count].low < 0 || !(*integers)[count].fitsInt32();
        }))
      return false;
    grid.getCountsMutable()[grid.getCounts().size() - 1].set(outer);
    const Value within = insertAxis(grid, grid.getCounts().size(), inner);
    for (Operation *user : llvm::to_vector(flat.getUsers()))
      user->getResult(0).replaceAllUsesWith(isa<tile::ModOp>(user) ? within : flat);
    return true;
  }
  return false;
}

bool isColumn(Value tile) {
  const ArrayRef<int64_t> shape = tile::shapeOf(tile);
  return shape.size() == 2 && shape[0] > 1 && shape[1] == 1;
}

/// A column as a tile of one axis.
Value squeezed(Value column, Writer &writer) {
  const int64_t rows = tile::shapeOf(column)[0];
  if (const Value scalar = repeatedBy(column))
    return writer.broadcast(scalar, rows);
  return writer.make<tile::ReshapeOp>(tile::tileType(rows, getElementTypeOrSelf(column)), column);
}

/// Whether the loop carried any columns.
bool squeezeCarried(scf::ForOp loop) {
  bool found = false;
  for (BlockArgument carried : loop.getRegionIterArgs()) {
    if (!isColumn(carried))
      continue;
    found = true;
    const ArrayRef<int64_t> shape = tile::shapeOf(carried);
    OpOperand *initial = loop.getTiedLoopInit(carried);
    for (OpOperand *use : {initial, loop.getTiedLoopYieldedValue(carried)}) {
      Writer writer(use->getOwner());
      use->set(squeezed(use->get(), writer));
    }
    Writer writer(loop);
    for (Value value : {Value(carried), Value(loop.getTiedLoopResult(carried))}) {
      value.setType(initial->get().getType());
      writer.setInsertionPointAfterValue(value);
      const Value column = writer.broadcast(value, shape, {0});
      value.replaceAllUsesExcept(column, column.getDefiningOp());
    }
  }
  return found;
}

/// `f(a[:, None], b[:, None])` is `f(a, b)[:, None]`.
struct ComputeOnSqueezed : OpTraitRewritePattern<OpTrait::Elementwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    const Value result = op->getResult(0);
    if (!isColumn(result) || !llvm::all_of(op->getOperands(), [](Value operand) {
          auto broadcast = operand.getDefiningOp<tile::BroadcastOp>();
          return broadcast && isColumn(operand) &&
                 (broadcast.getAxes().empty() ||
                  tile::shapeOf(broadcast.getSource()) == tile::shapeOf(operand).drop_back());
        }))
      return failure();
    Writer writer(op);
    writer.setListener(rewriter.getListener());
    const auto operands = llvm::map_to_vector(
        op->getOperands(), [&](Value operand) { return squeezed(operand, writer); });
    Operation *copy = writer.clone(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(withElement(operands[0].getType(), getElementTypeOrSelf(result)));
    rewriter.replaceOp(op, writer.broadcast(copy->getResult(0), tile::shapeOf(result), {0}));
    return success();
  }
};

/// A scalar that is picked or reduced from a tile costs an exchange between warps, and keeping it
/// costs one register. So a loop in which it never changes gets it beforehand.
void hoistPicks(scf::ForOp loop) {
  for (Operation &op : llvm::make_early_inc_range(*loop.getBody()))
    if (isa<tile::ReshapeOp, tile::ReduceOp>(op) && tile::shapeOf(op.getResult(0)).empty() &&
        isInvariant(op.getResult(0), loop)) {
      Writer writer(loop);
      replace(&op, copyOutOf(loop, op.getResult(0), writer));
    }
}

} // namespace

#define GEN_PASS_DEF_SIMPLIFY
#include "passes/passes.h.inc"

struct Simplify : impl::SimplifyBase<Simplify> {
  LogicalResult run(KernelOp kernel) override {
    llvm::for_each(innerLoopsFirst(kernel), hoistPicks);
    RewritePatternSet patterns(kernel.getContext());
    patterns.add(dropNegation).add(keepWhereTrue).add(joinSelects).add(addMask);
    patterns.add(roundDown).add(reshapeAsBroadcast).add(castBeforeReshape);
    if (llvm::count_if(collect<scf::ForOp>(kernel), squeezeCarried))
      patterns.add<ComputeOnSqueezed>(kernel.getContext());
    tidy(kernel, std::move(patterns));
    std::optional<Integers> integers;
    if (llvm::count_if(collect<tile::GridOp>(kernel),
                       [&](tile::GridOp grid) { return unflatten(grid, integers); }))
      tidy(kernel);
    if (collect<arith::SelectOp>(kernel).size() < 2)
      return success();
    // These need equal masks to have been merged.
    RewritePatternSet sharing(kernel.getContext());
    sharing.add(shareMasked).add(maskBeforeCast).add(joinSelects);
    tidy(kernel, std::move(sharing));
    return success();
  }
};

} // namespace kiln::passes
