// Lets a dot start on the first terms of a computed operand while the rest is still being computed.
//
//   scf.for {                                    scf.for {
//     %w = tile.decode ...              ->         %w = tile.decode ...
//     sched.dot wgmma %w, %x                       sched.dot wgmma %w, %x {pieces = 8}
//
// It applies to a loop's only dot, which has no other to hide its arithmetic behind, if its left
// operand is made in registers in each trip.
#include "dialect/sched/layout_rules.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/support/passes.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {

LogicalResult staggerOperands(KernelOp kernel, Target) {
  // Two instructions' worth of each row.
  constexpr int64_t pieceBytes = 64;
  for (sched::DotOp dot : wgmmasIn(kernel)) {
    Operation *loop = dot->getParentOp();
    Value lhs = dot.getLhs();
    if (!isa<scf::ForOp>(loop) || collect<sched::DotOp>(loop).size() > 1 ||
        !isa<RankedTensorType>(lhs.getType()) || lhs.getParentBlock() != dot->getBlock())
      continue;
    // Two warpgroups whose dots are this short do better to take turns.
    if (sched::productShape(dot)[1] < 64 && sched::warpsAt(dot) > sched::warpgroupWarps)
      continue;
    const int64_t bytes = tile::shapeOf(lhs)[1] * dot.getRhs().getType().getElementBytes();
    if (bytes > pieceBytes && bytes % pieceBytes == 0)
      dot.setPieces(bytes / pieceBytes);
  }
  return success();
}

} // namespace kiln::passes
