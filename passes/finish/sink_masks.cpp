// Computes each large mask just before its first use.
//
//   %same = arith.cmpi eq, %rows, %columns          %s = sched.dot ...
//   %s = sched.dot ...                        ->    %t = sched.wait %s
//   %t = sched.wait %s                              %same = arith.cmpi eq, %rows, %columns
//   arith.select %same, %t, %y                      arith.select %same, %t, %y
//
// A thread has seven predicates. Any more that are live at once get packed into registers and
// unpacked again, which doubles their cost. A mask moves only if what it is made from takes few
// registers, since that stays live instead.
#include "passes/analysis/tensor_cores.h"
#include "passes/support/passes.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

constexpr int64_t predicates = 7;

int64_t elementsOf(Value tile) { return layout::layoutOf(tile).count(layout::Owner::Register); }

/// A broadcast takes no registers of its own.
int64_t registersBehind(Value value) {
  while (auto broadcast = value.getDefiningOp<tile::BroadcastOp>())
    value = broadcast->getOperand(0);
  return registersOf(value);
}

bool isWorthSinking(Operation *op) {
  if (!isa<arith::CmpIOp, arith::CmpFOp, arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op))
    return false;
  const Value mask = op->getResult(0);
  return !tile::shapeOf(mask).empty() && getElementTypeOrSelf(mask).isInteger(1) &&
         elementsOf(mask) > predicates &&
         registersBehind(op->getOperand(0)) + registersBehind(op->getOperand(1)) < elementsOf(mask);
}

void sink(Operation *op) {
  Operation *first = op->getBlock()->getTerminator();
  for (Operation *user : op->getUsers())
    if (user = op->getBlock()->findAncestorOpInBlock(*user); user->isBeforeInBlock(first))
      first = user;
  op->moveBefore(first);
}

} // namespace

LogicalResult sinkMasks(KernelOp kernel, Target) {
  llvm::SetVector<Block *> blocks;
  for (const sched::WaitOp wait : collect<sched::WaitOp>(kernel))
    if (isa<scf::ForOp, scf::WhileOp, scf::IfOp>(wait->getParentOp()))
      blocks.insert(wait->getBlock());
  for (Block *block : blocks)
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(llvm::reverse(*block))))
      if (isWorthSinking(op))
        sink(op);
  return success();
}

} // namespace kiln::passes
