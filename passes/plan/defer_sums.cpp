// Keeps a running sum in each thread's own registers, and adds across threads once, after the loop.
//
//   scf.for iter_args(%t) {                     %parts = scf.for iter_args(%p) {
//     %s = tile.reduce add %x axis 1     ->       %s = sched.fold per_thread add %x axis 1
//     scf.yield %t * %decay + %s                  scf.yield %p * broadcast(%decay) + %s
//   }                                           }
//                                               tile.reduce add %parts axis 1
//
// The loop must do nothing else with the sum. Scaling it is optional.
#include "dialect/sched/layout_rules.h"
#include "passes/support/passes.h"
#include "passes/support/rewriting.h"

using namespace mlir;
using namespace kiln::layout;

namespace kiln::passes {
namespace {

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
  const OpOperand *term = partnerIn<arith::AddFOp, arith::AddIOp>(
      sum.factor ? Value(sum.factor->getOwner()->getResult(0)) : total);
  if (!term)
    return std::nullopt;
  sum.add = term->getOwner();
  sum.term = term->get().getDefiningOp<tile::ReduceOp>();
  if (!sum.term || sum.term.getCombiner() != tile::Combiner::Add || !sum.term->hasOneUse() ||
      !sum.add->hasOneUse() || &*sum.add->use_begin() != loop.getTiedLoopYieldedValue(total))
    return std::nullopt;
  return sum;
}

void defer(scf::ForOp loop, RunningSum sum) {
  const int64_t axis = sum.term.getAxisAttr().getInt();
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

  // The first part starts from the initial value, and the others from zero.
  Writer writer(loop);
  OpOperand *initial = loop.getTiedLoopInit(sum.total);
  const Type indices = withElement(parts, writer.getI64Type());
  const Value part = writer.make<tile::BroadcastOp>(
      indices,
      writer.make<tile::IotaOp>(
          withLayout(tile::tileType(shape[axis], writer.getI64Type()), layout.select(axis))),
      ArrayRef(axis));
  initial->set(writer.select(
      writer.compare(arith::CmpIPredicate::eq, part, writer.constant(indices, 0)),
      writer.make<tile::BroadcastOp>(parts, initial->get(), others), writer.constant(parts, 0)));

  sum.total.setType(parts);
  if (sum.factor) {
    sum.factor->set(
        Writer(sum.factor->getOwner()).make<tile::BroadcastOp>(parts, sum.factor->get(), others));
    sum.factor->getOwner()->getResult(0).setType(parts);
  }
  sum.add->getResult(0).setType(parts);
  replace(sum.term, Writer(sum.term)
                        .make<sched::FoldOp>(parts, tile::Combiner::Add, sum.term.getSource(), axis,
                                             /*per_thread=*/true)
                        .getResult());

  Value result = loop.getTiedLoopResult(sum.total);
  result.setType(parts);
  writer.setInsertionPointAfter(loop);
  auto total = writer.make<tile::ReduceOp>(whole, tile::Combiner::Add, result, axis);
  result.replaceAllUsesExcept(total, total);
}

} // namespace

LogicalResult deferSums(KernelOp kernel, Target) {
  // Inner loops go first: the reduction that one leaves behind may be a term of the next.
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) { loops.push_back(loop); });
  for (scf::ForOp loop : loops)
    for (const BlockArgument total : loop.getRegionIterArgs())
      if (const std::optional<RunningSum> sum = match(loop, total))
        defer(loop, *sum);
  return success();
}

} // namespace kiln::passes
