// Applies the licences that docs/numbers.md gives, so that arithmetic costs the same however it is
// spelt, and withdraws the one licence that a softmax cannot bear.
//
//   x / 8                           ->     x * 0.125
//   x / c, x / row[:, None]         ->     x * (1 / c)                  if the result is tolerant
//   exp(x), sqrt(x), 1 / (1 + e)    ->     the special-function unit    if the result is tolerant
//   s = where(m, x * c, -inf)              t = where(m, x, -inf)
//   exp(s - max(s))                 ->     sched.exp t, max(t) * c, log2(e), c
//
// A product that fuses with the subtraction in `exp(x * c - top)` is not rounded as it was in
// `top`, so the greatest element differs from itself by up to half an ulp of `top`. For large
// values the exponential of that overflows. `sched.exp` fuses only where `top` is small, and any
// other product that is subtracted on the way to an exponential is rounded first.
#include "passes/analysis/linear.h"
#include "passes/analysis/tolerance.h"
#include "passes/support/pass.h"

#include <mlir/Dialect/Math/IR/Math.h>

#include <numbers>

using namespace mlir;

namespace kiln::passes {
namespace {

bool isSingleTile(Value value) {
  return !tile::shapeOf(value).empty() && getElementTypeOrSelf(value).isF32();
}

/// Whether a tile repeats a smaller one, so that work on it is done once for many elements.
bool isRepeated(Value tile) {
  const ArrayRef<int64_t> shape = tile::shapeOf(tile);
  return llvm::any_of(llvm::seq(std::ssize(shape)),
                      [&](int64_t axis) { return shape[axis] > 1 && isSameAlong(tile, axis); });
}

Value times(Writer &writer, Value a, Value b) { return writer.make<arith::MulFOp>(a, b); }
Value times(Writer &writer, Value a, double b) {
  return times(writer, a, writer.real(a.getType(), b));
}

/// For a number whose reciprocal is normal, zero or infinite.
Value roughInverse(Writer &writer, Value number) {
  return writer.make<arith::DivFOp>(writer.real(number.getType(), 1), number,
                                    arith::FastMathFlags::afn);
}

/// The product that a quotient may become, or null.
Value asProduct(arith::DivFOp quotient, bool tolerant) {
  Writer writer(quotient);
  const Type type = quotient.getType();
  const Value x = quotient.getLhs(), y = quotient.getRhs(), one = writer.real(type, 1);
  if (const std::optional<double> divisor = constantReal(y)) {
    int exponent = 0;
    const bool exact = std::abs(std::frexp(*divisor, &exponent)) == 0.5;
    return (exact || tolerant) && std::isnormal(static_cast<float>(1 / *divisor))
               ? times(writer, x, 1 / *divisor)
               : Value();
  }
  if (tolerant && isAtLeastOne(y)) {
    // The unit flushes the reciprocals of the two greatest binades, so it is given a quarter.
    return times(writer, x, times(writer, roughInverse(writer, times(writer, y, 0.25)), 0.25));
  }
  if (!tolerant || !isRepeated(y))
    return {};
  // Both sides are scaled, where that is needed for the reciprocal to be a normal number.
  const Value size = writer.make<math::AbsFOp>(y);
  auto where = [&](arith::CmpFPredicate test, double limit, double scale, Value otherwise) {
    return writer.select(writer.make<arith::CmpFOp>(test, size, writer.real(type, limit)),
                         writer.real(type, scale), otherwise);
  };
  const Value scale = where(arith::CmpFPredicate::OGT, 0x1p126, 0.25,
                            where(arith::CmpFPredicate::OLT, 0x1p-126, 0x1p24, one));
  return times(writer, times(writer, x, scale), roughInverse(writer, times(writer, y, scale)));
}

/// A tile as the product of another and of a factor that is repeated.
struct Scaled {
  Value tile, factor;
};

std::optional<Scaled> asScaled(Value value) {
  if (auto product = value.getDefiningOp<arith::MulFOp>())
    for (const unsigned side : {1, 0})
      if (isRepeated(product->getOperand(side)))
        return Scaled{product->getOperand(1 - side), product->getOperand(side)};
  return std::nullopt;
}

/// The same, for a positive constant, which passes unchanged through masks that put infinities.
std::optional<Scaled> asPositivelyScaled(Value value, Writer &writer) {
  if (auto select = value.getDefiningOp<arith::SelectOp>();
      select && select.getTrueValue().hasOneUse() &&
      std::isinf(constantReal(select.getFalseValue()).value_or(0))) {
    std::optional<Scaled> inner = asPositivelyScaled(select.getTrueValue(), writer);
    if (inner)
      inner->tile = writer.select(select.getCondition(), inner->tile, select.getFalseValue());
    return inner;
  }
  const std::optional<Scaled> scaled = asScaled(value);
  const double factor = scaled ? constantReal(scaled->factor).value_or(0) : 0;
  return factor > 0 && std::isfinite(factor) ? scaled : std::nullopt;
}

/// Takes the factor off scores, if nothing but `user` needs the scaled tile. Rounding keeps order,
/// so their extremes can be scaled instead, and come out the same to the bit.
std::optional<Scaled> unscaled(Value scores, Operation *user) {
  if (scores.hasOneUse())
    if (const std::optional<Scaled> scaled = asScaled(scores))
      return scaled;
  SmallVector<tile::ReduceOp> extremes;
  for (Operation *other : scores.getUsers()) {
    if (auto reduce = dyn_cast<tile::ReduceOp>(other);
        reduce && reduce.getCombiner() != tile::Combiner::Add)
      extremes.push_back(reduce);
    else if (other != user)
      return std::nullopt;
  }
  if (!scores.getDefiningOp())
    return std::nullopt;
  Writer writer(scores.getDefiningOp());
  const std::optional<Scaled> scaled = asPositivelyScaled(scores, writer);
  for (tile::ReduceOp extreme : scaled ? ArrayRef(extremes) : ArrayRef<tile::ReduceOp>()) {
    extreme.getSourceMutable().assign(scaled->tile);
    writer.setInsertionPointAfter(extreme);
    const Value product = times(writer, extreme, *constantReal(scaled->factor));
    sched::setRounded(product.getDefiningOp());
    extreme.getResult().replaceAllUsesExcept(product, product.getDefiningOp());
  }
  return scaled;
}

/// Rounds the products in the last sum or difference that leads to an exponent.
void roundProducts(Value exponent, int depth = 4) {
  Operation *op = exponent.getDefiningOp();
  if (depth == 0 || !op || !op->hasTrait<OpTrait::Elementwise>())
    return;
  if (!isa<arith::AddFOp, arith::SubFOp>(op) ||
      llvm::any_of(op->getOperands(), [](Value term) { return constantReal(term).has_value(); })) {
    for (const Value operand : op->getOperands())
      roundProducts(operand, depth - 1);
    return;
  }
  for (Value term : op->getOperands()) {
    while (isa_and_present<arith::NegFOp, tile::BroadcastOp>(term.getDefiningOp()))
      term = term.getDefiningOp()->getOperand(0);
    if (auto product = term.getDefiningOp<arith::MulFOp>())
      sched::setRounded(product);
  }
}

/// The `sched.exp` that an exponential of a shifted tile becomes, or null.
Value asShifted(Operation *op, bool tolerant) {
  Writer writer(op);
  Value exponent = op->getOperand(0);
  const Value one = writer.real(exponent.getType(), 1);
  Value factor = isa<math::ExpOp>(op) ? writer.real(one.getType(), std::numbers::log2e) : one;
  if (const auto scaled = asScaled(exponent);
      scaled && (tolerant || isa<tile::Exp2Op>(op)) && exponent.hasOneUse())
    std::tie(exponent, factor) = std::pair(scaled->tile, times(writer, scaled->factor, factor));
  Operation *shift = exponent.getDefiningOp();
  if ((isa<math::ExpOp>(op) && !tolerant) ||
      !isa_and_present<arith::SubFOp, arith::AddFOp>(shift) || !shift->hasOneUse())
    return {};
  const unsigned side = isa<arith::SubFOp>(shift) || isRepeated(shift->getOperand(1));
  Value scores = shift->getOperand(1 - side);
  Value offset = shift->getOperand(side);
  if (!isRepeated(offset) || isRepeated(scores))
    return {};
  SmallVector<Value> scales;
  for (Operation *user = shift; const std::optional<Scaled> scaled = unscaled(scores, user);) {
    scales.insert(scales.begin(), scaled->factor);
    user = scores.getDefiningOp();
    scores = scaled->tile;
  }
  // Beside the rounding of a product, that of moving the factor inwards is no new kind of error.
  if (scales.empty() && (factor == one || !tolerant))
    return {};
  if (isa<arith::AddFOp>(shift))
    offset = writer.make<arith::NegFOp>(offset);
  return writer.make<sched::ExpOp>(scores.getType(), scores, offset, factor, scales);
}

/// The unit flushes subnormal results, but not their square roots.
Value asSquare(math::ExpOp op) {
  Writer writer(op);
  const Value root =
      writer.make<tile::Exp2Op>(times(writer, op.getOperand(), std::numbers::log2e / 2));
  return times(writer, root, root);
}

/// A function of 16-bit floats is one of `f32`, rounded.
void widen(Operation *op) {
  const Type narrow = op->getResult(0).getType();
  if (getElementTypeOrSelf(narrow).getIntOrFloatBitWidth() != 16)
    return;
  Writer writer(op);
  const Type wide = withElement(narrow, writer.getF32Type());
  op->setOperand(0, writer.make<tile::CastOp>(wide, op->getOperand(0)));
  op->getResult(0).setType(wide);
  writer.setInsertionPointAfter(op);
  auto rounded = writer.make<tile::CastOp>(narrow, op->getResult(0));
  op->getResult(0).replaceAllUsesExcept(rounded, rounded);
}

/// Whether an op takes the extremes of a tile, perhaps once that is masked or rearranged.
bool takesExtremes(Operation *op, int depth = 3) {
  if (auto reduce = dyn_cast<tile::ReduceOp>(op))
    return reduce.getCombiner() != tile::Combiner::Add;
  return depth > 0 && isa<arith::SelectOp, tile::PermuteOp, tile::ReshapeOp>(op) &&
         llvm::any_of(op->getUsers(),
                      [&](Operation *user) { return takesExtremes(user, depth - 1); });
}

/// Scores differ from their own maximum by exactly zero, however that difference reaches a power.
void roundScores(KernelOp kernel) {
  const SmallVector<Operation *> ops = collect<Operation *>(kernel);
  if (llvm::none_of(ops, llvm::IsaPred<math::ExpOp, tile::Exp2Op, sched::ExpOp, math::PowFOp>))
    return;
  for (Operation *op : ops) {
    if (isa<math::PowFOp>(op))
      roundProducts(op->getOperand(1));
    if (isa<arith::MulFOp>(op) &&
        llvm::any_of(op->getUsers(), [](Operation *user) { return takesExtremes(user); }))
      sched::setRounded(op);
  }
}

/// `tanh.approx` has 11 good bits, which is enough only if `bf16` comes next.
bool goesStraightToBf16(Operation *op) {
  return llvm::all_of(op->getUsers(), [](Operation *user) {
    return isa<tile::CastOp>(user) && getElementTypeOrSelf(user->getResult(0)).isBF16();
  });
}

void relaxFunction(Operation *op, bool tolerant) {
  Value result = op->getResult(0);
  if (isa<math::SqrtOp, math::TanhOp>(op)) {
    if (tolerant && (isa<math::SqrtOp>(op) || goesStraightToBf16(op)))
      op->setAttr("fastmath",
                  arith::FastMathFlagsAttr::get(op->getContext(), arith::FastMathFlags::afn));
    return;
  }
  roundProducts(op->getOperand(0));
  if (const Value shifted = isSingleTile(result) ? asShifted(op, tolerant) : Value())
    result.replaceAllUsesWith(shifted);
  else if (auto natural = dyn_cast<math::ExpOp>(op); natural && tolerant)
    result.replaceAllUsesWith(asSquare(natural));
}

} // namespace

#define GEN_PASS_DEF_RELAXARITHMETIC
#include "passes/passes.h.inc"

struct RelaxArithmetic : impl::RelaxArithmeticBase<RelaxArithmetic> {
  LogicalResult run(KernelOp kernel) override {
    SmallVector<Operation *> ops = collect<Operation *>(kernel);
    llvm::erase_if(ops, [](Operation *op) {
      return !isa<arith::DivFOp, math::ExpOp, tile::Exp2Op, math::PowFOp, math::SqrtOp,
                  math::TanhOp>(op) ||
             !op->getParentOfType<tile::GridOp>();
    });
    if (ops.empty())
      return success();
    for (Operation *op : ops)
      if (isa<math::ExpOp, math::TanhOp>(op) && !tile::shapeOf(op->getResult(0)).empty())
        widen(op);
    const Tolerances tolerances(kernel);
    // Quotients go first, since the products that they become may fold into exponentials.
    for (Operation *&op : ops)
      if (auto quotient = dyn_cast<arith::DivFOp>(op); quotient && isSingleTile(quotient))
        if (const Value product = asProduct(quotient, tolerances.allowsQuotient(quotient)))
          replace(std::exchange(op, nullptr), product);
    for (Operation *op : ops)
      if (op && !isa<arith::DivFOp, math::PowFOp>(op))
        relaxFunction(op, isSingleTile(op->getResult(0)) &&
                              tolerances.allowsFunction(op->getResult(0)));
    cleanUp(kernel);
    roundScores(kernel);
    return success();
  }
};

} // namespace kiln::passes
