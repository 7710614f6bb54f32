#include "test/fuzz/generator/accesses.h"
#include "test/fuzz/generator/expressions.h"
#include "test/fuzz/generator/operations.h"

namespace kiln::fuzz {
namespace {

using enum DType;

/// Defines `pattern` applied to operands, unless it has no range.
void define(Draft &draft, const std::string &pattern, const std::vector<Value> &operands,
            DType type, std::optional<Range> range) {
  if (!range)
    return;
  Value result{{}, type, {}, *range};
  std::vector<std::string> texts;
  for (const Value &value : operands) {
    texts.push_back(value.text);
    result.shape = broadcast(result.shape, value.shape);
  }
  result.text = apply(draft, pattern, texts);
  draft.define(result);
}

Value literalValue(Draft &draft, DType type) {
  return {fmt::format("({})", literal(draft, type)), type, {}, {smallBound}};
}

/// The shape for the other operands of a value, which at times gains an axis for them to run along.
Shape meetingShape(Draft &draft, Value &value) {
  const int64_t room = draft.tileLimit / elementsOf(value.shape);
  if (value.shape.empty() || value.shape.size() > 2 || room < 2 || draft.random.percent(85))
    return value.shape;
  Shape shape = value.shape;
  value.text += value.shape.size() == 1 ? "[:, None]" : "[:, :, None]";
  value.shape.push_back(1);
  shape.push_back(anyWidth(draft, room));
  return shape;
}

Value pickAs(Draft &draft, bool wantFloat, Need need) {
  const Value value = pick(draft, need);
  DType type = numeric(value).type;
  while (isFloat(type) != wantFloat)
    type = numberType(draft);
  return tame(value, type);
}

/// A second operand that is exact or a bounded float, and has the type of the first.
Value partner(Draft &draft, const Shape &shape, DType type, Need need) {
  if (draft.random.percent(25))
    return literalValue(draft, type);
  const Value value = tame(operand(draft, shape, need), type);
  return value.type == type ? value : literalValue(draft, type);
}

void integerArithmetic(Draft &draft) {
  Value a = pickAs(draft, /*wantFloat=*/false, Need::Exact);
  if (draft.random.percent(15)) {
    const bool power = isSigned(a.type) && draft.random.percent(25);
    define(draft,
           power ? "next_pow2({0})"
                 : draft.random.oneOf(
                       {"-{0}", "~{0}", "abs({0})", "{0} ** 2", "popcount({0})", "sign({0})"}),
           {a}, a.type, Range{});
    return;
  }
  const Value b = partner(draft, meetingShape(draft, a), a.type, Need::Exact);
  const std::string pattern = draft.random.oneOf(
      {"{0} + {1}",         "{0} - {1}",         "{0} * {1}",       "{0} // {1}",
       "{0} % {1}",         "{0} & {1}",         "{0} | {1}",       "{0} ^ {1}",
       "{0} << abs({1})",   "{0} >> abs({1})",   "{1} - {0}",       "{1} // {0}",
       "{1} % {0}",         "abs({1}) << {0}",   "{1} >> {0}",      "cdiv({0}, {1})",
       "minimum({0}, {1})", "maximum({0}, {1})", "mulhi({0}, {1})", "clip({0}, {1}, 100)"});
  define(draft, pattern, {a, b}, a.type, Range{});
}

void floatArithmetic(Draft &draft) {
  Value a = pickAs(draft, /*wantFloat=*/true, Need::Any);
  const DType type = a.type;
  const Shape shape = meetingShape(draft, a);
  Value b = partner(draft, shape, type, Need::Any);
  // An integer with a float gives that float.
  if (b.range.isWholeUpTo(smallBound) && !b.shape.empty() && draft.random.percent(10))
    b = cast(b, draft.random.oneOf({I8, I32}));
  switch (draft.random.below(9)) {
  case 0:
  case 1:
  case 2:
    return define(draft, draft.random.oneOf({"{0} + {1}", "{0} - {1}", "{1} - {0}"}), {a, b}, type,
                  computedIn(type, a.range + b.range));
  case 3:
  case 4:
    return define(draft, "{0} * {1}", {a, b}, type, computedIn(type, a.range * b.range));
  case 5:
    return define(draft, draft.random.oneOf({"{0} * 0.25", "{0} / 4"}), {a}, type,
                  computedIn(type, a.range * Range{0.25, 0.25}));
  case 6:
    if (a.range.isWholeUpTo(100))
      define(draft, draft.random.oneOf({"{0} // 3", "{0} % 3", "{0} // -4", "{0} % -4"}), {a}, type,
             either(a.range, {4}));
    return;
  default:
    const Value c = partner(draft, shape, type, Need::Any);
    if (const std::optional<Range> product = computedIn(type, a.range * b.range))
      define(draft, draft.random.oneOf({"{0} * {1} + {2}", "fma({0}, {1}, {2})"}), {a, b, c}, type,
             computedIn(type, *product + c.range));
  }
}

/// Operations that make no rounding error, and so take any float.
void floatSelection(Draft &draft) {
  Value a = numeric(pick(draft, Need::Any));
  if (!isFloat(a.type))
    a = cast(a, F32);
  const Value b = partner(draft, a.shape, a.type, a.range.isWild() ? Need::Exact : Need::Any);
  if (draft.random.percent(15)) {
    draft.prelude("from activations import relu");
    define(draft, "relu({0})", {a}, a.type, a.range);
  } else if (draft.random.percent(50))
    define(draft,
           draft.random.oneOf({"minimum({0}, {1})", "maximum({0}, {1})", "fmin({0}, {1})",
                               "fmax({0}, {1})", "clip({0}, high={1})"}),
           {a, b}, a.type, either(a.range, b.range));
  else if (!a.range.isExact() || draft.random.percent(50))
    define(draft, draft.random.oneOf({"-{0}", "abs({0})"}), {a}, a.type, a.range);
  else
    define(draft,
           draft.random.oneOf({"floor({0})", "ceil({0})", "round({0})", "trunc({0})", "sign({0})"}),
           {a}, a.type, Range{std::ceil(a.range.bound)});
}

void mathFunction(Draft &draft) {
  struct Function {
    const char *pattern;
    /// On arguments up to 2: the greatest result, and the greatest slope.
    double bound, slope;
  };
  static constexpr Function functions[] = {
      {"exp({0})", 8, 8},          {"exp2({0})", 4, 3},        {"tanh({0})", 1, 1},
      {"sigmoid({0})", 1, 1},      {"erf({0})", 1, 1.2},       {"sin({0})", 1, 1},
      {"cos({0})", 1, 1},          {"sqrt({0} + 3)", 3, 1},    {"rsqrt({0} + 3)", 1, 1},
      {"log({0} + 3)", 2, 1.2},    {"log2({0} + 3)", 3, 1.7},  {"1 / ({0} + 3)", 1, 1.2},
      {"({0} + 3) ** 1.5", 12, 4}, {"log1p({0} + 2)", 2, 1.2}, {"expm1({0})", 8, 8},
      {"softplus({0})", 3, 1},     {"atan2({0}, 2.0)", 1, 1}};
  Value x = pickAs(draft, /*wantFloat=*/true, Need::Any);
  const double scale = std::exp2(-std::ceil(std::log2(std::max(x.range.bound / 2, 1.0))));
  x.text = fmt::format("({} * {})", x, scale);
  // Adding 3 may round too.
  const Range argument = x.range * Range{scale, scale} + Range{3};
  const std::optional<Range> rounded = computedIn(x.type, argument);
  if (!rounded || scale < 0x1p-12 || rounded->error > 0.08)
    return;
  const Function &function = draft.random.elementOf(functions);
  // A grain this fine makes every result inexact.
  constexpr double anyReal = 0x1p-200;
  define(draft, function.pattern, {x}, x.type,
         computedIn(x.type, {function.bound, anyReal, function.slope * rounded->error}));
}

/// One rounded operation on arbitrary floats. It is the same everywhere, as its operands come
/// straight from memory and its result goes straight there: it can fuse with nothing.
void roundingProbe(Draft &draft) {
  const DType type = draft.random.oneOf({F16, BF16, F32, F32, F64});
  const Shape shape = anyShape(draft, draft.random.between(1, 2));
  const std::string pattern =
      draft.random.oneOf({"{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} / {1}", "{0} % {1}",
                          "sqrt({0})", "fma({0}, {1}, {0})"});
  const Value a = loadNew(draft, shape, type, /*wild=*/true);
  const Value b = loadNew(draft, shape, type, /*wild=*/true);
  storeNew(draft, {apply(draft, pattern, {a.text, b.text}), type, shape});
}

void comparison(Draft &draft) {
  Value a = numeric(pick(draft, Need::Exact));
  const Shape shape = meetingShape(draft, a);
  const Value b =
      draft.random.percent(30) ? literalValue(draft, a.type) : cast(operand(draft, shape), a.type);
  const std::string op = draft.random.oneOf({"<", "<=", ">", ">=", "==", "!="});
  define(draft, "{0} " + op + (shape.empty() && draft.random.percent(30) ? " {1} < 5" : " {1}"),
         {a, b}, Bool, Range{1});
}

void classification(Draft &draft) {
  const Value value = pick(draft, Need::Exact);
  define(draft, draft.random.oneOf({"isnan({0})", "isinf({0})", "isfinite({0})"}), {value}, Bool,
         Range{1});
}

/// Counters that are consecutive, from a multiple of four or not, or arbitrary.
void randomNumbers(Draft &draft) {
  const Shape shape = anyShape(draft, draft.random.between(1, 2));
  Value counter{fmt::format("({} * {} + arange({}))", count(draft, 1000),
                            draft.random.oneOf({1, 2, 4, 64}), shape.back()),
                I64,
                {shape.back()}};
  if (draft.random.percent(40))
    counter = cast(broadcastTo(operand(draft, shape), shape), I64);
  else if (shape.size() == 2)
    counter = {fmt::format("(arange({})[:, None] * {} + {})", shape[0], shape[1], counter), I64,
               shape};
  const auto call = [&](std::string_view function, std::string_view more, DType type, Range range) {
    return Value{fmt::format("{}({}, {}{})", function, count(draft, 1000), counter, more), type,
                 counter.shape, range};
  };
  switch (draft.random.below(5)) {
  case 0:
    draft.define(call("normal", "", F32, *computedIn(F32, {7, 0x1p-200})));
    break;
  case 1:
    draft.define(call("randint", ", -3, 8", I64, {smallBound}));
    break;
  case 2:
    draft.define(call("dropout_mask", ", 0.3", Bool, {1}));
    break;
  case 3:
    draft.define(call("random_bits", "", U32, {}));
    break;
  default:
    draft.define(call(draft.random.oneOf({"random", "uniform"}), "", F32, {}));
  }
}

void logic(Draft &draft) {
  const Shape shape = draft.random.percent(25) ? Shape() : pick(draft, Need::Any).shape;
  const Value a = condition(draft, shape), b = condition(draft, shape);
  define(draft,
         shape.empty() ? draft.random.oneOf({"{0} and {1}", "{0} or not {1}"})
                       : draft.random.oneOf({"{0} & {1}", "{0} | ~{1}", "{0} ^ {1}", "{0} == {1}"}),
         {a, b}, Bool, Range{1});
}

void choice(Draft &draft) {
  Value a = numeric(pick(draft, Need::Any));
  if (draft.random.percent(20)) {
    const Value b = tame(broadcastTo(operand(draft, a.shape), a.shape), a.type);
    if (a.range.isExact() || !b.range.isWild())
      define(draft, "{0} if {1} else {2}", {a, condition(draft, {}), b}, a.type,
             either(a.range, b.range));
    return;
  }
  const Shape shape = meetingShape(draft, a);
  const Value b = partner(draft, shape, a.type, a.range.isWild() ? Need::Exact : Need::Any);
  define(draft, draft.random.oneOf({"where({0}, {1}, {2})", "where({0}, {2}, {1})"}),
         {condition(draft, shape), a, b}, a.type, either(a.range, b.range));
}

void conversion(Draft &draft) {
  if (const std::optional<Value> value = tryCast(pick(draft, Need::Any), anyType(draft)))
    draft.define(*value);
}

/// Through the type of scales, which has no zero, and so cannot stand where any other type can.
void scaling(Draft &draft) {
  const Value value = pick(draft, Need::Exact);
  define(draft,
         bytesOf(value.type) == 1 && isInteger(value.type) ? "f32(bitcast({0}, e8m0))"
                                                           : "f32(e8m0({0}))",
         {value}, F32, Range{});
}

void reinterpretation(Draft &draft) {
  Value value = pick(draft, Need::Exact);
  // Devices may differ in the bits of a NaN and in the sign of a zero.
  if (value.type == Bool || isFloat(value.type)) {
    value = tame(value, numeric(value).type);
    value.text = fmt::format("abs({})", value);
  }
  DType type = Bool;
  while (type == Bool || bytesOf(type) != bytesOf(value.type))
    type = anyType(draft);
  define(draft, fmt::format("bitcast({{0}}, {})", nameOf(type)), {value}, type, Range{});
}

void creation(Draft &draft) {
  const Axis &axis = draft.random.elementOf(draft.context.axes);
  const Shape shape = anyShape(draft, draft.random.between(1, 2));
  if (axis.width > 0 && draft.random.percent(50)) {
    const Range indices{static_cast<double>(axis.extent.value + 2 * axis.width)};
    draft.define(draft.random.oneOf<Value>({{axis.name + ".valid", Bool, {axis.width}, {1}},
                                            {axis.name + " * 1", I64, {axis.width}, indices},
                                            {axis.name + ".stop", I64, {}, indices}}));
  } else if (draft.random.percent(15)) {
    const Value like = numeric(pick(draft, Need::Any));
    draft.define({fmt::format("zeros_like({})", like), like.type, like.shape, {1}});
  } else {
    const Value value = numeric(operand(draft, {}));
    draft.define(
        {fmt::format("full({}, {}, {})", nameOf(value.type), value, fmt::join(shape, ", ")),
         value.type, shape, value.range});
  }
}

} // namespace

void writeElementwise(Draft &draft) {
  draft.random.weighted<void (*)(Draft &)>({{8, integerArithmetic},
                                            {8, floatArithmetic},
                                            {3, floatSelection},
                                            {4, mathFunction},
                                            {1, roundingProbe},
                                            {3, comparison},
                                            {2, logic},
                                            {4, choice},
                                            {5, conversion},
                                            {1, reinterpretation},
                                            {1, classification},
                                            {1, scaling},
                                            {2, randomNumbers},
                                            {2, creation}})(draft);
}

} // namespace kiln::fuzz
