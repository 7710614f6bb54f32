// Products whose rows are a box of a tensor with several axes, as in a convolution.
#include "test/fuzz/generator/accesses.h"
#include "test/fuzz/generator/control.h"
#include "test/fuzz/generator/pipelines.h"

namespace kiln::fuzz {
namespace {

using Role = Buffer::Role;
using enum DType;

constexpr int64_t operandBound = 2;

/// Two or three spans of a grid, with `rows` indices between them and few programs.
std::vector<Axis> anyBox(Draft &draft, int64_t rows) {
  Random &random = draft.random;
  Shape widths(random.between(2, 3), 1);
  widths.back() = random.oneOf({4, 8, 16, 16, 16, 32, 64});
  for (int64_t rest = rows / widths.back(), factor = 2; rest > 1; ++factor)
    for (; rest % factor == 0; rest /= factor)
      widths[random.below(widths.size() - 1)] *= factor;
  std::vector<Axis> box;
  for (const int64_t width : widths)
    box.push_back({draft.newName("m"), width,
                   draft.size(extentFor(draft, width, random.oneOf({1, 1, 2}))), /*ofGrid=*/true});
  return box;
}

/// A new tensor with the axes of a box and one more, and at times one that a scalar drops.
struct Boxed {
  Boxed(Draft &draft, Role role, DType type, std::vector<Axis> axes, const Axis &last) {
    axes.push_back(last);
    if (draft.random.percent(15))
      axes.insert(axes.begin() + draft.random.below(axes.size()), {"1", 0, draft.size(2)});
    std::vector<Size> extents;
    for (const Axis &axis : axes) {
      extents.push_back(axis.extent);
      subscripts.push_back(axis.name);
    }
    buffer = &newTensor(draft, role, type, extents, operandBound, /*plainChance=*/85);
  }

  std::string place() const {
    return fmt::format("{}[{}]", buffer->name(), fmt::join(subscripts, ", "));
  }

  Buffer *buffer;
  std::vector<std::string> subscripts;
};

/// The box moved by amounts that depend on the trip, so that it hangs over any edge.
std::vector<Axis> shifted(Draft &draft, std::vector<Axis> box, const std::string &trip) {
  for (Axis &axis : box) {
    const std::string by = fmt::format("{} % 3 - {}", trip, draft.random.below(3));
    if (draft.random.percent(60))
      axis.name = fmt::format("span({}.start + {}, {})", axis.name, by, axis.width);
    else if (draft.random.percent(15))
      axis.name = fmt::format("{} + ({})", axis.name, by);
  }
  return box;
}

void storeBox(Draft &draft, const Value &sum, const std::vector<Axis> &box, const Axis &columns) {
  const DType type = sum.type == I32 ? I32 : draft.random.oneOf({F32, F16, BF16});
  const bool atomic = type == sum.type && draft.random.percent(30);
  const Boxed output(draft, Role::Shared, type, box, columns);
  output.buffer->range = output.buffer->range + *convertedTo(type, sum.range);
  output.buffer->inOut = output.buffer->inOut || atomic;
  Shape shape;
  for (const Axis &axis : box)
    shape.push_back(axis.width);
  draft.line(
      fmt::runtime(atomic ? "atomic_add({}, reshape({}, {}, {}))" : "{} = reshape({}, {}, {})"),
      output.place(), sum, fmt::join(shape, ", "), columns.width);
}

} // namespace

void writeBoxProduct(Draft &draft) {
  Random &random = draft.random;
  const DType type = random.oneOf({BF16, BF16, F16, F16, I8, E4M3});
  const int64_t height = random.oneOf({64, 64, 128, 192}), width = random.oneOf({16, 32, 48, 64});
  const int64_t depth = random.oneOf({16, 32, 32, 64, 96}), trips = random.between(0, 4);
  const std::vector<Axis> box = anyBox(draft, height);
  const Axis columns{draft.newName("n"), width, draft.size(extentFor(draft, width, 1)), true};
  const Axis trip{draft.newName("j"), 0, draft.size(trips)};
  const Axis inner{fmt::format("span({} // 2 * {}, {})", trip.name, depth, depth), depth,
                   draft.size(extentFor(draft, depth, 2))};
  // With the box on the right, it is the result's columns.
  const bool onRight = random.percent(20);

  std::vector<Axis> axes = box;
  axes.push_back(columns);
  const auto program = [&] {
    const Value sum{onRight ? "acc.T" : "acc",
                    isFloat(type) ? F32 : I32,
                    {height, width},
                    sumOf({operandBound * operandBound}, depth * trips + 1)};
    draft.line("acc = zeros({}, {}, {})", nameOf(sum.type), onRight ? width : height,
               onRight ? height : width);
    draft.block(fmt::format("for {} in range({})", trip.name, trip.extent.text), [&] {
      const Boxed pixels(draft, Role::Readable, type, shifted(draft, box, trip.name), inner);
      const Boxed weights(draft, Role::Readable, type, {columns}, inner);
      draft.line("pixels = reshape({}, {}, {})", pixels.place(), height, depth);
      draft.line(fmt::runtime(onRight ? "acc += dot({}, pixels.T)" : "acc += dot(pixels, {}.T)"),
                 weights.place());
    });
    storeBox(draft, sum, box, columns);
  };
  writeGrid(draft, axes, program, /*leastWarps=*/4);
}

} // namespace kiln::fuzz
