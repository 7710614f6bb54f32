#include "test/fuzz/generator/expressions.h"

#include "test/fuzz/generator/accesses.h"

#include <fmt/args.h>

namespace kiln::fuzz {
namespace {

using enum DType;

/// A visible variable that passes a test, each twice as likely as the one before it.
std::optional<Value> recent(Draft &draft, const std::function<bool(const Value &)> &suits) {
  Variable *chosen = nullptr;
  for (Variable &variable : draft.variables)
    if (suits(variable.value) && (!chosen || draft.random.percent(50)))
      chosen = &variable;
  if (!chosen)
    return std::nullopt;
  chosen->used = true;
  return chosen->value;
}

bool meets(const Value &value, Need need) { return need == Need::Any || value.range.isExact(); }

bool broadcastsTo(const Shape &from, const Shape &to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](int64_t extent, int64_t target) { return extent == 1 || extent == target; });
}

/// Whether a vector runs down the columns of a shape, as in `v[:, None]`.
bool isColumnOf(const Shape &vector, const Shape &shape) {
  return vector.size() == 1 && shape.size() >= 2 && vector[0] == shape[shape.size() - 2];
}

std::string substitute(const std::string &pattern, const std::vector<std::string> &operands) {
  fmt::dynamic_format_arg_store<fmt::format_context> store;
  for (const std::string &text : operands)
    store.push_back(text);
  return fmt::vformat(pattern, store);
}

} // namespace

DType numberType(Draft &draft) {
  if (draft.matrixType && draft.random.percent(80))
    return draft.random.percent(70) ? *draft.matrixType : F32;
  return draft.random.percent(75) ? draft.random.oneOf({F32, F32, F32, F16, BF16, I32, I32, I64})
                                  : draft.random.oneOf({I8, I16, U8, U16, U32, U64, F64});
}

DType anyType(Draft &draft) {
  return draft.random.percent(draft.matrixType ? 98 : 90) ? numberType(draft)
                                                          : draft.random.oneOf({Bool, E4M3, E5M2});
}

int64_t anyWidth(Draft &draft, int64_t limit) {
  Random &random = draft.random;
  if (const int64_t side = random.oneOf({16, 32, 64, 64, 64, 64, 128});
      draft.matrixType && side <= limit && random.percent(95))
    return side;
  const int64_t width = random.weighted<int64_t>(
      {{6, int64_t{2} << random.below(7)},
       {1, int64_t{256} << random.below(5)},
       {2, random.between(1, 12)},
       {2, random.oneOf<int64_t>({17, 24, 33, 40, 48, 96, 100, 127, 176, 192, 300, 1000})}});
  return width <= std::max<int64_t>(limit, 1) ? width : anyWidth(draft, limit);
}

size_t anyRank(Draft &draft) {
  return draft.random.weighted<size_t>(
      {{1, 0}, {6, 1}, {draft.matrixType ? 90 : 9, 2}, {3, 3}, {1, 4}});
}

Shape anyShape(Draft &draft, size_t rank) {
  Shape shape;
  for (const Axis &axis : draft.context.axes)
    if (axis.width > 0 && shape.size() < rank &&
        elementsOf(shape) * axis.width <= draft.tileLimit && draft.random.percent(80))
      shape.push_back(axis.width);
  // Each axis leaves the later ones room for two elements.
  while (shape.size() < rank)
    shape.push_back(
        anyWidth(draft, draft.tileLimit / elementsOf(shape) >> (rank - shape.size() - 1)));
  if (draft.random.percent(30))
    draft.random.shuffle(shape);
  return shape;
}

Shape broadcast(Shape a, Shape b) {
  if (a.size() < b.size())
    std::swap(a, b);
  std::transform(b.rbegin(), b.rend(), a.rbegin(), a.rbegin(), std::ranges::max);
  return a;
}

std::optional<Value> tryCast(const Value &value, DType type) {
  if (value.type == type)
    return value;
  const std::optional<Range> range = convertedTo(type, value.range);
  if (!range)
    return std::nullopt;
  return Value{fmt::format("{}({})", nameOf(type), value), type, value.shape, *range};
}

Value cast(const Value &value, DType type) { return tryCast(value, type).value(); }

Value numeric(const Value &value) {
  if (value.type != Bool && !isFp8(value.type))
    return value;
  Value wider = value;
  wider.type = value.type == Bool ? I32 : F32;
  wider.text = fmt::format("{}({})", nameOf(wider.type), value);
  return wider;
}

Value small(const Value &value, DType type) {
  Value result = value;
  if (type == Bool && value.type != Bool) {
    result.text = fmt::format("({} % 3 != 0)", cast(value, I32));
    result.type = Bool;
  } else if (!value.range.isWholeUpTo(smallBound) || (isUnsigned(type) && value.type != type)) {
    result = cast(value, bytesOf(value.type) == 8 ? I64 : I32);
    result.text = isUnsigned(type)
                      ? fmt::format("({} % {})", result, smallBound + 1)
                      : fmt::format("({} % {} - {})", result, 2 * smallBound + 1, smallBound);
  }
  result = cast(result, type);
  result.range = {smallBound};
  return result;
}

Value tame(const Value &value, DType type) {
  const std::optional<Value> converted = tryCast(value, type);
  if (converted && !(isFloat(type) && converted->range.isWild()))
    return *converted;
  return value.range.isExact() ? small(value, type) : numeric(value);
}

Value broadcastTo(const Value &value, const Shape &shape) {
  if (value.shape == shape)
    return value;
  return {fmt::format("broadcast_to({}, {})", value, fmt::join(shape, ", ")), value.type, shape,
          value.range};
}

Value unpacked(Draft &draft, Value bytes, DType type) {
  constexpr std::array formats = {"u4", "i4", "e2m1"};
  const int64_t format = draft.random.below(isFloat(type) ? 3 : isSigned(type) ? 2 : 1);
  bytes.shape.back() *= 2;
  return {fmt::format("unpack({}, \"{}\", {})", bytes, formats[format], nameOf(type)), type,
          bytes.shape, format == 2 ? Range{6, 0.5} : Range{16}};
}

std::string literal(Draft &draft, DType type) {
  if (type == Bool)
    return draft.random.oneOf({"True", "False"});
  const int64_t number = draft.random.between(isUnsigned(type) ? 0 : -smallBound, smallBound);
  return fmt::format("{}{}", number, isFloat(type) && draft.random.percent(50) ? ".0" : "");
}

Value pick(Draft &draft, Need need, size_t leastRank) {
  // Scalars abound, so ask for a tile more often than needed.
  if (leastRank == 0 && draft.random.percent(80))
    leastRank = 1;
  if (std::optional<Value> value = recent(draft, [&](const Value &candidate) {
        return meets(candidate, need) && candidate.shape.size() >= leastRank;
      }))
    return *value;
  return draft.define(
      loadNew(draft, anyShape(draft, std::max(anyRank(draft), leastRank)), anyType(draft)));
}

Value operand(Draft &draft, const Shape &shape, Need need) {
  const bool scalarWillDo = shape.empty() || draft.random.percent(15);
  if (draft.random.percent(75)) {
    if (std::optional<Value> value = recent(draft, [&](const Value &candidate) {
          return meets(candidate, need) && (scalarWillDo || !candidate.shape.empty()) &&
                 (broadcastsTo(candidate.shape, shape) || isColumnOf(candidate.shape, shape));
        })) {
      if (!broadcastsTo(value->shape, shape)) {
        value->text += "[:, None]";
        value->shape.push_back(1);
      }
      return *value;
    }
  }
  Shape part = shape;
  if (part.size() > 1 && draft.random.percent(30))
    draft.random.elementOf(part) = 1;
  if (part.size() > 1 && draft.random.percent(15))
    part.erase(part.begin());
  if (part.size() == 1 && draft.random.percent(20))
    return {fmt::format("arange({})", part[0]), I64, part, {static_cast<double>(part[0])}};
  const Value loaded = draft.define(loadNew(draft, part, anyType(draft)));
  draft.variables.back().used = true;
  return loaded;
}

Value condition(Draft &draft, const Shape &shape) {
  Value value = operand(draft, shape);
  if (value.type == Bool)
    return value;
  value = numeric(value);
  if (value.range.bound > smallBound || draft.random.percent(30))
    return small(value, Bool);
  return {fmt::format("({} {} {})", value, draft.random.oneOf({"<", "<=", ">", ">=", "!="}),
                      draft.random.between(0, 3)),
          Bool,
          value.shape,
          {1}};
}

std::string count(Draft &draft, int64_t most) {
  return fmt::format("({} % {})", cast(operand(draft, {}), I64), most + 1);
}

std::string apply(Draft &draft, const std::string &pattern,
                  const std::vector<std::string> &operands) {
  if (draft.random.percent(90))
    return substitute(pattern, operands);
  std::vector<std::string> names;
  for (size_t i = 0; i < operands.size(); ++i)
    names.push_back(fmt::format("p{}", i));
  const std::string parameters = fmt::format("{}", fmt::join(names, ", "));
  const std::string helper = draft.newName("helper"), result = substitute(pattern, names);
  if (draft.random.percent(50)) {
    draft.prelude(fmt::format("def {}({}):\n    return {}", helper, parameters, result));
    return fmt::format("{}({})", helper, fmt::join(operands, ", "));
  }
  draft.prelude(fmt::format("def {0}(f, {1}):\n    return f({1})", helper, parameters));
  return fmt::format("{}(lambda {}: {}, {})", helper, parameters, result,
                     fmt::join(operands, ", "));
}

} // namespace kiln::fuzz
