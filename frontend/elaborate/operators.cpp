// What Python's operators mean on each kind of object.
#include "frontend/elaborate/arithmetic.h"
#include "frontend/elaborate/elaborator.h"
#include "frontend/elaborate/iteration.h"
#include "frontend/elaborate/reductions.h"
#include "frontend/elaborate/shapes.h"
#include "frontend/parse/limits.h"

#include <llvm/ADT/StringSwitch.h>

namespace kiln::frontend {
namespace {

Opcode opcodeOf(StringRef spelling) {
  return llvm::StringSwitch<Opcode>(spelling)
      .Case("+", Opcode::Add)
      .Case("-", Opcode::Sub)
      .Case("*", Opcode::Mul)
      .Case("/", Opcode::Div)
      .Case("//", Opcode::FloorDiv)
      .Case("%", Opcode::Mod)
      .Case("**", Opcode::Pow)
      .Case("&", Opcode::And)
      .Case("|", Opcode::Or)
      .Case("^", Opcode::Xor)
      .Case("<<", Opcode::Shl)
      .Case(">>", Opcode::Shr)
      .Case("==", Opcode::Eq)
      .Case("!=", Opcode::Ne)
      .Case("<", Opcode::Lt)
      .Case("<=", Opcode::Le)
      .Case(">", Opcode::Gt)
      .Case(">=", Opcode::Ge);
}

Tuple joinTuples(Emitter &e, Opcode op, const Object &a, const Object &b) {
  const ArrayRef<Object> left = (a.is<Tuple>() ? a : b).as<Tuple>()->items();
  std::vector<Object> items;
  if (op == Opcode::Add && a.is<Tuple>() && b.is<Tuple>()) {
    items = left;
    llvm::append_range(items, b.as<Tuple>()->items());
  } else if (op == Opcode::Mul && (constantOf(a) || constantOf(b))) {
    // Going just past the limit on tuples is enough to be refused.
    const int64_t count = toConstant(e, a.is<Tuple>() ? b : a, "the count of a tuple's repeats");
    for (int64_t i = 0; i < count && !left.empty() && std::ssize(items) <= limits::tupleItems; ++i)
      llvm::append_range(items, left);
  } else {
    e.error("a tuple has no arithmetic, but got {} and {}; make it a tile with stack(...)", a, b);
  }
  return e.tuple(std::move(items));
}

/// Python's `==`, on scalars, constants and tuples of them.
Value equal(Emitter &e, const Object &a, const Object &b) {
  e.spend();
  if (isNumeric(a) && isNumeric(b))
    return toCondition(e, apply(e, Opcode::Eq, "==", {a, b}));
  const auto *left = a.as<Tuple>(), *right = b.as<Tuple>();
  if (left && right) {
    Value all = e.constant(left->items().size() == right->items().size() ? 1 : 0, DType::Bool);
    for (auto [x, y] : llvm::zip(left->items(), right->items()))
      all = e.compute({Opcode::And, DType::Bool, DType::Bool}, {all, equal(e, x, y)});
    return all;
  }
  const auto varies = [](const Object &x) {
    return x.is<Tile>() || x.is<Span>() || x.is<Text>() || x.is<Tensor>() || x.is<Range>();
  };
  if ((varies(a) || varies(b)) && !a.is<None>() && !b.is<None>())
    e.error("cannot compare {} with {}", a, b);
  return e.constant(a == b ? 1 : 0, DType::Bool);
}

Value identical(Emitter &e, const Object &a, const Object &b) {
  const auto isSingleton = [](const Object &x) {
    return x.is<DType>() || (x.is<Number>() && x.as<Number>()->type == DType::Bool);
  };
  if (!a.is<None>() && !b.is<None>() && !(isSingleton(a) && isSingleton(b)))
    e.error("'is' tests for None, but got {} and {}; compare values with '=='", a, b);
  return e.constant(a == b ? 1 : 0, DType::Bool);
}

Value contains(Emitter &e, const Object &sequence, const Object &item) {
  const Tuple candidates = unroll(e, sequence);
  Value any = e.constant(0, DType::Bool);
  for (const Object &candidate : candidates.items())
    any = e.compute({Opcode::Or, DType::Bool, DType::Bool}, {any, equal(e, item, candidate)});
  return any;
}

/// A power by repeated squaring.
Object multiplyOut(Emitter &e, const Object &base, Bits exponent) {
  if (exponent == 1)
    return base;
  const Object half = multiplyOut(e, base, exponent / 2);
  const Object square = apply(e, Opcode::Mul, "**", {half, half});
  return exponent % 2 == 0 ? square : apply(e, Opcode::Mul, "**", {square, base});
}

} // namespace

Object Elaborator::unary(StringRef spelling, const Object &x) {
  if (spelling == "~")
    return invert(e, x);
  if (spelling == "-")
    return apply(e, Opcode::Neg, spelling, x);
  return x.is<Number>() ? x : toTile(e, x);
}

Object Elaborator::binary(StringRef spelling, const Object &a, const Object &b,
                          ArrayRef<StringRef> texts) {
  if (spelling == "@")
    return dot(e, a, b, None(), texts);
  const Opcode op = opcodeOf(spelling);
  if (a.is<Tuple>() || b.is<Tuple>())
    return joinTuples(e, op, a, b);
  const auto isOffset = [&](const Object &x) { return isScalar(x) && !isFloat(commonType(e, x)); };
  if (a.is<Span>() && isOffset(b) && (op == Opcode::Add || op == Opcode::Sub))
    return shift(e, *a.as<Span>(), op, castTo(e, b, commonType(e, {a, b})).value);
  if (b.is<Span>() && isOffset(a) && op == Opcode::Add)
    return binary(spelling, b, a, texts);
  if (op == Opcode::Pow)
    return power(a, b);
  return op == Opcode::FloorDiv ? floorDivide(a, b) : apply(e, op, spelling, {a, b});
}

Object Elaborator::compare(StringRef spelling, const Object &a, const Object &b) {
  const bool numeric = isNumeric(a) && isNumeric(b);
  Value holds;
  if (spelling.starts_with("is"))
    holds = identical(e, a, b);
  else if (spelling.ends_with("in"))
    holds = contains(e, b, a);
  else if (!numeric && (spelling == "==" || spelling == "!="))
    holds = equal(e, a, b);
  else
    return apply(e, opcodeOf(spelling), spelling, {a, b});
  return truthOf(spelling.contains("not") || spelling == "!=" ? e.negation(holds) : holds);
}

Object Elaborator::power(const Object &base, const Object &exponent) {
  const DType type = operandType(e, Opcode::Pow, "**", {base, exponent});
  const std::optional<Number> constant = constantOf(exponent);
  const double amount = constant ? toDouble(constant->bits, constant->type) : 0;
  const bool literal = base.is<Number>() && exponent.is<Number>();
  if (literal && (isFloat(type) || amount < 0))
    return apply(e, Opcode::Pow, "**", {base, Number::real(amount)});
  if (isFloat(type))
    return amount == 2 ? multiplyOut(e, convert(e, base, type), 2)
                       : apply(e, Opcode::Pow, "**", {base, exponent});
  if (amount < 0)
    e.error("an integer has no negative powers; cast it with f32(...)");
  if (amount > 0)
    return multiplyOut(e, literal ? base : convert(e, base, type), constant->bits);
  if (literal)
    return Number::integer(1);
  if (base == Object(Number::integer(2)))
    return apply(e, Opcode::Shl, "**", {Number::integer(1), exponent});
  const Tile x = convert(e, base, type), y = convert(e, exponent, type);
  const Shape shape = broadcastShape(e, {x, y});
  return callPrelude("_power", {broadcastTo(e, x, shape, ""), broadcastTo(e, y, shape, "")});
}

Object Elaborator::floorDivide(const Object &a, const Object &b) {
  const DType type = operandType(e, Opcode::FloorDiv, "//", {a, b});
  if (!isFloat(type) || (a.is<Number>() && b.is<Number>()))
    return apply(e, Opcode::FloorDiv, "//", {a, b});
  // The steps round, so like NumPy this takes them in at least `f32`.
  return castTo(e, callPrelude("_floor_divide", {widened(e, a, type), widened(e, b, type)}), type);
}

} // namespace kiln::frontend
