#include "test/fuzz/generator/accesses.h"

#include "test/fuzz/generator/expressions.h"

#include <numeric>

namespace kiln::fuzz {
namespace {

using Role = Buffer::Role;
using enum DType;

void layOut(Random &random, TensorArgument &tensor, int plainChance) {
  const bool plain = random.percent(plainChance);
  auto twist = [&](int chance) { return !plain && random.percent(chance); };
  std::vector<size_t> innermostFirst(tensor.shape.size());
  std::iota(innermostFirst.rbegin(), innermostFirst.rend(), 0);
  if (twist(50))
    random.shuffle(innermostFirst);

  const int64_t vector = twist(35) ? 1 : 16 / bytesOf(tensor.type);
  int64_t stride = twist(15) ? random.between(2, 3) : 1;
  tensor.strides.resize(tensor.shape.size());
  for (const size_t axis : innermostFirst) {
    tensor.strides[axis] = stride;
    stride *= std::max<int64_t>(tensor.shape[axis], 1);
    stride = ((stride + vector - 1) / vector + (random.percent(15) ? 1 : 0)) * vector;
  }
  if (twist(20))
    tensor.offset = random.between(1, 5);
  if (twist(10))
    random.elementOf(tensor.strides) *= -1;
  if (twist(15) && !tensor.written)
    random.elementOf(tensor.strides) = 0;
}

/// The dimensions of a tensor that is yet to be made, and the subscripts of its first access.
struct Plan {
  std::vector<Dimension> dimensions;
  std::vector<std::string> subscripts;

  void insert(size_t at, const Dimension &dimension, const std::string &subscript) {
    dimensions.insert(dimensions.begin() + at, dimension);
    subscripts.insert(subscripts.begin() + at, subscript);
  }
  void add(const Dimension &dimension, const std::string &subscript) {
    insert(dimensions.size(), dimension, subscript);
  }
  /// A place for a scalar subscript: most often the front, and never within a `zip`.
  size_t anyPlace(Random &random) const {
    const size_t at = random.percent(75) ? 0 : random.below(dimensions.size() + 1);
    return at < subscripts.size() && subscripts[at].empty() ? at - 1 : at;
  }

  Buffer &make(Draft &draft, Role role, DType type,
               std::optional<int64_t> bound = smallBound) const {
    std::vector<Size> extents;
    for (const Dimension &dimension : dimensions)
      extents.push_back(dimension.extent);
    Buffer &buffer = newTensor(draft, role, type, extents, bound);
    buffer.dimensions = dimensions;
    return buffer;
  }
  std::string of(const Buffer &buffer) const {
    std::vector<std::string> written = subscripts;
    std::erase(written, "");
    return fmt::format("{}[{}]", buffer.name(), fmt::join(written, ", "));
  }
};

/// `index`, moved far outside any tensor unless a condition holds. Cut down to 32 bits, it may be
/// inside again.
std::string farAway(Draft &draft, const std::string &index, const Shape &shape) {
  const char *distance = draft.random.oneOf(
      {"+ (1 << 32)", "- (1 << 32)", "+ (1 << 31) - 4", "- (1 << 31)", "+ (1 << 62)"});
  return fmt::format("where({0}, i64({1}), i64({1}) {2})", condition(draft, shape), index,
                     distance);
}

/// A scalar index that is mostly, but not always, within an extent.
std::string point(Draft &draft, int64_t extent) {
  if (draft.random.percent(4))
    return farAway(draft, count(draft, extent), {});
  return draft.random.percent(45) ? std::to_string(draft.random.below(std::max<int64_t>(extent, 1)))
         : draft.random.percent(85) ? count(draft, std::max<int64_t>(extent - 1, 1))
                                    : count(draft, extent + 1) + " - 1";
}

/// The numbers below `width`, each once, in an order that may differ from program to program.
std::string permutation(Draft &draft, int64_t width) {
  int64_t factor = draft.random.oneOf({-1, 1, 3, 5, 7});
  if (std::gcd(factor, width) != 1)
    factor = -1;
  return fmt::format("((arange({0}) * {1} + {2}) % {0})", width, factor, point(draft, width));
}

/// Indices that may repeat, and may lie just outside an extent.
std::string indices(Draft &draft, const Shape &shape, int64_t extent) {
  const Value source = broadcastTo(operand(draft, shape), shape);
  const std::string near =
      fmt::format("({} % {} - 1)", cast(source, draft.random.oneOf({I32, I64})), extent + 2);
  return draft.random.percent(10) ? farAway(draft, near, shape) : near;
}

/// A subscript that gives a tile axis of some width. If `distinct`, no index repeats.
std::string along(Draft &draft, int64_t width, const Size &extent, bool distinct) {
  Random &random = draft.random;
  if (extent.constant && extent.value == width && random.percent(85))
    return ":";
  if (extent.constant && extent.value >= width && random.percent(50)) {
    const int64_t start = random.between(0, extent.value - width);
    return fmt::format("{}:{}", start, start + width);
  }
  if (const int64_t step = random.oneOf({2, 3, -1, -2}), reach = (width - 1) * std::abs(step) + 1;
      random.percent(4)) {
    const int64_t first = random.between(1, 3);
    return step > 0 ? fmt::format("{}:{}:{}", first, first + reach, step)
                    : fmt::format("{}:{}:{}", first + reach - 1, first - 1, step);
  }
  if (random.percent(20))
    return distinct || random.percent(30) ? permutation(draft, width)
                                          : indices(draft, {width}, extent.value);
  const std::string start =
      random.percent(50) ? "0"
      : random.percent(30)
          ? fmt::format("{} * 8 - {}", count(draft, extent.value / 16 + 1), random.oneOf({0, 0, 8}))
          : point(draft, std::max<int64_t>(extent.value - width / 2, 2));
  if (random.percent(70))
    return fmt::format("span({}, {})", start, width);
  if (random.percent(10))
    return fmt::format("span({}, {}, {})", start, width, farAway(draft, "3", {}));
  return fmt::format("span({}, {}, {})", start, width,
                     random.percent(40)
                         ? extent.text
                         : fmt::format("{} - {}", extent.value + 1, count(draft, width / 2 + 1)));
}

/// Adds a dimension, or two that are zipped, for a tile axis that no enclosing span runs along.
void addFree(Draft &draft, Plan &plan, int64_t width, bool distinct) {
  Random &random = draft.random;
  if (plan.dimensions.empty() && random.percent(8)) {
    const int64_t page = random.between(2, 8);
    const std::string places =
        distinct ? permutation(draft, width) : indices(draft, {width}, width);
    plan.add({draft.size(width / page + 1)},
             fmt::format("zip({0} // {1}, {0} % {1})", places, page));
    plan.add({draft.size(page)}, "");
    return;
  }
  const Size extent = random.percent(40)
                          ? draft.constant(width + random.oneOf({0, 0, 0, 3}))
                          : draft.size(extentFor(draft, width, 1) + random.oneOf({0, 0, 8}));
  plan.add({extent}, along(draft, width, extent, distinct));
}

/// Plans an access of some shape. An `owned` one is confined to a part that is the program's own,
/// and touches no element twice.
Plan planAccess(Draft &draft, const Shape &shape, bool owned) {
  Random &random = draft.random;
  Plan plan;
  std::vector<Axis> unused = draft.context.axes;
  auto dimensionOf = [&](const Axis &axis) {
    // A tensor may end before or after the spans that run along it.
    const Size extent =
        random.percent(85) || axis.width == 0
            ? axis.extent
            : draft.size(std::max<int64_t>(axis.extent.value + random.between(-2, 16), 1));
    return Dimension{extent, owned && axis.ofGrid ? std::optional(axis) : std::nullopt};
  };
  for (const int64_t width : shape) {
    const auto match = std::ranges::find(unused, width, &Axis::width);
    if (match == unused.end() || random.percent(10)) {
      addFree(draft, plan, width, owned);
      continue;
    }
    Axis axis = *match;
    unused.erase(match);
    if (random.percent(12))
      axis.name =
          fmt::format("({} {} {})", axis.name, random.oneOf({'+', '-'}), random.oneOf({1, 3, 8}));
    plan.add(dimensionOf(axis), axis.name);
  }
  for (Axis axis : unused) {
    if (!(owned && axis.ofGrid) && (plan.dimensions.size() >= 4 || random.percent(45)))
      continue;
    if (axis.width > 0)
      axis = {fmt::format("{}.start // {}", axis.name, axis.width), 0, draft.size(axis.steps()),
              axis.ofGrid};
    plan.insert(plan.anyPlace(random), dimensionOf(axis), axis.name);
  }
  if (plan.dimensions.empty() || (plan.dimensions.size() < 4 && random.percent(10))) {
    const Size extent = draft.size(random.between(1, 4));
    plan.insert(plan.anyPlace(random), {extent}, point(draft, extent.value));
  }
  return plan;
}

/// An access to a tensor that exists.
struct Place {
  std::string text;
  Shape shape;
};

Place placeIn(Draft &draft, const Buffer &buffer, bool distinct) {
  Random &random = draft.random;
  int64_t room = draft.tileLimit;
  size_t axesLeft = 4;
  auto take = [&](int64_t width) {
    room /= width;
    --axesLeft;
    return width;
  };
  for (const auto &[extent, owner] : buffer.dimensions)
    if (owner && owner->width > 0)
      take(owner->width);

  Plan plan;
  Shape shape;
  for (const auto &[extent, owner] : buffer.dimensions) {
    if (owner) {
      if (owner->width > 0)
        shape.push_back(owner->width);
      plan.subscripts.push_back(
          owner->width > 0 && random.percent(40)
              ? fmt::format("{}.start + {}", owner->name, permutation(draft, owner->width))
              : owner->name);
    } else if (axesLeft == 0 || room < 2 || random.percent(extent.value > 4 ? 15 : 60)) {
      plan.subscripts.push_back(point(draft, extent.value));
    } else {
      const bool whole = extent.value >= 1 && extent.value <= room && random.percent(50);
      shape.push_back(
          take(whole ? extent.value : anyWidth(draft, std::min(room, 2 * extent.value))));
      plan.subscripts.push_back(along(draft, shape.back(), extent, distinct));
    }
  }
  return {plan.of(buffer), shape};
}

/// `, mask=...` at times.
std::string anyMask(Draft &draft, const Shape &shape) {
  return draft.random.percent(20) ? fmt::format(", mask={}", condition(draft, shape)) : "";
}

Value load(Draft &draft, const Buffer &buffer, const Place &place) {
  Value value{place.text, buffer.type(), place.shape, buffer.range};
  std::string options = anyMask(draft, place.shape);
  if (draft.random.percent(25)) {
    const bool special = isFloat(value.type) && !isFp8(value.type) && value.range.isExact() &&
                         draft.random.percent(25);
    options += ", fill=" +
               (special ? draft.random.oneOf({"-inf", "inf", "nan"}) : literal(draft, value.type));
    value.range = either(value.range, special ? Range{} : Range{smallBound});
  }
  if (!options.empty()) {
    value.text = fmt::format("load({}{})", place.text, options);
  }
  return value;
}

void store(Draft &draft, const Place &place, const Value &value) {
  if (const std::string mask = anyMask(draft, place.shape); !mask.empty())
    draft.line("store({}, {}{})", place.text, value, mask);
  else
    draft.line("{} = {}", place.text, value);
}

/// Turns a new tensor into scratch, and gives all of its elements a value.
void makeScratch(Draft &draft, Buffer &buffer) {
  buffer.isScratch = true;
  std::vector<std::string> extents, names;
  for (const Dimension &dimension : buffer.dimensions) {
    extents.push_back(dimension.extent.text);
    names.push_back(draft.newName("j"));
  }
  const bool zeroed = elementsOf(buffer.argument.shape) > 1024 ||
                      elementsOf(buffer.argument.shape) > 16 * buffer.argument.shape.back() ||
                      draft.random.percent(40);
  draft.hoist({fmt::format("{} = scratch({}, {}{})", buffer.name(), nameOf(buffer.type()),
                           fmt::join(extents, ", "), zeroed ? ", zeroed=True" : "")});
  if (zeroed)
    return;
  extents.back() = fmt::format("tiles({}, 128)", extents.back());
  draft.hoist({fmt::format("for {} in grid({}):", fmt::join(names, ", "), fmt::join(extents, ", ")),
               fmt::format("    {}[{}] = full({}, {}, 128)", buffer.name(), fmt::join(names, ", "),
                           nameOf(buffer.type()), literal(draft, buffer.type()))});
}

/// A buffer with a role, if there is one.
Buffer *anyBuffer(Draft &draft, Role role) {
  std::vector<Buffer *> found;
  for (Buffer &buffer : draft.buffers)
    if (buffer.role == role)
      found.push_back(&buffer);
  return found.empty() ? nullptr : draft.random.elementOf(found);
}

/// The range of a tensor after `updates` atomic additions of small values, if they stay exact.
std::optional<Range> afterAdding(DType type, int64_t updates) {
  const Range total = sumOf({smallBound}, static_cast<double>(updates + 1));
  if (!isFloat(type))
    return Range{};
  return total.bound <= exactUpTo(type) ? std::optional(total) : std::nullopt;
}

/// An atomic update of a new tensor, each element of which it may reach `updates` times.
Value update(Draft &draft, const Value &source, Role role, int64_t updates) {
  const Plan plan = planAccess(draft, source.shape, role == Role::Owned);
  const DType type = numberType(draft);
  Buffer &buffer = plan.make(draft, role, type);
  buffer.inOut = true;
  const std::optional<Range> total = afterAdding(type, updates);
  const bool adds = total && draft.random.percent(55);
  const Value value = isFloat(type) && adds ? small(source, type) : cast(source, type);
  buffer.range = adds ? *total : either(buffer.range, value.range);

  std::string text =
      fmt::format("atomic_{}({}, {}", adds ? "add" : draft.random.oneOf({"max", "min"}),
                  plan.of(buffer), value);
  if (role == Role::Owned && !adds && !isFloat(type) && draft.random.percent(40))
    text = fmt::format("atomic_cas({}, {}, {}", plan.of(buffer), literal(draft, type), value);
  else if (role == Role::Owned && !adds && draft.random.percent(30))
    text = fmt::format("atomic_xchg({}, {}", plan.of(buffer), value);
  if (!adds && !isFloat(type) && draft.random.percent(40)) {
    text = fmt::format("{}({}, {}", draft.random.oneOf({"atomic_and", "atomic_or", "atomic_xor"}),
                       plan.of(buffer), value);
    buffer.range = {};
  }
  text += anyMask(draft, source.shape) + (draft.random.percent(10) ? ", order=\"acq_rel\")" : ")");
  return {text, type, source.shape, buffer.range};
}

} // namespace

Buffer &newTensor(Draft &draft, Role role, DType type, const std::vector<Size> &extents,
                  std::optional<int64_t> bound, int plainChance) {
  Buffer &buffer = draft.buffers.emplace_back();
  TensorArgument &tensor = buffer.argument;
  tensor.written = role == Role::Owned || role == Role::Shared;
  tensor.name = draft.newName(tensor.written ? "y" : "x");
  tensor.type = type;
  for (const Size &extent : extents) {
    buffer.dimensions.push_back({extent});
    tensor.shape.push_back(extent.value);
  }
  layOut(draft.random, tensor, draft.matrixType ? 90 : plainChance);
  if (bound) {
    tensor.values = type == Bool ? std::pair<int64_t, int64_t>(0, 1)
                                 : std::pair(isUnsigned(type) ? 0 : -*bound, *bound);
    buffer.range = {static_cast<double>(*bound)};
  }
  buffer.role = role;
  buffer.inOut = draft.random.percent(25);
  return buffer;
}

int64_t extentFor(Draft &draft, int64_t width, int64_t steps) {
  if (steps == 0 || draft.random.percent(1))
    return 0;
  const int64_t missing = draft.random.weighted<int64_t>({{4, 0},
                                                          {3, draft.random.below(width) / 8 * 8},
                                                          {4, draft.random.below(width)},
                                                          {1, width - 1}});
  return width * steps - missing;
}

Value loadNew(Draft &draft, const Shape &shape, DType type, bool wild) {
  Plan plan;
  if (shape.size() >= 2 && draft.random.percent(5)) {
    const Size extent = draft.size(draft.random.between(1, 40));
    plan.add({extent}, indices(draft, {shape[0], shape[1]}, extent.value));
    for (size_t axis = 2; axis < shape.size(); ++axis)
      addFree(draft, plan, shape[axis], /*distinct=*/false);
  } else {
    plan = planAccess(draft, shape, /*owned=*/false);
  }
  wild = type != Bool && (wild || draft.random.percent(isFloat(type) ? 10 : 30));
  const Buffer &buffer = plan.make(draft, Role::Readable, type,
                                   wild ? std::nullopt : std::optional<int64_t>(smallBound));
  return load(draft, buffer, {plan.of(buffer), shape});
}

Value loadFrom(Draft &draft, Buffer &buffer) {
  buffer.inOut = buffer.inOut || draft.random.percent(70);
  return load(draft, buffer, placeIn(draft, buffer, /*distinct=*/false));
}

void storeNew(Draft &draft, const Value &value) {
  // A store converts, except from a float to an integer.
  DType type = draft.random.percent(80) ? value.type : numberType(draft);
  if ((isFloat(value.type) && !isFloat(type)) || !tryCast(value, type))
    type = value.type;
  const Plan plan = planAccess(draft, value.shape, /*owned=*/true);
  Buffer &buffer = plan.make(draft, Role::Owned, type);
  const Range before = buffer.range;
  buffer.range = either(before, tryCast(value, type)->range);

  Value stored = value;
  if (draft.random.percent(6)) {
    makeScratch(draft, buffer);
  } else if (type == value.type && !isFp8(type) && draft.random.percent(6)) {
    // An in-place call: the same view comes in as an input too.
    Buffer &input = draft.buffers.emplace_back(buffer);
    input.sameAs = std::exchange(input.argument.name, draft.newName("x"));
    input.argument.written = false;
    input.range = before;
    input.role = Role::Readable;
    stored.text =
        fmt::format("where({}, {}, {})", condition(draft, value.shape), value, plan.of(input));
  }
  store(draft, {plan.of(buffer), value.shape}, stored);
}

void writeLoad(Draft &draft) {
  Buffer *buffer = anyBuffer(draft, Role::Readable);
  if (buffer && draft.random.percent(35)) {
    draft.define(loadFrom(draft, *buffer));
    return;
  }
  draft.define(loadNew(draft, anyShape(draft, anyRank(draft)), anyType(draft)));
}

void writeReuse(Draft &draft) {
  if (!anyBuffer(draft, Role::Owned))
    storeNew(draft, pick(draft, Need::Any));
  Buffer &buffer = *anyBuffer(draft, Role::Owned);
  if (draft.random.percent(80))
    draft.define(loadFrom(draft, buffer));
  if (draft.random.percent(60)) {
    const Place place = placeIn(draft, buffer, /*distinct=*/true);
    store(draft, place, small(operand(draft, place.shape), buffer.type()));
  }
}

void writeAtomic(Draft &draft) {
  const Value value = pick(draft, Need::Exact);
  // Only where no other program interferes are the old values the same on every device.
  if (draft.random.percent(60))
    draft.line("{}",
               update(draft, value, Role::Shared,
                      draft.context.programs * draft.context.repeats * elementsOf(value.shape)));
  else
    draft.define(update(draft, value, Role::Owned, draft.context.repeats));
}

} // namespace kiln::fuzz
