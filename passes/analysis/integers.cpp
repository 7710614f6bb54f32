#include "passes/analysis/integers.h"

#include "dialect/tile/scalar.h"
#include "passes/analysis/linear.h"
#include "passes/support/hardware.h"
#include "runtime/base/variant.h"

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

bool isWideReal(Type type) { return isa<Float32Type, Float64Type>(getElementTypeOrSelf(type)); }

Bounds anyOf(Type type) {
  if (isa<FloatType>(getElementTypeOrSelf(type)))
    return {};
  if (!isWiderThanBool(type))
    return {0, 1};
  const unsigned width = getElementTypeOrSelf(type).getIntOrFloatBitWidth();
  return {llvm::minIntN(width), llvm::maxIntN(width)};
}

Bounds boundsIn(const DenseMap<Value, Bounds> &known, Value value) {
  const auto found = known.find(value);
  return found == known.end() ? anyOf(value.getType()) : found->second;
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

Bounds both(Bounds a, Bounds b) {
  return {std::max(a.low, b.low), std::min(a.high, b.high), std::max(a.alignment, b.alignment)};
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

Bounds exactly(Type type, int64_t value) {
  return spanning(type, {value},
                  int64_t{1} << std::min(std::countr_zero(static_cast<uint64_t>(value)), 32));
}

Bounds powersOfTwo(Bounds exponents) {
  const int64_t least = int64_t{1} << exponents.low;
  return {least, int64_t{1} << exponents.high, std::min(least, maxAlignment)};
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
    if (b.low < 0)
      return anyOf(type);
    return {0, std::min(std::max<int64_t>(b.high - 1, 0), a.low >= 0 ? a.high : INT64_MAX), common};
  case Opcode::And: {
    // A low bit that is clear on either side stays clear.
    const int64_t alignment = std::max(a.alignment, b.alignment);
    if (a.low < 0 && b.low < 0)
      return spanning(type, {INT64_MIN, INT64_MAX}, alignment);
    return {0, std::min(a.low >= 0 ? a.high : INT64_MAX, b.low >= 0 ? b.high : INT64_MAX),
            alignment};
  }
  case Opcode::Or:
  case Opcode::Xor:
    if (a.low < 0 || b.low < 0)
      return spanning(type, {INT64_MIN, INT64_MAX}, common);
    return spanning(type, {0, Wide{a.high} + b.high}, common);
  case Opcode::Shl:
    if (b.low < 0 || b.high > 62)
      return spanning(type, {INT64_MIN, INT64_MAX}, a.alignment);
    return binary(Opcode::Mul, type, a, powersOfTwo(b));
  case Opcode::Shr:
    if (b.low < 0 || b.high > 62)
      return {std::min<int64_t>(a.low, 0), std::max<int64_t>(a.high, 0)};
    return quotient(Opcode::FloorDiv, type, a, powersOfTwo(b));
  default:
    return anyOf(type);
  }
}

/// The bounds of a float hold unless it is NaN, and the ends of `i64` stand for the infinities.
/// They serve the indices that are worked out in floats, as in resampling.
Bounds inferReal(Operation *op, ArrayRef<Bounds> operands) {
  auto ends = [&](unsigned i) -> std::pair<double, double> {
    if (const std::optional<double> constant = constantReal(op->getOperand(i)))
      return {*constant, *constant};
    return {operands[i].low == INT64_MIN ? -HUGE_VAL : static_cast<double>(operands[i].low),
            operands[i].high == INT64_MAX ? HUGE_VAL : static_cast<double>(operands[i].high)};
  };
  auto around = [](std::initializer_list<double> corners) -> Bounds {
    constexpr double rounding = 0x1p-20, vast = 0x1p62;
    if (llvm::any_of(corners, [](double corner) { return std::isnan(corner); }))
      return {};
    const auto [low, high] = std::minmax(corners);
    return {std::abs(low) < vast ? std::llround(std::floor(low - std::abs(low) * rounding))
                                 : INT64_MIN,
            std::abs(high) < vast ? std::llround(std::ceil(high + std::abs(high) * rounding))
                                  : INT64_MAX};
  };
  if (isa<tile::BroadcastOp>(op))
    return operands[0];
  const std::optional<Arithmetic> arithmetic = tile::arithmeticOf(op);
  if (!arithmetic || arithmetic->op == Opcode::Select)
    return {};
  const auto [a, b] = ends(0);
  const auto [c, d] = ends(op->getNumOperands() - 1);
  switch (arithmetic->op) {
  case Opcode::Cast:
    return isUnsigned(arithmetic->type) ? Bounds() : around({a, b});
  case Opcode::Floor:
  case Opcode::Ceil:
  case Opcode::Round:
  case Opcode::Trunc:
    return {operands[0].low, operands[0].high};
  case Opcode::Add:
    return around({a + c, b + d});
  case Opcode::Sub:
    return around({a - d, b - c});
  case Opcode::Mul:
    return around({a * c, a * d, b * c, b * d});
  case Opcode::Div:
    return c > 0 ? around({a / c, a / d, b / c, b / d}) : Bounds();
  case Opcode::Min:
    return around({std::min(a, c), std::min(b, d)});
  case Opcode::Max:
    return around({std::max(a, c), std::max(b, d)});
  default:
    return {};
  }
}

int64_t lengthOfAxis(Operation *op) {
  return tile::shapeOf(op->getOperand(0))[op->getAttrOfType<IntegerAttr>("axis").getInt()];
}

/// The least value of `from - i`, if `i` is the variable of a loop that stops at or just after
/// `from`, as in a reversed range.
int64_t leastCountingDown(Value from, Value index) {
  scf::ForOp loop = scf::getForInductionVarOwner(index);
  const int64_t beyond = loop ? constantDifference(loop.getUpperBound(), from).value_or(-1) : -1;
  return beyond == 0 || beyond == 1 ? 1 - beyond : INT64_MIN;
}

Bounds infer(Operation *op, ArrayRef<Bounds> operands) {
  const Type type = op->getResult(0).getType();
  if (isWideReal(type))
    return inferReal(op, operands);
  if (const std::optional<int64_t> constant = constantInteger(op->getResult(0)))
    return exactly(type, *constant);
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
  if (isa<tile::BroadcastOp, tile::PermuteOp, tile::ReshapeOp, tile::SliceOp, sched::ConvertOp>(op))
    return operands[0];
  if (isa<tile::HistogramOp>(op))
    return {0, lengthOfAxis(op)};
  if (isSum(op)) {
    const Bounds term = operands[0];
    const Wide terms = lengthOfAxis(op);
    return spanning(type, {term.low, term.high, terms * term.low, terms * term.high});
  }
  if (isa<tile::ReduceOp>(op))
    return operands[0];

  const std::optional<Arithmetic> arithmetic = tile::arithmeticOf(op);
  // NaN becomes zero.
  if (isa<tile::CastOp>(op) && isSigned(arithmetic->result))
    return spanning(type, {operands[0].low, operands[0].high, 0});
  if (!arithmetic || isFloat(arithmetic->type))
    return anyOf(type);
  if (arithmetic->op == Opcode::Select)
    return either(operands[1], operands[2]);
  const bool reinterprets = isUnsigned(arithmetic->type) &&
                            llvm::any_of(operands, [](Bounds operand) { return operand.low < 0; });
  if (arithmetic->op == Opcode::Cast && reinterprets)
    return spanning(type,
                    {0, llvm::maxUIntN(8 * static_cast<uint64_t>(bytesOf(arithmetic->type)))});
  if (arithmetic->op == Opcode::Cast)
    return spanning(type, {operands[0].low, operands[0].high}, operands[0].alignment);
  if (reinterprets || op->getNumOperands() != 2)
    return anyOf(type);
  Bounds bounds = binary(arithmetic->op, type, operands[0], operands[1]);
  if (isa<arith::SubIOp>(op) && operands[1].low >= 0)
    bounds.low = std::max(bounds.low, leastCountingDown(op->getOperand(0), op->getOperand(1)));
  return bounds;
}

/// What the launch checks about the extents of tensors.
DenseMap<Value, Bounds> checkedExtents(tile::KernelOp kernel) {
  DenseMap<Value, Bounds> checked;
  for (auto tensor : kernel.getOps<tile::TensorOp>()) {
    const tile::FactsAttr facts = tile::factsOf(tensor);
    for (auto [axis, extent] : llvm::enumerate(tensor.getExtents())) {
      const bool whole = facts.getWholeVectors() && static_cast<int>(axis) == facts.getUnitAxis();
      checked[extent] = both(
          checked[extent], {facts.getAligned() ? 1 : 0, facts.getSmall() ? smallExtent : INT64_MAX,
                            whole ? vectorBytes / bytesOf(tile::dtypeOf(tensor.getType())) : 1});
      // As in `offsets: i32[B + 1]`.
      if (auto sum = extent.getDefiningOp<arith::AddIOp>())
        if (const int64_t more = constantInteger(sum.getRhs()).value_or(0); more > 0) {
          const Bounds own = checked[extent];
          checked[sum.getLhs()] = both(checked[sum.getLhs()], {own.low - more, own.high - more, 1});
        }
    }
  }
  return checked;
}

bool castsRealToInteger(tile::KernelOp kernel) {
  const auto stopAtOne = [](tile::CastOp op) {
    return isWideReal(op->getOperand(0).getType()) && isWiderThanBool(op.getType())
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return kernel.walk(stopAtOne).wasInterrupted();
}

/// Runs a kernel on bounds instead of numbers: both sides of each branch, and each loop until the
/// bounds of what it carries stop growing. Most passes do this once, and MLIR's dataflow solver
/// takes about ten times as long for it.
class Inference {
public:
  Inference(tile::KernelOp kernel, DenseMap<Value, Bounds> &known)
      : known(known), checked(checkedExtents(kernel)), followsReals(castsRealToInteger(kernel)) {}

  void visit(Block &block) {
    for (Operation &op : block) {
      if (auto loop = dyn_cast<scf::ForOp>(op))
        visit(loop);
      else if (auto loop = dyn_cast<scf::WhileOp>(op))
        visit(loop);
      else if (auto branch = dyn_cast<scf::IfOp>(op))
        visit(branch);
      else
        visitOther(&op);
    }
  }

private:
  void visit(scf::ForOp loop) {
    const Bounds start = of(loop.getLowerBound()), stop = of(loop.getUpperBound());
    learn(loop.getInductionVar(), {start.low, stop.high > start.low ? stop.high - 1 : start.low,
                                   std::min(start.alignment, of(loop.getStep()).alignment)});
    flow(loop.getInitArgs(), loop.getRegionIterArgs());
    do
      visit(*loop.getBody());
    while (flow(loop.getYieldedValues(), loop.getRegionIterArgs()));
    flow(loop.getInitArgs(), loop.getResults());
    flow(loop.getYieldedValues(), loop.getResults());
  }

  void visit(scf::WhileOp loop) {
    flow(loop.getInits(), loop.getBeforeArguments());
    do {
      visit(*loop.getBeforeBody());
      flow(loop.getConditionOp().getArgs(), loop.getAfterArguments());
      visit(*loop.getAfterBody());
    } while (flow(loop.getYieldedValues(), loop.getBeforeArguments()));
    flow(loop.getConditionOp().getArgs(), loop.getResults());
  }

  void visit(scf::IfOp branch) {
    for (Region *side : branch.getRegions())
      for (Block &block : *side) {
        visit(block);
        flow(block.getTerminator()->getOperands(), branch.getResults());
      }
  }

  void visitOther(Operation *op) {
    if (auto grid = dyn_cast<tile::GridOp>(op))
      learnIndices(grid.getBody()->getArguments(), grid.getCounts());
    else if (auto program = dyn_cast<sched::ProgramOp>(op))
      learnIndices(program.getResults(), program.getCounts());
    else if (op->getNumResults() == 1 && follows(op->getResult(0)))
      learn(op->getResult(0),
            infer(op, llvm::map_to_vector<4>(op->getOperands(),
                                             [&](Value operand) { return of(operand); })));
    for (Region &region : op->getRegions())
      for (Block &block : region)
        visit(block);
  }

  bool follows(Value value) const {
    return isWiderThanBool(value.getType()) || (followsReals && isWideReal(value.getType()));
  }

  Bounds of(Value value) const { return boundsIn(known, value); }

  /// Makes the bounds of `value` hold `more` too, and gives them.
  Bounds &include(Value value, Bounds more) {
    Bounds &bounds = known.try_emplace(value, more).first->second;
    return bounds = either(bounds, more);
  }

  void learn(Value value, Bounds bounds) { include(value, both(bounds, checked.lookup(value))); }

  void learnIndices(ValueRange indices, ValueRange counts) {
    for (auto [index, count] : llvm::zip(indices, counts))
      learn(index, {0, std::clamp<int64_t>(of(count).high, 1, INT32_MAX) - 1});
  }

  /// Passes values into a region or out of one, and says whether any bounds grew. A bound that
  /// keeps moving as a loop goes round is given up, but an upper one first tries the end of 32
  /// bits.
  bool flow(ValueRange sources, ValueRange targets) {
    bool grew = false;
    for (auto [source, target] : llvm::zip(sources, targets)) {
      if (!follows(target))
        continue;
      const Bounds given = of(source), before = known.lookup_or(target, given);
      Bounds &now = include(target, given);
      if (now == before)
        continue;
      grew = true;
      if (isa<BlockArgument>(target) && !hasGrown.insert(target).second) {
        const Bounds widest = anyOf(target.getType());
        now.low = now.low < before.low ? widest.low : now.low;
        if (now.high > before.high)
          now.high = std::min(now.high <= INT32_MAX ? INT32_MAX : INT64_MAX, widest.high);
      }
    }
    return grew;
  }

  DenseMap<Value, Bounds> &known;
  const DenseMap<Value, Bounds> checked;
  /// The bounds of floats matter only where they become those of an integer.
  const bool followsReals;
  DenseSet<Value> hasGrown;
};

} // namespace

bool isSum(Operation *op) {
  auto reduce = dyn_cast<tile::ReduceOp>(op);
  return reduce ? reduce.getCombiner() == tile::Combiner::Add : isa<tile::ScanOp>(op);
}

Integers::Integers(tile::KernelOp kernel) {
  Inference(kernel, known).visit(*kernel.getBody());
  // What says nothing goes, so that it cannot pass to a value of another type (see the header).
  for (auto entry = known.begin(); entry != known.end(); ++entry)
    if (const Type type = entry->first.getType();
        !isWiderThanBool(type) || entry->second == anyOf(type))
      known.erase(entry);
}

Bounds Integers::operator[](Value value) const { return boundsIn(known, value); }

Bounds Integers::operator[](const Linear &form) const {
  Bounds sum{
      form.constant, form.constant,
      int64_t{1} << std::countr_zero(static_cast<uint64_t>(form.constant | Bounds::moderate))};
  for (auto [scalar, factor] : form.terms) {
    const Type type = IntegerType::get(scalar.getContext(), 64);
    sum = binary(Opcode::Add, type, sum,
                 binary(Opcode::Mul, type, (*this)[scalar], exactly(type, factor)));
  }
  return sum;
}

} // namespace kiln::passes
