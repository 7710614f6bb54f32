#include "frontend/elaborate/bounds.h"

#include "dialect/tile/scalar.h"
#include "dialect/tile/tile.h"

using namespace mlir;

namespace kiln::frontend {
namespace {

/// Longer sums count as one unknown, which keeps every step here constant in time.
constexpr size_t mostTerms = 16;

} // namespace

Bounds::Sum Bounds::Sum::plus(const Sum &other, int64_t factor) const {
  Sum result = *this;
  result.overflowed |= other.overflowed;
  const auto accumulate = [&](int64_t &total, int64_t amount) {
    result.overflowed |= __builtin_mul_overflow(amount, factor, &amount) ||
                         __builtin_add_overflow(total, amount, &total) || total == INT64_MIN;
  };
  accumulate(result.constant, other.constant);
  for (const auto &[value, amount] : other.terms) {
    auto *term = llvm::find_if(result.terms, [&](auto known) { return known.first == value; });
    accumulate(term == result.terms.end() ? result.terms.emplace_back(value, 0).second
                                          : term->second,
               amount);
  }
  llvm::erase_if(result.terms, [](auto term) { return term.second == 0; });
  return result;
}

Bounds::Sum Bounds::sumOf(Value value) const {
  if (const std::optional<Bits> bits = bitsOf(value))
    return {toInteger(*bits, tile::dtypeOf(value.getType()))};
  const auto known = sums.find(value);
  return known == sums.end() ? Sum{0, {{value, 1}}} : known->second;
}

void Bounds::noteArithmetic(Value result, Arithmetic arithmetic, ArrayRef<Value> operands) {
  if (!isInteger(arithmetic.type) || !isInteger(arithmetic.result))
    return;
  const Sum a = sumOf(operands.front()), b = sumOf(operands.back());
  std::optional<Sum> sum;
  if (arithmetic.op == Opcode::Add || arithmetic.op == Opcode::Sub)
    sum = a.plus(b, arithmetic.op == Opcode::Add ? 1 : -1);
  else if (arithmetic.op == Opcode::Mul && (a.terms.empty() || b.terms.empty()))
    sum = a.terms.empty() ? Sum().plus(b, a.constant) : Sum().plus(a, b.constant);
  else if (arithmetic.op == Opcode::Cast && bytesOf(arithmetic.result) > bytesOf(arithmetic.type))
    sum = a;
  if (sum && !sum->overflowed && sum->terms.size() <= mostTerms)
    sums[result] = *sum;
}

void Bounds::noteRange(Value value, Value start, Value stop, int64_t step) {
  const Sum least = sumOf(start), end = sumOf(stop), length = end.plus(least, -1);
  int64_t gap = isMultiple(length, step) ? step : 1;
  if (length.terms.empty() && length.constant > 0)
    gap = (length.constant - 1) % step + 1;
  sums.erase(value);
  ranges[value] = {least, end.plus({-gap})};
}

void Bounds::noteAssertion(Value condition) {
  SmallVector<Value> facts = {condition};
  for (size_t i = 0; i < std::min(facts.size(), mostTerms); ++i) {
    if (auto both = facts[i].getDefiningOp<arith::AndIOp>())
      llvm::append_range(facts, both->getOperands());
    auto equal = facts[i].getDefiningOp<arith::CmpIOp>();
    if (!equal || equal.getPredicate() != arith::CmpIPredicate::eq || bitsOf(equal.getRhs()) != 0)
      continue;
    if (auto rest = equal.getLhs().getDefiningOp<tile::ModOp>())
      if (const int64_t divisor = integerOf(rest.getRhs()).value_or(0); divisor > 0)
        divisors[rest.getLhs()] = std::max(divisor, divisors.lookup(rest.getLhs()));
  }
}

bool Bounds::isMultiple(const Sum &sum, int64_t divisor) const {
  return !sum.overflowed && sum.constant % divisor == 0 && llvm::all_of(sum.terms, [&](auto term) {
    return static_cast<__int128>(term.second) * divisors.lookup_or(term.first, 1) % divisor == 0;
  });
}

std::optional<int64_t> Bounds::difference(Value a, Value b) const {
  const Sum sum = sumOf(a).plus(sumOf(b), -1);
  return sum.terms.empty() && !sum.overflowed ? std::optional(sum.constant) : std::nullopt;
}

/// Something simpler than `factor * value` that is not above it.
std::optional<Bounds::Sum> Bounds::lowerBound(Value value, int64_t factor) const {
  if (const auto range = ranges.find(value); range != ranges.end())
    return Sum().plus(factor > 0 ? range->second.first : range->second.second, factor);
  auto quotient = value.getDefiningOp<tile::FloorDivOp>();
  const int64_t divisor = quotient ? integerOf(quotient.getRhs()).value_or(0) : 0;
  if (divisor > 0 && factor < 0 && factor % divisor == 0)
    return Sum().plus(sumOf(quotient.getLhs()), factor / divisor);
  return std::nullopt;
}

bool Bounds::isNonNegative(Sum sum) const {
  for (size_t round = 0; round < mostTerms; ++round) {
    for (const auto [value, factor] : llvm::reverse(sum.terms)) {
      if (const std::optional<Sum> bound = lowerBound(value, factor)) {
        sum = sum.plus({0, {{value, 1}}}, -factor).plus(*bound);
        break;
      }
    }
    if (sum.overflowed)
      return false;
  }
  return sum.constant >= 0 && llvm::all_of(sum.terms, [](auto term) {
           return term.second > 0 && isa_and_present<tile::SizeOp>(term.first.getDefiningOp());
         });
}

bool Bounds::reaches(Value start, int64_t size, Value stop) const {
  return isNonNegative(sumOf(stop).plus(sumOf(start), -1).plus({-size}));
}

} // namespace kiln::frontend
