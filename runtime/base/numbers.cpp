#include "runtime/base/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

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

double powerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<Bits>(1023 + exponent) << 52);
}

/// `e8m0` is the exponent of an `f32` alone. Its greatest code is NaN.
constexpr int scaleBias = 127;
constexpr Bits scaleNaN = 0xff;

/// The power of two nearest to a magnitude, with ties upwards.
Bits encodeScale(double value) {
  if (std::isnan(value))
    return scaleNaN;
  const auto exponent =
      static_cast<int>((std::bit_cast<Bits>(std::abs(value)) + (Bits{1} << 51)) >> 52);
  return std::clamp(exponent - 1023, -scaleBias, scaleBias) + scaleBias;
}

double decode(Bits bits, DType type) {
  if (type == DType::E8M0)
    return bits == scaleNaN ? notANumber : powerOfTwo(static_cast<int>(bits) - scaleBias);
  const Format format = formatOf(type);
  const Bits sign = Bits{1} << (widthOf(type) - 1), magnitude = bits & (sign - 1);
  double value = notANumber;
  if (magnitude <= format.largest) {
    const int exponent = std::max(1, static_cast<int>(magnitude >> format.mantissa));
    const Bits significand = magnitude - (static_cast<Bits>(exponent - 1) << format.mantissa);
    value = static_cast<double>(significand) * powerOfTwo(exponent - format.bias - format.mantissa);
  } else if (magnitude == format.largest + 1 && type != DType::E4M3) {
    value = infinity;
  }
  return bits & sign ? -value : value;
}

Bits encode(double value, DType type) {
  if (type == DType::E8M0)
    return encodeScale(value);
  const Format format = formatOf(type);
  const Bits sign = Bits{1} << (widthOf(type) - 1);
  if (std::isnan(value))
    return sign - 1;
  const int found = static_cast<int>(std::bit_cast<Bits>(std::abs(value)) >> 52) - 1023;
  const int exponent = std::max(found, 1 - format.bias);
  Bits magnitude = isFp8(type) ? format.largest : format.largest + 1;
  if (exponent <= format.bias + 1) {
    // Adding 2^52 rounds to a whole number. A carry out of the significand raises the exponent.
    const double significand =
        (std::abs(value) * powerOfTwo(format.mantissa - exponent) + 0x1p52) - 0x1p52;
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
  const double limit = powerOfTwo(bits);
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
  if (from == to)
    return bits;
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
  // Sizes are short, and divide many times faster as such.
  if ((a | b) >> 32 == 0)
    return static_cast<uint32_t>(a) / static_cast<uint32_t>(b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

[[gnu::always_inline]] inline Bits evaluateInteger(Opcode op, DType type, Bits x, Bits y) {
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
    return b > 0 ? floorDivide(a + b - 1, b) : -floorDivide(-a, b);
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
  case Opcode::Popcount:
    return std::popcount(x);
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

/// As in Python, the quotient that goes with `modulo`, which `floor(a / b)` can miss by one.
double floorDivide(double a, double b) {
  if (b == 0)
    return a / b;
  const double rest = std::fmod(a, b);
  const double quotient = std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  return quotient == 0 ? std::copysign(0.0, a / b) : quotient;
}

/// `a * b + c` as a double that rounds to any narrower float as the exact value would. The product
/// of two such floats is exact, and the error of the sum is folded into its lowest bit.
double fmaRoundedToOdd(double a, double b, double c) {
  const double product = a * b, sum = product + c, part = sum - product;
  const double error = (product - (sum - part)) + (c - part);
  if (!std::isfinite(sum) || error == 0 || (std::bit_cast<Bits>(sum) & 1))
    return sum;
  return std::nextafter(sum, error > 0 ? infinity : -infinity);
}

/// The greater operand, where NaN is the greatest and -0 is below +0.
double maximum(double a, double b) {
  return std::isnan(a) || a > b || (a == b && !std::signbit(a)) ? a : b;
}

/// Rounding a double result again is exact for the basic operations on every narrower format.
[[gnu::always_inline]] inline double evaluateFloat(Opcode op, DType type, double a, double b,
                                                   double c) {
  switch (op) {
  case Opcode::Add:
    return a + b;
  case Opcode::Sub:
    return a - b;
  case Opcode::Mul:
    return a * b;
  case Opcode::Div:
    return a / b;
  case Opcode::FloorDiv:
    return floorDivide(a, b);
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
  case Opcode::FMin:
    return std::isnan(a) ? b : std::isnan(b) ? a : -maximum(-a, -b);
  case Opcode::FMax:
    return std::isnan(a) ? b : std::isnan(b) ? a : maximum(a, b);
  case Opcode::Atan2:
    return std::atan2(a, b);
  case Opcode::Round:
    return std::nearbyint(a);
  case Opcode::Trunc:
    return std::trunc(a);
  case Opcode::Log1p:
    return std::log1p(a);
  case Opcode::Expm1:
    return std::expm1(a);
  default:
    return type == DType::F64 ? std::fma(a, b, c) : fmaRoundedToOdd(a, b, c);
  }
}

/// `evaluateEach` for one operation on one type. With `evaluate` inlined, only the arithmetic is
/// left of it.
template <Opcode Op, DType Type>
void loop(DType result, const Bits *a, const Bits *b, const Bits *c, std::span<Bits> results) {
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = evaluate({Op, Type, result}, a[i], b[i], c[i]);
}

/// A `loop` for each opcode.
template <DType Type>
constexpr auto loops = []<size_t... Op>(std::index_sequence<Op...>) {
  return std::array{&loop<static_cast<Opcode>(Op), Type>...};
}(std::make_index_sequence<static_cast<size_t>(Opcode::Popcount) + 1>());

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

[[gnu::always_inline]] Bits evaluate(Arithmetic op, Bits a, Bits b, Bits c) {
  if (op.op == Opcode::Select)
    return a ? b : c;
  if (op.op == Opcode::Bitcast)
    return a;
  if (op.op == Opcode::Cast)
    return cast(a, op.type, op.result);
  if (!isFloat(op.type))
    return wrap(evaluateInteger(op.op, op.type, a, b), op.result);
  const double x = toDouble(a, op.type), y = toDouble(b, op.type);
  if (op.op >= Opcode::Eq && op.op <= Opcode::Ge)
    return compare(op.op, x, y);
  return fromDouble(evaluateFloat(op.op, op.type, x, y, toDouble(c, op.type)), op.type);
}

void evaluateEach(Arithmetic op, const Bits *a, const Bits *b, const Bits *c,
                  std::span<Bits> results) {
  const auto index = static_cast<size_t>(op.op);
  if (op.type == DType::F32)
    loops<DType::F32>[index](op.result, a, b, c, results);
  else if (op.type == DType::I64)
    loops<DType::I64>[index](op.result, a, b, c, results);
  else
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = evaluate(op, a[i], b[i], c[i]);
}

} // namespace kiln
