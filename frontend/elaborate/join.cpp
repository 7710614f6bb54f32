#include "frontend/elaborate/join.h"

#include "dialect/tile/scalar.h"
#include "frontend/elaborate/conversions.h"
#include "frontend/padding/paths.h"

namespace kiln::frontend {
namespace {

Object mapLeaves(Emitter &e, const Object &object, llvm::function_ref<Object(const Object &)> map) {
  const auto *tuple = object.as<Tuple>();
  if (!tuple)
    return map(object);
  std::vector<Object> items;
  for (const Object &item : tuple->items())
    items.push_back(mapLeaves(e, item, map));
  return e.tuple(std::move(items));
}

ArrayRef<Number> literalsOf(const Object &scalar) {
  if (const auto *number = scalar.as<Number>())
    return *number;
  const auto &literals = scalar.as<Tile>()->literals;
  return literals ? ArrayRef(*literals) : ArrayRef<Number>();
}

bool isUntyped(const Object &scalar) { return scalar.is<Tile>() && scalar.as<Tile>()->untyped; }
bool isFlexible(const Object &scalar) { return isUntyped(scalar) || !literalsOf(scalar).empty(); }

DType typeOf(const Object &scalar) {
  return scalar.is<Tile>() ? scalar.as<Tile>()->dtype : defaultType(*scalar.as<Number>());
}

/// Whether a scalar can take a type and still be what its literal would have been in that type.
bool canTake(const Object &scalar, DType type) {
  const DType own = typeOf(scalar);
  if (!isFlexible(scalar) || own == DType::Bool || type == DType::Bool)
    return own == type;
  if (isUntyped(scalar))
    return isFloat(type) || !isFloat(own);
  return llvm::all_of(literalsOf(scalar), [&](Number number) {
    const auto cast = [](Bits bits, DType from, DType to) {
      return evaluate({Opcode::Cast, from, to}, bits);
    };
    return fits(number, type) &&
           (scalar.is<Number>() || cast(cast(number.bits, number.type, own), own, type) ==
                                       cast(number.bits, number.type, type));
  });
}

std::optional<Object> commonScalar(Emitter &e, const Object &a, const Object &b) {
  const bool flexible = isFlexible(a) && isFlexible(b);
  const DType type = flexible ? std::max(typeOf(a), typeOf(b)) : typeOf(isFlexible(a) ? b : a);
  if (!canTake(a, type) || !canTake(b, type))
    return std::nullopt;
  Tile form{e.constant(0, type), type};
  form.untyped = flexible && (isUntyped(a) || isUntyped(b));
  constexpr size_t mostLiterals = 256;
  if (flexible && !form.untyped && literalsOf(a).size() + literalsOf(b).size() <= mostLiterals) {
    std::vector<Number> literals = literalsOf(a);
    llvm::append_range(literals, literalsOf(b));
    form.literals = std::make_shared<const std::vector<Number>>(std::move(literals));
  }
  return form;
}

std::optional<Object> commonTuple(Emitter &e, ArrayRef<Object> a, ArrayRef<Object> b) {
  if (a.size() != b.size())
    return std::nullopt;
  std::vector<Object> items;
  for (auto [left, right] : llvm::zip(a, b)) {
    std::optional<Object> item = commonForm(e, left, right);
    if (!item)
      return std::nullopt;
    items.push_back(std::move(*item));
  }
  return e.tuple(std::move(items));
}

} // namespace

std::optional<Object> commonForm(Emitter &e, const Object &a, const Object &b) {
  if (a.is<Tuple>() && b.is<Tuple>())
    return commonTuple(e, a.as<Tuple>()->items(), b.as<Tuple>()->items());
  if (a == b)
    return a;
  if (isScalar(a) && isScalar(b))
    return commonScalar(e, a, b);
  if (const auto *x = a.as<Tile>(), *y = b.as<Tile>();
      x && y && x->dtype == y->dtype && x->shape() == y->shape())
    return Tile{x->value, x->dtype};
  if (const auto *x = a.as<Span>(), *y = b.as<Span>();
      x && y && x->size == y->size && !x->stop == !y->stop)
    return a;
  return std::nullopt;
}

Object adapt(Emitter &e, const Object &object, const Object &form) {
  const auto *tuple = object.as<Tuple>();
  if (!tuple)
    return form.is<Tile>() ? castTo(e, object, form.as<Tile>()->dtype) : object;
  std::vector<Object> items;
  for (auto [item, itemForm] : llvm::zip(tuple->items(), form.as<Tuple>()->items()))
    items.push_back(adapt(e, item, itemForm));
  return e.tuple(std::move(items));
}

Object materialize(Emitter &e, const Object &object, bool untyped) {
  return mapLeaves(e, object, [&](const Object &leaf) -> Object {
    if (!isScalar(leaf))
      return leaf;
    const DType type = typeOf(leaf);
    Tile scalar = untyped ? castTo(e, leaf, type) : convert(e, leaf, type);
    scalar.untyped = untyped && type != DType::Bool && (leaf.is<Number>() || isUntyped(leaf));
    return scalar;
  });
}

SmallVector<Value> valuesOf(Emitter &e, const Object &object, const Object &form) {
  if (const auto *tile = object.as<Tile>()) {
    SmallVector<Value> values = {tile->value};
    values.append(passedValues(e, *tile, *form.as<Tile>()));
    return values;
  }
  if (const auto *span = object.as<Span>())
    return span->stop ? SmallVector<Value>{span->start, span->stop}
                      : SmallVector<Value>{span->start};
  SmallVector<Value> values;
  if (const auto *tuple = object.as<Tuple>())
    for (auto [item, itemForm] : llvm::zip(tuple->items(), form.as<Tuple>()->items()))
      values.append(valuesOf(e, item, itemForm));
  return values;
}

Object withValues(Emitter &e, const Object &form, ArrayRef<Value> &values) {
  return mapLeaves(e, form, [&](Object leaf) {
    if (auto *tile = std::get_if<Tile>(&leaf)) {
      tile->value = values.consume_front();
      receiveValues(tile->padding, values);
    }
    if (auto *span = std::get_if<Span>(&leaf))
      *span = {values.consume_front(), span->stop ? values.consume_front() : Value(), span->size};
    return leaf;
  });
}

Value placeholder(Emitter &e, mlir::Type type) {
  return e.broadcast(e.constant(0, tile::dtypeOf(type)), {}, tile::shapeOf(type));
}

std::string remedyForConflict(const Object &a, const Object &b) {
  if (a.is<Tuple>() && b.is<Tuple>())
    return "give the tuples the same length, and their items the same types";
  if (a.is<Span>() && b.is<Span>())
    return "give the spans one size, and both a stop or neither";
  if (a.is<None>() || b.is<None>())
    return "give it a value of one type throughout";
  if (!(a.is<Tile>() || a.is<Number>()) || !(b.is<Tile>() || b.is<Number>()))
    return "only numbers, tiles and spans, each of one type, can vary at run time";
  const Tile *tile = isScalar(b) ? a.as<Tile>() : b.as<Tile>();
  if (isScalar(a) != isScalar(b))
    return fmt::format("make the scalar a tile, as in full({}, 0, {})", nameOf(tile->dtype),
                       fmt::join(tile->shape(), ", "));
  if (typeOf(a) == typeOf(b))
    return "give both one shape";
  return fmt::format("give both one type with a cast, as in {}(...)",
                     nameOf(typeOf(a.is<Number>() ? b : a)));
}

} // namespace kiln::frontend
