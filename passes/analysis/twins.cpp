#include "passes/analysis/twins.h"

#include "dialect/sched/layout_rules.h"
#include "passes/analysis/tensor_cores.h"

using namespace mlir;

namespace kiln::passes {
namespace {

constexpr int64_t mostColumns = 256;

bool isPlain(sched::DotOp dot) {
  auto loop = dyn_cast<scf::ForOp>(dot->getParentOp());
  return dot.getUnit() == sched::Unit::Wgmma && isa<sched::BufferType>(dot.getLhs().getType()) &&
         !dot.getMetadata() && !dot.getPromoted() && !dot.getNegated() && !dot.getTerms() &&
         !dot.getTransposed() &&
         sched::productShape(dot)[1] == dot.getRhs().getType().getShape()[1] &&
         sched::productLayout(dot).count(layout::Owner::Warp, 1) == 1 && loop &&
         isa_and_present<BlockArgument>(dot.getAccumulator()) && onlyAddsTo(dot, loop);
}

/// Whether one descriptor can describe both, if the second starts where the first ends. Rows along
/// the sum have to be one panel wide, and rows across it whole panels.
bool continues(sched::BufferType first, sched::BufferType second) {
  return first.getLayout() == second.getLayout() &&
         first.getTile().getElementType() == second.getTile().getElementType() &&
         first.getOffset({0, first.getShape()[1]}) == first.getBytes() && first.getSwizzle() > 0 &&
         first.getBytes() % 1024 == 0;
}

bool areTwins(sched::DotOp first, sched::DotOp second) {
  auto one = dyn_cast<OpResult>(sched::underlying(first.getRhs())),
       other = dyn_cast<OpResult>(sched::underlying(second.getRhs()));
  return one && other && isa<sched::ReceiveOp>(one.getOwner()) &&
         one.getOwner() == other.getOwner() &&
         one.getResultNumber() + 1 == other.getResultNumber() && couldBeTwins(first, second);
}

} // namespace

bool couldBeTwins(sched::DotOp first, sched::DotOp second) {
  return first->getBlock() == second->getBlock() &&
         sched::underlying(first.getLhs()) == sched::underlying(second.getLhs()) &&
         first.getLhs().getType() == second.getLhs().getType() && isPlain(first) &&
         isPlain(second) && first.getIsUnsigned() == second.getIsUnsigned() &&
         first.getTile().getElementType() == second.getTile().getElementType() &&
         sched::productShape(first)[1] + sched::productShape(second)[1] <= mostColumns &&
         continues(first.getRhs().getType(), second.getRhs().getType());
}

std::pair<sched::DotOp, sched::DotOp> twinsIn(Operation *op) {
  const SmallVector<sched::DotOp> dots =
      isa<scf::ForOp>(op) ? collect<sched::DotOp>(op) : SmallVector<sched::DotOp>();
  if (dots.size() != 2 || dots[0]->getParentOp() != op || !areTwins(dots[0], dots[1]))
    return {};
  for (Operation *between = dots[0]->getNextNode(); between != dots[1];
       between = between->getNextNode())
    if (!isPure(between))
      return {};
  return {dots[0], dots[1]};
}

} // namespace kiln::passes
