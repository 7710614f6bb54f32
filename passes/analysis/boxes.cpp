#include "passes/analysis/boxes.h"

namespace kiln::passes {
namespace {

using Kind = Symbols::Kind;

/// These bound the work on one tensor.
constexpr size_t maxBoxes = 64, maxStops = 16, maxSteps = 64;

} // namespace

void Boxes::addStop(Box &box, size_t axis, const Polynomial &stop) const {
  std::vector<Polynomial> &stops = box.axes[axis].stops;
  if (stop == extents[axis] || llvm::is_contained(stops, stop))
    return;
  // An index is below a minimum if it is below both operands, and below a maximum if below one.
  for (const Symbol symbol : symbols.usedBy(stop)) {
    const Symbols::Definition &part = symbols[symbol];
    const Polynomial factor = stop.factorOf(symbol), rest = stop - factor * symbol;
    if ((part.kind != Kind::Min && part.kind != Kind::Max) || factor == 0 ||
        !isNeverNegative(factor) || symbols.uses(box.axes[axis].start, symbol) ||
        symbols.usedBy(stop).size() > maxStops || stops.size() > maxStops)
      continue;
    if (part.kind == Kind::Min) {
      addStop(box, axis, rest + factor * part.a);
      return addStop(box, axis, rest + factor * part.b);
    }
    if (part.a == 0 || part.b == 0)
      return addStop(box, axis, rest + factor * (part.a + part.b));
  }
  stops.push_back(stop);
}

bool Boxes::require(Box &box, const Conditions &conditions) const {
  for (const Polynomial &form : conditions) {
    if (symbols.rangeOf(form).high < 0)
      return false;
    if (!isNeverNegative(form) && !llvm::is_contained(box.conditions, form))
      box.conditions.push_back(form);
  }
  return true;
}

bool Boxes::usesInAxes(const Box &box, Symbol symbol) const {
  const auto has = [&](const Polynomial &form) { return symbols.uses(form, symbol); };
  return llvm::any_of(box.axes, [&](const Box::Interval &interval) {
    return has(interval.start) || llvm::any_of(interval.stops, has);
  });
}

bool Boxes::uses(const Box &box, Symbol symbol) const {
  const auto has = [&](const Polynomial &form) { return symbols.uses(form, symbol); };
  return usesInAxes(box, symbol) || llvm::any_of(box.conditions, has) ||
         llvm::any_of(box.sweeps, [&](const Box::Sweep &sweep) { return has(sweep.count); });
}

std::optional<Box> Boxes::substitute(const Box &box,
                                     const std::map<Symbol, Polynomial> &values) const {
  Box result;
  for (auto [axis, interval] : llvm::enumerate(box.axes)) {
    result.axes.push_back({symbols.substitute(interval.start, values)});
    for (const Polynomial &stop : interval.stops)
      addStop(result, axis, symbols.substitute(stop, values));
  }
  for (const auto &[variable, count] : box.sweeps)
    result.sweeps.push_back({variable, symbols.substitute(count, values)});
  for (const Polynomial &form : box.conditions)
    if (!require(result, {symbols.substitute(form, values)}))
      return std::nullopt;
  return result;
}

// In the four rules below, `sweep` has been taken out of the box.

/// Where a variable does not move the box, its first or its last value will do.
std::optional<Box> Boxes::pickOne(const Box &box, const Box::Sweep &sweep) const {
  if (sweep.count != 1 && usesInAxes(box, sweep.variable))
    return std::nullopt;
  std::optional<Box> best;
  for (const Polynomial &value : {Polynomial(0), sweep.count - 1})
    if (std::optional<Box> picked = substitute(box, {{sweep.variable, value}});
        picked && require(*picked, {sweep.count - 1}) &&
        (!best || picked->conditions.size() < best->conditions.size()))
      best = picked;
  return best;
}

/// A variable moves the box along one axis, in steps no longer than the box.
std::optional<Box> Boxes::slide(Box box, const Box::Sweep &sweep, bool mayAssume) const {
  const Symbol variable = sweep.variable;
  const auto moves = [&](const Polynomial &form) { return symbols.uses(form, variable); };
  const size_t axis =
      llvm::find_if(box.axes, [&](const Box::Interval &each) { return moves(each.start); }) -
      box.axes.begin();
  if (axis == box.axes.size())
    return std::nullopt;
  Polynomial stride = box.axes[axis].start.factorOf(variable);
  if (!isNeverNegative(stride) &&
      llvm::all_of(stride.terms, [](const auto &term) { return term.second < 0; })) {
    const std::optional<Box> reversed = substitute(box, {{variable, sweep.count - 1 - variable}});
    if (!reversed)
      return std::nullopt;
    box = *reversed;
    stride = box.axes[axis].start.factorOf(variable);
  }
  const Polynomial start = box.axes[axis].start, first = start - stride * variable;
  if (moves(stride) || moves(first) || !require(box, {stride}))
    return std::nullopt;

  // A test such as `start < N` is a stop: the box is empty wherever it fails.
  for (const Polynomial &form : std::exchange(box.conditions, {})) {
    if (!moves(form))
      box.conditions.push_back(form);
    else if (!moves(form + variable))
      addStop(box, axis, start + stride * (form + 1));
    else
      addStop(box, axis, start + form + 1);
  }
  for (const Polynomial &stop : std::exchange(box.axes[axis].stops, {})) {
    if (!moves(stop))
      box.axes[axis].stops.push_back(stop);
    else if (const Polynomial spare = stop - start - stride;
             !(mayAssume || isNeverNegative(spare)) || !require(box, {spare}))
      return std::nullopt;
  }
  box.axes[axis].start = first;

  Polynomial length = stride * sweep.count;
  if (const std::optional<Symbol> count = sweep.count.asSymbol())
    if (const Symbols::Definition &part = symbols[*count];
        part.kind == Kind::Ceil && part.b == stride && require(box, {stride - 1}))
      length = part.a;
  addStop(box, axis, first + length);
  return uses(box, variable) ? std::nullopt : std::optional(box);
}

/// A variable that is divided by `n` becomes two: its quotient and its remainder.
std::optional<Box> Boxes::unflatten(const Box &box, const Box::Sweep &sweep) const {
  std::set<Symbol> quotients;
  for (const Box::Interval &interval : box.axes)
    quotients.merge(symbols.usedBy(interval.start));
  for (const Polynomial &flat : {Polynomial(sweep.variable), sweep.count - 1 - sweep.variable}) {
    const auto divisions = llvm::filter_to_vector(quotients, [&](Symbol symbol) {
      const Symbols::Definition &part = symbols[symbol];
      return part.kind == Kind::Floor && part.a == flat && !symbols.uses(part.b, sweep.variable);
    });
    if (divisions.empty())
      continue;
    Polynomial n = symbols[divisions[0]].b;
    for (const Symbol division : divisions)
      n = n.over(symbols[division].b) ? symbols[division].b : n;
    const Polynomial rows =
        sweep.count.over(n).value_or(symbols.apply(Kind::Floor, sweep.count, n));
    const Symbol quotient = symbols.variableBelow(rows), remainder = symbols.variableBelow(n);
    const Polynomial whole = n * quotient + remainder;
    std::map<Symbol, Polynomial> values = {
        {sweep.variable, flat == sweep.variable ? whole : sweep.count - 1 - whole}};
    Conditions positive = {n - 1};
    for (const Symbol division : divisions) {
      if (const std::optional<Polynomial> further = symbols[division].b.over(n)) {
        values[division] = symbols.apply(Kind::Floor, quotient, *further);
        positive.push_back(*further);
      }
    }
    std::optional<Box> result = substitute(box, values);
    if (!result || !require(*result, positive))
      return std::nullopt;
    result->sweeps.insert(result->sweeps.end(), {{remainder, n}, {quotient, rows}});
    return result;
  }
  return std::nullopt;
}

/// Two variables that appear only as `i + j * count(i)` become one. In a persistent loop the count
/// of `j` is `ceil((total - i) / count(i))`, perhaps with `i` and its count scaled alike.
std::optional<Box> Boxes::flatten(Box box, const Box::Sweep &low, size_t high) const {
  const auto [j, rounds] = box.sweeps[high];
  box.sweeps.erase(box.sweeps.begin() + static_cast<ptrdiff_t>(high));
  Polynomial count = low.count * rounds;
  if (const std::optional<Symbol> symbol = rounds.asSymbol();
      symbol && symbols[*symbol].kind == Kind::Ceil && symbols.uses(rounds, low.variable)) {
    const Symbols::Definition &part = symbols[*symbol];
    const Polynomial scale = 0 - part.a.factorOf(low.variable);
    if (part.b != scale * low.count || !require(box, {scale - 1}))
      return std::nullopt;
    count = symbols.apply(Kind::Ceil, part.a + scale * low.variable, scale);
  }
  if (symbols.uses(count, low.variable) || symbols.uses(low.count, j) ||
      !usesInAxes(box, low.variable))
    return std::nullopt;
  const Symbol flat = symbols.variableBelow(count);
  std::optional<Box> result = substitute(box, {{low.variable, flat - low.count * j}});
  if (!result || !require(*result, {low.count - 1}) || uses(*result, j) ||
      uses(*result, low.variable))
    return std::nullopt;
  result->sweeps.push_back({flat, count});
  return result;
}

bool Boxes::step(Box &box, bool mayAssume) const {
  for (const size_t index : llvm::seq(box.sweeps.size())) {
    Box rest = box;
    const Box::Sweep sweep = box.sweeps[index];
    rest.sweeps.erase(rest.sweeps.begin() + static_cast<ptrdiff_t>(index));
    std::optional<Box> next;
    if (llvm::none_of(rest.sweeps, [&](const Box::Sweep &other) {
          return symbols.uses(other.count, sweep.variable);
        })) {
      next = pickOne(rest, sweep);
      next = next ? next : slide(rest, sweep, mayAssume);
      next = next ? next : unflatten(rest, sweep);
    }
    for (size_t high = 0; !next && high < rest.sweeps.size(); ++high)
      next = flatten(rest, sweep, high);
    if (next) {
      box = *next;
      return true;
    }
  }
  return false;
}

void Boxes::simplify(Box &box) const {
  for (size_t steps = 0; steps < maxSteps && step(box, /*mayAssume=*/false);)
    ++steps;
}

std::optional<Box> Boxes::close(Box box) const {
  for (size_t steps = 0; steps < maxSteps && step(box, /*mayAssume=*/true); ++steps)
    simplify(box);
  return box.sweeps.empty() ? std::optional(box) : std::nullopt;
}

std::optional<Box> Boxes::intersect(const Box &a, const Box &b) const {
  Box both = a;
  if (a.sweeps != b.sweeps || !require(both, b.conditions))
    return std::nullopt;
  for (auto [axis, interval] : llvm::enumerate(b.axes)) {
    if (interval.start != a.axes[axis].start)
      return std::nullopt;
    for (const Polynomial &stop : interval.stops)
      addStop(both, axis, stop);
  }
  return both;
}

/// The second box starts at a stop of the first, and starts where that does on all other axes.
std::optional<Box> Boxes::join(const Box &first, const Box &second) const {
  for (auto [axis, interval] : llvm::enumerate(second.axes)) {
    if (!llvm::is_contained(first.axes[axis].stops, interval.start))
      continue;
    Box longer = first, earlier = second;
    std::erase(longer.axes[axis].stops, interval.start);
    earlier.axes[axis].start = first.axes[axis].start;
    if (std::optional<Box> both = intersect(longer, earlier))
      return both;
  }
  return std::nullopt;
}

void Boxes::add(std::vector<Box> &boxes, Box box) const {
  for (auto other = boxes.begin(); other != boxes.end(); ++other) {
    std::optional<Box> both = join(*other, box);
    if (both = both ? both : join(box, *other); both) {
      boxes.erase(other);
      simplify(*both);
      return add(boxes, *both);
    }
  }
  if (boxes.size() < maxBoxes)
    boxes.push_back(std::move(box));
}

std::optional<Conditions> Boxes::conditionsToFill(Box box) const {
  Conditions reaches;
  for (auto [interval, extent] : llvm::zip(box.axes, extents)) {
    reaches.push_back(0 - interval.start);
    for (const Polynomial &stop : interval.stops)
      reaches.push_back(stop - extent);
  }
  return require(box, reaches) ? std::optional(box.conditions) : std::nullopt;
}

} // namespace kiln::passes
