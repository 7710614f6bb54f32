// Folds constants, merges equal ops, and fuses each dot with the sum that it feeds:
//
//   %p = tile.dot %a, %b
//   %s = arith.addf %acc, %p      ->      %s = tile.dot %a, %b plus(%acc)
//
// Only folders and the patterns of `scf` run. The rewrite patterns of `arith` would bring in ops
// that the language gives no meaning, and LLVM finds the same gains later.
#include "passes/support/passes.h"
#include "passes/support/rewriting.h"

#include <mlir/IR/Dominance.h>
#include <mlir/Transforms/CSE.h>

using namespace mlir;

namespace kiln::passes {
namespace {

template <class Add>
LogicalResult fuseDot(Add add, PatternRewriter &rewriter) {
  for (const unsigned side : {1, 0}) {
    auto dot = add->getOperand(side).template getDefiningOp<tile::DotOp>();
    if (!dot || dot.getAccumulator() || !dot->hasOneUse() || dot->getBlock() != add->getBlock())
      continue;
    rewriter.moveOpBefore(dot, add);
    rewriter.modifyOpInPlace(
        dot, [&] { dot.getAccumulatorMutable().assign(add->getOperand(1 - side)); });
    rewriter.replaceOp(add, dot);
    return success();
  }
  return failure();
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

LogicalResult simplify(KernelOp kernel, Target) {
  RewritePatternSet patterns(kernel.getContext());
  patterns.add(fuseDot<arith::AddFOp>).add(fuseDot<arith::AddIOp>).add(castBeforeReshape);
  cleanUp(kernel, std::move(patterns));

  IRRewriter rewriter(kernel.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, kernel);
  return success();
}

} // namespace kiln::passes
