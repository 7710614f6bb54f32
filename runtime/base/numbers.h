// The one definition of scalar arithmetic, shared by the constant folder, launch plans and the
// interpreter. Generated code is tested against it.
#pragma once

#include "runtime/base/dtype.h"

#include <cstdint>
#include <span>

namespace kiln {

/// The bit pattern of a scalar of any type, zero-extended.
using Bits = uint64_t;

/// Exported kernels store these by number, so new ones go at the end.
enum class Opcode : uint8_t {
  // Two operands of one type, giving that type. `Div` and `Pow` take floats; `CeilDiv`, the
  // bitwise operations and the shifts take integers.
  Add,
  Sub,
  Mul,
  Div,
  FloorDiv,
  CeilDiv,
  Mod,
  Pow,
  Min,
  Max,
  And,
  Or,
  Xor,
  Shl,
  Shr,
  // Two operands of one type, giving `Bool`. Only `Ne` holds for NaN.
  Eq,
  Ne,
  Lt,
  Le,
  Gt,
  Ge,
  // One operand. `NextPow2` takes an integer and gives 1 for anything below 2. Those after it
  // take floats.
  Neg,
  Abs,
  NextPow2,
  Floor,
  Ceil,
  Sqrt,
  Rsqrt,
  Exp,
  Exp2,
  Log,
  Log2,
  Tanh,
  Erf,
  Sin,
  Cos,
  // One operand, giving another type.
  Cast,
  Bitcast,
  // Three operands: `a * b + c` on floats, rounded once, and `a ? b : c`.
  Fma,
  Select,
  // Two floats. `FMin` and `FMax` give the other operand where one is NaN.
  FMin,
  FMax,
  Atan2,
  // One float. `Round` goes to the nearest whole number, with ties to even.
  Round,
  Trunc,
  Log1p,
  Expm1,
  // One integer, giving that type.
  Popcount,
};

constexpr size_t operandCount(Opcode op) {
  if (op == Opcode::Fma || op == Opcode::Select)
    return 3;
  return op < Opcode::Neg || (op >= Opcode::FMin && op <= Opcode::Atan2) ? 2 : 1;
}

/// An operation with the type of its operands (for `Select`, of the last two) and of its result.
struct Arithmetic {
  Opcode op;
  DType type;
  DType result;

  bool operator==(const Arithmetic &) const = default;
};

Bits evaluate(Arithmetic op, Bits a, Bits b = 0, Bits c = 0);
/// `results[i] = evaluate(op, a[i], b[i], c[i])`, but much quicker than that loop.
void evaluateEach(Arithmetic op, const Bits *a, const Bits *b, const Bits *c,
                  std::span<Bits> results);

/// The value of a scalar of any type; exact except for large 64-bit integers.
double toDouble(Bits bits, DType type);
/// The language's cast from `f64`.
Bits fromDouble(double value, DType type);
/// The value of an integer or bool, sign-extended if its type is signed.
int64_t toInteger(Bits bits, DType type);

} // namespace kiln
