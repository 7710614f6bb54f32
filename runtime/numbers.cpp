#include "runtime/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace kiln {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();

int widthOf(DType type) { return type == DType::Bool ? 1 : 8 * bytesOf(type); }
Bits wrap(Bits bits, DType type) { return bits & (~Bits{0} >> (64 - widthOf(type))); }

/// A float format narrower than `f32`.
struct Format {
  int mantissa;
  int bias;
  /// The magnitude bits of the largest finite value.
  Bits largest;
};

Format formatOf(DType type) {
  switch (type) {
  case DType::F16:
    return {10, 15, 0x7bff};
  case DType::BF16:
    return {7, 127, 0x7f7f};
  case DType::E4M3:
    return {3, 7, 0x7e};
  default:
    return {2, 15, 0x7b};
  }
}

double decode(Bits bits, DType type) {
  const Format format = formatOf(type);
  const Bits sign = Bits{1} << (widthOf(type) - 1), magnitude = bits & (sign - 1);
  double value = notANumber;
  if (magnitude <= format.largest) {
    const int exponent = std::max(1, static_cast<int>(magnitude >> format.mantissa));
    const Bits significand = magnitude - (static_cast<Bits>(exponent - 1) << format.mantissa);
    value = static_cast<double>(significand) *
            std::bit_cast<double>(static_cast<Bits>(1023 + exponent - format.bias - format.mantissa)
                                  << 52);
  } else if (magnitude == format.largest + 1 && type != DType::E4M3) {
    value = infinity;
  }
  return bits & sign ? -value : value;
}

Bits encode(double value, DType type) {
  const Format format = formatOf(type);
  const Bits sign = Bits{1} << (widthOf(type) - 1);
  if (std::isnan(value))
    return sign - 1;
  Bits magnitude = isFp8(type) ? format.largest : format.largest + 1;
  if (std::isfinite(value)) {
    const int exponent = std::max(std::ilogb(value), 1 - format.bias);
    const double significand =
        std::nearbyint(std::ldexp(std::abs(value), format.mantissa - exponent));
    magnitude =
        std::min(magnitude, (static_cast<Bits>(exponent + format.bias - 1) << format.mantissa) +
                                static_cast<Bits>(significand));
  }
  return std::signbit(value) ? sign | magnitude : magnitude;
}

Bits saturate(double value, DType type) {
  if (std::isnan(value))
    return 0;
  const int bits = widthOf(type) - (isSigned(type) ? 1 : 0);
  const double limit = std::ldexp(1.0, bits);
  if (value >= limit)
    return ~Bits{0} >> (64 - bits);
  if (isUnsigned(type))
    return value <= 0 ? 0 : static_cast<Bits>(value);
  return wrap(static_cast<int64_t>(std::max(value, -limit)), type);
}

/// An integer as a double that rounds to any narrower float as the integer would: the bits that
/// do not fit are folded into the lowest that does.
double roundedToOdd(Bits bits, DType type) {
  const bool negative = isSigned(type) && toInteger(bits, type) < 0;
  Bits magnitude = negative ? -static_cast<Bits>(toInteger(bits, type)) : bits;
  if (magnitude >> 53 && (magnitude & 0x7ff))
    magnitude = (magnitude & ~Bits{0x7ff}) | 0x800;
  return negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
}

Bits cast(Bits bits, DType from, DType to) {
  if (isFloat(from) || to == DType::F64)
    return fromDouble(toDouble(bits, from), to);
  if (isFloat(to))
    return fromDouble(roundedToOdd(bits, from), to);
  return to == DType::Bool ? bits != 0 : wrap(toInteger(bits, from), to);
}

template <class T>
bool compare(Opcode op, T a, T b) {
  switch (op) {
  case Opcode::Eq:
    return a == b;
  case Opcode::Ne:
    return a != b;
  case Opcode::Lt:
    return a < b;
  case Opcode::Le:
    return a <= b;
  case Opcode::Gt:
    return a > b;
  default:
    return a >= b;
  }
}

/// Wide enough that no division of 64-bit values, signed or not, overflows.
using Wide = __int128;

Wide floorDivide(Wide a, Wide b) {
  if (b == 0)
    return 0;
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Bits evaluateInteger(Opcode op, DType type, Bits x, Bits y) {
  const Wide a = isSigned(type) ? Wide{toInteger(x, type)} : Wide{x};
  const Wide b = isSigned(type) ? Wide{toInteger(y, type)} : Wide{y};
  const bool oversized = y >= static_cast<Bits>(widthOf(type));
  switch (op) {
  case Opcode::Add:
    return x + y;
  case Opcode::Sub:
    return x - y;
  case Opcode::Mul:
    return x * y;
  case Opcode::FloorDiv:
    return floorDivide(a, b);
  case Opcode::CeilDiv:
    return -floorDivide(-a, b);
  case Opcode::Mod:
    return b == 0 ? 0 : a - floorDivide(a, b) * b;
  case Opcode::Min:
    return std::min(a, b);
  case Opcode::Max:
    return std::max(a, b);
  case Opcode::And:
    return x & y;
  case Opcode::Or:
    return x | y;
  case Opcode::Xor:
    return x ^ y;
  case Opcode::Shl:
    return oversized ? 0 : x << y;
  case Opcode::Shr:
    return a >> (oversized ? 64 : y);
  case Opcode::Neg:
    return -x;
  case Opcode::Abs:
    return a < 0 ? -a : a;
  case Opcode::NextPow2:
    return a < 2 ? 1 : Wide{1} << std::bit_width(x - 1);
  default:
    return compare(op, a, b);
  }
}

double modulo(double a, double b) {
  const double rest = std::fmod(a, b);
  if (rest == 0)
    return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

/// The greater operand, where NaN is the greatest and -0 is below +0.
double maximum(double a, double b) {
  return std::isnan(a) || a > b || (a == b && !std::signbit(a)) ? a : b;
}

/// Rounding a double result again is exact for the basic operations on every narrower format.
double evaluateFloat(Opcode op, DType type, double a, double b, double c) {
  switch (op) {
  case Opcode::Add:
    return a + b;
  case Opcode::Sub:
    return a - b;
  case Opcode::Mul:
    return a * b;
  case Opcode::Div:
    return a / b;
  case Opcode::Mod:
    return modulo(a, b);
  case Opcode::Pow:
    return std::pow(a, b);
  case Opcode::Min:
    return -maximum(-a, -b);
  case Opcode::Max:
    return maximum(a, b);
  case Opcode::Neg:
    return -a;
  case Opcode::Abs:
    return std::abs(a);
  case Opcode::Floor:
    return std::floor(a);
  case Opcode::Ceil:
    return std::ceil(a);
  case Opcode::Sqrt:
    return std::sqrt(a);
  case Opcode::Rsqrt:
    return 1 / std::sqrt(a);
  case Opcode::Exp:
    return std::exp(a);
  case Opcode::Exp2:
    return type != DType::F64 && a < -126 ? 0 : std::exp2(a);
  case Opcode::Log:
    return std::log(a);
  case Opcode::Log2:
    return std::log2(a);
  case Opcode::Tanh:
    return std::tanh(a);
  case Opcode::Erf:
    return std::erf(a);
  case Opcode::Sin:
    return std::sin(a);
  case Opcode::Cos:
    return std::cos(a);
  default:
    return type == DType::F32
               ? std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c))
               : std::fma(a, b, c);
  }
}

} // namespace

int64_t toInteger(Bits bits, DType type) {
  const int spare = isSigned(type) ? 64 - widthOf(type) : 0;
  return static_cast<int64_t>(bits << spare) >> spare;
}

double toDouble(Bits bits, DType type) {
  if (type == DType::F32)
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (type == DType::F64)
    return std::bit_cast<double>(bits);
  if (isFloat(type))
    return decode(bits, type);
  return isSigned(type) ? static_cast<double>(toInteger(bits, type)) : static_cast<double>(bits);
}

Bits fromDouble(double value, DType type) {
  if (type == DType::F32)
    return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (type == DType::F64)
    return std::bit_cast<Bits>(value);
  if (type == DType::Bool)
    return value != 0;
  return isFloat(type) ? encode(value, type) : saturate(value, type);
}

Bits evaluate(Arithmetic op, Bits a, Bits b, Bits c) {
  if (op.op == Opcode::Select)
    return a ? b : c;
  if (op.op == Opcode::Bitcast)
    return a;
  if (op.op == Opcode::Cast)
    return cast(a, op.type, op.result);
  if (!isFloat(op.type))
    return wrap(evaluateInteger(op.op, op.type, a, b), op.result);
  const double x = toDouble(a, op.type), y = toDouble(b, op.type);
  if (op.result == DType::Bool)
    return compare(op.op, x, y);
  return fromDouble(evaluateFloat(op.op, op.type, x, y, toDouble(c, op.type)), op.type);
}

} // namespace kiln
