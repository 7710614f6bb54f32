#include "passes/normalize/exponentials.h"

#include "passes/analysis/linear.h"

#include <mlir/Dialect/Math/IR/Math.h>

#include <cfloat>
#include <numbers>

using namespace mlir;

namespace kiln::passes {
namespace {

/// A product that fuses with nothing.
Value times(Writer &writer, Value a, Value b) {
  auto product = writer.make<arith::MulFOp>(a, b);
  sched::setMark(product, sched::Mark::Rounded);
  return product;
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
    const Value product =
        times(writer, extreme, writer.real(extreme.getType(), *constantReal(scaled->factor)));
    extreme.getResult().replaceAllUsesExcept(product, product.getDefiningOp());
  }
  return scaled;
}

/// Whether an offset is a maximum, perhaps scaled, raised to an earlier one, kept finite or moved
/// by a small constant, as for weights that use the whole range of an 8-bit type.
bool isMadeFrom(Value offset, Value maximum, int depth = 10) {
  constexpr double smallMove = 16;
  Operation *op = offset.getDefiningOp();
  const bool follows =
      isa_and_present<arith::AddFOp, arith::SubFOp>(op)
          ? std::abs(constantReal(op->getOperand(1)).value_or(INFINITY)) <= smallMove
          : isa_and_present<tile::BroadcastOp, arith::MulFOp, arith::NegFOp, arith::MaximumFOp,
                            arith::SelectOp>(op);
  return offset == maximum ||
         (depth > 0 && follows && llvm::any_of(op->getOperands(), [&](Value part) {
            return isMadeFrom(part, maximum, depth - 1);
          }));
}

/// The maximum of each row of scores, repeated along it, if the program has computed that before
/// `user` and shifts the row by it. Only then do the scores far below it not matter. May be null.
Value rowMaxima(Value scores, Value offset, Operation *user, Writer &writer) {
  // On fewer elements, the work for each row costs more than fusing saves.
  constexpr int64_t leastElements = 1024;
  const ArrayRef<int64_t> shape = tile::shapeOf(scores);
  if (ShapedType::getNumElements(shape) < leastElements)
    return {};
  for (Operation *other : scores.getUsers()) {
    auto reduce = dyn_cast<tile::ReduceOp>(other);
    if (!reduce || reduce.getCombiner() != tile::Combiner::Max ||
        other->getBlock() != user->getBlock() || !other->isBeforeInBlock(user) ||
        !isSameAlong(offset, reduce.getAxisAttr().getInt()) || !isMadeFrom(offset, reduce))
      continue;
    SmallVector<int64_t> kept = llvm::to_vector(llvm::seq(std::ssize(shape)));
    kept.erase(kept.begin() + reduce.getAxisAttr().getInt());
    return writer.broadcast(reduce, shape, kept);
  }
  return {};
}

/// Two to the power of `(scores * scales... - offset) * factor`.
struct Power {
  Value scores, offset, factor;
  ArrayRef<Value> scales;
};

/// With `saturates`, the greatest element does not come out above its value as written, since an
/// 8-bit weight may have no room above that.
Value fuseBesideMaxima(const Power &power, Value greatest, bool saturates, Writer &writer) {
  // From here on, neighbouring floats are 2 or more apart. Below it, fusing moves a whole row's
  // exponents by about 1 at most, which its sum takes out again.
  constexpr double huge = 0x1p24;
  const Type type = greatest.getType(), bits = withElement(type, writer.getI32Type());
  Value slope = power.factor, top = greatest;
  for (const Value scale : power.scales) {
    slope = times(writer, slope, scale);
    top = times(writer, top, scale);
  }
  // The greatest element keeps the exponent that it has as written.
  Value exactSlope = writer.make<arith::BitcastOp>(
      type, writer.make<arith::AndIOp>(
                writer.make<arith::AddIOp>(writer.bits(slope, 32), writer.constant(bits, 1 << 22)),
                writer.constant(bits, ~0U << 23)));
  // A slope above 1 could take a vast score to infinity, and 1 keeps such scores far enough apart.
  const Value isVast = writer.make<arith::CmpFOp>(
      arith::CmpFPredicate::OGE, writer.make<math::AbsFOp>(greatest), writer.real(type, 0x1p64));
  exactSlope = writer.select(
      isVast, writer.make<arith::MinimumFOp>(exactSlope, writer.real(type, 1)), exactSlope);
  const Value exponent = times(writer, writer.make<arith::SubFOp>(top, power.offset), power.factor);
  const Value exactShift =
      writer.make<math::FmaOp>(writer.make<arith::NegFOp>(greatest), exactSlope, exponent);
  // The shift is NaN for a row that is wholly masked, and such a row does not count as huge.
  const Value isHuge = writer.make<arith::CmpFOp>(
      arith::CmpFPredicate::OGE, writer.make<math::AbsFOp>(exactShift), writer.real(type, huge));
  Value shift = writer.make<arith::NegFOp>(times(writer, power.offset, power.factor));
  // The scores of such a row have to stay -inf, even where the factor takes the offset to infinity.
  if (constantReal(power.factor) != 1)
    shift = writer.make<arith::MinimumFOp>(shift, writer.real(type, FLT_MAX));
  if (saturates) {
    const Value nearest =
        writer.make<math::FmaOp>(writer.make<arith::NegFOp>(greatest), slope, exponent);
    // A little over half an ulp, so the sum rounds to the next float below.
    const Value below = writer.make<math::FmaOp>(writer.make<math::AbsFOp>(nearest),
                                                 writer.real(type, -0x1.000002p-24), nearest);
    // For a row that is wholly masked, that is NaN, and the shift stays.
    shift = writer.select(writer.make<arith::CmpFOp>(arith::CmpFPredicate::OLT, below, shift),
                          below, shift);
  }
  return writer.make<tile::Exp2Op>(
      writer.make<math::FmaOp>(power.scores, writer.select(isHuge, exactSlope, slope),
                               writer.select(isHuge, exactShift, shift)));
}

} // namespace

void roundProducts(Value exponent, int depth) {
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
      sched::setMark(product, sched::Mark::Rounded);
  }
}

Value fuseShifted(Operation *op, const Tolerances &tolerances) {
  const bool tolerant = tolerances.allowsFunction(op->getResult(0));
  Writer writer(op);
  Value exponent = op->getOperands().back();
  const Value one = writer.real(exponent.getType(), 1);
  Value factor = isa<math::ExpOp>(op) ? writer.real(one.getType(), std::numbers::log2e) : one;
  if (const auto scaled = asScaled(exponent);
      scaled && (tolerant || isa<tile::Exp2Op>(op)) && exponent.hasOneUse())
    std::tie(exponent, factor) = std::pair(scaled->tile, times(writer, scaled->factor, factor));
  Operation *shift = exponent.getDefiningOp();
  if ((!isa<tile::Exp2Op>(op) && !tolerant) ||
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
  if (const Value greatest = tolerant ? rowMaxima(scores, offset, op, writer) : Value())
    return fuseBesideMaxima({scores, offset, factor, scales}, greatest,
                            !tolerances.allowsQuotient(op->getResult(0)), writer);
  return writer.make<sched::ExpOp>(scores.getType(), scores, offset, factor, scales);
}

} // namespace kiln::passes
