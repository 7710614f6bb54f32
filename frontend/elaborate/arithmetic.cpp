#include "frontend/elaborate/arithmetic.h"

#include "frontend/elaborate/shapes.h"

namespace kiln::frontend {
namespace {

bool compares(Opcode op) { return op >= Opcode::Eq && op <= Opcode::Ge; }
bool isBitwise(Opcode op) { return op >= Opcode::And && op <= Opcode::Xor; }

bool needsFloats(Opcode op) {
  using enum Opcode;
  return (op >= Sqrt && op <= Cos) || llvm::is_contained({Div, Fma, Atan2, Log1p, Expm1}, op);
}

bool needsIntegers(Opcode op) {
  return (op >= Opcode::And && op <= Opcode::Shr) || op == Opcode::CeilDiv ||
         op == Opcode::NextPow2 || op == Opcode::Popcount;
}

bool keepsBools(Opcode op) {
  return isBitwise(op) || compares(op) || op == Opcode::Min || op == Opcode::Max ||
         op == Opcode::Abs;
}

bool allNumbers(ArrayRef<Object> objects) {
  return llvm::all_of(objects, [](const Object &object) { return object.is<Number>(); });
}

/// Whether the result of combining these is still waiting to meet a type.
bool staysUntyped(ArrayRef<Object> objects) {
  return !allNumbers(objects) && llvm::all_of(objects, [](const Object &object) {
    return object.is<Number>() || (object.is<Tile>() && object.as<Tile>()->untyped);
  });
}

/// An operand before any broadcast, and the axis of the result that each of its axes becomes.
struct Spread {
  Spread(const Tile &operand, int64_t rank)
      : source(operand.value), axes(axesFrom(rank - operand.rank(), rank)) {
    if (auto broadcast = source.getDefiningOp<tile::BroadcastOp>()) {
      source = broadcast.getSource();
      axes = llvm::map_to_vector(broadcast.getAxes(), [&](int64_t axis) { return axes[axis]; });
    }
  }
  Value source;
  Shape axes;
};

Number fold(Emitter &e, Opcode op, DType type, ArrayRef<Object> operands) {
  type = isFloat(type) ? DType::F64 : type;
  std::array<Bits, 3> bits{};
  for (auto [operand, slot] : llvm::zip(operands, bits))
    slot = *bitsOf(convert(e, operand, type).value);
  if (op == Opcode::Neg && type == DType::U64) {
    if (bits[0] != Bits{1} << 63)
      e.error("-{} needs more than 64 bits", operands[0]);
    type = DType::I64;
  }
  const DType result = compares(op) ? DType::Bool : type;
  return Number::of(evaluate({op, type, result}, bits[0], bits[1], bits[2]), result);
}

/// Whether an operand would change on becoming the 16-bit float `type`, and so change the result.
bool needsMoreBits(Emitter &e, Opcode op, const Object &operand, DType type) {
  const auto *number = operand.as<Number>();
  if (!number)
    return isInteger(commonType(e, operand)) && bytesOf(commonType(e, operand)) > 1;
  // As in NumPy and PyTorch, `x == 0.1` compares with the nearest value of the type.
  if (isFloat(number->type) && op > Opcode::Pow && op != Opcode::Fma && op != Opcode::Atan2)
    return false;
  const double value = toDouble(number->bits, number->type);
  return toDouble(fromDouble(value, type), type) != value;
}

} // namespace

Tile widened(Emitter &e, const Object &operand, DType type) {
  // A float literal still has to fit.
  if (operand.is<Number>() && isFloat(operand.as<Number>()->type))
    convert(e, operand, type);
  return castTo(e, operand, std::max(type, DType::F32));
}

Value computeOnElements(Emitter &e, Arithmetic arithmetic, ArrayRef<Tile> operands) {
  const Shape shape = broadcastShape(e, operands);
  SmallVector<Spread> spreads;
  Shape extents(shape.size(), 0);
  for (const Tile &operand : operands) {
    const Spread &spread = spreads.emplace_back(operand, std::ssize(shape));
    for (auto [axis, extent] : llvm::zip(spread.axes, tile::shapeOf(spread.source)))
      extents[axis] = std::max(extents[axis], extent);
  }

  Shape used, compact;
  for (auto [axis, extent] : llvm::enumerate(extents)) {
    if (extent != 0) {
      used.push_back(static_cast<int64_t>(axis));
      compact.push_back(extent);
    }
  }
  SmallVector<Value> values;
  for (Spread &spread : spreads) {
    for (int64_t &axis : spread.axes)
      axis = llvm::find(used, axis) - used.begin();
    values.push_back(e.broadcast(spread.source, spread.axes, compact));
  }
  return e.broadcast(e.compute(arithmetic, values), used, shape);
}

DType operandType(Emitter &e, Opcode op, StringRef name, ArrayRef<Object> operands) {
  const DType type = commonType(e, operands);
  if (isFp8(type))
    e.error("'{}' does not apply to {}, which is for storage{}; cast it with f32(...)", name,
            nameOf(type), type == DType::E8M0 ? "" : " and dot");
  if (needsIntegers(op) && isFloat(type))
    e.error("'{}' needs integers, but got {}{}", name, fmt::join(operands, " and "),
            isBitwise(op) ? "; it binds tighter than a comparison, so write (a < b) & (c < d)"
                          : "");
  if (needsFloats(op) && !isFloat(type))
    return DType::F32;
  if (type != DType::Bool || keepsBools(op))
    return type;
  if (op == Opcode::Add && !llvm::all_of(operands, isScalar))
    e.error("'+' on bools counts in Python and means 'or' in NumPy; write i32(a) + b, or a | b");
  return DType::I64;
}

Object apply(Emitter &e, Opcode op, StringRef name, ArrayRef<Object> operands) {
  e.spend();
  if ((op == Opcode::FMin || op == Opcode::FMax) && !isFloat(commonType(e, operands)))
    op = op == Opcode::FMin ? Opcode::Min : Opcode::Max;
  const DType type = operandType(e, op, name, operands);
  const bool rounds =
      llvm::is_contained({Opcode::Floor, Opcode::Ceil, Opcode::Round, Opcode::Trunc}, op);
  if ((rounds && !isFloat(type)) || (op == Opcode::Abs && !isFloat(type) && !isSigned(type)))
    return operands[0].is<Span>() ? toTile(e, operands[0]) : operands[0];
  if (allNumbers(operands))
    return fold(e, op, type, operands);
  if (op == Opcode::Neg && !isFloat(type))
    return apply(e, Opcode::Sub, name, {Number::integer(0), operands[0]});
  // `tile.next_pow2` reads its operand as signed.
  if (op == Opcode::NextPow2 && isUnsigned(type))
    return castTo(e, apply(e, op, name, Object(castTo(e, operands[0], DType::I64))), type);

  const auto loses = [&](const Object &operand) { return needsMoreBits(e, op, operand, type); };
  if (isFloat(type) && bytesOf(type) == 2 && llvm::any_of(operands, loses)) {
    const Object exact = apply(e, op, name, llvm::map_to_vector(operands, [&](const Object &x) {
                                 return Object(widened(e, x, type));
                               }));
    return compares(op) ? exact : castTo(e, exact, type);
  }

  SmallVector<Tile> tiles;
  for (const Object &operand : operands)
    tiles.push_back(convert(e, operand, type));
  Tile result = elementwise(e, {op, type, compares(op) ? DType::Bool : type}, tiles);
  result.untyped = !compares(op) && staysUntyped(operands);
  return result;
}

Object where(Emitter &e, const Object &condition, const Object &a, const Object &b) {
  const Tile mask = castTo(e, condition, DType::Bool);
  const DType type = commonType(e, {a, b});
  if (const std::optional<Bits> holds = bitsOf(mask.value); holds && allNumbers({a, b})) {
    const Number chosen = *(*holds ? a : b).as<Number>();
    return isFloat(type) ? Number::real(toDouble(chosen.bits, chosen.type)) : chosen;
  }
  const SmallVector<Tile> operands = {mask, convert(e, a, type), convert(e, b, type)};
  // So a span with no stop pays nothing for a test of its validity.
  if (mask.rank() > 0 && splatOf(mask.value) == 1)
    return broadcastTo(e, operands[1], broadcastShape(e, operands), "the tile");
  Tile result = elementwise(e, {Opcode::Select, type, type}, operands);
  result.untyped = result.rank() == 0 && staysUntyped({a, b});
  return result;
}

Object invert(Emitter &e, const Object &x) {
  const DType type = commonType(e, x);
  if (isFloat(type))
    e.error("'~' needs integers or bools, but got {}", x);
  const Object ones = type == DType::Bool
                          ? Number::boolean(true)
                          : Number::of(evaluate({Opcode::Neg, type, type}, 1), type);
  return apply(e, Opcode::Xor, "~", {x, ones});
}

Tile unpack(Emitter &e, const Object &bytes, const Object &format, DType type) {
  const Tile source = toTile(e, bytes);
  if (source.rank() == 0 || !isInteger(source.dtype) || bytesOf(source.dtype) != 1)
    e.error("unpack needs a tile of u8 or i8, but got {}", bytes);
  if (format.is<None>())
    e.error(R"(unpack needs a format: "u4", "i4" or "e2m1")");
  const auto nibble =
      static_cast<tile::Nibble>(toChoice(e, format, "the format", {"u4", "i4", "e2m1"}));
  if (type == DType::Bool || type == DType::E8M0 ||
      (nibble == tile::Nibble::I4 && isUnsigned(type)) ||
      (nibble == tile::Nibble::E2M1 && !isFloat(type)))
    e.error("{} cannot hold the values of {}; unpack to a float, such as bf16", nameOf(type),
            stringifyNibble(nibble));

  Shape shape(source.shape());
  shape.push_back(2);
  const Tile twice = broadcast(e, source, axesFrom(0, source.rank()), shape);
  const Object shifts = apply(
      e, Opcode::Mul, "*", {castTo(e, Span{e.integer(0), {}, 2}, DType::I8), Number::integer(4)});
  const Value shift = broadcast(e, toTile(e, shifts), source.rank(), shape).value;
  const DType decoded = !isFloat(type) ? DType::I8 : type == DType::F16 ? type : DType::BF16;
  const Value values =
      e.create<tile::DecodeOp>(e.typeOf(decoded, shape), nibble, twice.value, shift);
  shape.pop_back();
  shape.back() *= 2;
  // A byte of zeros is two zeros in every format.
  Padding padding = source.padding;
  for (Edge &edge : padding)
    if (!edge.contents.isAll(0, source.dtype))
      edge.contents = {};
  return castTo(e, reshape(e, {values, decoded, padding}, shape), type);
}

} // namespace kiln::frontend
