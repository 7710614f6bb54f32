#include "passes/analysis/linear.h"

#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace kiln::passes {
namespace {

/// Bounds the work on one value. Scalars beyond it count as terms.
constexpr int maxOps = 64;

/// `a + b * c`, wrapping.
int64_t addProduct(int64_t a, int64_t b, int64_t c) {
  return static_cast<int64_t>(a + static_cast<uint64_t>(b) * c);
}

struct Budget {
  int ops = maxOps;
  bool coversScalars = true;
};

std::optional<Linear> formOf(Value value, Budget &budget);

std::optional<Linear> multipleOf(Value value, int64_t factor, Budget &budget) {
  const std::optional<Linear> form = formOf(value, budget);
  return form ? std::optional(Linear().plus(*form, factor)) : std::nullopt;
}

std::optional<Linear> formOfResult(Operation *op, Budget &budget) {
  const ArrayRef<int64_t> shape = tile::shapeOf(op->getResult(0));
  if (isa<tile::IotaOp>(op))
    return Linear{.slopes = {1}};
  if (isa<arith::AddIOp, arith::SubIOp>(op)) {
    const auto left = formOf(op->getOperand(0), budget), right = formOf(op->getOperand(1), budget);
    return left && right ? std::optional(left->plus(*right, isa<arith::AddIOp>(op) ? 1 : -1))
                         : std::nullopt;
  }
  if (isa<arith::MulIOp>(op))
    for (const unsigned side : {1, 0})
      if (const std::optional<int64_t> factor = constantInteger(op->getOperand(side)))
        return multipleOf(op->getOperand(1 - side), *factor, budget);
  if (auto shift = dyn_cast<tile::ShlOp>(op))
    if (const int64_t bits = constantInteger(shift.getRhs()).value_or(-1); bits >= 0 && bits < 63)
      return multipleOf(shift.getLhs(), int64_t{1} << bits, budget);
  if (!isa<tile::BroadcastOp, tile::PermuteOp>(op))
    return std::nullopt;

  std::optional<Linear> form = formOf(op->getOperand(0), budget);
  if (!form)
    return std::nullopt;
  const auto source = std::exchange(form->slopes, SmallVector<int64_t, 2>(shape.size()));
  for (const size_t axis : llvm::seq(source.size())) {
    if (auto permute = dyn_cast<tile::PermuteOp>(op))
      form->slopes[axis] = source[permute.getOrder()[axis]];
    else if (tile::shapeOf(op->getOperand(0))[axis] > 1)
      form->slopes[cast<tile::BroadcastOp>(op).getAxes()[axis]] = source[axis];
  }
  return form;
}

std::optional<Linear> formOf(Value value, Budget &budget) {
  const size_t rank = tile::shapeOf(value).size();
  if (const std::optional<int64_t> constant = constantInteger(value))
    return Linear{.constant = *constant, .slopes = SmallVector<int64_t, 2>(rank)};
  if (Operation *op = value.getDefiningOp();
      op && op->getNumResults() == 1 && (rank > 0 || budget.coversScalars) && budget.ops-- > 0)
    if (std::optional<Linear> form = formOfResult(op, budget))
      return form;
  return rank == 0 ? std::optional(Linear{.terms = {{value, 1}}}) : std::nullopt;
}

/// The constant that a scalar is, or that every element of a tile is; or null.
Attribute literalOf(Value value) {
  const Value scalar = repeatedBy(value);
  auto constant = (scalar ? scalar : value).getDefiningOp<arith::ConstantOp>();
  const Attribute literal = constant ? constant.getValue() : Attribute();
  auto splat = dyn_cast_if_present<DenseElementsAttr>(literal);
  return splat && splat.isSplat() ? splat.getSplatValue<Attribute>() : literal;
}

} // namespace

std::optional<Linear> Linear::of(Value value) {
  Budget budget;
  return formOf(value, budget);
}

std::optional<Linear> Linear::overScalars(Value value) {
  Budget budget{.coversScalars = false};
  return formOf(value, budget);
}

int64_t Linear::factorOf(Value scalar) const {
  const auto *found = llvm::find_if(terms, [&](const Term &term) { return term.first == scalar; });
  return found == terms.end() ? 0 : found->second;
}

bool Linear::isUniform() const { return llvm::count(slopes, 0) == std::ssize(slopes); }

std::optional<int64_t> Linear::asConstant() const {
  return terms.empty() && isUniform() ? std::optional(constant) : std::nullopt;
}

std::optional<int64_t> Linear::onlyAxis() const {
  if (llvm::count(slopes, 0) + 1 != std::ssize(slopes))
    return std::nullopt;
  return llvm::find_if(slopes, [](int64_t slope) { return slope != 0; }) - slopes.begin();
}

Linear Linear::plus(const Linear &other, int64_t factor) const {
  Linear sum = *this;
  sum.constant = addProduct(constant, other.constant, factor);
  sum.slopes.resize(std::max(slopes.size(), other.slopes.size()));
  for (auto [slope, added] : llvm::zip(sum.slopes, other.slopes))
    slope = addProduct(slope, added, factor);
  for (const Term &term : other.terms)
    if (factorOf(term.first) == 0)
      sum.terms.emplace_back(term.first, 0);
  for (Term &term : sum.terms)
    term.second = addProduct(term.second, other.factorOf(term.first), factor);
  llvm::erase_if(sum.terms, [](const Term &term) { return term.second == 0; });
  return sum;
}

Linear Linear::substitute(Value scalar, const Linear &form) const {
  return plus(form.plus({.terms = {{scalar, 1}}}, -1), factorOf(scalar));
}

Value Linear::first(Writer &writer, Type type) const {
  Value sum;
  auto add = [&](Value term) { sum = sum ? writer.make<arith::AddIOp>(sum, term) : term; };
  for (auto [scalar, factor] : terms)
    add(factor == 1 ? scalar : writer.make<arith::MulIOp>(scalar, writer.constant(type, factor)));
  if (constant != 0 || !sum)
    add(writer.constant(type, constant));
  return sum;
}

std::optional<int64_t> constantDifference(Value a, Value b) {
  const auto left = Linear::of(a), right = Linear::of(b);
  return left && right ? left->plus(*right, -1).asConstant() : std::nullopt;
}

std::optional<Linear> patternComparedBy(Operation *op) {
  auto compare = dyn_cast<arith::CmpIOp>(op);
  if (!compare || compare.getPredicate() != arith::CmpIPredicate::slt ||
      tile::shapeOf(compare).size() < 2 || !repeatedBy(compare.getRhs()))
    return std::nullopt;
  std::optional<Linear> form = Linear::of(compare.getLhs());
  return form && form->terms.empty() ? form : std::nullopt;
}

Value repeatedBy(Value tile) {
  auto broadcast = tile.getDefiningOp<tile::BroadcastOp>();
  return broadcast && broadcast.getAxes().empty() ? broadcast.getSource() : Value();
}

bool isSameAlong(Value tile, int64_t axis, int depth) {
  Operation *op = tile.getDefiningOp();
  if (auto broadcast = dyn_cast_if_present<tile::BroadcastOp>(op))
    return llvm::all_of(
        llvm::zip(broadcast.getAxes(), tile::shapeOf(broadcast.getSource())),
        [&](auto pair) { return std::get<0>(pair) != axis || std::get<1>(pair) == 1; });
  if (tile::shapeOf(tile).empty() || isa_and_present<arith::ConstantOp>(op))
    return true;
  return depth > 0 && op && op->hasTrait<OpTrait::Elementwise>() &&
         llvm::all_of(op->getOperands(),
                      [&](Value part) { return isSameAlong(part, axis, depth - 1); });
}

bool isRepeated(Value tile) {
  const ArrayRef<int64_t> shape = tile::shapeOf(tile);
  return llvm::any_of(llvm::seq(std::ssize(shape)),
                      [&](int64_t axis) { return shape[axis] > 1 && isSameAlong(tile, axis); });
}

std::optional<int64_t> constantInteger(Value value) {
  auto integer = dyn_cast_if_present<IntegerAttr>(literalOf(value));
  return integer ? std::optional(integer.getValue().getSExtValue()) : std::nullopt;
}

std::optional<double> constantReal(Value value) {
  auto real = dyn_cast_if_present<FloatAttr>(literalOf(value));
  return real ? std::optional(real.getValueAsDouble()) : std::nullopt;
}

bool isZeros(Value value) {
  const std::optional<double> real = constantReal(value);
  return real ? *real == 0 && !std::signbit(*real) : constantInteger(value) == 0;
}

} // namespace kiln::passes
