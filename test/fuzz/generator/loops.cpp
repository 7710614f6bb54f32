#include "test/fuzz/generator/loops.h"

#include "test/fuzz/generator/accesses.h"
#include "test/fuzz/generator/control.h"
#include "test/fuzz/generator/expressions.h"

namespace kiln::fuzz {
namespace {

/// The body of a loop, of which a flag in memory may skip some trips.
void writeGuarded(Draft &draft, const Axis &inner, const std::function<void()> &body) {
  if (draft.random.percent(75))
    return body();
  std::string flag = fmt::format("{}.start // {}", inner.name, inner.width);
  std::vector<Size> extents{draft.size(inner.steps())};
  // Programs that skip different trips cannot share their loads.
  if (const Axis &outer = draft.random.elementOf(draft.context.axes); outer.ofGrid) {
    flag +=
        ", " + (outer.width ? fmt::format("{}.start // {}", outer.name, outer.width) : outer.name);
    extents.push_back(draft.size(outer.steps()));
  }
  flag = fmt::format("{}[{}]",
                     newTensor(draft, Buffer::Role::Readable, DType::I32, extents, 1).name(), flag);
  if (draft.random.percent(40))
    return draft.block(fmt::format("if {} != 0", flag), body);
  draft.block(fmt::format("if {} == 0", flag),
              [&] { draft.line("{}", draft.random.percent(85) ? "continue" : "break"); });
  body();
}

/// A loop in which `{0}` goes from `{1}` to `{2}` in steps of `{3}`. `{4}` is a spare name.
struct Spelling {
  std::vector<const char *> before;
  const char *header;
  std::vector<const char *> opening, closing;
};

const std::vector<Spelling> spellings = {
    {{}, "for {0} in range({1}, {2}, {3})"},
    {{}, "for {4} in range(cdiv({2} - {1}, {3}))", {"{0} = {1} + {4} * {3}"}},
    {{}, "for {0} in range({1}, 1 << 20, {3})", {"if {0} >= {2}:", "    break"}},
    {{"{4} = {1}"}, "while {4} < {2}", {"{0} = {4}", "{4} += {3}"}},
    {{"{4} = i32({1})"}, "while {2} > {4}", {"{0} = {4}", "{4} += {3}"}},
    {{"{4} = {2} - {1}"}, "while {4} > 0", {"{0} = {2} - {4}", "{4} -= {3}"}},
    {{"{4} = maximum(cdiv({2} - {1}, {3}), 0)"},
     "while {4}",
     {"{4} -= 1", "{0} = {1} + {3} * {4}"}},
    {{"{0} = {1}"}, "for {4} in range({1}, {2}, {3})", {}, {"{0} += {3}"}},
    {{"{0} = {1}"}, "while True", {"if {0} >= {2}:", "    break"}, {"{0} += {3}"}},
    {{"{0} = {1}"}, "while True", {}, {"if {0} + {3} >= {2}:", "    break", "{0} += {3}"}},
    {{"{0} = {1}"}, "while True", {}, {"{0} += {3}", "if not {0} < {2}:", "    break"}},
    {{"{0} = {1}", "{4} = {0} < {2}"}, "while {4}", {}, {"{0} += {3}", "{4} = {0} <= {2} - 1"}},
};

} // namespace

void writeInnerLoop(Draft &draft, const Axis &inner, const std::function<void()> &body,
                    std::string stop) {
  Random &random = draft.random;
  const std::string start =
      random.percent(85)
          ? "0"
          : fmt::format("{} * {}", count(draft, 2), random.oneOf<int64_t>({inner.width, 8, 3}));
  if (stop.empty())
    stop = random.percent(70)
               ? inner.extent.text
               : fmt::format("({} - {} * {})", inner.extent.text, count(draft, 3),
                             random.oneOf<int64_t>({inner.width, inner.width / 2 + 1}));
  auto iteration = [&](bool maySkip) {
    enter(draft, inner);
    draft.context.repeats *= std::max<int64_t>(inner.steps(), 1);
    maySkip ? writeGuarded(draft, inner, body) : body();
  };
  if (random.percent(55)) {
    const std::string tiles = fmt::format(
        "tiles({}{}, {}{})", start == "0" ? "" : start + ", ", stop, inner.width,
        random.percent(35) ? fmt::format(", stages={}", random.oneOf({1, 2, 3, 4, 5, 9})) : "");
    return writeBlock(draft,
                      fmt::format("for {} in {}", inner.name,
                                  random.percent(15) ? "reversed(" + tiles + ")" : tiles),
                      [&] { iteration(true); });
  }
  const Spelling &spelling = random.elementOf(spellings);
  const std::string counter = draft.newName("j"), spare = draft.newName("j");
  auto spelt = [&](const char *text) {
    return fmt::format(fmt::runtime(text), counter, start, stop, inner.width, spare);
  };
  auto write = [&](const std::vector<const char *> &lines) {
    for (const char *line : lines)
      draft.line("{}", spelt(line));
  };
  write(spelling.before);
  writeBlock(draft, spelt(spelling.header), [&] {
    write(spelling.opening);
    draft.line("{} = span({}, {}{})", inner.name, counter, inner.width,
               random.percent(60) ? ", " + stop : "");
    // A `continue` would jump over the closing lines.
    iteration(spelling.closing.empty());
    write(spelling.closing);
  });
  // Where the counter ends shows whether the last iteration ran to its end.
  if (!spelling.closing.empty() && random.percent(25))
    storeNew(draft, {counter, DType::I64});
}

std::string runOf(Draft &draft, const Axis &axis) {
  const char *pattern =
      draft.random.weighted<const char *>({{12, "{0}"},
                                           {2, "({0}.start + arange({1}))"},
                                           {1, "(arange(1, {1} + 1) + {0}.start - 1)"},
                                           {1, "(i32({0}.start) + i32(arange({1})))"}});
  return fmt::format(fmt::runtime(pattern), axis.name, axis.width);
}

std::string boundOf(Draft &draft, const Axis &axis) {
  const std::string run = runOf(draft, axis);
  const char *pattern = draft.random.oneOf(
      {"({0} < {1})", "({0} < {1})", "({1} - 1 >= {0})", "(~({0} >= {1}))", "({0} + 3 < {1})",
       "(({0} >= 0) & ({0} <= {1} - 9))", "({0} >= 2)", "(arange({3}) < {1} - {2}.start)"});
  return fmt::format(fmt::runtime(pattern), run, axis.extent.text, axis.name, axis.width);
}

} // namespace kiln::fuzz
