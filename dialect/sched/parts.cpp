#include "dialect/sched/parts.h"

using namespace mlir;
using namespace kiln::layout;

namespace kiln::sched {
namespace {

/// The offsets along an axis at which a thread has registers, in rising order.
Point registersAlong(const Layout &layout, int64_t axis) {
  return llvm::map_to_vector<4>(layout.select({axis}).offsets(Owner::Register, 1),
                                [](const Point &offset) { return offset[0]; });
}

/// Whether each thread starts at the same place in two tiles, where one element of `part` is
/// `steps` of `whole`.
bool haveSameThreads(const Layout &part, const Layout &whole, ArrayRef<int64_t> steps) {
  return llvm::all_of(ArrayRef{Owner::Lane, Owner::Warp}, [&](Owner owner) {
    SmallVector<Digit> digits = part.digits(owner);
    for (Digit &digit : digits)
      digit.stride *= digit.axis == noAxis ? 1 : steps[digit.axis];
    return digits == whole.digits(owner);
  });
}

/// Whether each thread has its share of a slice among its share of the source.
bool holdsSlice(tile::SliceOp op, const Layout &source, const Layout &result) {
  for (auto [axis, start, step] : llvm::enumerate(op.getStarts(), op.getSteps())) {
    const Point held = registersAlong(source, static_cast<int64_t>(axis));
    for (const int64_t offset : registersAlong(result, static_cast<int64_t>(axis)))
      if (!llvm::binary_search(held, start + offset * step))
        return false;
  }
  return haveSameThreads(result, source, op.getSteps());
}

/// Whether each register of a concatenation is, in all threads, the same register of one part.
bool holdsParts(tile::ConcatOp op) {
  const Layout whole = tileLayout(op);
  const int64_t rank = op.getType().getRank(), along = op.getAxisAttr().getInt();
  const Point wanted = registersAlong(whole, along);
  const int64_t *next = wanted.begin();
  int64_t start = 0;
  for (const Value source : op.getSources()) {
    const Layout part = tileLayout(source);
    if (!haveSameThreads(part, whole, Point(rank, 1)))
      return false;
    for (const int64_t axis : llvm::seq(rank))
      if (axis != along && part.along(axis) != whole.along(axis))
        return false;
    const Point held = registersAlong(part, along);
    const int64_t stop = start + shapeOf(source)[along];
    for (; next != wanted.end() && *next < stop; ++next)
      if (!llvm::binary_search(held, *next - start) || *next + whole.threadReach(along) >= stop)
        return false;
    start = stop;
  }
  return true;
}

/// The layout of every `step`-th element along an axis, if each thread holds whole steps.
std::optional<Layout> thinned(const Layout &layout, int64_t axis, int64_t step) {
  const Digit lowest = layout.along(axis).front();
  if (step < 1 || (step > 1 && (lowest.owner != Owner::Register || lowest.size % step != 0)))
    return std::nullopt;
  SmallVector<Digit> digits(layout.digits());
  for (Digit &digit : digits)
    if (digit.axis == axis)
      (digit == lowest ? digit.size : digit.stride) /= step;
  return Layout(digits);
}

/// The same threads, with `length` elements of an axis, if they can have equal shares of those.
std::optional<Layout> resized(const Layout &layout, int64_t axis, int64_t length) {
  const int64_t extent = layout.extent(axis);
  SmallVector<Digit> digits(layout.digits());
  if (layout.threadReach(axis) == 0) {
    llvm::erase_if(digits, [&](const Digit &digit) { return digit.axis == axis; });
    digits.push_back({Owner::Register, length, axis, 1});
  } else if (length % extent == 0) {
    digits.push_back({Owner::Register, length / extent, axis, extent});
  } else {
    return length < extent ? layout.chunk(axis, length) : std::nullopt;
  }
  return Layout(digits);
}

std::optional<Layout> slicedLayout(tile::SliceOp op, const Layout &source) {
  std::optional<Layout> layout = source;
  for (auto [index, length, extent, step] :
       llvm::enumerate(tile::shapeOf(op), shapeOf(op.getSource()), op.getSteps())) {
    const auto axis = static_cast<int64_t>(index);
    const bool spread = source.threadReach(axis) > 0;
    if (layout && spread)
      layout = thinned(*layout, axis, step);
    if (layout && (!spread || length < extent / step))
      layout = resized(*layout, axis, length);
  }
  return layout && holdsSlice(op, source, *layout) ? layout : std::nullopt;
}

} // namespace

std::optional<Layout> partLayout(OpOperand &part, const Layout &whole) {
  const int64_t axis = cast<tile::ConcatOp>(part.getOwner()).getAxisAttr().getInt();
  return resized(whole, axis, shapeOf(part.get())[axis]);
}

std::optional<Layout> renamedLayout(Operation *op, const Layout &source) {
  if (auto slice = dyn_cast<tile::SliceOp>(op))
    return slicedLayout(slice, source);
  if (auto concat = dyn_cast<tile::ConcatOp>(op)) {
    const int64_t axis = concat.getAxisAttr().getInt();
    const bool even = llvm::all_of(concat.getSources(), [&](Value part) {
      return source.threadReach(axis) == 0 || shapeOf(part)[axis] % source.extent(axis) == 0;
    });
    return even ? resized(source, axis, tile::shapeOf(concat)[axis]) : std::nullopt;
  }
  return std::nullopt;
}

bool onlyRenames(Operation *op) {
  if (auto slice = dyn_cast<tile::SliceOp>(op))
    return holdsSlice(slice, tileLayout(slice.getSource()), tileLayout(slice));
  return holdsParts(cast<tile::ConcatOp>(op));
}

} // namespace kiln::sched
