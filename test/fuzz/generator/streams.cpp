#include "test/fuzz/generator/streams.h"

#include "test/fuzz/generator/accesses.h"
#include "test/fuzz/generator/control.h"
#include "test/fuzz/generator/expressions.h"
#include "test/fuzz/generator/loops.h"

namespace kiln::fuzz {
namespace {

using Role = Buffer::Role;
using enum DType;

/// No value here exceeds this, so all are exact in `f32`.
constexpr double limit = 0x1p20;

Axis axisOf(Draft &draft, std::string_view prefix, int64_t width, int64_t steps, bool ofGrid) {
  return {draft.newName(prefix), width, draft.size(extentFor(draft, width, steps)), ofGrid};
}

/// A tile of small whole numbers in `f32`.
std::string loaded(Draft &draft, const Axis &rows, const Axis &columns) {
  Random &random = draft.random;
  const Buffer &source = newTensor(draft, Role::Readable, random.oneOf({F32, F32, BF16, I8}),
                                   {rows.extent, columns.extent}, smallBound, /*plainChance=*/85);
  std::string text = fmt::format("{}[{}, {}]", source.name(), rows.name, runOf(draft, columns));
  if (random.percent(20))
    text = fmt::format("load({}, mask={}[None, :], fill={})", text, boundOf(draft, columns),
                       random.below(2));
  return fmt::format("f32({})", text);
}

std::string output(Draft &draft, const std::vector<Size> &extents) {
  Buffer &buffer = newTensor(draft, Role::Shared, F32, extents, smallBound, /*plainChance=*/85);
  buffer.range = {limit};
  buffer.inOut = true;
  return buffer.name();
}

} // namespace

void writeStream(Draft &draft) {
  Random &random = draft.random;
  const Axis rows = axisOf(draft, "m", random.oneOf({1, 1, 2, 4}), random.between(1, 2), true);
  const Axis columns = axisOf(draft, "n", random.oneOf({8, 32, 64, 128, 256}),
                              random.oneOf({1, 3, 8, 17, 35}), false);
  writeGrid(draft, {rows}, [&] {
    const std::string total = draft.newName("total"), last = draft.newName("last"),
                      sums = draft.newName("sums"),
                      kept = output(draft, {rows.extent, columns.extent});
    draft.line("{} = {} = zeros(f32, {}, {})", total, last, rows.width, columns.width);
    draft.line("{} = zeros(f32, {})", sums, rows.width);
    if (random.percent(20))
      draft.line("{}[{}, span(3, {})] = 5", kept, rows.name, 2 * columns.width);
    writeInnerLoop(draft, columns, [&] {
      for (int64_t lines = random.between(1, 3); lines > 0; --lines) {
        const char *pattern =
            random.oneOf({"{0} += {3}", "{0} = {3} - {0}", "{0}, {1} = {0} + {1}, {3}",
                          "{2} += sum({3}, axis=1)", "{2} = {2} * -1 + max(abs({3}), axis=1)",
                          "{4}[{5}, {6}] += {3}", "{0} = maximum({0}, {4}[{5}, {6}])",
                          "{4}[{5}, {6} + {7}] = {4}[{5}, {6}] + 1"});
        const std::string tile = loaded(draft, rows, columns);
        draft.line(fmt::runtime(pattern), total, last, sums, tile, kept, rows.name, columns.name,
                   random.oneOf<int64_t>({0, 1, -columns.width, columns.width, 3 * columns.width}));
      }
    });
    draft.line("{}[{}, :] = {} + {} + {}[:, None]",
               output(draft, {rows.extent, draft.constant(columns.width)}), rows.name, total, last,
               sums);
  });
}

void writeLongChain(Draft &draft) {
  Random &random = draft.random;
  const int64_t warps = random.oneOf({1, 2, 4}), height = random.oneOf({1, 2, 16});
  const int64_t width = warps * 32 * random.oneOf({64, 96, 128, 160}) / height;
  const Axis rows = axisOf(draft, "m", height, 1, true),
             columns = axisOf(draft, "n", width, random.between(1, 2), true);
  const std::string header =
      fmt::format("for {}, {} in grid(tiles({}, {}), tiles({}, {}), warps={})", rows.name,
                  columns.name, rows.extent.text, height, columns.extent.text, width, warps);
  draft.block(header, [&] {
    const std::string kept = output(draft, {rows.extent, columns.extent});
    std::vector<std::string> tiles;
    auto define = [&](const std::string &text) {
      draft.line("{} = {}", tiles.emplace_back(draft.newName("v")), text);
    };
    define(loaded(draft, rows, columns));
    define(loaded(draft, rows, columns));
    // Each step at most doubles the bound.
    for (int64_t steps = random.between(3, 10); steps > 0; --steps) {
      const std::string a = tiles.back(), b = random.elementOf(tiles);
      if (random.percent(15))
        draft.line("{}[{}, {} + {}] = {}", kept, rows.name, columns.name,
                   columns.steps() == 1 ? random.oneOf({0, 0, 4, 512}) : 0, b);
      const char *pattern = random.oneOf(
          {"{0} + {1}", "{0} - {1}", "maximum({0}, -{1})", "where({0} > {1}, {0}, {1} - 1)",
           "{0} - max({1}, axis=1)[:, None]", "{0} + sum({1}, axis=1, keepdims=True) % 2",
           "{0} - min({1}, axis=0)", "{0} + {4}[{2}, {3}]", "where(random(7, {3}) < 0.5, {0}, {1})",
           "{0} + f32(({2}[:, None] + {3}) % 5)", "{0} + any({1} > 7, axis=1)[:, None]"});
      define(fmt::format(fmt::runtime(pattern), a, fmt::format("(i32({}) % 8)", b), rows.name,
                         columns.name, kept));
    }
    draft.line("{}[{}, {}] {} {} + {} + {}",
               random.percent(50) ? kept : output(draft, {rows.extent, columns.extent}), rows.name,
               columns.name, random.oneOf({"=", "+="}), tiles[0], tiles[1], tiles.back());
  });
  endGrid(draft);
}

void writeLongRow(Draft &draft) {
  Random &random = draft.random;
  const int64_t width = random.oneOf({24576, 32768, 40001, 65536});
  const Axis rows = axisOf(draft, "m", 1, random.between(1, 2), true),
             columns = axisOf(draft, "n", width, 1, true);
  const std::string header =
      fmt::format("for {}, {} in grid(tiles({}, 1), tiles({}, {}))", rows.name, columns.name,
                  rows.extent.text, columns.extent.text, width);
  draft.block(header, [&] {
    const std::string kept = output(draft, {rows.extent, columns.extent}), row = draft.newName("v");
    draft.line("{} = {}", row, loaded(draft, rows, columns));
    for (int64_t steps = random.between(1, 3); steps > 0; --steps)
      draft.line(
          fmt::runtime(random.oneOf(
              {"{0} -= max({0}, axis=1)[:, None]", "{0} += sum(i32({0}) % 8) % 5",
               "{0} = where({2} == argmin({0}), 7.0, {0})",
               "{0} += f32(cumsum(i32({0}) % 4, axis=1) % 3)", "{0} += {0}[0][{2}.start + 20000]",
               "{0} += {3}[{1}, 30000][:, None]", "{3}[{1}, {2}] = {0}",
               "{0} += sum(histogram(i32({0}) % 4, 4) * arange(4)) % 3",
               "{0} += f32(any({0} > 3))"})),
          row, rows.name, columns.name, kept);
    draft.line("{}[{}, {}] {} {}", kept, rows.name, columns.name, random.oneOf({"=", "+="}), row);
  });
  endGrid(draft);
}

void writeAutoProduct(Draft &draft) {
  draft.prelude("@kernel\n"
                "def product(a: T[M, K], b: T[N, K], c: InOut[f32[M, N]], T: dtype,\n"
                "            BM: const = auto, BN: const = auto):\n"
                "    for m, n in grid(tiles(M, BM), tiles(N, BN)):\n"
                "        acc = zeros(f32, BM, BN)\n"
                "        for k in tiles(K, 64):\n"
                "            acc += dot(bf16(a[m, k]), bf16(b[n, k]).T)\n"
                "        c[m, n] = acc");
  Random &random = draft.random;
  const Size rows = draft.size(random.oneOf({1, 7, 40, 130, 300})),
             columns = draft.size(random.oneOf({8, 72, 200})),
             terms = draft.size(random.oneOf({8, 61, 256, 1000}));
  const DType type = random.oneOf({BF16, BF16, I8});
  auto operand = [&](const Size &extent) {
    return newTensor(draft, Role::Readable, type, {extent, terms}, smallBound, /*plainChance=*/70)
        .name();
  };
  const std::string left = operand(rows), right = operand(columns);
  draft.line("product({}, {}, {})", left, right, output(draft, {rows, columns}));
  endGrid(draft);
}

} // namespace kiln::fuzz
