// The host code of a random program: its scalars, its branches and its kinds of grid.
#include "test/fuzz/generator/generate.h"

#include "test/fuzz/generator/accesses.h"
#include "test/fuzz/generator/control.h"
#include "test/fuzz/generator/expressions.h"
#include "test/fuzz/generator/pipelines.h"
#include "test/fuzz/generator/streams.h"

namespace kiln::fuzz {
namespace {

using Role = Buffer::Role;
using enum DType;

/// A scalar parameter, and at times a host variable computed from it, for programs to use.
void addScalar(Draft &draft) {
  Random &random = draft.random;
  const DType type = random.percent(10) ? Bool : numberType(draft);
  const Value scalar{draft.newName("s"), type, {}, {smallBound}};
  const std::string declaration = fmt::format("{}: {}", scalar, nameOf(type));
  if (random.percent(20))
    draft.parameter(declaration + " = " + literal(draft, type));
  else
    draft.parameter(declaration, "value=" + literal(draft, type));
  draft.variables.push_back({scalar, /*used=*/true});
  if (random.percent(50)) {
    const char *pattern =
        random.oneOf({"cdiv({1}, {0})", "{1} // {0} + {1} % {0}", "next_pow2({1}) - {0}",
                      "minimum({0} * {1}, 50)", "{1} if {0} < 0 else {0} << 2"});
    draft.define(
        {apply(draft, pattern, {cast(scalar, I64).text, draft.size(random.below(40)).text}), I64});
    draft.variables.back().used = true;
  }
}

std::vector<Axis> anyAxes(Draft &draft) {
  Random &random = draft.random;
  std::vector<Axis> axes(random.weighted<size_t>({{5, 1}, {4, 2}, {1, 3}}));
  int64_t room = draft.tileLimit;
  for (Axis &axis : axes) {
    const int64_t steps =
        random.percent(1) ? 0 : random.between(1, axes.size() == 1 ? 7 : 5 - axes.size());
    const int64_t width =
        random.percent(65) ? anyWidth(draft, axes.size() == 1 ? room : std::min<int64_t>(room, 64))
                           : 0;
    room /= std::max<int64_t>(width, 1);
    const int64_t extent = width ? extentFor(draft, width, steps) : steps;
    axis = {draft.newName(width ? "m" : "g"), width,
            extent > 0 && random.percent(10) ? draft.constant(extent) : draft.size(extent),
            /*ofGrid=*/true};
  }
  return axes;
}

void writePlainGrid(Draft &draft) {
  writeGrid(draft, anyAxes(draft), [&] { writeStatements(draft, draft.random.between(2, 12)); });
}

/// One program for each multiprocessor, which strides over the work.
void writeStridingGrid(Draft &draft) {
  const Axis worker{draft.newName("w"), 0, {"sm_count"}};
  const Axis item{draft.newName("g"), 0, draft.size(draft.random.between(1, 12)), /*ofGrid=*/true};
  writeGrid(draft, {worker}, [&] {
    // Devices differ in their workers, so nothing may depend on which one does an item.
    draft.context.axes.pop_back();
    draft.variables.pop_back();
    draft.context.mayFail = false;
    writeBlock(
        draft,
        fmt::format("for {} in range({}, {}, sm_count)", item.name, worker.name, item.extent.text),
        [&] {
          enter(draft, item);
          writeStatements(draft, draft.random.between(2, 6));
        });
  });
}

/// Each program stores a part, and the last to arrive adds them up.
void writeLastToArrive(Draft &draft) {
  const Axis part{draft.newName("g"), 0, draft.size(draft.random.between(1, 8)), /*ofGrid=*/true};
  const int64_t width = anyWidth(draft, 256);
  const DType type = draft.random.oneOf({F32, I32, F16, I8});
  const std::string parts = draft.newName("parts"), arrived = draft.newName("arrived");
  draft.line("{} = scratch({}, {}, {})", parts, nameOf(type), part.extent.text, width);
  draft.line("{} = scratch(i32, 1, zeroed=True)", arrived);
  writeGrid(draft, {part}, [&] {
    writeStatements(draft, draft.random.between(0, 3));
    draft.line("{}[{}, :] = {}", parts, part.name, small(operand(draft, {width}), type));
    Buffer &total = newTensor(draft, Role::Shared, F32, {draft.constant(width)});
    total.range = sumOf({smallBound}, 8);
    draft.block(fmt::format("if atomic_add({}[0], 1, order=\"acq_rel\") == {} - 1", arrived,
                            part.extent.text),
                [&] { draft.line("{}[:] = sum({}[span(0, 8), :], axis=0)", total.name(), parts); });
  });
}

void writeKernelCall(Draft &draft) {
  draft.prelude("@kernel\n"
                "def add_into(x: T[N], y: InOut[T[N]], T: dtype, B: const = tune(64, 128)):\n"
                "    for n in grid(tiles(N, B)):\n"
                "        y[n] = y[n] + x[n]");
  const DType type = numberType(draft);
  const Size extent = draft.size(draft.random.between(0, 300));
  const Buffer &x = newTensor(draft, Role::Readable, type, {extent});
  Buffer &y = newTensor(draft, Role::Shared, type, {extent});
  y.inOut = true;
  y.range = x.range + y.range;
  y.role = Role::Readable;
  draft.line("add_into({}, {}{})", x.name(), y.name(),
             draft.random.percent(50) ? fmt::format(", B={}", anyWidth(draft, 256)) : "");
}

/// Writes a grid, then one more for each scratch tensor of it, to bring that to light.
void writeLaunches(Draft &draft) {
  const size_t first = draft.buffers.size();
  draft.random.weighted<void (*)(Draft &)>({{draft.matrixType ? 500 : 56, writePlainGrid},
                                            {36, writeMatmul},
                                            {8, writeBoxProduct},
                                            {20, writeAttention},
                                            {14, writeStream},
                                            {5, writeLongChain},
                                            {2, writeLongRow},
                                            {1, writeAutoProduct},
                                            {3, writeStridingGrid},
                                            {3, writeLastToArrive},
                                            {2, writeKernelCall}})(draft);
  for (size_t i = first; i < draft.buffers.size(); ++i) {
    if (Buffer &buffer = draft.buffers[i]; buffer.isScratch) {
      writeGrid(draft, anyAxes(draft), [&] { draft.define(loadFrom(draft, buffer)); });
      buffer.role = Role::Hidden;
    }
  }
}

/// A condition of the host code, on a constant, on an optional tensor or at run time.
std::string hostCondition(Draft &draft) {
  if (draft.random.percent(20))
    return draft.constant(draft.random.below(4)).text + " > 0";
  if (draft.random.percent(20)) {
    const std::string name = draft.newName("absent");
    draft.parameter(name + ": f32[4] = None");
    return name + draft.random.oneOf({" is None", " is not None"});
  }
  return fmt::format("{} % 3 != {}", draft.size(draft.random.below(9)).text,
                     cast(draft.random.elementOf(draft.variables).value, I64));
}

} // namespace

std::string generate(uint64_t seed) {
  Draft draft(seed);
  Random &random = draft.random;
  for (int64_t scalars = random.between(1, 2); scalars > 0; --scalars)
    addScalar(draft);
  if (random.percent(10))
    draft.line("assert {} < 9, \"cannot fail\"", draft.size(random.below(9)).text);
  do {
    if (random.percent(92)) {
      writeLaunches(draft);
      continue;
    }
    draft.block("if " + hostCondition(draft), [&] { writeLaunches(draft); });
    if (random.percent(60))
      draft.block("else", [&] { writeLaunches(draft); });
  } while (draft.buffers.size() < 10 && random.percent(25));
  return draft.finish();
}

} // namespace kiln::fuzz
