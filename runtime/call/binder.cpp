#include "runtime/call/binder.h"

#include "runtime/base/error.h"
#include "runtime/base/sizes.h"
#include "runtime/base/words.h"
#include "runtime/call/facts.h"

#include <fmt/ranges.h>

#include <bitset>
#include <cmath>
#include <utility>

namespace kiln {
namespace {

using Kind = Parameter::Kind;

bool isMissing(const Argument &argument) { return argument.index() == 0; }

std::optional<int64_t> integerOf(const Argument &argument) {
  if (const auto *value = std::get_if<int64_t>(&argument))
    return *value;
  if (const auto *value = std::get_if<bool>(&argument))
    return *value;
  return std::nullopt;
}

/// The bits of a number in `type`; nothing if it is out of range, or a float for an integer.
std::optional<Bits> convert(const Argument &argument, DType type) {
  if (const auto *real = std::get_if<double>(&argument)) {
    if (!isFloat(type))
      return std::nullopt;
    const Bits bits = fromDouble(*real, type);
    const bool overflows = isFp8(type)
                               ? std::abs(*real) > toDouble(fromDouble(INFINITY, type), type)
                               : std::isinf(toDouble(bits, type));
    return overflows && std::isfinite(*real) ? std::nullopt : std::optional(bits);
  }
  if (const auto *large = std::get_if<uint64_t>(&argument))
    return type == DType::U64 ? *large : convert(static_cast<double>(*large), type);
  const auto integer = integerOf(argument);
  if (!integer)
    return std::nullopt;
  if (isFloat(type))
    return convert(static_cast<double>(*integer), type);
  const Bits bits = evaluate({Opcode::Cast, DType::I64, type}, *integer);
  const bool fits = toInteger(bits, type) == *integer && (*integer >= 0 || isSigned(type));
  return fits ? std::optional(bits) : std::nullopt;
}

/// The same elements with the first `count` axes as one, if one stride can step through those.
std::optional<Tensor> mergeAxes(const Tensor &tensor, size_t count) {
  const auto extent =
      static_cast<int64_t>(bytesOf(DType::U8, std::span(tensor.shape).first(count)));
  Tensor merged{tensor.data, tensor.type, {extent}, {0}, tensor.fresh};
  int64_t inner = 1;
  for (size_t axis = tensor.elements() == 0 ? 0 : count; axis-- > 0; inner *= tensor.shape[axis]) {
    if (inner == 1)
      merged.strides[0] = tensor.strides[axis];
    else if (tensor.shape[axis] > 1 && tensor.strides[axis] != inner * merged.strides[0])
      return std::nullopt;
  }
  for (size_t axis = count; axis < tensor.rank(); ++axis) {
    merged.shape.push_back(tensor.shape[axis]);
    merged.strides.push_back(tensor.strides[axis]);
  }
  return merged;
}

} // namespace

bool hasLeadingAxes(const Parameter &parameter) {
  const auto *name =
      parameter.shape.empty() ? nullptr : std::get_if<std::string>(&parameter.shape[0].head);
  return name && *name == "...";
}

/// The work on one call.
class Binder::Binding {
public:
  /// Takes the given arguments, and finds every value that follows from them.
  Binding(const Binder &binder, std::span<const Argument> given, Arguments &bound,
          const PackInput &pack = {})
      : signature(binder.signature), symbols(binder.symbols), bound(bound) {
    if (given.size() > symbols.size())
      refuse("takes at most {} arguments, but got {}", symbols.size(), given.size());
    for (size_t i = 0; i < symbols.size(); ++i) {
      if (i < given.size() && !isMissing(given[i]))
        bound.push_back(given[i]);
      else
        bound.push_back(std::monostate());
      if (!symbols[i].isTensor())
        takeValue(i);
      else if (symbols[i].is(Kind::Out) && std::holds_alternative<bool>(bound[i]) &&
               symbols[i].parameter->optional)
        wanted[i] = std::get<bool>(std::exchange(bound[i], {}));
    }
    for (size_t i = 0; i < given.size(); ++i)
      if (symbols[i].isTensor() && !isMissing(bound[i]))
        takeTensor(i, pack);
    solveExtents();
    applyDefaults();
  }

  /// Fails unless each symbol that `isNeeded`, tensors aside, has a value.
  template <class Predicate>
  void requireValues(Predicate isNeeded) {
    std::set<size_t> missing;
    for (size_t i = 0; i < symbols.size(); ++i)
      if (isMissing(bound[i]) && !symbols[i].isTensor() && !symbols[i].isAuto() &&
          isNeeded(symbols[i]))
        addWithCauses(i, missing);
    if (missing.empty())
      return;
    std::vector<std::string_view> names;
    for (const size_t position : missing)
      if (!symbols[position].computedDefault)
        names.push_back(name(position));
    if (names.empty())
      refuse("the default of '{}' depends on itself", name(*missing.begin()));
    refuse("nothing determines {}; give {} as in {}=VALUE", fmt::join(names, ", "),
           names.size() == 1 ? "it" : "each", names.front());
  }

  bool needsTensor(size_t position) const {
    return symbols[position].isTensor() && isMissing(bound[position]) && !isAbsent(position);
  }

  DType elementOf(size_t position) const {
    const Symbol &symbol = symbols[position];
    return symbol.typeParameter ? std::get<DType>(bound[*symbol.typeParameter])
                                : std::get<DType>(symbol.parameter->element);
  }

  /// Extents that are not known become `unknown`, or `unknownLast` on the last axis.
  Dims shapeOf(size_t position, int64_t unknown = 0, int64_t unknownLast = 0) const {
    const auto &formulas = symbols[position].shape;
    Dims shape;
    for (const Formula &formula : formulas) {
      const int64_t extent =
          formula.evaluate(integers).value_or(&formula == &formulas.back() ? unknownLast : unknown);
      if (extent < 0)
        refuse("axis {} of '{}' would be negative: {}", shape.size(), name(position),
               explain(formula));
      shape.push_back(extent);
    }
    return shape;
  }

  void allocate(size_t position, const AllocateOutput &make) {
    const DType type = elementOf(position);
    const bool splits = symbols[position].hasLeadingAxes && leader;
    const Dims merged = shapeOf(position);
    Dims shape = splits ? leading : Dims();
    if (shape.size() + merged.size() - splits > maxRank)
      refuse("'{}' would have more than {} axes", name(position), maxRank);
    for (const int64_t extent : std::span(merged).subspan(splits))
      shape.push_back(extent);
    bytesOf(type, shape); // Refuses a size that overflows.
    Tensor tensor = make(position, type, shape);
    tensor.fresh = true;
    bound[position] = tensor;
    if (splits)
      mergeLeadingAxes(position, {});
  }

  /// Turns sizes and run-time scalars into their bits.
  void convertScalars() {
    for (size_t i = 0; i < symbols.size(); ++i) {
      if (!symbols[i].parameter) {
        bound[i] = static_cast<Bits>(*integers[i]);
      } else if (symbols[i].is(Kind::Scalar)) {
        const auto bits = convert(bound[i], elementOf(i));
        if (!bits)
          refuse("'{}' has type {}, which cannot hold {}", name(i), nameOf(elementOf(i)),
                 describe(bound[i]));
        bound[i] = *bits;
      }
    }
  }

private:
  /// One axis of a given tensor.
  struct Extent {
    uint8_t tensor;
    uint8_t axis;
  };
  /// Where a value came from, for messages.
  struct Origin {
    enum : uint8_t { Caller, Default, Shape, Element } kind;
    Extent extent;
  };

  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args &&...args) const {
    fail("{}: {}", signature.name, fmt::format(format, std::forward<Args>(args)...));
  }

  const std::string &name(size_t position) const { return nameAt(signature, position); }
  const Formula &formulaOf(Extent extent) const {
    return symbols[extent.tensor].shape[extent.axis];
  }
  int64_t valueOf(Extent extent) const {
    return std::get<Tensor>(bound[extent.tensor]).shape[extent.axis];
  }
  bool isAbsent(size_t position) const {
    return symbols[position].parameter->optional && isMissing(bound[position]) && !wanted[position];
  }

  void takeValue(size_t position) {
    const Symbol &symbol = symbols[position];
    Argument &value = bound[position];
    if (const auto *large = std::get_if<uint64_t>(&value); large && std::in_range<int64_t>(*large))
      value = static_cast<int64_t>(*large);
    if (std::holds_alternative<std::string_view>(value) && symbol.isBool())
      value = readBool(position);
    if (!isMissing(value))
      accept(position, {Origin::Caller});
    else if (symbol.is(Kind::Scalar) && !isMissing(symbol.defaultValue))
      assign(position, symbol.defaultValue, {Origin::Default});
  }

  /// Any string would count as true, so a word is read for what it says.
  bool readBool(size_t position) const {
    const std::optional<bool> value = parseBool(std::get<std::string_view>(bound[position]));
    if (!value)
      refuse("'{}' must be True or False, but got {}", name(position), describe(bound[position]));
    return *value;
  }

  template <class T>
  void assign(size_t position, const T &value, Origin origin) {
    bound[position] = value;
    accept(position, origin);
  }

  /// Checks that a new value is of the right kind, and records it.
  void accept(size_t position, Origin origin) {
    const Symbol &symbol = symbols[position];
    const Argument &value = bound[position];
    const auto integer = integerOf(value);
    std::string_view wanted;
    if (!symbol.parameter && integer.value_or(-1) < 0)
      wanted = "an integer from 0 up";
    else if (!symbol.parameter && integer > largestSize)
      wanted = "at most 2^62";
    else if (symbol.isAuto() && (!std::holds_alternative<int64_t>(value) || *integer < 1))
      wanted = "an integer from 1 up";
    else if (symbol.isCounted && !integer)
      wanted = "an integer that fits an i64";
    else if (symbol.is(Kind::Type) && !std::holds_alternative<DType>(value))
      wanted = "an element type";
    else if (symbol.is(Kind::Constant) &&
             (std::holds_alternative<Tensor>(value) || std::holds_alternative<uint64_t>(value)))
      wanted = "a bool, an i64, a float, a type or a string";
    if (!wanted.empty())
      refuse("'{}' must be {}, but got {}", name(position), wanted, describe(value));
    if (integer)
      integers.set(position, *integer);
    origins[position] = origin;
  }

  void mergeLeadingAxes(size_t position, const PackInput &pack) {
    auto &tensor = std::get<Tensor>(bound[position]);
    const size_t count = tensor.rank() + 1 - symbols[position].shape.size();
    const Dims own = std::span<const int64_t>(tensor.shape).first(count);
    if (!leader) {
      leader = position;
      leading = own;
    } else if (own != leading) {
      refuse("the leading axes of '{}' are [{}], but those of '{}' are [{}]", name(position),
             fmt::join(own, ", "), name(*leader), fmt::join(leading, ", "));
    }
    std::optional<Tensor> merged = mergeAxes(tensor, count);
    if (!merged && !symbols[position].is(Kind::In))
      refuse("'{}' is written, so its leading axes have to make one without a copy, but it is {} "
             "with strides [{}]",
             name(position), describe(tensor), fmt::join(tensor.strides, ", "));
    if (!merged)
      merged = mergeAxes(
          pack ? pack(tensor) : Tensor::rowMajor(tensor.data, tensor.type, tensor.shape), count);
    tensor = *merged;
  }

  void takeTensor(size_t position, const PackInput &pack) {
    const Symbol &symbol = symbols[position];
    const auto *tensor = std::get_if<Tensor>(&bound[position]);
    const size_t rank = symbol.shape.size() - symbol.hasLeadingAxes;
    if (!tensor || (symbol.hasLeadingAxes ? tensor->rank() < rank : tensor->rank() != rank))
      refuse("'{}' must be a tensor of rank {}{}, but got {}", name(position), rank,
             symbol.hasLeadingAxes ? " or more" : "", describe(bound[position]));
    const auto index = static_cast<uint8_t>(position);
    if (symbol.typeParameter && isMissing(bound[*symbol.typeParameter]))
      assign(*symbol.typeParameter, tensor->type, {Origin::Element, {index}});
    if (tensor->type != elementOf(position))
      refuse("'{}' must hold {}, but got {}{}", name(position), nameOf(elementOf(position)),
             describe(*tensor), symbol.typeParameter ? "; " + explain(*symbol.typeParameter) : "");
    const auto address = reinterpret_cast<uintptr_t>(tensor->data);
    if ((address == 0 || (address & (bytesOf(tensor->type) - 1))) && tensor->elements() != 0)
      refuse("'{}' is at address {:#x}, where no {} can be", name(position), address,
             nameOf(tensor->type));
    if (symbol.hasLeadingAxes)
      mergeLeadingAxes(position, pack);
    for (size_t axis = 0; axis < tensor->rank(); ++axis)
      if (const Extent extent{index, static_cast<uint8_t>(axis)}; !settle(extent))
        unsettled.push_back(extent);
  }

  /// Checks an extent against its formula, binding a name if that takes one. False if the formula
  /// has too much that is unknown.
  bool settle(Extent extent) {
    const Formula &formula = formulaOf(extent);
    const int64_t actual = valueOf(extent);
    if (const auto expected = formula.evaluate(integers)) {
      if (*expected != actual)
        refuse("{} is {}, but {}", nameOfAxis(extent), actual, explain(formula));
      return true;
    }
    const auto solution = formula.solve(actual, integers);
    if (!solution)
      return false;
    integers.set(solution->position, solution->value);
    if (formula.evaluate(integers) != actual ||
        (solution->value < 0 && !symbols[solution->position].parameter))
      refuse("{} is {}, which {} cannot be", nameOfAxis(extent), actual, formula.text(signature));
    assign(solution->position, solution->value, {Origin::Shape, extent});
    return true;
  }

  void solveExtents() {
    for (size_t before = 0; before != unsettled.size();) {
      before = unsettled.size();
      unsettled.truncate(std::remove_if(unsettled.begin(), unsettled.end(),
                                        [&](Extent extent) { return settle(extent); }));
    }
  }

  /// One at a time, since each may let a shape determine another name.
  void applyDefaults() {
    for (bool progress = true; progress;) {
      progress = false;
      for (size_t i = 0; i < symbols.size(); ++i) {
        if (isMissing(bound[i]) && !symbols[i].isTensor() && applyDefault(i)) {
          solveExtents();
          progress = true;
        }
      }
    }
  }

  bool applyDefault(size_t position) {
    const Symbol &symbol = symbols[position];
    if (!isMissing(symbol.defaultValue)) {
      assign(position, symbol.defaultValue, {Origin::Default});
    } else if (symbol.computedDefault) {
      if (const auto value = symbol.computedDefault->evaluate(integers))
        assign(position, *value, {Origin::Default});
    } else if (!symbol.users.empty() && !symbol.is(Kind::Scalar) &&
               std::ranges::all_of(symbol.users, [&](size_t user) { return isAbsent(user); })) {
      // It describes only tensors that are `None`.
      assign(position, symbol.is(Kind::Type) ? Argument(DType::F32) : Argument(int64_t{0}),
             {Origin::Default});
    }
    return !isMissing(bound[position]);
  }

  /// Adds a position that has no value, and those for which its default waits.
  void addWithCauses(size_t position, std::set<size_t> &missing) const {
    const auto &formula = symbols[position].computedDefault;
    if (isMissing(bound[position]) && missing.insert(position).second && formula)
      for (const size_t operand : formula->positions())
        addWithCauses(operand, missing);
  }

  /// Axes after `...` are counted from the end, as the caller's tensor may have more.
  std::string nameOfAxis(Extent extent) const {
    const Symbol &symbol = symbols[extent.tensor];
    if (symbol.hasLeadingAxes && extent.axis == 0)
      return fmt::format("the product of the leading axes of '{}'", name(extent.tensor));
    return fmt::format("axis {} of '{}'",
                       extent.axis - (symbol.hasLeadingAxes ? std::ssize(symbol.shape) : 0),
                       name(extent.tensor));
  }

  /// As in "K is 64 from axis 1 of 'a'".
  std::string explain(size_t position) const {
    const auto [kind, extent] = origins[position];
    const std::string value = fmt::format("{} is {}", name(position), describe(bound[position]));
    if (kind == Origin::Shape)
      return fmt::format("{} from {}", value, nameOfAxis(extent));
    if (kind == Origin::Element)
      return fmt::format("{} from '{}'", value, name(extent.tensor));
    return value + (kind == Origin::Caller ? " as given" : " by default");
  }

  std::string explain(const Formula &formula) const {
    std::vector<std::string> parts;
    for (const size_t position : formula.positions())
      parts.push_back(explain(position));
    if (formula.isName())
      return parts.front();
    const int64_t value = *formula.evaluate(integers);
    if (parts.empty())
      return fmt::format("it is declared as {}", value);
    return fmt::format("{} is {}, where {}", formula.text(signature), value,
                       fmt::join(parts, " and "));
  }

  const Signature &signature;
  const std::vector<Symbol> &symbols;
  Arguments &bound;
  Integers integers;
  std::array<Origin, maxArguments> origins;
  InlineVector<Extent, maxArguments * maxRank> unsettled;
  /// The optional outputs that are to be allocated.
  std::bitset<maxArguments> wanted;
  /// The first tensor that has leading axes, and their extents.
  std::optional<size_t> leader;
  Dims leading;
};

Binder::Binder(const Signature &signature)
    : signature(signature), symbols(signature.parameters.size() + signature.sizes.size()) {
  if (symbols.size() > maxArguments)
    fail("{}: has {} parameters and sizes, but the limit is {}", signature.name, symbols.size(),
         maxArguments);
  for (size_t i = 0; i < signature.parameters.size(); ++i)
    resolve(i);
}

void Binder::resolve(size_t position) {
  const Parameter &parameter = signature.parameters[position];
  if (parameter.shape.size() > maxRank)
    fail("{}: '{}' has {} axes, but the limit is {}", signature.name, parameter.name,
         parameter.shape.size(), maxRank);
  Symbol &symbol = symbols[position];
  symbol.parameter = &parameter;
  symbol.hasLeadingAxes = hasLeadingAxes(parameter);
  if (const auto *type = std::get_if<std::string>(&parameter.element)) {
    symbol.typeParameter = positionOf(signature, *type);
    symbols[symbol.typeParameter.value()].users.push_back(position);
  }
  for (const SizeExpr &extent : parameter.shape) {
    for (const size_t named : symbol.shape.emplace_back(extent, signature).positions()) {
      symbols[named].isCounted = true;
      symbols[named].users.push_back(position);
    }
  }
  if (parameter.defaultValue)
    symbol.defaultValue = argumentOf(*parameter.defaultValue);
  if (parameter.computedDefault)
    for (const size_t named :
         symbol.computedDefault.emplace(*parameter.computedDefault, signature).positions())
      symbols[named].isCounted = true;
}

void Binder::requireInputs(std::span<const Argument> given) const {
  for (size_t i = 0; i < signature.parameters.size(); ++i) {
    const Parameter &parameter = signature.parameters[i];
    const bool isRead = parameter.kind == Kind::In || parameter.kind == Kind::InOut;
    if (isRead && !parameter.optional && (i >= given.size() || isMissing(given[i])))
      fail("{}: the tensor '{}' is missing", signature.name, parameter.name);
  }
}

void Binder::bind(std::span<const Argument> given, const AllocateOutput &allocate, Arguments &bound,
                  const PackInput &pack) const {
  Binding binding(*this, given, bound, pack);
  binding.requireValues([](const Symbol &) { return true; });
  binding.convertScalars();
  for (size_t i = 0; i < signature.parameters.size(); ++i) {
    if (!binding.needsTensor(i))
      continue;
    if (!allocate)
      fail("{}: the tensor '{}' is missing", signature.name, nameAt(signature, i));
    binding.allocate(i, allocate);
  }
}

Guard Binder::assume(std::span<const Argument> given) const {
  Arguments bound;
  Binding binding(*this, given, bound);
  binding.requireValues(
      [](const Symbol &symbol) { return symbol.is(Kind::Constant) || symbol.is(Kind::Type); });
  for (size_t i = 0; i < signature.parameters.size(); ++i) {
    if (!binding.needsTensor(i))
      continue;
    // Unknown extents stand in as 2, which keeps a tensor of any rank small, and an unknown last
    // one as 16, which keeps its rows aligned.
    const Dims shape = binding.shapeOf(i, 2, 16);
    bytesOf(binding.elementOf(i), shape); // Refuses a size that overflows.
    bound[i] = Tensor::rowMajor(nullptr, binding.elementOf(i), shape);
  }
  return guardOf(signature, bound);
}

} // namespace kiln
