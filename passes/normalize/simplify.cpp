// Folds constants, merges equal ops, and turns masks made of index comparisons so that they are
// true where data is kept, with no negation left in them.
//
//   where(n > m, -inf, s)     ->     where(n <= m, s, -inf)
//   ~((n > m) | (n >= L))     ->     (n <= m) & (n < L)
//
// Only folders and the patterns of `scf` run. The rewrite patterns of `arith` would bring in ops
// that the language gives no meaning, and LLVM finds the same gains later.
#include "passes/analysis/linear.h"
#include "passes/support/pass.h"
#include "passes/normalize/tidy.h"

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

} // namespace

#define GEN_PASS_DEF_SIMPLIFY
#include "passes/passes.h.inc"

struct Simplify : impl::SimplifyBase<Simplify> {
  LogicalResult run(KernelOp kernel) override {
    RewritePatternSet patterns(kernel.getContext());
    patterns.add(dropNegation).add(keepWhereTrue).add(castBeforeReshape);
    tidy(kernel, std::move(patterns));
    return success();
  }
};

} // namespace kiln::passes
