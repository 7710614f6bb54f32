// Statements that treat a tile as a whole: along an axis, reshaping it, or as a matrix.
#include "test/fuzz/generator/accesses.h"
#include "test/fuzz/generator/expressions.h"
#include "test/fuzz/generator/operations.h"

#include <numeric>

namespace kiln::fuzz {
namespace {

using enum DType;

struct AxisChoice {
  size_t index;
  /// As the program writes it, which may be from the end.
  int64_t written;
};

AxisChoice anyAxis(Draft &draft, const Value &tile) {
  const int64_t index = draft.random.below(tile.shape.size());
  return {static_cast<size_t>(index),
          draft.random.percent(25) ? index - std::ssize(tile.shape) : index};
}

Shape withExtent(Shape shape, size_t axis, int64_t extent) {
  shape[axis] = extent;
  return shape;
}

/// How long an axis of a tile may become.
int64_t roomAlong(const Draft &draft, const Value &tile, size_t axis) {
  return draft.tileLimit / (elementsOf(tile.shape) / tile.shape[axis]);
}

/// The extreme of a line that is absent is an end of its type, and so is what sorts into an absent
/// position. This keeps a float in its range, and lets an integer be anything.
Value withinRange(Value extreme) {
  if (!isFloat(extreme.type))
    extreme.range = {};
  if (!extreme.range.isWild())
    extreme.text = fmt::format("where(abs({0}) < inf, {0}, 0)", extreme.text);
  return extreme;
}

/// `function(tile, axis=...)`, which drops that axis or keeps one element of it.
Value reduce(Draft &draft, std::string_view function, const Value &tile, AxisChoice axis,
             DType type, Range range) {
  const bool keeps = draft.random.percent(25);
  Shape shape = withExtent(tile.shape, axis.index, 1);
  if (!keeps)
    shape.erase(shape.begin() + axis.index);
  return {fmt::format("{}({}, axis={}{})", function, tile, axis.written,
                      keeps ? ", keepdims=True" : ""),
          type, shape, range};
}

void summation(Draft &draft) {
  Value tile = pick(draft, Need::Any, 1);
  if (isFloat(tile.type))
    tile = tame(tile, numeric(tile).type);
  const AxisChoice axis = anyAxis(draft, tile);
  const DType type = !isFloat(tile.type) ? I64 : tile.type == F64 ? F64 : F32;
  const std::optional<Range> range = computedIn(type, sumOf(tile.range, tile.shape[axis.index]));
  if (!range)
    return;
  if (draft.random.percent(60))
    draft.define(reduce(draft, "sum", tile, axis, type, *range));
  else
    draft.define(
        {fmt::format("cumsum({}, axis={})", tile, axis.written), type, tile.shape, *range});
}

/// Integers wrap, so their products are exact in any grouping.
void runningExtremeOrProduct(Draft &draft) {
  const Value tile = numeric(pick(draft, Need::Exact, 1));
  const AxisChoice axis = anyAxis(draft, tile);
  const auto running = [&](std::string_view function, DType type, Range range) {
    return Value{fmt::format("{}({}, axis={}, reverse={})", function, tile, axis.written,
                             literal(draft, Bool)),
                 type, tile.shape, range};
  };
  if (isFloat(tile.type) || draft.random.percent(30))
    draft.define(
        withinRange(running(draft.random.oneOf({"cummax", "cummin"}), tile.type, tile.range)));
  else
    draft.define(draft.random.percent(50) ? running("cumprod", I64, {})
                                          : reduce(draft, "prod", tile, axis, I64, {}));
}

/// The mean of a line that is absent is NaN.
void averaging(Draft &draft) {
  const Value tile = small(pick(draft, Need::Exact, 1), F32);
  if (const std::optional<Range> range = computedIn(F32, {smallBound, 0x1p-200}))
    draft.define(withinRange(reduce(draft, "mean", tile, anyAxis(draft, tile), F32, *range)));
}

/// Composes affine maps of integers, which is exact in any grouping and shows any change of order.
void sweeping(Draft &draft) {
  Random &random = draft.random;
  const DType type = random.oneOf({I32, I32, I64, I16, U8});
  const Value terms = cast(pick(draft, Need::Exact, 1), type);
  const auto [axis, written] = anyAxis(draft, terms);
  Shape across = terms.shape;
  across.erase(across.begin() + axis);
  std::string arguments = fmt::format("compose, ({} | 1, {}), axis={}",
                                      cast(operand(draft, terms.shape), type), terms, written);
  if (random.percent(35))
    arguments += fmt::format(", initial=(3, {})", cast(operand(draft, across), type));
  if (random.percent(35))
    arguments += ", identity=(1, 0)";
  draft.prelude("def compose(a, b):\n    return a[0] * b[0], a[1] * b[0] + b[1]");
  if (random.percent(40))
    draft.define({fmt::format("reduce({})[1]", arguments), type, across, {}});
  else
    draft.define({fmt::format("scan({}, reverse={})[1]", arguments, literal(draft, Bool)),
                  type,
                  terms.shape,
                  {}});
}

void extremum(Draft &draft) {
  const Value tile = numeric(pick(draft, Need::Any, 1));
  const AxisChoice axis = anyAxis(draft, tile);
  if (tile.range.isExact() && draft.random.percent(40))
    draft.define(reduce(draft, draft.random.oneOf({"argmax", "argmin"}), tile, axis, I64,
                        {static_cast<double>(tile.shape[axis.index])}));
  else
    draft.define(withinRange(
        reduce(draft, draft.random.oneOf({"max", "min"}), tile, axis, tile.type, tile.range)));
}

void quantifier(Draft &draft) {
  const Value tile = small(pick(draft, Need::Exact, 1), Bool);
  draft.define(
      reduce(draft, draft.random.oneOf({"any", "all"}), tile, anyAxis(draft, tile), Bool, {1}));
}

void sorting(Draft &draft) {
  const Value tile = numeric(pick(draft, Need::Exact, 1));
  const auto [axis, written] = anyAxis(draft, tile);
  const int64_t length = tile.shape[axis];
  const bool whole = draft.random.percent(50);
  const Shape shape = withExtent(tile.shape, axis, whole ? length : anyWidth(draft, length));
  const std::string values = draft.newName("v"), indices = draft.newName("v");
  if (whole)
    draft.line("{}, {} = sort({}, axis={}, descending={})", values, indices, tile, written,
               literal(draft, Bool));
  else
    draft.line("{}, {} = topk({}, {}, axis={})", values, indices, tile, shape[axis], written);
  draft.variables.push_back({{indices, I64, shape, {static_cast<double>(length)}}});
  draft.variables.push_back({withinRange({values, tile.type, shape, tile.range})});
}

void taking(Draft &draft) {
  const Value tile = pick(draft, Need::Any, 1);
  const auto [axis, written] = anyAxis(draft, tile);
  const Shape shape = withExtent(tile.shape, axis, anyWidth(draft, roomAlong(draft, tile, axis)));
  const Value index =
      broadcastTo(cast(operand(draft, shape), draft.random.oneOf({I32, I64})), shape);
  draft.define(
      {fmt::format("take({}, {} % {} - 1, axis={})", tile, index, tile.shape[axis] + 2, written),
       tile.type, shape, tile.range});
}

void counting(Draft &draft) {
  const Value tile = small(pick(draft, Need::Exact, 1), draft.random.oneOf({I32, I64, U8}));
  const auto [axis, written] = anyAxis(draft, tile);
  const int64_t bins = anyWidth(draft, roomAlong(draft, tile, axis));
  const std::string mask =
      draft.random.percent(30) ? fmt::format(", mask={}", condition(draft, tile.shape)) : "";
  draft.define({fmt::format("histogram({}, {}, axis={}{})", tile, bins, written, mask),
                I64,
                withExtent(tile.shape, axis, bins),
                {static_cast<double>(tile.shape[axis])}});
}

// Each of these changes the text and the shape of a tile.

void permuting(Draft &draft, Value &tile) {
  std::vector<size_t> order(tile.shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (order.size() == 2) {
    tile.text += ".T";
  } else {
    draft.random.shuffle(order);
    tile.text = fmt::format("permute({}, {})", tile, fmt::join(order, ", "));
  }
  const Shape before = tile.shape;
  std::ranges::transform(order, tile.shape.begin(), [&](size_t axis) { return before[axis]; });
}

void refolding(Draft &draft, Value &tile) {
  int64_t rest = elementsOf(tile.shape);
  tile.shape.assign(draft.random.between(1, 4), 1);
  for (int64_t factor = 2; rest > 1; ++factor)
    for (; rest % factor == 0; rest /= factor)
      draft.random.elementOf(tile.shape) *= factor;
  tile.text = fmt::format("reshape({}, {})", tile, fmt::join(tile.shape, ", "));
}

void slicing(Draft &draft, Value &tile) {
  Random &random = draft.random;
  std::vector<std::string> slices;
  Shape shape;
  for (const int64_t extent : tile.shape) {
    const int64_t start = random.percent(50) ? 0 : random.below(extent);
    const int64_t stop = random.percent(50) ? extent : random.between(start + 1, extent);
    const int64_t step = random.oneOf({1, 1, 1, 2, 2, 3, -1, -2});
    if (random.percent(12)) {
      slices.push_back(std::to_string(start));
    } else if (step < 0) {
      slices.push_back(fmt::format("{}::{}", stop - 1, step));
      shape.push_back((stop - 1) / -step + 1);
    } else {
      slices.push_back(fmt::format("{}:{}:{}", start, stop, step));
      shape.push_back((stop - start - 1) / step + 1);
    }
  }
  tile.text += fmt::format("[{}]", fmt::join(slices, ", "));
  tile.shape = shape;
}

void mirroring(Draft &draft, Value &tile) {
  tile.text = tile.shape.size() < 2 || draft.random.percent(50)
                  ? fmt::format("flip({}, {})", tile, anyAxis(draft, tile).written)
                  : fmt::format("{}({}, {})", draft.random.oneOf({"tril", "triu"}), tile,
                                draft.random.between(-2, 2));
}

void stretching(Draft &draft, Value &tile) {
  if (tile.shape.size() >= 4)
    return;
  const int64_t axis = draft.random.below(tile.shape.size() + 1);
  std::vector<std::string> slices(tile.shape.size(), ":");
  slices.insert(slices.begin() + axis, "None");
  tile.text += fmt::format("[{}]", fmt::join(slices, ", "));
  tile.shape.insert(tile.shape.begin() + axis, 1);
  tile = broadcastTo(tile,
                     withExtent(tile.shape, axis, anyWidth(draft, roomAlong(draft, tile, axis))));
}

void joining(Draft &draft, Value &tile) {
  if (elementsOf(tile.shape) > draft.tileLimit)
    return;
  const bool stacks = tile.shape.size() < 4 && draft.random.percent(35);
  const size_t axis = draft.random.below(tile.shape.size() + (stacks ? 1 : 0));
  const Shape shape =
      stacks ? tile.shape : withExtent(tile.shape, axis, anyWidth(draft, tile.shape[axis] + 3));
  const Value other = broadcastTo(small(operand(draft, shape), tile.type), shape);
  tile.text = fmt::format("{}(({}, {}), axis={})", stacks ? "stack" : "concat", tile, other, axis);
  tile.range = either(tile.range, other.range);
  if (stacks)
    tile.shape.insert(tile.shape.begin() + axis, 2);
  else
    tile.shape[axis] += shape[axis];
}

/// Any byte may come up, whatever the range of the source.
Value scrambledBytes(const Value &source) {
  return {fmt::format("u8({} * 73)", cast(source, I32)), U8, source.shape, {}};
}

void unpacking(Draft &draft, Value &tile) {
  if (tile.range.isExact() && elementsOf(tile.shape) <= draft.tileLimit)
    tile = unpacked(
        draft, bytesOf(tile.type) == 1 && isInteger(tile.type) ? tile : scrambledBytes(tile),
        draft.matrixType.value_or(draft.random.oneOf({F16, BF16, I8, E4M3, numberType(draft)})));
}

Value transposed(Value matrix) {
  matrix.text += ".T";
  std::ranges::reverse(matrix.shape);
  return matrix;
}

Value matrix(Draft &draft, const Shape &shape, DType type) {
  const bool flipped = draft.random.percent(35);
  const Shape source = flipped ? Shape{shape[1], shape[0]} : shape;
  const Value value = draft.random.percent(50) ? loadNew(draft, source, type)
                                               : broadcastTo(operand(draft, source), source);
  return flipped ? transposed(value) : value;
}

} // namespace

void writeAlongAxis(Draft &draft) {
  draft.random.weighted<void (*)(Draft &)>({{7, summation},
                                            {6, extremum},
                                            {1, quantifier},
                                            {3, sorting},
                                            {2, taking},
                                            {2, counting},
                                            {5, sweeping},
                                            {2, runningExtremeOrProduct},
                                            {1, averaging}})(draft);
}

void writeReshaping(Draft &draft) {
  Value tile = pick(draft, Need::Any, 1);
  draft.random.oneOf({permuting, permuting, refolding, slicing, mirroring, stretching, joining,
                      unpacking})(draft, tile);
  draft.define(tile);
}

Value smallProduct(Draft &draft, const Shape &shape) {
  const DType type = draft.matrixType.value_or(draft.random.oneOf({F16, BF16, F32}));
  const int64_t inner = anyWidth(draft, 64);
  const Value a = small(matrix(draft, {shape[0], inner}, type), type);
  const Value b = small(matrix(draft, {inner, shape[1]}, type), type);
  return {fmt::format("dot({}, {})", a, b), F32, shape, sumOf(a.range * b.range, inner)};
}

void writeDot(Draft &draft) {
  Random &random = draft.random;
  const DType type = draft.matrixType.value_or(
      random.oneOf({F16, F16, BF16, BF16, F32, F32, F64, I8, U8, I16, I32, E4M3, E5M2}));
  Value a = pick(draft, Need::Any, 2);
  if (a.shape.size() != 2 || a.shape[1] > 128 || !a.range.isExact())
    a = matrix(draft, {anyWidth(draft, 64), anyWidth(draft, 64)}, type);
  const int64_t columns =
      anyWidth(draft, std::max<int64_t>(draft.tileLimit, 1024) / std::ranges::max(a.shape));
  const bool sparse = a.shape[1] % 4 == 0 && a.shape[1] <= 64 && random.percent(15);
  Value b = !sparse && a.shape[0] == columns && random.percent(20)
                ? transposed(a)
                : matrix(draft, {a.shape[1] * (sparse ? 2 : 1), columns}, type);

  // The short formats of the tensor cores are exact on small numbers only.
  const bool tf32 = type == F32 && random.percent(40);
  a = tf32 || isFp8(type) ? small(a, type) : tame(a, type);
  b = isFp8(type) ? small(b, random.oneOf({E4M3, E5M2})) : tf32 ? small(b, type) : tame(b, type);
  const DType result = !isFloat(type) ? I32 : type == F64 ? F64 : F32;
  const Shape shape{a.shape[0], columns};
  const std::string call =
      sparse ? fmt::format("sparse_dot({}, {}", a,
                           scrambledBytes(matrix(draft, {a.shape[0], a.shape[1] / 4}, U8)))
             : "dot(" + a.text;
  Value product{
      fmt::format("{}, {}{})", call, b,
                  tf32 ? random.oneOf({", precision=\"tf32\"", ", precision=\"tf32x3\""}) : ""),
      result, shape, sumOf(a.range * b.range, a.shape[1])};
  if (random.percent(40)) {
    const Value addend = small(operand(draft, shape), result);
    product.text = fmt::format("{} + {}", addend, product);
    product.range = product.range + addend.range;
  }
  if (const std::optional<Range> range = computedIn(result, product.range)) {
    product.range = *range;
    draft.define(product);
  }
}

} // namespace kiln::fuzz
