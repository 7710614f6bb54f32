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
         columnsOf({first, second}) <= mostColumns &&
         continues(first.getRhs().getType(), second.getRhs().getType());
}

SmallVector<sched::DotOp> twinsIn(Operation *op) {
  SmallVector<sched::DotOp> dots =
      isa<scf::ForOp>(op) ? collect<sched::DotOp>(op) : SmallVector<sched::DotOp>();
  if (dots.size() < 2 || dots[0]->getParentOp() != op)
    return {};
  for (auto [elder, younger] : llvm::zip(dots, llvm::drop_begin(dots))) {
    if (!areTwins(elder, younger))
      return {};
    for (Operation *between = elder->getNextNode(); between != younger;
         between = between->getNextNode())
      if (!isPure(between))
        return {};
  }
  return columnsOf(dots) <= mostColumns ? dots : SmallVector<sched::DotOp>();
}

bool isYoungerTwin(sched::DotOp dot) {
  const SmallVector<sched::DotOp> twins = twinsIn(dot->getParentOp());
  return !twins.empty() && dot != twins.front();
}

int64_t columnsOf(ArrayRef<sched::DotOp> twins) {
  int64_t columns = 0;
  for (const sched::DotOp dot : twins)
    columns += sched::productShape(dot)[1];
  return columns;
}

} // namespace kiln::passes
