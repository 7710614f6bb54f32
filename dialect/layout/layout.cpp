#include "dialect/layout/layout.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <bit>
#include <numeric>

using llvm::ArrayRef;
using llvm::SmallVector;

namespace kiln::layout {
namespace {

int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// Whether `high` continues `low`, so that the two are one digit.
bool continues(const Digit &low, const Digit &high) {
  return low.owner == high.owner && low.axis == high.axis && low.stride * low.size == high.stride;
}

} // namespace

int64_t divisorUpTo(int64_t n, int64_t limit) {
  int64_t divisor = std::min(n, limit);
  while (n % divisor != 0)
    --divisor;
  return divisor;
}

Layout::Layout(ArrayRef<Digit> digits) {
  SmallVector<Digit> sorted;
  for (const Owner owner : {Owner::Register, Owner::Lane, Owner::Warp}) {
    llvm::append_range(
        sorted, llvm::make_filter_range(digits, [&](const Digit &d) { return d.owner == owner; }));
    if (owner == Owner::Register)
      llvm::sort(sorted, [](const Digit &a, const Digit &b) {
        return std::pair(-a.axis, a.stride) < std::pair(-b.axis, b.stride);
      });
  }
  for (Digit digit : sorted) {
    if (digit.axis == noAxis)
      digit.stride = 0;
    if (digit.size == 1 || (digit.owner == Owner::Register && digit.axis == noAxis))
      continue;
    if (!all.empty() && continues(all.back(), digit))
      all.back().size *= digit.size;
    else
      all.push_back(digit);
  }
}

Layout Layout::replicated(int64_t warps) {
  return Layout({{Owner::Lane, warpSize}, {Owner::Warp, warps}});
}

Layout Layout::blocked(Shape shape, int64_t inner, int64_t vector, int64_t warps) {
  SmallVector<int64_t> order = {inner};
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis)
    if (axis != inner)
      order.push_back(axis);

  SmallVector<Digit> digits;
  Point covered(shape.size(), 1);
  auto left = [&](int64_t axis) { return ceilDiv(shape[axis], covered[axis]); };
  auto add = [&](Owner owner, int64_t size, int64_t axis) {
    digits.push_back({owner, size, axis, covered[axis]});
    covered[axis] *= size;
    return size;
  };

  add(Owner::Register, vector, inner);
  int64_t lanes = warpSize;
  for (const int64_t axis : order)
    lanes /= add(Owner::Lane, std::min<int64_t>(lanes, llvm::PowerOf2Ceil(left(axis))), axis);
  // Warps take the outer axes first, so that reductions along rows stay within a warp.
  for (const int64_t axis : llvm::reverse(order))
    warps /= add(Owner::Warp, divisorUpTo(warps, llvm::PowerOf2Ceil(left(axis))), axis);
  for (const int64_t axis : order)
    add(Owner::Register, left(axis), axis);
  digits.append({{Owner::Lane, lanes}, {Owner::Warp, warps}});
  return Layout(digits);
}

Layout Layout::accumulator(Shape shape, int64_t rowWarps, int64_t columnWarps, int64_t warps,
                           int64_t run) {
  const int64_t blocks = ceilDiv(shape[1], 4 * run * columnWarps);
  return Layout({{Owner::Register, run, 1, 1},
                 {Owner::Lane, 4, 1, run},
                 {Owner::Register, blocks, 1, 4 * run},
                 {Owner::Lane, 8, 0, 1},
                 {Owner::Register, 2, 0, 8},
                 {Owner::Warp, rowWarps, 0, 16},
                 {Owner::Register, ceilDiv(shape[0], 16 * rowWarps), 0, 16 * rowWarps},
                 {Owner::Warp, columnWarps, 1, 4 * run * blocks},
                 {Owner::Warp, warps / (rowWarps * columnWarps)}});
}

SmallVector<Digit> Layout::digits(Owner owner) const {
  SmallVector<Digit> found;
  llvm::copy_if(all, std::back_inserter(found), [&](const Digit &d) { return d.owner == owner; });
  return found;
}

SmallVector<Digit> Layout::along(int64_t axis) const {
  SmallVector<Digit> found;
  llvm::copy_if(all, std::back_inserter(found), [&](const Digit &d) { return d.axis == axis; });
  llvm::sort(found, [](const Digit &a, const Digit &b) { return a.stride < b.stride; });
  return found;
}

int64_t Layout::weightOf(const Digit &digit) const {
  int64_t weight = 1;
  for (const Digit &other : digits(digit.owner)) {
    if (other == digit)
      break;
    weight *= other.size;
  }
  return weight;
}

int64_t Layout::count(Owner owner) const {
  int64_t product = 1;
  for (const Digit &digit : all)
    product *= digit.owner == owner ? digit.size : 1;
  return product;
}

int64_t Layout::count(Owner owner, int64_t axis) const {
  int64_t product = 1;
  for (const Digit &digit : all)
    product *= digit.owner == owner && digit.axis == axis ? digit.size : 1;
  return product;
}

int64_t Layout::extent(int64_t axis) const {
  return count(Owner::Register, axis) * count(Owner::Lane, axis) * count(Owner::Warp, axis);
}

int64_t Layout::threadReach(int64_t axis) const {
  int64_t reach = 0;
  for (const Digit &digit : all)
    if (digit.owner != Owner::Register && digit.axis == axis)
      reach += (digit.size - 1) * digit.stride;
  return reach;
}

int64_t Layout::vector(int64_t axis) const {
  for (const Digit &digit : all)
    if (digit.owner == Owner::Register && digit.axis == axis && digit.stride == 1)
      return digit.size & -digit.size;
  return 1;
}

bool Layout::hasReplicas() const {
  return llvm::any_of(all, [](const Digit &digit) { return digit.axis == noAxis; });
}

bool Layout::isPadded(Shape shape) const {
  return llvm::any_of(llvm::enumerate(shape),
                      [&](auto axis) { return extent(axis.index()) != axis.value(); });
}

SmallVector<Point> Layout::offsets(Owner owner, size_t rank) const {
  SmallVector<Point> points = {Point(rank, 0)};
  for (const Digit &digit : digits(owner)) {
    const size_t below = points.size();
    for (size_t i = below; i < below * digit.size; ++i) {
      Point next = points[i - below];
      if (digit.axis != noAxis)
        next[digit.axis] += digit.stride;
      points.push_back(next);
    }
  }
  return points;
}

int64_t Layout::registerAt(ArrayRef<int64_t> offset) const {
  int64_t index = 0;
  for (const Digit &digit : llvm::reverse(all))
    if (digit.owner == Owner::Register)
      index = index * digit.size + offset[digit.axis] / digit.stride % digit.size;
  return index;
}

Layout Layout::select(ArrayRef<int64_t> axes) const {
  auto digits = all;
  for (Digit &digit : digits) {
    const auto *found = llvm::find(axes, digit.axis);
    digit.axis = digit.axis == noAxis || found == axes.end() ? noAxis : found - axes.begin();
  }
  return Layout(digits);
}

std::optional<Layout> Layout::reshape(Shape from, Shape to) const {
  if (isPadded(from))
    return std::nullopt;
  SmallVector<Digit> digits;
  for (Digit digit : all) {
    if (digit.axis == noAxis) {
      digits.push_back(digit);
      continue;
    }
    // Give the digit its row-major stride, then cut it where the new axes begin.
    for (const int64_t extent : from.drop_front(digit.axis + 1))
      digit.stride *= extent;
    for (int64_t axis = std::ssize(to) - 1; axis >= 0 && digit.size > 1; --axis) {
      const int64_t reach = digit.stride * digit.size;
      if (digit.stride < to[axis]) {
        if (to[axis] % digit.stride != 0 || std::max(reach, to[axis]) % std::min(reach, to[axis]))
          return std::nullopt;
        const int64_t size = std::min(digit.size, to[axis] / digit.stride);
        digits.push_back({digit.owner, size, axis, digit.stride});
        digit.size /= size;
        digit.stride = 1;
      } else if (digit.stride % to[axis] == 0) {
        digit.stride /= to[axis];
      } else {
        return std::nullopt;
      }
    }
  }
  return Layout(digits);
}

Layout Layout::sortedAlong(int64_t axis) const {
  auto digits = all;
  int64_t stride = 1;
  for (Digit &digit : digits)
    if (digit.axis == axis)
      digit.stride = std::exchange(stride, stride * digit.size);
  return Layout(digits);
}

std::optional<Layout> Layout::chunk(int64_t axis, int64_t length) const {
  SmallVector<Digit> kept(digits());
  for (Digit &digit : kept) {
    if (digit.axis != axis || digit.stride * digit.size <= length)
      continue;
    const int64_t size = std::max<int64_t>(length / digit.stride, 1);
    if (digit.owner != Owner::Register || digit.size % size != 0 ||
        (digit.stride < length && length % digit.stride != 0))
      return std::nullopt;
    digit.size = size;
  }
  return Layout(kept);
}

Layout Layout::onWarps(int64_t warps) const {
  SmallVector<Digit> digits;
  for (const Digit &digit : all) {
    const int64_t kept = digit.owner == Owner::Warp ? std::gcd(digit.size, warps) : digit.size;
    warps /= digit.owner == Owner::Warp ? kept : 1;
    digits.append({{digit.owner, kept, digit.axis, digit.stride},
                   {Owner::Register, digit.size / kept, digit.axis, digit.stride * kept}});
  }
  return Layout(digits);
}

llvm::hash_code hash_value(const Layout &layout) {
  llvm::hash_code code = 0;
  for (const Digit &digit : layout.digits())
    code = llvm::hash_combine(code, digit.owner, digit.size, digit.axis, digit.stride);
  return code;
}

} // namespace kiln::layout
