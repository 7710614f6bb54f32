// Keeps a running sum in each thread's own registers, and adds across threads once, after the loop.
//
//   scf.for iter_args(%t) {                     %parts = scf.for iter_args(%p) {
//     %s = tile.reduce add %x axis 1     ->       %s = sched.fold per_thread add %x axis 1
//     scf.yield %t * %decay + %s                  scf.yield %p * broadcast(%decay) + %s
//   }                                           }
//                                               tile.reduce add %parts axis 1
//
// The loop must do nothing else with the sum. It may scale it, but only by a factor that is known
// to be at most 1: parts that cancel in the sum could otherwise overflow on their own. A running
// maximum or minimum is deferred likewise, if it is not scaled.
#include "dialect/sched/layout_rules.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/sums.h"
#include "passes/support/loops.h"
#include "passes/support/obstacle.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;
using namespace kiln::layout;

namespace kiln::passes {
namespace {

constexpr StringLiteral faster = "single exchange for this running sum";

struct RunningSum {
  BlockArgument total;
  /// The use of the factor in the product with the total, if there is one.
  OpOperand *factor = nullptr;
  Operation *add = nullptr;
  tile::ReduceOp term;
};

/// The other operand of the binary op that is a value's only user, if that is one of these kinds.
template <class... Kinds>
OpOperand *partnerIn(Value value) {
  if (!value.hasOneUse() || !isa<Kinds...>(*value.user_begin()) ||
      value.user_begin()->getBlock() != value.getParentBlock())
    return nullptr;
  return &value.user_begin()->getOpOperand(1 - value.use_begin()->getOperandNumber());
}

std::optional<RunningSum> match(scf::ForOp loop, BlockArgument total) {
  RunningSum sum{total, partnerIn<arith::MulFOp>(total)};
  const OpOperand *term = sum.factor
                              ? partnerIn<arith::AddFOp>(sum.factor->getOwner()->getResult(0))
                              : partnerIn<arith::AddFOp, arith::AddIOp, arith::MaximumFOp,
                                          arith::MinimumFOp, arith::MaxSIOp, arith::MinSIOp>(total);
  if (!term)
    return std::nullopt;
  sum.add = term->getOwner();
  sum.term = term->get().getDefiningOp<tile::ReduceOp>();
  if (!sum.term || !sum.term->hasOneUse() ||
      sum.term.getCombiner() != (sum.factor ? tile::Combiner::Add : combinerOf(loop, total)) ||
      !sum.add->hasOneUse() || &*sum.add->use_begin() != loop.getTiedLoopYieldedValue(total))
    return std::nullopt;
  return sum;
}

/// Remarks on a sum that has the right form, but other users.
void remarkIfRead(scf::ForOp loop, BlockArgument total) {
  Operation *add = loop.getTiedLoopYieldedValue(total)->get().getDefiningOp();
  if (!isa_and_present<arith::AddFOp, arith::AddIOp>(add) ||
      !llvm::is_contained(add->getOperands(), total))
    return;
  auto term = add->getOperand(add->getOperand(0) == total).getDefiningOp<tile::ReduceOp>();
  if (term && term.getCombiner() == tile::Combiner::Add)
    ruledOut(add, faster, "the loop also uses the sum, or its term");
}

double positiveFactor(Value value) {
  auto product = value.getDefiningOp<arith::MulFOp>();
  if (product)
    for (const unsigned side : {1, 0})
      if (const double factor = constantReal(product->getOperand(side)).value_or(0); factor > 0)
        return factor;
  return 0;
}

Value withoutFactor(Value product) {
  Operation *op = product.getDefiningOp();
  return op->getOperand(constantReal(op->getOperand(1)) ? 0 : 1);
}

/// Whether `a <= b` wherever both are numbers, as for a running maximum and its next value.
bool isAtMost(Value a, Value b, int depth = 4) {
  if (a == b || depth == 0)
    return a == b;
  if (auto greater = b.getDefiningOp<arith::MaximumFOp>())
    return isAtMost(a, greater.getLhs(), depth - 1) || isAtMost(a, greater.getRhs(), depth - 1);
  // Whatever stands in for -inf is no less than it.
  if (auto select = b.getDefiningOp<arith::SelectOp>()) {
    auto test = select.getCondition().getDefiningOp<arith::CmpFOp>();
    return test && constantReal(test.getRhs()) == -INFINITY &&
           test.getLhs() ==
               select.getOperand(test.getPredicate() == arith::CmpFPredicate::OEQ ? 2 : 1) &&
           llvm::is_contained(
               {arith::CmpFPredicate::OEQ, arith::CmpFPredicate::UNE, arith::CmpFPredicate::OGT},
               test.getPredicate()) &&
           isAtMost(a, test.getLhs(), depth - 1);
  }
  return positiveFactor(a) != 0 && positiveFactor(a) == positiveFactor(b) &&
         isAtMost(withoutFactor(a), withoutFactor(b), depth - 1);
}

bool isAtMostOne(Value factor, int depth = 4) {
  Operation *op = factor.getDefiningOp();
  if (const std::optional<double> known = constantReal(factor))
    return std::abs(*known) <= 1;
  if (isa_and_present<math::ExpOp, tile::Exp2Op>(op) ||
      (isa_and_present<math::PowFOp>(op) && constantReal(op->getOperand(0)) == 2)) {
    Value exponent = op->getOperands().back();
    while (positiveFactor(exponent) != 0)
      exponent = withoutFactor(exponent);
    auto difference = exponent.getDefiningOp<arith::SubFOp>();
    return difference && isAtMost(difference.getLhs(), difference.getRhs());
  }
  return depth > 0 && isa_and_present<arith::MulFOp, arith::SelectOp, tile::BroadcastOp>(op) &&
         llvm::all_of(op->getOperands().drop_front(isa<arith::SelectOp>(op)),
                      [&](Value part) { return isAtMostOne(part, depth - 1); });
}

void defer(scf::ForOp loop, RunningSum sum) {
  const int64_t axis = sum.term.getAxisAttr().getInt();
  const tile::Combiner combiner = sum.term.getCombiner();
  const Layout layout =
      sched::foldedLayout(layoutOf(sum.term.getSource()), axis, /*perThread=*/true);
  Point shape(tile::shapeOf(sum.term.getSource()));
  shape[axis] = layout.extent(axis);
  if (shape[axis] == 1)
    return;
  const Type whole = sum.total.getType();
  const Type parts = withLayout(tile::tileType(shape, getElementTypeOrSelf(whole)), layout);
  Point others = llvm::to_vector<4>(llvm::seq(std::ssize(shape)));
  others.erase(others.begin() + axis);

  // The first part starts from the initial value, and the others from the identity.
  Writer writer(loop);
  OpOperand *initial = loop.getTiedLoopInit(sum.total);
  // One that an outer loop carries is added afterwards instead, so that its loop can defer it too.
  const Value outer = !sum.factor && isa<BlockArgument>(initial->get()) ? initial->get() : Value();
  if (outer)
    initial->set(writer.identity(combiner, whole));
  const Type indices = withElement(parts, writer.getI64Type());
  const Value part = writer.make<tile::BroadcastOp>(
      indices,
      writer.make<tile::IotaOp>(
          withLayout(tile::tileType(shape[axis], writer.getI64Type()), layout.select(axis))),
      ArrayRef(axis));
  initial->set(
      writer.select(writer.compare(arith::CmpIPredicate::eq, part, writer.constant(indices, 0)),
                    writer.make<tile::BroadcastOp>(parts, initial->get(), others),
                    writer.identity(combiner, parts)));

  sum.total.setType(parts);
  if (sum.factor) {
    sum.factor->set(
        Writer(sum.factor->getOwner()).make<tile::BroadcastOp>(parts, sum.factor->get(), others));
    sum.factor->getOwner()->getResult(0).setType(parts);
  }
  sum.add->getResult(0).setType(parts);
  replace(sum.term, Writer(sum.term)
                        .make<sched::FoldOp>(parts, combiner, sum.term.getSource(), axis,
                                             /*per_thread=*/true)
                        .getResult());

  Value result = loop.getTiedLoopResult(sum.total);
  result.setType(parts);
  writer.setInsertionPointAfter(loop);
  auto total = writer.make<tile::ReduceOp>(whole, combiner, result, axis);
  result.replaceAllUsesExcept(outer ? writer.combine(combiner, outer, total) : total, total);
}

/// A term that is reduced along several axes has all of them deferred. The loop then carries a tile
/// of the innermost reduction's shape, and the other reductions follow the loop.
RunningSum carryInnermost(scf::ForOp loop, RunningSum sum) {
  const tile::Combiner combiner = sum.term.getCombiner();
  for (auto inner = sum.term.getSource().getDefiningOp<tile::ReduceOp>();
       inner && !sum.factor && inner->hasOneUse() && inner.getCombiner() == combiner &&
       inner->getBlock() == loop.getBody();
       inner = inner.getSource().getDefiningOp<tile::ReduceOp>()) {
    OpOperand *initial = loop.getTiedLoopInit(sum.total);
    Value result = loop.getTiedLoopResult(sum.total);
    const Value start = initial->get();
    Writer writer(loop);
    initial->set(writer.identity(combiner, inner.getType()));
    for (Value value : {Value(sum.total), Value(sum.add->getResult(0)), result})
      value.setType(inner.getType());
    sum.term.getResult().replaceAllUsesWith(inner);
    sum.term->moveAfter(loop);
    writer.setInsertionPointAfter(sum.term);
    result.replaceAllUsesWith(writer.combine(combiner, start, sum.term));
    sum.term.getSourceMutable().assign(result);
    sum.term = inner;
  }
  return sum;
}

} // namespace

#define GEN_PASS_DEF_DEFERSUMS
#include "passes/passes.h.inc"

struct DeferSums : impl::DeferSumsBase<DeferSums> {
  LogicalResult run(KernelOp kernel) override {
    // Inner loops go first: the reduction that one leaves behind may be a term of the next.
    for (scf::ForOp loop : innerLoopsFirst(kernel))
      for (const BlockArgument total : loop.getRegionIterArgs())
        if (const std::optional<RunningSum> sum = match(loop, total); !sum)
          remarkIfRead(loop, total);
        else if (!ruledOut(sum->add, faster,
                           !sum->factor || isAtMostOne(sum->factor->get())
                               ? nullptr
                               : "its factor is not known to be at most 1"))
          defer(loop, carryInnermost(loop, *sum));
    return success();
  }
};

} // namespace kiln::passes
