// Lets the tensor cores do the sums that dots feed. A dot that adds to its accumulator needs no
// registers for a result of its own, and the next can start before it has finished.
//
//   acc + dot(a, b) + dot(c, d)     ->     dot(c, d, plus=dot(a, b, plus=acc))
//   acc + dot(a, b).T               ->     dot(b.T, a.T, plus=acc)
//   acc - dot(a, b)                 ->     dot(-a, b, plus=acc)       the unit takes the sign
//
//   for k:                                 for k:
//       acc += s * dot(a, b)        ->         sum = dot(a, b, plus=sum)
//                                          acc += s * sum
//
// A factor leaves a loop if it is the same in every iteration and for every term of the sum. The
// loop may scale the sum as well, if that starts from zero.
#include "passes/analysis/linear.h"
#include "passes/normalize/tidy.h"
#include "passes/support/loops.h"
#include "passes/support/obstacle.h"
#include "passes/support/pass.h"

#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace kiln::passes {
namespace {

/// The dots whose sum a value is, the last first, if each has no other user and they are all in
/// `block`. Otherwise none.
SmallVector<tile::DotOp> chainOf(Value sum, Block *block) {
  SmallVector<tile::DotOp> chain;
  for (; sum; sum = chain.back().getAccumulator()) {
    auto dot = sum.getDefiningOp<tile::DotOp>();
    if (!dot || !dot->hasOneUse() || dot->getBlock() != block)
      return {};
    chain.push_back(dot);
  }
  return chain;
}

/// Replaces a sum or a difference by the chain that is one of its operands.
LogicalResult startChainFrom(Operation *sum, unsigned side, PatternRewriter &rewriter) {
  SmallVector<tile::DotOp> chain = chainOf(sum->getOperand(side), sum->getBlock());
  if (chain.empty())
    return failure();
  for (tile::DotOp dot : llvm::reverse(chain)) {
    rewriter.moveOpBefore(dot, sum);
    if (isa<arith::SubFOp>(sum)) {
      rewriter.setInsertionPoint(dot);
      const Value negative = arith::NegFOp::create(rewriter, dot.getLoc(), dot.getLhs());
      rewriter.modifyOpInPlace(dot, [&] { dot.getLhsMutable().assign(negative); });
    }
  }
  rewriter.modifyOpInPlace(chain.back(), [&] {
    chain.back().getAccumulatorMutable().assign(sum->getOperand(1 - side));
  });
  rewriter.replaceOp(sum, chain.front());
  return success();
}

template <class Add>
LogicalResult fuseSum(Add add, PatternRewriter &rewriter) {
  return success(succeeded(startChainFrom(add, 1, rewriter)) ||
                 succeeded(startChainFrom(add, 0, rewriter)));
}

LogicalResult fuseDifference(arith::SubFOp difference, PatternRewriter &rewriter) {
  return startChainFrom(difference, 1, rewriter);
}

/// No unit negates integers, but a factor of -1 can leave a loop.
LogicalResult addNegative(arith::SubIOp difference, PatternRewriter &rewriter) {
  if (chainOf(difference.getRhs(), difference->getBlock()).empty())
    return failure();
  Writer writer(difference);
  writer.setListener(rewriter.getListener());
  rewriter.replaceOpWithNewOp<arith::AddIOp>(
      difference, difference.getLhs(),
      writer.make<arith::MulIOp>(difference.getRhs(), writer.constant(difference.getType(), -1)));
  return success();
}

/// The sum or difference that is an op's only user, or null.
Operation *sumAfter(Operation *op) {
  Operation *user = op->hasOneUse() ? *op->user_begin() : nullptr;
  return isa_and_present<arith::AddFOp, arith::SubFOp, arith::AddIOp, arith::SubIOp>(user)
             ? user
             : nullptr;
}

/// A sign before a dot goes into the sum after it.
LogicalResult moveSign(arith::NegFOp negative, PatternRewriter &rewriter) {
  Operation *sum = sumAfter(negative);
  const Value term = negative.getOperand();
  if (!sum || chainOf(term, sum->getBlock()).empty() ||
      (isa<arith::SubFOp>(sum) && sum->getOperand(0) == negative))
    return failure();
  rewriter.setInsertionPoint(sum);
  const Value other = sum->getOperand(sum->getOperand(0) == negative);
  if (isa<arith::AddFOp>(sum))
    rewriter.replaceOpWithNewOp<arith::SubFOp>(sum, other, term);
  else
    rewriter.replaceOpWithNewOp<arith::AddFOp>(sum, other, term);
  return success();
}

LogicalResult transposeOperands(tile::PermuteOp turned, PatternRewriter &rewriter) {
  auto dot = turned.getSource().getDefiningOp<tile::DotOp>();
  if (!dot || !dot->hasOneUse() || dot.getAccumulator() || dot.getMetadata() || !sumAfter(turned) ||
      dot->getBlock() != turned->getBlock() || turned.getOrder()[0] == 0)
    return failure();
  auto transposed = [&](Value matrix) -> Value {
    const ArrayRef<int64_t> shape = tile::shapeOf(matrix);
    return tile::PermuteOp::create(
        rewriter, dot.getLoc(), tile::tileType({shape[1], shape[0]}, getElementTypeOrSelf(matrix)),
        matrix, turned.getOrder());
  };
  const std::array operands = {transposed(dot.getRhs()), transposed(dot.getLhs())};
  Operation *product = rewriter.clone(*dot);
  product->setOperands(operands);
  product->getResult(0).setType(turned.getType());
  rewriter.replaceOp(turned, product);
  return success();
}

/// In a loop, an `fma` that adds a sum, or a multiple of a dot, is one more step of a longer sum.
LogicalResult splitFma(math::FmaOp fma, PatternRewriter &rewriter) {
  auto term = fma.getC().getDefiningOp<tile::ReduceOp>();
  if (!fma->getParentOfType<scf::ForOp>() || !getElementTypeOrSelf(fma.getType()).isF32() ||
      (!(term && term.getCombiner() == tile::Combiner::Add) &&
       llvm::all_of(fma->getOperands(),
                    [&](Value operand) { return chainOf(operand, fma->getBlock()).empty(); })))
    return failure();
  rewriter.replaceOpWithNewOp<arith::AddFOp>(
      fma, arith::MulFOp::create(rewriter, fma.getLoc(), fma.getA(), fma.getB()), fma.getC());
  return success();
}

void fuseSums(KernelOp kernel) {
  RewritePatternSet patterns(kernel.getContext());
  patterns.add(fuseSum<arith::AddFOp>).add(fuseSum<arith::AddIOp>);
  patterns.add(fuseDifference).add(addNegative).add(moveSign).add(transposeOperands).add(splitFma);
  tidy(kernel, std::move(patterns));
}

/// What a loop yields for a tile, as a linear function of that tile and of scaled dots.
struct Recurrence {
  /// The operands that are dots, in products and quotients.
  SmallVector<OpOperand *> terms;
  bool reachesTile = false;
  /// The tile is only added to.
  bool plain = true;

  bool follow(Value value, BlockArgument carried, bool positive = true) {
    if (value == carried) {
      reachesTile = true;
      plain &= positive;
      return true;
    }
    Operation *op = value.getDefiningOp();
    if (!op || !op->hasOneUse() || op->getBlock() != carried.getOwner())
      return false;
    if (isa<arith::AddFOp, arith::AddIOp, arith::SubFOp, arith::SubIOp>(op))
      return follow(op->getOperand(0), carried, positive) &&
             follow(op->getOperand(1), carried, positive && isa<arith::AddFOp, arith::AddIOp>(op));
    if (!isa<arith::MulFOp, arith::MulIOp, arith::DivFOp>(op))
      return false;
    for (OpOperand &scaled : op->getOpOperands().take_front(isa<arith::DivFOp>(op) ? 1 : 2)) {
      if (!chainOf(scaled.get(), op->getBlock()).empty()) {
        terms.push_back(&scaled);
        return true;
      }
      if (Recurrence inner = *this; inner.follow(scaled.get(), carried, /*positive=*/false)) {
        *this = inner;
        return true;
      }
    }
    return false;
  }
};

Value factorOf(OpOperand *term) {
  return term->getOwner()->getOperand(1 - term->getOperandNumber());
}

Obstacle obstacleToScalingOnce(const Recurrence &recurrence, BlockArgument carried,
                               scf::ForOp loop) {
  OpOperand *first = recurrence.terms.front();
  if (!isInvariant(factorOf(first), loop))
    return "its factor changes from one iteration to the next";
  if (llvm::any_of(recurrence.terms, [&](OpOperand *term) {
        return factorOf(term) != factorOf(first) ||
               term->getOwner()->getName() != first->getOwner()->getName();
      }))
    return "the terms of the sum have different factors";
  if (!carried.hasOneUse())
    return "the loop reads the sum";
  return recurrence.plain || isZeros(loop.getTiedLoopInit(carried)->get())
             ? nullptr
             : "the loop scales the sum, which does not start from zero";
}

/// Moves what only one op needs down to that op, so that it holds no registers until then.
void sinkOperands(Operation *user) {
  for (const Value operand : user->getOperands()) {
    Operation *op = operand.getDefiningOp();
    if (op && op->hasOneUse() && op->getBlock() == user->getBlock() && isMovable(op)) {
      op->moveBefore(user);
      sinkOperands(op);
    }
  }
}

void scaleOnce(const Recurrence &recurrence, BlockArgument carried, scf::ForOp loop) {
  const Type type = carried.getType();
  const bool real = isa<FloatType>(getElementTypeOrSelf(type));
  Writer writer(loop);
  OpOperand *start = loop.getTiedLoopInit(carried);
  const Value initial = start->get(), sum = loop.getTiedLoopResult(carried);
  start->set(writer.constant(type, 0));

  const auto uses = llvm::to_vector(llvm::make_pointer_range(sum.getUses()));
  Operation *product = recurrence.terms.front()->getOwner();
  writer.setInsertionPointAfter(loop);
  writer.setLoc(product->getLoc());
  Value factor = copyOutOf(loop, factorOf(recurrence.terms.front()), writer);
  // An empty sum stays zero even if its factor is not finite.
  if (const double known = constantReal(factor).value_or(NAN); real && !std::isnormal(known))
    factor = writer.select(runsAtAll(loop, writer), factor, writer.real(type, 1));
  Operation *result =
      writer.create(product->getLoc(), product->getName().getIdentifier(), {sum, factor}, type);
  if (!isZeros(initial)) {
    result = real ? writer.make<arith::AddFOp>(initial, result->getResult(0)).getOperation()
                  : writer.make<arith::AddIOp>(initial, result->getResult(0));
    sinkOperands(result);
  }
  for (OpOperand *use : uses)
    use->set(result->getResult(0));
  for (OpOperand *term : recurrence.terms)
    replace(term->getOwner(), term->get());
}

/// Whether anything has changed.
bool moveFactorsOut(KernelOp kernel) {
  bool changed = false;
  for (scf::ForOp loop : innerLoopsFirst(kernel)) {
    for (const BlockArgument carried : loop.getRegionIterArgs()) {
      Recurrence recurrence;
      if (!recurrence.follow(loop.getTiedLoopYieldedValue(carried)->get(), carried) ||
          !recurrence.reachesTile || recurrence.terms.empty() ||
          ruledOut(recurrence.terms.front()->getOwner(), "sum in the tensor cores",
                   obstacleToScalingOnce(recurrence, carried, loop)))
        continue;
      scaleOnce(recurrence, carried, loop);
      changed = true;
    }
  }
  return changed;
}

} // namespace

#define GEN_PASS_DEF_ACCUMULATEDOTS
#include "passes/passes.h.inc"

struct AccumulateDots : impl::AccumulateDotsBase<AccumulateDots> {
  LogicalResult run(KernelOp kernel) override {
    if (collect<tile::DotOp>(kernel).empty())
      return success();
    // A term may have several factors, and each round takes out one.
    do
      fuseSums(kernel);
    while (moveFactorsOut(kernel));
    return success();
  }
};

} // namespace kiln::passes
