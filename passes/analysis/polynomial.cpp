#include "passes/analysis/polynomial.h"

#include "dialect/tile/scalar.h"

using namespace mlir;
using llvm::DynamicAPInt;
using enum mlir::arith::CmpIPredicate;

namespace kiln::passes {
namespace {

/// These bound the work on one value.
constexpr int maxDepth = 48, maxLogicDepth = 6;
constexpr size_t maxTerms = 24, maxDegree = 6;

bool isShort(const Polynomial &form) {
  return form.terms.size() <= maxTerms &&
         llvm::all_of(form.terms, [](const auto &term) { return term.first.size() <= maxDegree; });
}

bool isWithinInt64(const Symbols::Range &range) {
  return range.low >= INT64_MIN && range.high <= INT64_MAX;
}

} // namespace

void Polynomial::add(std::vector<Symbol> symbols, const DynamicAPInt &factor) {
  llvm::sort(symbols);
  terms[symbols] += factor;
  if (terms[symbols] == 0)
    terms.erase(symbols);
}

std::optional<DynamicAPInt> Polynomial::asConstant() const {
  if (terms.empty())
    return DynamicAPInt(0);
  return terms.rbegin()->first.empty() ? std::optional(terms.begin()->second) : std::nullopt;
}

std::optional<Symbol> Polynomial::asSymbol() const {
  if (terms.size() != 1 || terms.begin()->first.size() != 1 || terms.begin()->second != 1)
    return std::nullopt;
  return terms.begin()->first[0];
}

Polynomial Polynomial::factorOf(Symbol symbol) const {
  Polynomial multiples = *this;
  std::erase_if(multiples.terms,
                [&](const auto &term) { return !llvm::is_contained(term.first, symbol); });
  return *multiples.over(symbol);
}

std::optional<Polynomial> Polynomial::over(const Polynomial &divisor) const {
  if (divisor.terms.size() != 1)
    return *this == divisor ? std::optional(Polynomial(1)) : std::nullopt;
  const auto &[below, scale] = *divisor.terms.begin();
  Polynomial quotient;
  for (const auto &[symbols, factor] : terms) {
    if (factor % scale != 0 || !std::ranges::includes(symbols, below))
      return std::nullopt;
    std::vector<Symbol> rest;
    std::ranges::set_difference(symbols, below, std::back_inserter(rest));
    quotient.add(rest, factor / scale);
  }
  return quotient;
}

Polynomial operator+(Polynomial a, const Polynomial &b) {
  for (const auto &[symbols, factor] : b.terms)
    a.add(symbols, factor);
  return a;
}

Polynomial operator-(const Polynomial &a, const Polynomial &b) { return a + b * -1; }

Polynomial operator*(const Polynomial &a, const Polynomial &b) {
  Polynomial product;
  for (const auto &[left, x] : a.terms) {
    for (const auto &[right, y] : b.terms) {
      std::vector<Symbol> both = left;
      llvm::append_range(both, right);
      product.add(both, x * y);
    }
  }
  return product;
}

Symbol Symbols::define(Definition definition) {
  const auto symbol = static_cast<Symbol>(definitions.size());
  definition.range = rangeOf(definition);
  if (definition.kind != Kind::Variable) {
    definition.uses = usedBy(definition.a);
    definition.uses.merge(usedBy(definition.b));
  }
  definition.uses.insert(symbol);
  definitions.push_back(std::move(definition));
  return symbol;
}

Symbol Symbols::variableBelow(const Polynomial &count) { return define({Kind::Variable, count}); }

Polynomial Symbols::apply(Kind kind, const Polynomial &a, const Polynomial &b) {
  if (kind == Kind::Min || kind == Kind::Max) {
    if (const Range gap = rangeOf(b - a); gap.low >= 0 || gap.high <= 0)
      return (gap.low >= 0) == (kind == Kind::Min) ? a : b;
  } else if (const auto divisor = b.asConstant(); divisor && *divisor != 0) {
    if (*divisor < 0)
      return apply(kind, 0 - a, 0 - b);
    if (const auto number = a.asConstant())
      return kind == Kind::Floor ? floorDiv(*number, *divisor) : ceilDiv(*number, *divisor);
    if (const std::optional<Polynomial> quotient = a.over(b))
      return *quotient;
  }
  const auto found = llvm::find_if(definitions, [&](const Definition &other) {
    return other.kind == kind && other.a == a && other.b == b;
  });
  return found == definitions.end() ? define({kind, a, b})
                                    : static_cast<Symbol>(found - definitions.begin());
}

Symbols::Range Symbols::rangeOf(const std::vector<Symbol> &product,
                                const DynamicAPInt &factor) const {
  const auto times = [](const Range &a, const Range &b) {
    const auto [low, high] =
        std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    return Range{low, high};
  };
  Range range{factor, factor};
  for (const Symbol symbol : product) {
    // A variable below `ceil(length / step)` stays below `length` when multiplied by `step`.
    const auto count =
        (*this)[symbol].kind == Kind::Variable ? (*this)[symbol].a.asSymbol() : std::nullopt;
    if (count && (*this)[*count].kind == Kind::Ceil && product.size() > 1) {
      const Definition &trips = (*this)[*count];
      Polynomial term;
      term.add(product, factor);
      if (const auto rest = term.over(trips.b * symbol); rest && rangeOf(trips.b).low >= 0)
        return times(rangeOf(*rest), {{}, std::max(rangeOf(trips.a).high, DynamicAPInt(0))});
    }
    range = times(range, (*this)[symbol].range);
  }
  return range;
}

Symbols::Range Symbols::rangeOf(const Polynomial &form) const {
  Range sum;
  for (const auto &[symbols, factor] : form.terms) {
    const Range term = rangeOf(symbols, factor);
    sum = {sum.low + term.low, sum.high + term.high};
  }
  return sum;
}

Symbols::Range Symbols::rangeOf(const Definition &definition) const {
  const Range a = rangeOf(definition.a), b = rangeOf(definition.b);
  const DynamicAPInt zero(0), one(1);
  switch (definition.kind) {
  case Kind::Host:
    return definition.range;
  case Kind::Variable:
    return {zero, std::max(a.high - 1, zero)};
  case Kind::Min:
    return {std::min(a.low, b.low), std::min(a.high, b.high)};
  case Kind::Max:
    return {std::max(a.low, b.low), std::max(a.high, b.high)};
  default:
    if (b.low < 0)
      return {std::min(a.low, -a.high), std::max(a.high, -a.low)};
    return {std::min(floorDiv(a.low, std::max(b.low, one)), zero),
            std::max(ceilDiv(a.high, std::max(b.low, one)), zero)};
  }
}

void Symbols::assume(Value host, int64_t low, int64_t high) {
  Bounds &limits = assumed[host];
  limits = {std::max(limits.low, low), std::min(limits.high, high)};
}

bool Symbols::fits(const Polynomial &form) {
  if (isWithinInt64(rangeOf(form)))
    return true;
  const std::deque<Definition> before = definitions;
  // Room for a factor as large as a tile, and then for a product of two values.
  for (const int64_t limit : {int64_t{1} << 42, int64_t{1} << 30}) {
    const DynamicAPInt most(limit);
    for (Definition &symbol : definitions)
      symbol.range = symbol.kind == Kind::Host ? Range{std::clamp(symbol.range.low, -most, most),
                                                       std::clamp(symbol.range.high, -most, most)}
                                               : rangeOf(symbol);
    if (!isWithinInt64(rangeOf(form)))
      continue;
    for (const Definition &symbol : definitions)
      if (symbol.kind == Kind::Host)
        assume(symbol.host, -limit, limit);
    return true;
  }
  llvm::copy(before, definitions.begin());
  return false;
}

std::set<Symbol> Symbols::usedBy(const Polynomial &form) const {
  std::set<Symbol> used;
  for (const auto &[symbols, factor] : form.terms)
    for (const Symbol symbol : symbols)
      used.insert((*this)[symbol].uses.begin(), (*this)[symbol].uses.end());
  return used;
}

bool Symbols::uses(const Polynomial &form, Symbol symbol) const {
  return usedBy(form).contains(symbol);
}

Polynomial Symbols::substitute(const Polynomial &form, const std::map<Symbol, Polynomial> &values) {
  // In the order of their definitions, so that each symbol is worked out once.
  std::map<Symbol, Polynomial> changed = values;
  const auto evaluate = [&](const Polynomial &part) {
    Polynomial sum;
    for (const auto &[symbols, factor] : part.terms) {
      Polynomial term = factor;
      for (const Symbol symbol : symbols)
        term = term * (changed.contains(symbol) ? changed.at(symbol) : symbol);
      sum = sum + term;
    }
    return sum;
  };
  for (const Symbol symbol : usedBy(form))
    if (const Definition &old = (*this)[symbol];
        old.kind > Kind::Variable && !values.contains(symbol))
      changed[symbol] = apply(old.kind, evaluate(old.a), evaluate(old.b));
  return evaluate(form);
}

bool Symbols::isKnownToHost(Value value, int depth) {
  if (const auto found = knownToHost.find(value); found != knownToHost.end())
    return found->second;
  Operation *op = value.getDefiningOp();
  const bool known =
      tile::shapeOf(value).empty() &&
      (dominance.properlyDominates(value, ahead) ||
       (op && depth < maxDepth &&
        (isa<arith::ConstantOp, tile::SmCountOp>(op) || tile::arithmeticOf(op)) &&
        llvm::all_of(
            op->getOperands(), [&](Value part) { return isKnownToHost(part, depth + 1); })));
  return knownToHost[value] = known;
}

std::optional<Polynomial> Symbols::expand(Operation *op, int depth) {
  const std::optional<Arithmetic> arithmetic = tile::arithmeticOf(op);
  if (!arithmetic || arithmetic->type != DType::I64 || op->getNumOperands() != 2 ||
      !op->getResult(0).getType().isInteger(64))
    return std::nullopt;
  const auto a = of(op->getOperand(0), depth + 1), b = of(op->getOperand(1), depth + 1);
  if (!a || !b)
    return std::nullopt;
  const auto remainder = [&](const Polynomial &divisor) {
    return *a - divisor * apply(Kind::Floor, *a, divisor);
  };
  const int64_t number = constantInteger(op->getOperand(1)).value_or(-1);
  switch (arithmetic->op) {
  case Opcode::Add:
    return *a + *b;
  case Opcode::Sub:
    return *a - *b;
  case Opcode::Mul:
    return *a * *b;
  case Opcode::Min:
    return apply(Kind::Min, *a, *b);
  case Opcode::Max:
    return apply(Kind::Max, *a, *b);
  case Opcode::FloorDiv:
    return apply(Kind::Floor, *a, *b);
  case Opcode::CeilDiv:
    return apply(Kind::Ceil, *a, *b);
  case Opcode::Mod:
    // The remainder of a division by zero is zero.
    if (rangeOf(*b).low < 1) {
      if (isKnownToHost(op->getResult(0)) || !isKnownToHost(op->getOperand(1)))
        return std::nullopt;
      assume(op->getOperand(1), 1, INT64_MAX);
    }
    return remainder(*b);
  case Opcode::And:
    return number >= 0 && llvm::isMask_64(number) ? std::optional(remainder(*b + 1)) : std::nullopt;
  case Opcode::Shl:
  case Opcode::Shr:
    if (number < 0 || number > 62)
      return std::nullopt;
    return arithmetic->op == Opcode::Shl ? *a * (int64_t{1} << number)
                                         : apply(Kind::Floor, *a, int64_t{1} << number);
  default:
    return std::nullopt;
  }
}

std::optional<Polynomial> Symbols::of(Value value, int depth) {
  if (const auto found = forms.find(value); found != forms.end())
    return found->second;
  if (const std::optional<int64_t> constant = constantInteger(value))
    return value.getType().isInteger(1) ? *constant & 1 : *constant;
  Operation *op = value.getDefiningOp();
  std::optional<Polynomial> form = op && depth < maxDepth ? expand(op, depth) : std::nullopt;
  if (!isKnownToHost(value)) {
    // A result that may have wrapped has no bounds.
    const bool isExact =
        form && isShort(*form) && (integers[value].high < INT64_MAX || fits(*form));
    return forms[value] = isExact ? form : std::nullopt;
  }
  if (!form || !isShort(*form) || !isWithinInt64(rangeOf(*form)))
    form =
        define({.kind = Kind::Host,
                .host = value,
                .range = {DynamicAPInt(integers[value].low), DynamicAPInt(integers[value].high)}});
  return forms[value] = form;
}

std::optional<Conditions> Symbols::conditionsFor(Value test, bool outcome, int depth) {
  if (isKnownToHost(test))
    return Conditions{outcome ? *of(test) - 1 : 0 - *of(test)};
  Operation *op = test.getDefiningOp();
  if (!op || depth == maxLogicDepth)
    return std::nullopt;
  if (isa<arith::XOrIOp>(op) && constantInteger(op->getOperand(1)).value_or(0))
    return conditionsFor(op->getOperand(0), !outcome, depth + 1);
  if (outcome ? isa<arith::AndIOp>(op) : isa<arith::OrIOp>(op)) {
    auto left = conditionsFor(op->getOperand(0), outcome, depth + 1);
    const auto right = conditionsFor(op->getOperand(1), outcome, depth + 1);
    if (!left || !right)
      return std::nullopt;
    llvm::append_range(*left, *right);
    return left;
  }
  auto compare = dyn_cast<arith::CmpIOp>(op);
  if (!compare || !compare.getLhs().getType().isInteger(64))
    return std::nullopt;
  const auto a = of(compare.getLhs()), b = of(compare.getRhs());
  if (!a || !b)
    return std::nullopt;
  const auto holds = outcome ? compare.getPredicate() : invertPredicate(compare.getPredicate());
  if (holds == slt || holds == sle)
    return Conditions{*b - *a - (holds == slt ? 1 : 0)};
  if (holds == sgt || holds == sge)
    return Conditions{*a - *b - (holds == sgt ? 1 : 0)};
  return holds == eq ? std::optional(Conditions{*a - *b, *b - *a}) : std::nullopt;
}

Value Symbols::copyToHost(Value value, Writer &writer) {
  if (!copies.contains(value) && !dominance.properlyDominates(value, ahead)) {
    for (const Value operand : value.getDefiningOp()->getOperands())
      copyToHost(operand, writer);
    writer.clone(*value.getDefiningOp(), copies);
  }
  return copies.lookupOrDefault(value);
}

Value Symbols::emit(Symbol symbol, Writer &writer) {
  Value &result = emitted[symbol];
  if (result)
    return result;
  const Definition &definition = (*this)[symbol];
  if (definition.kind == Kind::Host) {
    result = copyToHost(definition.host, writer);
    return result = result.getType().isInteger(1) ? writer.bits(result, 64) : result;
  }
  const Value a = emit(definition.a, writer), b = emit(definition.b, writer);
  if (definition.kind == Kind::Min)
    return result = writer.make<arith::MinSIOp>(a, b);
  if (definition.kind == Kind::Max)
    return result = writer.make<arith::MaxSIOp>(a, b);
  if (definition.kind == Kind::Floor)
    return result = writer.make<tile::FloorDivOp>(a, b);
  return result = writer.make<tile::CeilDivOp>(a, b);
}

Value Symbols::emit(const Polynomial &form, Writer &writer) {
  Value sum = writer.index(0);
  for (const auto &[symbols, factor] : form.terms) {
    // The sum fits, so its terms may wrap.
    const DynamicAPInt half = -DynamicAPInt(INT64_MIN);
    Value term = writer.index(static_cast<int64_t>(mod(factor + half, half * 2) - half));
    for (const Symbol symbol : symbols)
      term = writer.createOrFold<arith::MulIOp>(emit(symbol, writer), term);
    sum = writer.createOrFold<arith::AddIOp>(term, sum);
  }
  return sum;
}

Value Symbols::emitAny(std::vector<Conditions> alternatives) {
  const auto isComputable = [&](const Polynomial &form) {
    return fits(form) && llvm::all_of(usedBy(form), [&](Symbol symbol) {
             const Definition &part = (*this)[symbol];
             return part.kind != Kind::Variable && fits(symbol) && fits(part.a) && fits(part.b);
           });
  };
  if (llvm::is_contained(alternatives, Conditions()))
    alternatives = {Conditions()};
  std::erase_if(alternatives,
                [&](const Conditions &all) { return !llvm::all_of(all, isComputable); });
  if (alternatives.empty())
    return {};

  Writer writer(ahead);
  const auto emitAll = [&](const Conditions &conditions) {
    Value all = writer.constant(writer.getI1Type(), 1);
    for (const Polynomial &form : conditions) {
      Polynomial more, less;
      for (const auto &[symbols, factor] : form.terms)
        factor > 0 ? more.add(symbols, factor) : less.add(symbols, -factor);
      if (!isWithinInt64(rangeOf(more)) || !isWithinInt64(rangeOf(less)))
        std::tie(more, less) = std::pair(form, 0);
      all = writer.createOrFold<arith::AndIOp>(
          writer.compare(sge, emit(more, writer), emit(less, writer)), all);
    }
    return all;
  };
  Value any = writer.constant(writer.getI1Type(), 0);
  for (const Conditions &conditions : alternatives)
    any = writer.createOrFold<arith::OrIOp>(emitAll(conditions), any);
  for (const auto &[value, limits] : assumed) {
    const Value copy = copyToHost(value, writer);
    if (limits.low > integers[value].low)
      any = writer.createOrFold<arith::AndIOp>(writer.compare(sge, copy, writer.index(limits.low)),
                                               any);
    if (limits.high < integers[value].high)
      any = writer.createOrFold<arith::AndIOp>(writer.compare(sle, copy, writer.index(limits.high)),
                                               any);
  }
  return any;
}

} // namespace kiln::passes
