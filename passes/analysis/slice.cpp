#include "passes/analysis/slice.h"

#include "passes/support/rewriting.h"

#include <mlir/IR/IRMapping.h>

using namespace mlir;

namespace kiln::passes {
namespace {

Operation *ownerOf(Value value) {
  Operation *op = value.getDefiningOp();
  return op ? op : value.getParentBlock()->getParentOp();
}

} // namespace

SmallVector<OpOperand *> incoming(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  unsigned index = argument ? argument.getArgNumber() : cast<OpResult>(value).getResultNumber();
  Operation *owner = ownerOf(value);
  if (auto branch = dyn_cast<scf::IfOp>(owner))
    return {&branch.thenYield()->getOpOperand(index), &branch.elseYield()->getOpOperand(index)};
  if (auto loop = dyn_cast<scf::ForOp>(owner); loop && value != loop.getInductionVar()) {
    index -= argument ? 1 : 0;
    return {&loop.getInitArgsMutable()[index],
            &loop.getBody()->getTerminator()->getOpOperand(index)};
  }
  auto loop = dyn_cast<scf::WhileOp>(owner);
  if (!loop)
    return {};
  if (value.getParentBlock() == loop.getBeforeBody())
    return {&loop->getOpOperand(index), &loop.getYieldOp()->getOpOperand(index)};
  return {&loop.getConditionOp().getArgsMutable()[index]};
}

void Slice::add(Operation *op) {
  addOp(op);
  follow();
}

void Slice::add(Value value) {
  pending.push_back(value);
  follow();
}

void Slice::follow() {
  while (!pending.empty()) {
    const Value value = pending.pop_back_val();
    if (scope->isAncestor(ownerOf(value)) && values.insert(value).second)
      addSources(value);
  }
}

void Slice::addOp(Operation *op) {
  for (; op != scope && ops.insert(op).second; op = op->getParentOp()) {
    if (auto counted = dyn_cast<scf::ForOp>(op)) {
      pending.append({counted.getLowerBound(), counted.getUpperBound(), counted.getStep()});
      for (sched::GuardOp guard : counted.getOps<sched::GuardOp>()) {
        ops.insert(guard);
        pending.push_back(guard.getCondition());
      }
    } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
      pending.push_back(loop.getConditionOp().getCondition());
    } else {
      llvm::append_range(pending, op->getOperands());
    }
  }
}

void Slice::addSources(Value value) {
  addOp(ownerOf(value));
  for (OpOperand *operand : incoming(value))
    pending.push_back(operand->get());
}

void prune(Block &block, const Slice &slice) {
  auto undefine = [&](ValueRange values, Operation *before) {
    for (Value value : values)
      if (!slice.contains(value) && !value.use_empty())
        value.replaceAllUsesWith(Writer(before).make<sched::UndefinedOp>(value.getType()));
  };
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    undefine(op.getResults(), &op);
    if (!slice.contains(&op) && !op.hasTrait<OpTrait::IsTerminator>()) {
      op.erase();
      continue;
    }
    if (isa<tile::SweepOp>(op))
      continue;
    for (Region &region : op.getRegions()) {
      for (Block &inner : region) {
        prune(inner, slice);
        undefine(inner.getArguments(), &op);
      }
    }
  }
}

void cloneSlice(OpBuilder &builder, Block &block, const Slice &slice, IRMapping &values) {
  for (Operation &op : block)
    if (slice.contains(&op))
      builder.clone(op, values);
}

} // namespace kiln::passes
