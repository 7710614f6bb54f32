#include "passes/support/loops.h"
#include "dialect/tile/scalar.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// Longer computations are not looked into.
constexpr size_t maxInvariantOps = 64;

bool isInside(Value value, Operation *loop) {
  return loop->isAncestor(value.getParentBlock()->getParentOp());
}

Value copy(Operation *loop, Value value, Writer &writer, IRMapping &copies) {
  if (isInside(value, loop) && !copies.contains(value)) {
    for (const Value operand : value.getDefiningOp()->getOperands())
      copy(loop, operand, writer, copies);
    writer.clone(*value.getDefiningOp(), copies);
  }
  return copies.lookupOrDefault(value);
}

} // namespace

bool isMovable(Operation *op) {
  auto load = dyn_cast<tile::LoadOp>(op);
  auto tensor = load ? load.getMemory().getDefiningOp<tile::TensorOp>() : nullptr;
  return tensor ? tensor.getMode() == tile::Mode::In : !op->getNumRegions() && isPure(op);
}

static bool followsFromOutside(Value value, Operation *loop,
                               function_ref<bool(Operation *)> allows) {
  llvm::SetVector<Value> inside;
  if (isInside(value, loop))
    inside.insert(value);
  for (size_t i = 0; i < inside.size(); ++i) {
    Operation *op = inside[i].getDefiningOp();
    if (!op || !allows(op) || i == maxInvariantOps)
      return false;
    for (const Value operand : op->getOperands())
      if (isInside(operand, loop))
        inside.insert(operand);
  }
  return true;
}

bool isInvariant(Value value, Operation *loop) {
  return followsFromOutside(value, loop, isMovable);
}

bool isKnownToHost(Value value, tile::GridOp grid) {
  return followsFromOutside(value, grid, [](Operation *op) {
    return (tile::arithmeticOf(op) || isa<arith::ConstantOp>(op)) &&
           tile::shapeOf(op->getResult(0)).empty();
  });
}

Value copyOutOf(Operation *loop, Value value, Writer &writer) {
  IRMapping copies;
  return copy(loop, value, writer, copies);
}

void sinkToFirstUser(Operation *op) {
  Operation *first = nullptr;
  for (Operation *user : op->getUsers())
    if (user = op->getBlock()->findAncestorOpInBlock(*user); !first || user->isBeforeInBlock(first))
      first = user;
  if (first)
    op->moveBefore(first);
}

Value runsAtAll(scf::ForOp loop, Writer &writer) {
  return writer.compare(arith::CmpIPredicate::slt, loop.getLowerBound(), loop.getUpperBound());
}

void reverse(scf::ForOp loop, Value condition) {
  Writer writer(loop);
  const Value start = loop.getLowerBound(), step = loop.getStep();
  const Value steps = countSteps(writer, start, loop.getUpperBound(), step, /*moderate=*/true);
  const Value last = writer.make<arith::SubIOp>(steps, writer.index(1));
  loop.setLowerBound(writer.index(0));
  loop.setUpperBound(steps);
  loop.setStep(writer.index(1));
  writer.setInsertionPointToStart(loop.getBody());
  auto left = writer.make<arith::SubIOp>(last, loop.getInductionVar());
  const Value number = condition ? writer.select(condition, left, loop.getInductionVar()) : left;
  const Value index = writer.make<arith::AddIOp>(start, writer.make<arith::MulIOp>(number, step));
  loop.getInductionVar().replaceAllUsesExcept(
      index, SmallPtrSet<Operation *, 2>{left, number.getDefiningOp()});
}

bool hasLoadedBounds(scf::ForOp loop) {
  llvm::SetVector<Value> sources;
  sources.insert_range(loop->getOperands().take_front(2));
  for (size_t i = 0; i < std::min(sources.size(), maxInvariantOps); ++i) {
    Operation *op = sources[i].getDefiningOp();
    if (isa_and_present<tile::LoadOp>(op))
      return true;
    if (op)
      sources.insert_range(op->getOperands());
  }
  return false;
}

Value countPrograms(tile::GridOp grid, Writer &host) {
  Value programs = host.index(1);
  for (const Value count : grid.getCounts())
    programs = host.clamp(host.make<arith::MulIOp>(programs, host.clamp(count, 1, INT32_MAX)), 1,
                          INT32_MAX);
  return programs;
}

void versionOn(Value condition, tile::GridOp grid) {
  Writer writer(grid);
  auto branch = writer.make<scf::IfOp>(condition, /*withElseRegion=*/true);
  writer.setInsertionPointToStart(branch.elseBlock());
  writer.clone(*grid);
  grid->moveBefore(branch.thenYield());
}

Value countSteps(Writer &writer, Value start, Value stop, Value step, bool moderate) {
  if (moderate)
    return writer.make<tile::CeilDivOp>(
        writer.make<arith::MaxSIOp>(writer.make<arith::SubIOp>(stop, start), writer.index(0)),
        step);
  const Value distance =
      writer.make<arith::SubIOp>(writer.make<arith::MaxSIOp>(stop, start), start);
  return writer.make<arith::MinUIOp>(
      writer.make<tile::CeilDivOp>(distance, step, /*is_unsigned=*/true),
      writer.index(int64_t{1} << 62));
}

} // namespace kiln::passes
