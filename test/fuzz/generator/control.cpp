#include "test/fuzz/generator/control.h"

#include "test/fuzz/generator/accesses.h"
#include "test/fuzz/generator/expressions.h"
#include "test/fuzz/generator/operations.h"

namespace kiln::fuzz {
namespace {

using enum DType;

constexpr int64_t mostTrips = 4;

/// Declares variables that the blocks to come may assign.
void declareVariables(Draft &draft) {
  const bool accumulates = draft.matrixType && draft.random.percent(70);
  const DType type = accumulates ? F32 : draft.random.percent(8) ? Bool : numberType(draft);
  const Shape shape = pick(draft, Need::Any).shape;
  for (int64_t twins = draft.random.oneOf({1, 1, 2}); twins > 0; --twins) {
    Value value = broadcastTo(small(operand(draft, shape), type), shape);
    if (!shape.empty() && draft.random.percent(30))
      value.text = fmt::format("zeros({}, {})", nameOf(type), fmt::join(shape, ", "));
    value.range =
        isFloat(type) ? Range{std::min(exactUpTo(type), accumulates ? 0x1p18 : 0x1p12)} : Range{};
    draft.define(value);
    draft.variables.back().assignable = true;
    draft.variables.back().room = value.range.bound - smallBound;
  }
}

void writeAssignment(Draft &draft) {
  std::vector<size_t> targets;
  for (size_t i = 0; i < draft.variables.size(); ++i)
    if (draft.variables[i].assignable)
      targets.push_back(i);
  if (targets.empty())
    return;
  const size_t index = draft.random.percent(50) ? targets.back() : draft.random.elementOf(targets);
  const Value target = draft.variables[index].value;
  const Value other = draft.variables[draft.random.elementOf(targets)].value;
  const Value source = operand(draft, target.shape);
  const Value term = small(source, target.type);
  const bool multiplies = target.type == F32 && target.shape.size() == 2 &&
                          std::ranges::max(target.shape) <= 128 &&
                          draft.random.percent(draft.matrixType ? 80 : 25);
  const Value addend = multiplies ? smallProduct(draft, target.shape) : term;
  const double growth = addend.range.bound * draft.context.repeats;
  Variable &variable = draft.variables[index];
  variable.used = false;
  if (draft.random.percent(20)) {
    draft.line("{} = {}", target, broadcastTo(term, target.shape));
  } else if (target.type == Bool) {
    draft.line("{} ^= {}", target, term);
  } else if (!isFloat(target.type) && other.text != target.text && other.type == target.type &&
             other.shape == target.shape) {
    draft.line("{0}, {1} = {1}, {0} + {2}", target, other, term);
  } else if (!isFloat(target.type) && draft.random.percent(40)) {
    draft.line("{} {}= {}", target, draft.random.oneOf({'+', '-'}), literal(draft, target.type));
  } else if (!isFloat(target.type)) {
    draft.line("{0} = {0} * 3 + {1}", target, cast(source, target.type));
  } else if (growth <= variable.room && draft.random.percent(80)) {
    variable.room -= growth;
    draft.line("{} {}= {}", target, draft.random.oneOf({'+', '+', '-'}), addend);
  } else {
    draft.line("{0} = maximum({0}, {1})", target, term);
  }
}

/// The statements of a nested block, which likely leave their mark on an outer variable.
void writeNested(Draft &draft, int64_t statements) {
  ++draft.context.depth;
  writeStatements(draft, statements);
  writeAssignment(draft);
}

void writeIf(Draft &draft, int64_t statements) {
  const int64_t branches = draft.random.oneOf({1, 1, 2, 2, 3});
  // Nothing may come between the branches, and finding a condition may write a line.
  const Value first = condition(draft, {}), second = branches == 3 ? condition(draft, {}) : first;
  auto branch = [&] { writeNested(draft, statements / branches); };
  writeBlock(draft, "if " + first.text, branch);
  if (branches == 3)
    writeBlock(draft, "elif " + second.text, branch);
  if (branches >= 2)
    writeBlock(draft, "else", branch);
}

void writeLoop(Draft &draft, int64_t statements) {
  Random &random = draft.random;
  const int64_t trips = random.oneOf<int64_t>({0, 1, 2, 2, 3, 3, 3, mostTrips, mostTrips});
  const int64_t width =
      random.percent(45) ? anyWidth(draft, std::min<int64_t>(draft.tileLimit, 128)) : 0;
  Axis axis{draft.newName(width ? "n" : "j"), width,
            draft.size(width ? extentFor(draft, width, trips) : trips)};
  const std::string stop = random.weighted<std::string>(
      {{3, axis.extent.text}, {1, std::to_string(axis.extent.value)}, {2, ""}});
  const std::string end = stop.empty() ? count(draft, axis.extent.value) : stop;

  std::string header;
  const bool isWhile = width == 0 && random.percent(30);
  if (isWhile) {
    draft.line("{} = 0", axis.name);
    header = fmt::format("while {} < {}", axis.name, end);
    if (random.percent(50))
      header += " and " + condition(draft, {}).text;
  } else {
    const std::string start =
        random.percent(25) ? count(draft, std::max<int64_t>(width, 1)) + ", " : "";
    std::string range =
        width ? fmt::format("tiles({}{}, {}{})", start, end, width,
                            random.percent(20) ? fmt::format(", stages={}", random.between(1, 4))
                                               : "")
              : random.weighted<std::string>({{4, fmt::format("range({}{})", start, end)},
                                              {1, fmt::format("range(0, {}, 2)", end)},
                                              {1, fmt::format("range({} - 1, -1, -1)", end)}});
    header = fmt::format("for {} in {}", axis.name,
                         random.percent(20) ? "reversed(" + range + ")" : range);
  }
  writeBlock(draft, header, [&] {
    // A `while` counts first, so that `continue` cannot skip it.
    if (isWhile)
      draft.line("{} += 1", axis.name);
    enter(draft, axis);
    draft.context.repeats *= std::max<int64_t>(trips, 1);
    draft.context.mayBreak = true;
    auto mayLeave = [&] {
      if (random.percent(15))
        draft.block(fmt::format("if {}{} {} {}", axis.name, width ? ".start" : "",
                                random.oneOf({">=", ">", "=="}),
                                draft.size(random.below(axis.extent.value + 1)).text),
                    [&] { draft.line("break"); });
    };
    mayLeave();
    writeNested(draft, statements);
    mayLeave();
  });
}

void writeExit(Draft &draft) {
  const Value first = condition(draft, {}), second = condition(draft, {});
  // Two conditions make it rare enough that what follows still runs.
  draft.block(fmt::format("if {} and not {}", first, second), [&] {
    draft.line("{}", draft.context.mayBreak && draft.random.percent(50) ? "break" : "continue");
  });
}

void writeAssert(Draft &draft) {
  if (draft.context.mayFail && draft.random.percent(30))
    draft.line("assert {}, \"may fail\"", condition(draft, {}));
  else
    draft.line("assert {} < 8, \"cannot fail\"", count(draft, 7));
}

void writePrint(Draft &draft) {
  const Value value = pick(draft, Need::Exact);
  if (elementsOf(value.shape) > 256)
    return;
  // A zero would show its sign, on which devices may differ.
  draft.line("print(\"{}:\", {}, {})", draft.newName("print "), count(draft, 9),
             isFloat(value.type) ? fmt::format("abs({})", numeric(value)) : value.text);
}

/// A helper with run-time control flow that returns a tuple.
void writeHelperCall(Draft &draft) {
  draft.prelude("def ordered(swap, a, b):\n    if swap:\n        return b, a\n    return a, b");
  const Value a = pick(draft, Need::Any);
  const Value b = broadcastTo(small(operand(draft, a.shape), a.type), a.shape);
  const Value swap = condition(draft, {});
  const std::string first = draft.newName("v"), second = draft.newName("v");
  draft.line("{}, {} = ordered({}, {}, {})", first, second, swap, a, b);
  for (const std::string &name : {first, second})
    draft.variables.push_back({{name, a.type, a.shape, either(a.range, b.range)}});
}

void writeStore(Draft &draft) { storeNew(draft, pick(draft, Need::Any)); }

std::string gridCall(Draft &draft, const std::vector<std::string> &counts, int64_t leastWarps) {
  Random &random = draft.random;
  std::string hints;
  if (const int64_t warps = random.oneOf({1, 2, 3, 4, 4, 6, 8, 8, 12, 16, 32});
      warps >= leastWarps && random.percent(25))
    hints += fmt::format(", warps={}", warps);
  if (random.percent(12))
    hints += fmt::format(", cluster={}", random.oneOf({1, 2, 2, 2, 3, 4, 8}));
  if (random.percent(20))
    hints += ", persistent=" + literal(draft, Bool);
  if (random.percent(15))
    hints += ", overlap=" + literal(draft, Bool);
  if (random.percent(25))
    hints += fmt::format(", split={}", random.oneOf({"False", "2", "2", "3", "4", "5", "8"}));
  return fmt::format("grid({}{})", fmt::join(counts, ", "), hints);
}

} // namespace

void writeGrid(Draft &draft, const std::vector<Axis> &axes, const std::function<void()> &program,
               int64_t leastWarps) {
  std::vector<std::string> names, counts;
  for (const Axis &axis : axes) {
    names.push_back(axis.name);
    counts.push_back(
        axis.width ? fmt::format("tiles({}, {})", axis.extent.text, draft.constant(axis.width).text)
                   : axis.extent.text);
  }
  const std::string header =
      fmt::format("for {} in {}", fmt::join(names, ", "), gridCall(draft, counts, leastWarps));
  writeBlock(draft, header, [&] {
    for (const Axis &axis : axes)
      enter(draft, axis);
    program();
  });
  endGrid(draft);
}

void endGrid(Draft &draft) {
  for (Buffer &buffer : draft.buffers) {
    if (buffer.role != Buffer::Role::Hidden)
      buffer.role = Buffer::Role::Readable;
    for (Dimension &dimension : buffer.dimensions)
      dimension.owner.reset();
  }
}

void enter(Draft &draft, const Axis &axis) {
  draft.context.axes.push_back(axis);
  if (axis.ofGrid)
    draft.context.programs *= axis.steps();
  const Range range{static_cast<double>(axis.extent.value + 1)};
  const std::string step =
      axis.width ? fmt::format("({}.start // {})", axis.name, axis.width) : axis.name;
  draft.variables.push_back({{step, I64, {}, range}, /*used=*/true});
}

void writeBlock(Draft &draft, const std::string &header, const std::function<void()> &contents) {
  draft.block(header, [&] {
    const size_t first = draft.variables.size();
    contents();
    for (size_t i = first; i < draft.variables.size(); ++i)
      if (!draft.variables[i].used)
        storeNew(draft, Value(draft.variables[i].value));
  });
}

void writeStatements(Draft &draft, int64_t statements) {
  // Each tensor is a parameter and brings sizes, and a kernel may have only so many of both.
  constexpr size_t enoughTensors = 20;
  Random &random = draft.random;
  while (statements-- > 0 && draft.buffers.size() < enoughTensors) {
    if (statements >= 2 && draft.context.depth < 2 && random.percent(draft.matrixType ? 30 : 14)) {
      const int64_t nested = random.between(1, std::min<int64_t>(statements, 5));
      statements -= nested;
      if (random.percent(80))
        declareVariables(draft);
      random.oneOf({writeIf, writeLoop, writeLoop})(draft, nested);
      continue;
    }
    const int inLoop = draft.context.mayBreak ? 1 : 0;
    random.weighted<void (*)(Draft &)>({{36, writeElementwise},
                                        {18, writeAlongAxis},
                                        {14, writeReshaping},
                                        {draft.matrixType ? 50 : 7, writeDot},
                                        {6, writeLoad},
                                        {2, writeStore},
                                        {draft.matrixType ? 20 : 6, writeReuse},
                                        {5, writeAtomic},
                                        {2, writeAssignment},
                                        {1 + 8 * inLoop, writeExit},
                                        {1, writeAssert},
                                        {1, writePrint},
                                        {1, writeHelperCall}})(draft);
  }
}

} // namespace kiln::fuzz
