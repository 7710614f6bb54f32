#include "frontend/elaborate/intervals.h"

#include "dialect/tile/tile.h"
#include "runtime/base/sizes.h"

namespace kiln::frontend {
namespace {

Interval spanning(std::initializer_list<__int128> corners) {
  return {std::min(corners), std::max(corners)};
}

Interval combine(Opcode op, Interval a, Interval b) {
  switch (op) {
  case Opcode::Add:
    return a + b;
  case Opcode::Sub:
    return a - b;
  case Opcode::Mul:
    return spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  case Opcode::FloorDiv:
  case Opcode::CeilDiv:
    if (b.low > 0)
      return spanning({0, (a.low - b.low + 1) / b.low, (a.high + b.low - 1) / b.low});
    return b.low == 0 ? spanning({0, a.low, a.high}) : spanning({a.low, a.high, -a.low, -a.high});
  case Opcode::Mod:
    return spanning({0, b.low, b.high});
  case Opcode::Min:
    return {std::min(a.low, b.low), std::min(a.high, b.high)};
  case Opcode::Max:
    return {std::max(a.low, b.low), std::max(a.high, b.high)};
  case Opcode::Select:
    return spanning({a.low, a.high, b.low, b.high});
  default:
    return {};
  }
}

} // namespace

Interval Intervals::operator[](Value value) const {
  if (const std::optional<int64_t> constant = integerOf(value))
    return {*constant, *constant};
  if (value.getDefiningOp<tile::SizeOp>())
    return {0, largestSize};
  if (value.getDefiningOp<tile::SmCountOp>())
    return {0, INT32_MAX};
  return known.lookup(value);
}

void Intervals::note(Value value, Interval interval) {
  const Interval before = (*this)[value];
  const Interval both{std::max(before.low, interval.low), std::min(before.high, interval.high)};
  if (interval.fits() && both.low <= both.high)
    known[value] = both;
}

void Intervals::noteArithmetic(Value result, Arithmetic arithmetic, ArrayRef<Value> operands) {
  if (arithmetic.result != DType::I64)
    return;
  if (arithmetic.op == Opcode::Cast && !isFloat(arithmetic.type)) {
    const __int128 count = __int128{1} << 8 * bytesOf(arithmetic.type);
    note(result,
         isSigned(arithmetic.type) ? Interval{-count / 2, count / 2 - 1} : Interval{0, count - 1});
  } else if (operands.size() > 1) {
    const ArrayRef<Value> pair = operands.take_back(2);
    note(result, combine(arithmetic.op, (*this)[pair[0]], (*this)[pair[1]]));
  }
}

} // namespace kiln::frontend
