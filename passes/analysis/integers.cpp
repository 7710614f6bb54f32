#include "passes/analysis/integers.h"

#include "dialect/tile/scalar.h"
#include "passes/analysis/linear.h"
#include "passes/support/hardware.h"
#include "runtime/base/variant.h"

#include <mlir/Analysis/DataFlow/SparseAnalysis.h>
#include <mlir/Analysis/DataFlow/Utils.h>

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
    return b.low >= 0 ? Bounds{0, std::max<int64_t>(b.high - 1, 0), common} : anyOf(type);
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

/// No bounds means that nothing has been seen to reach the value yet.
struct Known {
  std::optional<Bounds> bounds;

  static Known join(const Known &a, const Known &b) {
    return !a.bounds ? b : !b.bounds ? a : Known{either(*a.bounds, *b.bounds)};
  }
  bool operator==(const Known &) const = default;
  void print(raw_ostream &out) const {
    if (bounds)
      out << bounds->low << ".." << bounds->high << " by " << bounds->alignment;
  }
};

class BoundsLattice : public dataflow::Lattice<Known> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(BoundsLattice)
  using Lattice::join;
  using Lattice::Lattice;

  /// Control flow joins here. A bound that keeps moving as a loop goes round is given up, but an
  /// upper one first tries the end of 32 bits.
  ChangeResult join(const AbstractSparseLattice &other) override {
    constexpr int patience = 2;
    const std::optional<Bounds> before = getValue().bounds;
    const ChangeResult change = Lattice::join(other);
    if (change == ChangeResult::Change && isa<BlockArgument>(getAnchor()) && ++changes > patience) {
      const Bounds widest = anyOf(getAnchor().getType());
      Bounds &now = *getValue().bounds;
      now.low = now.low < before->low ? widest.low : now.low;
      if (now.high > before->high)
        now.high = std::min(now.high <= INT32_MAX ? INT32_MAX : INT64_MAX, widest.high);
    }
    return change;
  }

private:
  int changes = 0;
};

class BoundsAnalysis : public dataflow::SparseForwardDataFlowAnalysis<BoundsLattice> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(BoundsAnalysis)

  BoundsAnalysis(DataFlowSolver &solver, tile::KernelOp kernel)
      : SparseForwardDataFlowAnalysis(solver) {
    for (auto tensor : kernel.getOps<tile::TensorOp>()) {
      const tile::FactsAttr facts = tile::factsOf(tensor);
      for (auto [axis, extent] : llvm::enumerate(tensor.getExtents())) {
        const bool whole = facts.getWholeVectors() && static_cast<int>(axis) == facts.getUnitAxis();
        checked[extent] =
            both(checked[extent],
                 {facts.getAligned() ? 1 : 0, facts.getSmall() ? smallExtent : INT64_MAX,
                  whole ? vectorBytes / bytesOf(tile::dtypeOf(tensor.getType())) : 1});
        // As in `offsets: i32[B + 1]`.
        if (auto sum = extent.getDefiningOp<arith::AddIOp>())
          if (const int64_t more = constantInteger(sum.getRhs()).value_or(0); more > 0) {
            const Bounds own = checked[extent];
            checked[sum.getLhs()] =
                both(checked[sum.getLhs()], {own.low - more, own.high - more, 1});
          }
      }
    }
  }

private:
  LogicalResult visitOperation(Operation *op, ArrayRef<const BoundsLattice *> operands,
                               ArrayRef<BoundsLattice *> results) override {
    if (results.empty() ||
        !(isWiderThanBool(op->getResult(0).getType()) || isWideReal(op->getResult(0).getType()))) {
      setAllToEntryStates(results);
      return success();
    }
    SmallVector<Bounds> given;
    for (const BoundsLattice *operand : operands) {
      if (!operand->getValue().bounds)
        return success();
      given.push_back(*operand->getValue().bounds);
    }
    if (isa<sched::ProgramOp>(op))
      for (auto [index, count] : llvm::zip(results, llvm::drop_begin(given)))
        learn(index, indexBelow(count));
    else if (results.size() == 1)
      learn(results[0], infer(op, given));
    else
      setAllToEntryStates(results);
    return success();
  }

  void visitNonControlFlowArguments(Operation *op, const RegionSuccessor &successor,
                                    ArrayRef<BoundsLattice *> arguments, unsigned first) override {
    auto loop = dyn_cast<scf::ForOp>(op);
    if (loop && successor.getSuccessor()) {
      const auto start = boundsAt(loop.getBody(), loop.getLowerBound()),
                 stop = boundsAt(loop.getBody(), loop.getUpperBound()),
                 step = boundsAt(loop.getBody(), loop.getStep());
      if (start && stop && step)
        learn(arguments[0], {start->low, stop->high > start->low ? stop->high - 1 : start->low,
                             std::min(start->alignment, step->alignment)});
    } else if (auto grid = dyn_cast<tile::GridOp>(op)) {
      for (auto [index, count] : llvm::zip(arguments, grid.getCounts()))
        if (const std::optional<Bounds> bounds = boundsAt(grid.getBody(), count))
          learn(index, indexBelow(*bounds));
    } else {
      SparseForwardDataFlowAnalysis::visitNonControlFlowArguments(op, successor, arguments, first);
    }
  }

  void setToEntryState(BoundsLattice *lattice) override {
    learn(lattice, anyOf(lattice->getAnchor().getType()));
  }

  static Bounds indexBelow(Bounds count) {
    return {0, std::clamp<int64_t>(count.high, 1, INT32_MAX) - 1};
  }

  /// The block is visited again whenever these change.
  std::optional<Bounds> boundsAt(Block *block, Value value) {
    return getLatticeElementFor(getProgramPointBefore(block), value)->getValue().bounds;
  }

  void learn(BoundsLattice *lattice, Bounds bounds) {
    propagateIfChanged(lattice,
                       lattice->join(Known{both(bounds, checked.lookup(lattice->getAnchor()))}));
  }

  /// What the launch checks about the extents of tensors.
  DenseMap<Value, Bounds> checked;
};

} // namespace

bool isSum(Operation *op) {
  auto reduce = dyn_cast<tile::ReduceOp>(op);
  return reduce ? reduce.getCombiner() == tile::Combiner::Add : isa<tile::ScanOp>(op);
}

Integers::Integers(tile::KernelOp kernel) {
  DataFlowSolver solver;
  dataflow::loadBaselineAnalyses(solver);
  solver.load<BoundsAnalysis>(kernel);
  // No visit fails.
  std::ignore = solver.initializeAndRun(kernel);
  auto keep = [&](Value value) {
    if (const auto *lattice = solver.lookupState<BoundsLattice>(value);
        lattice && lattice->getValue().bounds && isWiderThanBool(value.getType()))
      known[value] = *lattice->getValue().bounds;
  };
  kernel.walk([&](Block *block) {
    llvm::for_each(block->getArguments(), keep);
    for (Operation &op : *block)
      llvm::for_each(op.getResults(), keep);
  });
}

Bounds Integers::operator[](Value value) const {
  auto found = known.find(value);
  return found == known.end() ? anyOf(value.getType()) : found->second;
}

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
