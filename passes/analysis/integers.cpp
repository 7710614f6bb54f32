#include "passes/analysis/integers.h"

#include "dialect/tile/scalar.h"
#include "passes/support/hardware.h"

#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace kiln::passes {
namespace {

/// Holds any sum or product of two bounds.
using Wide = __int128;

constexpr int64_t maxAlignment = int64_t{1} << 20;
constexpr int64_t maxSmCount = int64_t{1} << 16;

bool isWiderThanBool(Type type) {
  auto integer = dyn_cast<IntegerType>(getElementTypeOrSelf(type));
  return integer && integer.getWidth() > 1;
}

Bounds anyOf(Type type) {
  if (!isWiderThanBool(type))
    return {0, 1};
  const unsigned width = getElementTypeOrSelf(type).getIntOrFloatBitWidth();
  return {llvm::minIntN(width), llvm::maxIntN(width)};
}

/// The bounds of a result whose exact values lie among `corners`, or that wraps if they do not fit.
Bounds spanning(Type type, std::initializer_list<Wide> corners, int64_t alignment = 1) {
  Bounds bounds = anyOf(type);
  const auto [low, high] = std::minmax(corners);
  if (low >= bounds.low && high <= bounds.high)
    bounds = {static_cast<int64_t>(low), static_cast<int64_t>(high)};
  bounds.alignment = std::min(alignment, maxAlignment);
  return bounds;
}

Bounds either(Bounds a, Bounds b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high), std::min(a.alignment, b.alignment)};
}

Bounds quotient(Opcode op, Type type, Bounds a, Bounds b) {
  if (b.low < 0)
    return anyOf(type);
  auto divide = [&](int64_t x, int64_t y) -> Wide {
    return toInteger(evaluate({op, DType::I64, DType::I64}, x, y), DType::I64);
  };
  const int64_t least = std::max<int64_t>(b.low, 1);
  const bool exact = b.high == least && b.low == least && a.alignment % least == 0;
  return spanning(type,
                  {divide(a.low, least), divide(a.high, least), divide(a.low, b.high),
                   divide(a.high, b.high), divide(a.low, b.low)},
                  exact ? a.alignment / least : 1);
}

Bounds binary(Opcode op, Type type, Bounds a, Bounds b) {
  const int64_t common = std::min(a.alignment, b.alignment);
  switch (op) {
  case Opcode::Add:
    return spanning(type, {Wide{a.low} + b.low, Wide{a.high} + b.high}, common);
  case Opcode::Sub:
    return spanning(type, {Wide{a.low} - b.high, Wide{a.high} - b.low}, common);
  case Opcode::Mul:
    return spanning(
        type,
        {Wide{a.low} * b.low, Wide{a.low} * b.high, Wide{a.high} * b.low, Wide{a.high} * b.high},
        a.alignment * b.alignment);
  case Opcode::Min:
    return {std::min(a.low, b.low), std::min(a.high, b.high), common};
  case Opcode::Max:
    return {std::max(a.low, b.low), std::max(a.high, b.high), common};
  case Opcode::FloorDiv:
  case Opcode::CeilDiv:
    return quotient(op, type, a, b);
  case Opcode::Mod:
    return b.low >= 0 ? Bounds{0, std::max<int64_t>(b.high - 1, 0), common} : anyOf(type);
  case Opcode::And:
    return a.low >= 0 || b.low >= 0 ? Bounds{0, a.low >= 0 ? a.high : b.high} : anyOf(type);
  case Opcode::Shr:
    return {std::min<int64_t>(a.low, 0), std::max<int64_t>(a.high, 0)};
  default:
    return anyOf(type);
  }
}

int64_t lengthOfAxis(Operation *op) {
  return tile::shapeOf(op->getOperand(0))[op->getAttrOfType<IntegerAttr>("axis").getInt()];
}

} // namespace

bool isSum(Operation *op) {
  auto reduce = dyn_cast<tile::ReduceOp>(op);
  return reduce ? reduce.getCombiner() == tile::Combiner::Add : isa<tile::ScanOp>(op);
}

Integers::Integers(tile::KernelOp kernel) {
  for (auto tensor : kernel.getOps<tile::TensorOp>())
    recordFacts(tensor);
  visit(*kernel.getBody());
}

Bounds Integers::operator[](Value value) const {
  auto found = known.find(value);
  return found == known.end() ? anyOf(value.getType()) : found->second;
}

void Integers::record(Value value, Bounds bounds) {
  const Bounds before = (*this)[value];
  known[value] = {std::max(before.low, bounds.low), std::min(before.high, bounds.high),
                  std::max(before.alignment, bounds.alignment)};
}

void Integers::recordFacts(tile::TensorOp tensor) {
  const tile::FactsAttr facts = tile::factsOf(tensor);
  for (auto [axis, extent] : llvm::enumerate(tensor.getExtents())) {
    const bool whole = facts.getWholeVectors() && static_cast<int>(axis) == facts.getUnitAxis();
    record(extent, {facts.getAligned() ? 1 : 0, facts.getSmall() ? smallExtent : INT64_MAX,
                    whole ? vectorBytes / bytesOf(tile::dtypeOf(tensor.getType())) : 1});
  }
}

void Integers::recordIndices(ValueRange indices, ValueRange counts) {
  for (auto [index, count] : llvm::zip(indices, counts))
    record(index, {0, std::clamp<int64_t>((*this)[count].high, 1, INT32_MAX) - 1});
}

void Integers::visit(Block &block) {
  for (Operation &op : block) {
    if (auto grid = dyn_cast<tile::GridOp>(op))
      recordIndices(grid.getBody()->getArguments(), grid.getCounts());
    if (auto program = dyn_cast<sched::ProgramOp>(op))
      recordIndices(program.getIndices(), program.getCounts());
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      const Bounds start = (*this)[loop.getLowerBound()], stop = (*this)[loop.getUpperBound()];
      record(loop.getInductionVar(),
             {start.low, stop.high > start.low ? stop.high - 1 : start.low,
              std::min(start.alignment, (*this)[loop.getStep()].alignment)});
    }
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        visit(inner);
    if (auto branch = dyn_cast<scf::IfOp>(op))
      for (const OpResult result : branch.getResults())
        record(result, either((*this)[branch.thenYield().getOperand(result.getResultNumber())],
                              (*this)[branch.elseYield().getOperand(result.getResultNumber())]));
    else if (op.getNumResults() == 1 && isWiderThanBool(op.getResult(0).getType()))
      record(op.getResult(0), infer(&op));
  }
}

/// Whether an op is `stop - 1 - i`, in a loop whose `i` is below that stop.
static bool countsDown(Operation *op) {
  auto difference = dyn_cast<arith::SubIOp>(op);
  scf::ForOp loop = difference ? scf::getForInductionVarOwner(difference.getRhs()) : nullptr;
  return loop && matchPattern(difference.getLhs(),
                              m_Op<arith::SubIOp>(matchers::m_Val(loop.getUpperBound()), m_One()));
}

Bounds Integers::infer(Operation *op) const {
  const Type type = op->getResult(0).getType();
  auto operand = [&](unsigned index) { return (*this)[op->getOperand(index)]; };
  if (APInt constant; matchPattern(op->getResult(0), m_ConstantInt(&constant)))
    return spanning(type, {constant.getSExtValue()},
                    int64_t{1} << std::min(constant.countr_zero(), 32U));
  if (isa<tile::SizeOp>(op))
    return {0, INT64_MAX};
  if (isa<tile::SmCountOp>(op))
    return {1, maxSmCount};
  if (isa<sched::BlockIndexOp, sched::BlockCountOp>(op))
    return {0, INT32_MAX};
  if (isa<sched::LaneOp>(op))
    return {0, layout::warpSize - 1};
  if (isa<tile::IotaOp>(op))
    return {0, tile::shapeOf(type)[0] - 1};
  if (isa<tile::BroadcastOp, tile::PermuteOp, tile::ReshapeOp, sched::ConvertOp>(op))
    return operand(0);
  if (isa<tile::HistogramOp>(op))
    return {0, lengthOfAxis(op)};
  if (isSum(op)) {
    const Bounds term = operand(0);
    const Wide terms = lengthOfAxis(op);
    return spanning(type, {term.low, term.high, terms * term.low, terms * term.high});
  }

  const std::optional<Arithmetic> arithmetic = tile::arithmeticOf(op);
  if (!arithmetic || isFloat(arithmetic->type))
    return anyOf(type);
  if (arithmetic->op == Opcode::Select)
    return either(operand(1), operand(2));
  const bool reinterprets =
      isUnsigned(arithmetic->type) &&
      llvm::any_of(op->getOperands(), [&](Value v) { return (*this)[v].low < 0; });
  if (arithmetic->op == Opcode::Cast && reinterprets)
    return spanning(type,
                    {0, llvm::maxUIntN(8 * static_cast<uint64_t>(bytesOf(arithmetic->type)))});
  if (arithmetic->op == Opcode::Cast)
    return spanning(type, {operand(0).low, operand(0).high}, operand(0).alignment);
  if (reinterprets || op->getNumOperands() != 2)
    return anyOf(type);
  Bounds bounds = binary(arithmetic->op, type, operand(0), operand(1));
  if (countsDown(op) && operand(1).low >= 0)
    bounds.low = std::max<int64_t>(bounds.low, 0);
  return bounds;
}

} // namespace kiln::passes
