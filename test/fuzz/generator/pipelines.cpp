#include "test/fuzz/generator/pipelines.h"

#include "test/fuzz/generator/accesses.h"
#include "test/fuzz/generator/control.h"
#include "test/fuzz/generator/expressions.h"
#include "test/fuzz/generator/loops.h"

namespace kiln::fuzz {
namespace {

using Role = Buffer::Role;
using enum DType;

/// Operands are whole numbers up to this, so that even the short fp8 accumulator is exact.
constexpr int64_t operandBound = 2;
/// Multiply-adds in one grid, which decide how long it takes to simulate.
constexpr int64_t workLimit = 3'000'000;
/// Elements in all accumulators, which have to fit in registers.
constexpr int64_t accumulatorLimit = 128 * 256;

Buffer &input(Draft &draft, DType type, const std::vector<Size> &extents,
              int64_t bound = operandBound) {
  return newTensor(draft, Role::Readable, type, extents, bound, /*plainChance=*/90);
}

/// Lowers the counts until they stay within the limit on work, or are all 1.
void limitWork(Draft &draft, int64_t workPerStep, std::vector<int64_t *> counts) {
  auto total = [&] {
    int64_t steps = 1;
    for (const int64_t *count : counts)
      steps *= std::max<int64_t>(*count, 1);
    return steps;
  };
  while (total() > 1 && total() * workPerStep > workLimit)
    if (int64_t &count = *draft.random.elementOf(counts); count > 1)
      --count;
}

int64_t anyTrips(Draft &draft) { return draft.random.oneOf({0, 1, 2, 2, 3, 3, 4, 5, 7, 10}); }

Axis spans(Draft &draft, std::string_view prefix, int64_t width, int64_t steps, bool ofGrid) {
  return {draft.newName(prefix), width, draft.size(extentFor(draft, width, steps)), ofGrid};
}

/// A loaded tile whose rows and columns are these spans, from a tensor that may be transposed.
std::string matrix(Draft &draft, DType type, const std::optional<Axis> &batch, Axis rows,
                   Axis columns, bool transposed) {
  Random &random = draft.random;
  if (transposed)
    std::swap(rows, columns);
  const Axis along = columns;
  const bool spelt = columns.name != ":" && !columns.name.starts_with("picked");
  if (spelt)
    columns.name = runOf(draft, columns);
  if (rows.name != ":" && random.percent(12)) {
    rows.name = fmt::format("{} + {}", count(draft, 9), rows.name);
    rows.extent = draft.size(rows.extent.value + 16);
  } else if (rows.name != ":" && random.percent(5)) {
    rows.name = fmt::format("{}[{}]", input(draft, I32, {rows.extent}, rows.extent.value).name(),
                            rows.name);
  } else if (rows.name != ":" && random.percent(6)) {
    const int64_t step = random.oneOf({1, 2, 2, 3});
    rows.name = fmt::format("{} * {} - {}", rows.name, step, count(draft, 3));
    rows.extent = draft.size(rows.extent.value * step);
  } else if (rows.name != ":" && !rows.name.starts_with("picked")) {
    rows.name = runOf(draft, rows);
  }
  std::vector<Size> extents{rows.extent, columns.extent};
  std::vector<std::string> subscripts{rows.name, columns.name};
  if (batch && random.percent(85)) {
    const int at = random.percent(75) ? 0 : 1;
    extents.insert(extents.begin() + at, batch->extent);
    subscripts.insert(subscripts.begin() + at, batch->name);
  }
  const DType stored =
      bytesOf(type) == 2 && random.percent(6) ? random.oneOf({I8, E4M3, F32}) : type;
  std::string text =
      fmt::format("{}[{}]", input(draft, stored, extents).name(), fmt::join(subscripts, ", "));
  if (random.percent(4))
    text = fmt::format("load({}, fill=1)", text);
  else if (spelt && !isFp8(stored) && random.percent(14))
    text =
        fmt::format(fmt::runtime(random.oneOf({"load({0}, mask={1}[None, :])", "where({1}, {0}, 0)",
                                               "where(~{1}, 0, {0})", "({0} * {1})"})),
                    text, boundOf(draft, along));
  if (stored != type)
    text = fmt::format("{}({})", nameOf(type), text);
  else if (bytesOf(type) == 2 && random.percent(5))
    text = fmt::format("abs({})", text);
  return transposed ? text + ".T" : text;
}

/// The span of a tensor in which one element stands for `ratio` indices of an axis.
Axis packed(Draft &draft, const Axis &axis, int64_t ratio) {
  return {fmt::format("span({}.start // {}, {})", axis.name, ratio, axis.width / ratio),
          axis.width / ratio, draft.size((axis.extent.value + ratio - 1) / ratio)};
}

/// A tile of random bytes, each of which stands for `ratio` columns.
std::string bytes(Draft &draft, const Axis &rows, const Axis &columns, int64_t ratio) {
  const Axis along = packed(draft, columns, ratio);
  const Buffer &source = newTensor(draft, Role::Readable, U8, {rows.extent, along.extent},
                                   std::nullopt, /*plainChance=*/90);
  return fmt::format("{}[{}, {}]", source.name(), rows.name, along.name);
}

/// Like `matrix`, but of 4-bit numbers, at times with zeros and scales for groups of them.
Value decodedMatrix(Draft &draft, DType type, Axis rows, Axis columns, bool transposed) {
  if (transposed)
    std::swap(rows, columns);
  Value value =
      unpacked(draft, {bytes(draft, rows, columns, 2), U8, {rows.width, columns.width / 2}}, type);
  if (bytesOf(type) > 1 && draft.random.percent(60)) {
    const int64_t groups = draft.random.oneOf({1, 1, 2, columns.width % 4 ? 1 : 4}),
                  each = columns.width / groups;
    const Axis along = packed(draft, columns, each);
    const auto factor = [&] {
      return fmt::format("reshape(broadcast_to({}[:, :, None], {}, {}, {}), {}, {})",
                         matrix(draft, type, std::nullopt, rows, along, draft.random.percent(60)),
                         rows.width, groups, each, rows.width, columns.width);
    };
    const std::string zero = factor();
    value.text = fmt::format("(({} - {}) * {})", value, zero, factor());
    value.range = (value.range + Range{operandBound}) * Range{operandBound};
  }
  value.text += transposed ? ".T" : "";
  return value;
}

/// A whole axis of constant extent.
Axis whole(Draft &draft, int64_t width) { return {":", width, draft.constant(width)}; }

/// Stores a product after a few more operations. `rows` and `columns` are its axes.
void writeEpilogue(Draft &draft, Value value, const std::optional<Axis> &batch, const Axis &rows,
                   const Axis &columns) {
  Random &random = draft.random;
  if (elementsOf(value.shape) <= 4096 && random.percent(35)) {
    draft.define(value);
    writeStatements(draft, random.between(1, 4));
    return;
  }
  if (value.range.isExact() && random.percent(35)) {
    const std::string term =
        random.percent(50)
            ? fmt::format("{}[{}][None, :]", input(draft, value.type, {columns.extent}).name(),
                          columns.name)
            : fmt::format("{}({})", nameOf(value.type),
                          matrix(draft, F16, batch, rows, columns, random.percent(15)));
    value.text =
        fmt::format(fmt::runtime(random.oneOf({"({} + {})", "maximum({} - {}, 0)"})), value, term);
    value.range = value.range + Range{operandBound};
  }
  if (value.range.isExact() && random.percent(12)) {
    const size_t axis = random.below(2);
    storeNew(draft,
             {fmt::format("sum(i32({}), axis={})", value, axis), I64, {value.shape[1 - axis]}});
  }

  DType type = isFloat(value.type) ? random.oneOf({F32, F16, BF16, BF16})
                                   : random.oneOf({I32, I32, I8, F32});
  if (!tryCast(value, type))
    type = value.type;
  const bool transposed = random.percent(18);
  const bool atomic = type == value.type && value.range.isExact() && random.percent(20);
  const bool adds = !atomic && value.range.isExact() && (type == F32 || type == I32) &&
                    type == value.type && random.percent(50);
  std::vector<Axis> axes = transposed ? std::vector{columns, rows} : std::vector{rows, columns};
  // Atomics add up the batch, as a split product does.
  if (batch && !atomic)
    axes.insert(axes.begin(), *batch);
  std::vector<Size> extents;
  std::vector<std::string> subscripts;
  for (const Axis &axis : axes) {
    extents.push_back(axis.extent);
    subscripts.push_back(axis.name);
  }
  Buffer &output = newTensor(draft, Role::Shared, type, extents, smallBound, /*plainChance=*/85);
  const Range stored = tryCast(value, type)->range;
  output.range = atomic ? output.range + sumOf(stored, batch ? batch->steps() : 1)
                 : adds ? output.range + stored
                        : either(output.range, stored);
  output.inOut = output.inOut || atomic || adds;
  const char *pattern = atomic ? "atomic_add({}[{}], {}{})"
                        : adds ? "{}[{}] += {}{}"
                               : "{}[{}] = {}{}";
  draft.line(fmt::runtime(pattern), output.name(), fmt::join(subscripts, ", "), value,
             transposed ? ".T" : "");
}

/// Stores two sums to one tensor, side by side along either axis, or at times overlapping.
void writeSideBySide(Draft &draft, const std::vector<Value> &sums, std::vector<Axis> axes) {
  Random &random = draft.random;
  const DType type = isFloat(sums[0].type) ? random.oneOf({F32, BF16, F16}) : I32;
  Axis &doubled = axes[axes.size() - (random.percent(75) ? 1 : 2)];
  const std::string name = doubled.name;
  doubled.extent = draft.size(2 * doubled.extent.value);
  std::vector<Size> extents;
  for (const Axis &axis : axes)
    extents.push_back(axis.extent);
  Buffer &output = newTensor(draft, Role::Shared, type, extents, smallBound, /*plainChance=*/85);
  int64_t offset = 0;
  for (const Value &sum : sums) {
    doubled.name = fmt::format("span(2 * {}.start + {}, {})", name, offset, doubled.width);
    std::vector<std::string> subscripts;
    for (const Axis &axis : axes)
      subscripts.push_back(axis.name);
    draft.line("{}[{}] = {}", output.name(), fmt::join(subscripts, ", "), sum);
    output.range = either(output.range, cast(sum, type).range);
    offset = random.percent(80) ? doubled.width : doubled.width / 2;
  }
}

/// A grid over a batch, if there is one, and some spans, with enough warps for its accumulators.
void writeProductGrid(Draft &draft, const std::optional<Axis> &batch, std::vector<Axis> axes,
                      int64_t accumulated, const std::function<void()> &program) {
  if (draft.random.percent(20))
    std::ranges::reverse(axes);
  if (batch)
    axes.insert(axes.begin(), *batch);
  constexpr int64_t perWarp = 32 * 128;
  auto afterPrologue = [&] {
    if (draft.random.percent(15))
      writeStatements(draft, draft.random.between(1, 3));
    if (draft.random.percent(8))
      draft.block("if " + condition(draft, {}).text, [&] { draft.line("continue"); });
    program();
  };
  writeGrid(draft, axes, afterPrologue,
            std::max<int64_t>(4, (accumulated + perWarp - 1) / perWarp));
}

std::optional<Axis> batchOf(Draft &draft, int64_t count) {
  if (count == 0)
    return std::nullopt;
  return Axis{draft.newName("b"), 0, draft.size(count), /*ofGrid=*/true};
}

/// Writes `accumulator += product`, or something near it. Gives how much that may scale a product.
double writeAccumulation(Draft &draft, const Value &accumulator, const std::string &product,
                         const Axis &rows, const Axis &inner) {
  if (draft.random.percent(22)) {
    const char *pattern = draft.random.oneOf(
        {"{0} -= {1}", "{0} += -{1}", "{0} += 2 * {1}", "{0} -= {1} * -2", "{0} = {1} * 2 - {0}",
         "{0} += {1} * ({2} % 3)", isFloat(accumulator.type) ? "{0} += {1} / 0.5" : "{0} -= -{1}",
         isFloat(accumulator.type) ? "{0} = fma({1}, 2, {0})" : "{0} = -({0} + {1})"});
    draft.line(fmt::runtime(pattern), accumulator, product,
               fmt::format("{}({})", nameOf(accumulator.type), rows.extent.text));
    return 2;
  }
  if (draft.random.percent(82)) {
    draft.line(fmt::runtime(draft.random.percent(80) ? "{0} += {1}" : "{0} = {1} + {0}"),
               accumulator, product);
  } else if (draft.random.percent(50)) {
    draft.line(fmt::runtime(draft.random.oneOf(
                   {"{0} = maximum({0}, {1})", "{0} = {1} - {0}", "{0} -= {1}"})),
               accumulator, product);
  } else {
    const Buffer &scales = input(draft, accumulator.type, {rows.extent, draft.size(inner.steps())});
    draft.line("{} += {} * {}[{}, {}.start // {}][:, None]", accumulator, product, scales.name(),
               rows.name, inner.name, inner.width);
    return operandBound;
  }
  return 1;
}

/// Which scores count: comparisons of the indices of keys and rows, of which some hold for whole
/// tiles on most trips.
std::string visibility(Draft &draft, const Axis &rows, const Axis &keys) {
  Random &random = draft.random;
  std::vector<std::string> terms;
  if (random.percent(85))
    terms.push_back(keys.name + ".valid[None, :]");
  for (int64_t more = random.oneOf({0, 1, 1, 2}); more > 0 || terms.empty(); --more) {
    const char *pattern = random.oneOf(
        {"{0} <= {1} + {2}", "{0} <= {1} + {2}", "{1} + {2} > {0}", "{0} > {1} - {2}", "{0} < {2}",
         "{0} >= {2}", "{0} - {1} < {2}", "{0} != {1}", "{1} < {2}", "({0} < {1}) | ({0} >= {2})"});
    const std::string shift =
        random.percent(50) ? std::to_string(random.oneOf<int64_t>(
                                 {0, keys.width - 1, keys.width, random.below(200)}))
                           : fmt::format("({} - {})", keys.extent.text,
                                         random.percent(60) ? rows.extent.text : count(draft, 70));
    terms.push_back("(" +
                    fmt::format(fmt::runtime(pattern), keys.name + "[None, :]",
                                rows.name + "[:, None]", shift) +
                    ")");
  }
  return fmt::to_string(fmt::join(terms, " & "));
}

/// One step of an online softmax, from the scores `s` to the accumulator `acc`.
void writeSoftmaxStep(Draft &draft, const std::string &values, DType type) {
  Random &random = draft.random;
  // Huge scores leave only the greatest a weight, which a rounding of its own would make infinite.
  const char *scale = random.oneOf({"0.125", "0.125", "1234.567", "3.3e9", "1e30"});
  const char *power = random.oneOf({"exp2", "exp"});
  draft.line(fmt::runtime(random.oneOf({"new_top = maximum(top, max(s, axis=1) * {})",
                                        "new_top = maximum(max({} * s, axis=1), top)"})),
             scale);
  draft.line("base = where(new_top == -inf, 0.0, new_top)");
  draft.line(fmt::runtime(random.oneOf(
                 {"p = {}(s * {} - base[:, None])", "p = {}(-base[:, None] + {} * s)"})),
             power, scale);
  draft.line("decay = {}(top - base)", power);
  draft.line("total = total * decay + sum(p, axis=1)");
  draft.line("acc = acc * decay[:, None] + dot({}(p), {})", nameOf(type), values);
  draft.line("top = new_top");
}

/// A step with the dependences of a softmax, or some of them, in which everything is whole and
/// exact.
void writeExactStep(Draft &draft, const std::string &values, DType type) {
  Random &random = draft.random;
  draft.line("new_top = maximum(top, max(where(s > 0, s, 0.0), axis=1))");
  draft.line("p = {}", random.oneOf({"s", "maximum(s, 0.0)", "minimum(s, new_top[:, None] - 1)",
                                     "minimum(s, top[:, None])"}));
  if (random.percent(15))
    draft.line("total = maximum(total, max(where(acc > 0, acc, 0.0), axis=1))");
  else if (random.percent(70))
    draft.line("total += sum(p, axis=1)");
  draft.line("acc = {} + dot({}(p), {})",
             random.oneOf({"acc", "acc * where(new_top > top, -1.0, 1.0)[:, None]"}), nameOf(type),
             values);
  draft.line("top = new_top");
}

} // namespace

void writeMatmul(Draft &draft) {
  Random &random = draft.random;
  const DType type =
      random.percent(60) ? random.oneOf({BF16, F16}) : random.oneOf({E4M3, E5M2, I8, U8, F32, F32});
  const auto height = random.weighted<int64_t>(
      {{10, 64}, {6, 128}, {2, 192}, {5, random.oneOf({1, 4, 8, 8, 16, 16, 24, 32})}});
  const int64_t products = random.percent(22) ? 2 : 1;
  const int64_t width =
      std::min(accumulatorLimit / products / height / 8 * 8,
               height < 64 && random.percent(70) ? random.oneOf<int64_t>({64, 128, 192, 256})
               : random.percent(60) ? random.oneOf<int64_t>({8, 16, 32, 64, 64, 128, 256})
                                    : 8 * random.between(1, random.oneOf({12, 32})));
  const bool isLong = isFp8(type) && height + products * width <= 192 && random.percent(30);
  const int64_t depth = isLong        ? random.oneOf({160, 256})
                        : type == F32 ? random.oneOf({8, 16, 32})
                                      : random.oneOf({16, 32, 32, 48, 64, 64, 64, 96, 128, 128});
  int64_t down = random.between(1, 5), across = random.between(1, 3), trips = anyTrips(draft);
  int64_t batches = random.oneOf({0, 0, 0, 1, 2, 3}), rounds = random.percent(15) ? 2 : 1;
  limitWork(draft, products * height * width * depth * (type == F32 ? 4 : 1),
            {&down, &down, &across, &across, &batches, &batches, &trips, &rounds});

  const std::optional<Axis> batch = batchOf(draft, batches);
  const Axis rows = spans(draft, "m", height, down, true),
             columns = spans(draft, "n", width, across, true);
  const Axis inner = spans(draft, "k", depth, trips, false);
  const char *precision = type == F32 && random.percent(70)   ? ", precision=\"tf32\""
                          : isFp8(type) && random.percent(40) ? ", precision=\"fast\""
                                                              : "";
  const DType sumType = isFloat(type) ? F32 : I32;
  // At most one operand is in a special format. fp8 sums of decoded numbers would not be exact.
  enum class Form : uint8_t { Dense, Sparse, DecodedLeft, DecodedRight };
  const Form form = random.weighted<Form>({{11, Form::Dense},
                                           {bytesOf(type) == 2 ? 7 : 2, Form::Sparse},
                                           {isFp8(type) || height % 2 ? 0 : 2, Form::DecodedLeft},
                                           {isFp8(type) ? 0 : 4, Form::DecodedRight}});
  const auto operand = [&](bool decoded, const Axis &down, const Axis &across, bool transposed) {
    if (decoded)
      return decodedMatrix(draft, type, down, across, transposed);
    return Value{matrix(draft, type, batch, down, across, transposed), type, {}, {operandBound}};
  };
  writeProductGrid(draft, batch, {rows, columns}, products * height * width, [&] {
    std::vector<Value> sums;
    for (int64_t i = 0; i < products; ++i) {
      sums.push_back({draft.newName("acc"), sumType, {height, width}, {operandBound}});
      draft.line("{} = {}", sums.back(),
                 random.percent(85)
                     ? fmt::format("zeros({}, {}, {})", nameOf(sumType), height, width)
                     : matrix(draft, sumType, batch, rows, columns, false));
    }
    // Rows that a tensor of indices picks, once for the whole loop.
    Axis picked = rows;
    const bool leftTransposed = random.percent(25);
    if (!(form == Form::DecodedLeft && leftTransposed) && random.percent(15)) {
      picked.name = draft.newName("picked");
      draft.line("{} = abs({}[{}]) - 1", picked.name,
                 input(draft, I32, {rows.extent}, rows.extent.value).name(), rows.name);
    }
    const bool chained = random.percent(40);
    auto trip = [&] {
      const std::string left = draft.newName("a");
      const Axis stored = form == Form::Sparse ? packed(draft, inner, 2) : inner;
      const Value a = operand(form == Form::DecodedLeft, picked, stored, leftTransposed);
      draft.line("{} = {}", left, a);
      const std::string call = form == Form::Sparse ? fmt::format("sparse_dot({}, {}", left,
                                                                  bytes(draft, picked, inner, 8))
                                                    : "dot(" + left;
      // The second product may add to the first one's sum.
      for (Value &own : sums) {
        Value &sum = chained ? sums[0] : own;
        const Value b = operand(form == Form::DecodedRight, inner, columns, random.percent(70));
        const double scale = writeAccumulation(
            draft, sum, fmt::format("{}, {}{})", call, b, precision), rows, inner);
        sum.range = sum.range +
                    sumOf(a.range * b.range, scale * depth * std::max<int64_t>(trips, 1) * rounds);
      }
      if (height * width <= 4096 && random.percent(12))
        storeNew(draft, Value{fmt::format("i32({})", sums[0]), I32, sums[0].shape});
    };
    auto loop = [&] { writeInnerLoop(draft, inner, trip); };
    if (random.percent(8))
      writeBlock(draft, "if " + condition(draft, {}).text, loop);
    else if (rounds > 1 && random.percent(50))
      writeBlock(draft,
                 fmt::format("for {} in range({})", draft.newName("j"), draft.size(rounds).text),
                 loop);
    else
      for (int64_t round = 0; round < rounds; ++round)
        loop();
    if (picked.name != rows.name && random.percent(50)) {
      draft.line("{} += {}[{}][:, None]", sums[0], input(draft, sumType, {rows.extent}).name(),
                 picked.name);
      sums[0].range = sums[0].range + Range{operandBound};
    }
    if (products == 2 && random.percent(50))
      return writeSideBySide(
          draft, sums, batch ? std::vector{*batch, rows, columns} : std::vector{rows, columns});
    for (const Value &sum : sums)
      writeEpilogue(draft, sum, batch, rows, columns);
  });
}

void writeAttention(Draft &draft) {
  Random &random = draft.random;
  const DType type = random.oneOf({BF16, F16});
  const auto height = random.weighted<int64_t>({{10, 64}, {6, 128}, {1, 192}, {1, 16}});
  const int64_t keyCount = random.oneOf({16, 32, 48, 64, 64, 80, 128, height == 192 ? 96 : 176});
  const int64_t depth = random.oneOf({16, 32, 64, 64, 128});
  const int64_t width = random.percent(70) ? depth : random.oneOf({8, 24, 32, 64, 96});
  int64_t down = random.between(1, 4), batches = random.between(0, 3), trips = anyTrips(draft);
  limitWork(draft, height * keyCount * (depth + width + 32) / 2,
            {&down, &down, &down, &batches, &batches, &batches, &trips});

  const std::optional<Axis> batch = batchOf(draft, batches);
  const Axis rows = spans(draft, "m", height, down, true),
             keys = spans(draft, "n", keyCount, trips, false);
  const Axis features = whole(draft, depth), columns = whole(draft, width);
  const bool softmax = random.percent(45);
  writeProductGrid(draft, batch, {rows}, height * (keyCount + width), [&] {
    draft.line("query = {}", matrix(draft, type, batch, rows, features, random.percent(10)));
    draft.line("acc = zeros(f32, {}, {})", height, width);
    draft.line("top = full(f32, {}, {})", softmax ? "-inf" : "0", height);
    draft.line("total = zeros(f32, {})", height);
    const std::string causalStop = fmt::format("minimum({}, {}.start + {})", keys.extent.text,
                                               rows.name, height + random.between(-8, 100));
    auto trip = [&] {
      draft.line("keys = {}", matrix(draft, type, batch, features, keys, random.percent(80)));
      const bool early = random.percent(30);
      const std::string values =
          width == depth && random.percent(12)
              ? "keys.T"
              : matrix(draft, type, batch, keys, columns, random.percent(20));
      if (early)
        draft.line("values = {}", values);
      if (softmax || random.percent(75))
        draft.line("s = where({}, dot(query, keys), {})", visibility(draft, rows, keys),
                   softmax ? "-inf" : "1.0");
      else
        draft.line("s = dot(query, keys)");
      (softmax ? writeSoftmaxStep : writeExactStep)(draft, early ? "values" : values, type);
    };
    writeInnerLoop(draft, keys, trip, random.percent(35) ? causalStop : "");
    if (random.percent(50))
      storeNew(draft,
               {softmax ? "top" : "(i32(top) + 3 * i32(total))", softmax ? F32 : I32, {height}});
    // A weight is within an ulp of its type. Without a softmax, everything is whole and exact.
    const double scores = operandBound * operandBound * depth;
    const Value result =
        softmax
            ? Value{"(acc * where(total == 0, 0.0, 1.0 / total)[:, None])",
                    F32,
                    {height, width},
                    {operandBound, 1, operandBound / exactUpTo(type) + 1e-3}}
            : Value{"acc", F32, {height, width}, {scores * operandBound * keyCount * (trips + 1)}};
    writeEpilogue(draft, result, batch, rows, columns);
  });
}

} // namespace kiln::fuzz
