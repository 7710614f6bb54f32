#include "frontend/elaborate/conversions.h"

#include "frontend/elaborate/arithmetic.h"
#include "runtime/base/words.h"

#include <cmath>

namespace kiln::frontend {
namespace {

/// The narrowest type that holds both, if there is one.
std::optional<DType> widen(DType a, DType b) {
  if (a > b)
    std::swap(a, b);
  if (a == b)
    return a;
  if (isFp8(b))
    return std::nullopt;
  if (a == DType::F16 && b == DType::BF16)
    return DType::F32;
  if (!isSigned(a) || !isUnsigned(b))
    return b;
  if (b == DType::U64)
    return std::nullopt;
  return std::max(a, b == DType::U8 ? DType::I16 : b == DType::U16 ? DType::I32 : DType::I64);
}

[[noreturn]] void refuseAsNumber(Emitter &e, const Object &object) {
  if (const auto *tensor = object.as<Tensor>())
    e.error("'{0}' is a tensor in memory; read a tile of it first, as in {0}[m]", tensor->name);
  const bool callable = object.is<Closure>() || object.is<const Builtin *>();
  e.error("expected a number or a tile, but got {}{}", object,
          callable ? "; call it with (...)" : "");
}

DType typeOf(Emitter &e, const Object &object) {
  if (!isNumeric(object))
    refuseAsNumber(e, object);
  if (const auto *number = object.as<Number>())
    return defaultType(*number);
  return object.is<Span>() ? DType::I64 : object.as<Tile>()->dtype;
}

} // namespace

DType defaultType(Number number) { return isFloat(number.type) ? DType::F32 : number.type; }

bool fits(Number number, DType type) {
  const Bits bits = evaluate({Opcode::Cast, number.type, type}, number.bits);
  if (!isFloat(type))
    return !isFloat(number.type) && Number::of(bits, type).bits == number.bits &&
           (static_cast<int64_t>(number.bits) >= 0 || isUnsigned(number.type) == isUnsigned(type));
  const double value = toDouble(number.bits, number.type);
  if (isFp8(type))
    return std::isnan(value) || std::abs(value) <= toDouble(fromDouble(INFINITY, type), type);
  return std::isfinite(value) == std::isfinite(toDouble(bits, type));
}

DType commonType(Emitter &e, ArrayRef<Object> operands) {
  DType typed = DType::Bool, literal = DType::Bool;
  bool anyTyped = false;
  for (const Object &operand : operands) {
    const DType type = typeOf(e, operand);
    if (operand.is<Number>() || (operand.is<Tile>() && operand.as<Tile>()->untyped)) {
      literal = std::max(literal, type);
      continue;
    }
    const std::optional<DType> wider = anyTyped ? widen(typed, type) : type;
    if (!wider)
      e.error("no type holds both {} and {}; cast one of them, as in {}(x)", nameOf(typed),
              nameOf(type), isFloat(typed) || isFloat(type) ? "f32" : "u64");
    typed = *wider;
    anyTyped = true;
  }
  return typed == DType::Bool || (isFloat(literal) && !isFloat(typed)) ? literal : typed;
}

Tile toTile(Emitter &e, const Object &object) {
  if (const auto *tile = object.as<Tile>())
    return *tile;
  if (const auto *span = object.as<Span>()) {
    Tile offsets{e.create<tile::IotaOp>(e.typeOf(DType::I64, span->size)), DType::I64};
    if (span->stop)
      offsets.padding = {edgeOf(e, *span, 0)};
    if (integerOf(span->start) == 0)
      return offsets;
    return elementwise(e, {Opcode::Add, DType::I64, DType::I64},
                       {Tile{span->start, DType::I64}, offsets});
  }
  return convert(e, object, typeOf(e, object));
}

Tile castTo(Emitter &e, const Object &object, DType type) {
  if (const auto *number = object.as<Number>())
    return {e.constant(evaluate({Opcode::Cast, number->type, type}, number->bits), type), type};
  Tile source = toTile(e, object);
  source.untyped = false;
  const DType from = source.dtype;
  if (e.typeOf(from) == e.typeOf(type))
    return {source.value, type, source.padding};
  if (type == DType::Bool) {
    const Tile wide = isFp8(from) ? castTo(e, source, DType::F32) : source;
    return elementwise(e, {Opcode::Ne, wide.dtype, type},
                       {wide, Tile{e.constant(0, wide.dtype), wide.dtype}});
  }
  if (from == DType::Bool && isFloat(type))
    return castTo(e, castTo(e, source, DType::I32), type);
  return elementwise(e, {Opcode::Cast, from, type}, source);
}

Tile convert(Emitter &e, const Object &object, DType type) {
  if (isFloat(typeOf(e, object)) && isInteger(type))
    e.error("{} does not become {} by itself; cast it with {}(...), which truncates", object,
            nameOf(type), nameOf(type));
  if (const auto *number = object.as<Number>(); number && !fits(*number, type))
    e.error("{} does not fit {}; use a wider type, or cast it with {}(...)", object, nameOf(type),
            nameOf(type));
  return castTo(e, object, type);
}

Tile bitcast(Emitter &e, const Object &object, DType type) {
  const Tile source = toTile(e, object);
  if (source.dtype == DType::Bool || type == DType::Bool)
    e.error("bitcast does not apply to bool; cast to or from u8");
  if (bytesOf(source.dtype) != bytesOf(type))
    e.error("bitcast needs types of one width, but {} has {} bits and {} has {}",
            nameOf(source.dtype), 8 * bytesOf(source.dtype), nameOf(type), 8 * bytesOf(type));
  if (e.typeOf(source.dtype) == e.typeOf(type))
    return {source.value, type, source.padding};
  return elementwise(e, {Opcode::Bitcast, source.dtype, type}, source);
}

Value toCondition(Emitter &e, const Object &object) {
  if (isScalar(object))
    return castTo(e, object, DType::Bool).value;
  if (isNumeric(object))
    e.error(
        "a condition is a scalar, but this is {}; use where(...), the operators & | ~, any(...) "
        "or all(...)",
        object);
  if (const auto *tensor = object.as<Tensor>())
    e.error("a tensor is not a condition; write '{} is not None'", tensor->name);
  if (object.is<Range>() || object.is<Grid>())
    e.error("{} is not a condition; compare its bounds", object);
  if (const auto *text = object.as<StringRef>(); text && parseBool(*text) == false)
    e.error("the string {:?} would count as true here; write False, with no quotes", text->str());
  const bool empty = object.is<None>() ||
                     (object.is<StringRef>() && object.as<StringRef>()->empty()) ||
                     (object.is<Tuple>() && object.as<Tuple>()->items().empty());
  return e.constant(empty ? 0 : 1, DType::Bool);
}

Value toIndex(Emitter &e, const Object &object, StringRef what) {
  if (!isScalar(object))
    e.error("{} must be an integer scalar, but got {}{}", what, object,
            object.is<Span>() ? "; its first index is .start" : "");
  return toIndices(e, object, what).value;
}

Tile toIndices(Emitter &e, const Object &object, StringRef what) {
  if (!isNumeric(object) || !isInteger(typeOf(e, object)))
    e.error("{} must be an integer, but got {}{}", what, object,
            isNumeric(object) ? "; divide with //, or cast it with i64(...)" : "");
  return convert(e, object, DType::I64);
}

Tile toMask(Emitter &e, const Object &object, StringRef what) {
  if (!isNumeric(object) || typeOf(e, object) != DType::Bool)
    e.error("{} must be bool, but got {}; {}", what, object,
            object.is<Span>() ? "use its .valid" : "compare it, as in x != 0");
  return toTile(e, object);
}

int64_t toConstant(Emitter &e, const Object &object, StringRef what) {
  const std::optional<int64_t> value = integerOf(toIndex(e, object, what));
  if (!value)
    e.error("{} must be known when compiling, but this one is known only at run time; declare what "
            "it comes from as a 'const' parameter",
            what);
  return *value;
}

std::optional<int64_t> toHint(Emitter &e, const Object &object, StringRef what, int64_t most) {
  if (object.is<None>())
    return std::nullopt;
  const int64_t value = toConstant(e, object, what);
  if (value < 1)
    e.error("{} must be at least 1, but got {}", what, value);
  return std::min(value, most);
}

bool toFlag(Emitter &e, const Object &object, StringRef what) {
  const std::optional<Number> number = constantOf(object);
  if (!object.is<None>() && (!number || isFloat(number->type)))
    e.error("{} must be True or False when compiling, but got {}", what, object);
  return number && number->bits != 0;
}

DType toType(Emitter &e, const Object &object, StringRef what) {
  if (!object.is<DType>())
    e.error("{} must be an element type, such as f32 or x.dtype, but got {}", what, object);
  return *object.as<DType>();
}

size_t toChoice(Emitter &e, const Object &object, StringRef what, ArrayRef<StringRef> choices) {
  if (object.is<None>())
    return 0;
  const auto *found =
      object.is<StringRef>() ? llvm::find(choices, *object.as<StringRef>()) : choices.end();
  if (found == choices.end())
    e.error("{} must be one of \"{}\", but got {}", what, fmt::join(choices, "\", \""), object);
  return found - choices.begin();
}

ArrayRef<Object> spread(const Object &items) {
  const ArrayRef<Object> list = items.as<Tuple>()->items();
  return list.size() == 1 && list[0].is<Tuple>() ? list[0].as<Tuple>()->items() : list;
}

} // namespace kiln::frontend
