#include "passes/normalize/tidy.h"

#include "dialect/tile/scalar.h"
#include "passes/analysis/linear.h"

#include <mlir/IR/Dominance.h>
#include <mlir/Transforms/CSE.h>

using namespace mlir;

namespace kiln::passes {
namespace {

/// `broadcast(a) + broadcast(b)` is `broadcast(a + b)`.
struct ComputeOnScalars : RewritePattern {
  /// A pattern for a trait would be filed under each op that has it, which takes longer than
  /// tidying a short kernel.
  explicit ComputeOnScalars(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), 1, context) {}

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    if (op->getNumResults() != 1 || tile::shapeOf(op->getResult(0)).empty() ||
        !op->hasTrait<OpTrait::Elementwise>())
      return failure();
    const Type type = op->getResult(0).getType();
    const auto scalars = llvm::map_to_vector(op->getOperands(), [](Value operand) {
      return tile::shapeOf(operand).empty() ? operand : repeatedBy(operand);
    });
    if (!tile::arithmeticOf(op) || llvm::is_contained(scalars, nullptr))
      return failure();
    Operation *scalar = rewriter.clone(*op);
    scalar->setOperands(scalars);
    scalar->getResult(0).setType(getElementTypeOrSelf(type));
    rewriter.replaceOpWithNewOp<tile::BroadcastOp>(op, type, scalar->getResult(0),
                                                   ArrayRef<int64_t>());
    return success();
  }
};

} // namespace

void tidy(Operation *scope, RewritePatternSet patterns) {
  patterns.add<ComputeOnScalars>(scope->getContext());
  cleanUp(scope, std::move(patterns));
  IRRewriter rewriter(scope->getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, scope);
}

void tidy(Operation *scope) { tidy(scope, RewritePatternSet(scope->getContext())); }

} // namespace kiln::passes
