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
#include "passes/analysis/registers.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

constexpr int64_t predicates = 7;

bool isWorthSinking(Operation *op, const Registers &registers) {
  if (!isa<arith::CmpIOp, arith::CmpFOp, arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op))
    return false;
  const Value mask = op->getResult(0);
  return !tile::shapeOf(mask).empty() && getElementTypeOrSelf(mask).isInteger(1) &&
         elementsPerThread(mask) > predicates &&
         registers.of(op->getOperand(0)) + registers.of(op->getOperand(1)) <
             elementsPerThread(mask);
}

} // namespace

#define GEN_PASS_DEF_SINKMASKS
#include "passes/passes.h.inc"

struct SinkMasks : impl::SinkMasksBase<SinkMasks> {
  LogicalResult run(KernelOp kernel) override {
    llvm::SetVector<Block *> blocks;
    for (const sched::WaitOp wait : collect<sched::WaitOp>(kernel))
      if (isa<scf::ForOp, scf::WhileOp, scf::IfOp>(wait->getParentOp()))
        blocks.insert(wait->getBlock());
    if (blocks.empty())
      return success();
    const Registers registers(kernel);
    for (Block *block : blocks)
      for (Operation *op : llvm::to_vector(llvm::make_pointer_range(llvm::reverse(*block))))
        if (isWorthSinking(op, registers))
          sinkToFirstUser(op);
    return success();
  }
};

} // namespace kiln::passes
