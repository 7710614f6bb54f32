#include "frontend/elaborate/shapes.h"

#include "frontend/padding/views.h"

namespace kiln::frontend {
namespace {

int64_t elementsOf(ArrayRef<int64_t> shape) { return mlir::ShapedType::getNumElements(shape); }

/// A remedy for two shapes that do not broadcast.
StringRef remedyFor(ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  if (a.size() < b.size())
    std::swap(a, b);
  if (a.size() > b.size() && a.take_front(b.size()) == b)
    return "; axes are matched from the last, so add one to the shorter with [:, None]";
  if (llvm::equal(a, llvm::reverse(b)))
    return "; did you mean to transpose one with .T?";
  return "; along each axis the extents must be equal, or one of them 1";
}

SmallVector<Tile> ofOneType(Emitter &e, ArrayRef<Object> parts, StringRef name) {
  if (parts.empty())
    e.error("{} needs at least one tile", name);
  const DType type = commonType(e, parts);
  SmallVector<Tile> tiles;
  for (const Object &part : parts)
    tiles.push_back(convert(e, part, type));
  return tiles;
}

Tile join(Emitter &e, ArrayRef<Tile> tiles, int64_t axis) {
  if (tiles.size() == 1)
    return tiles[0];
  Shape shape(tiles[0].shape());
  shape[axis] = 0;
  SmallVector<Value> values;
  for (const Tile &part : tiles) {
    shape[axis] += part.shape()[axis];
    values.push_back(part.value);
  }
  return {e.create<tile::ConcatOp>(e.typeOf(tiles[0].dtype, shape), values, axis), tiles[0].dtype,
          concatenated(e, tiles, axis)};
}

/// NumPy's `take_along_axis`.
Tile takeAlong(Emitter &e, const Tile &x, const Tile &index, int64_t axis) {
  Shape source(x.shape()), result(index.shape());
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (i == axis)
      continue;
    if (source[i] != result[i] && source[i] != 1 && result[i] != 1)
      e.error("take along axis {} needs the other axes to match, but got {} and indices {}", axis,
              source, result);
    source[i] = result[i] = std::max(source[i], result[i]);
  }
  const Tile from = broadcastTo(e, x, source, "the tile");
  const Tile at = broadcastTo(e, index, result, "the index");
  return {e.create<tile::TakeOp>(e.typeOf(x.dtype, result), from.value, at.value, axis), x.dtype,
          taken(e, from, at, axis)};
}

/// NumPy's `take`: the axes of `index` replace `axis`.
Tile takeWhole(Emitter &e, const Tile &x, const Tile &index, int64_t axis) {
  Shape line(x.rank(), 1), shape(x.shape());
  line[axis] = elementsOf(index.shape());
  shape.insert(shape.erase(shape.begin() + axis), index.shape().begin(), index.shape().end());
  const Tile flat = broadcast(e, reshape(e, index, {-1}), axis, line);
  return reshape(e, takeAlong(e, x, flat, axis), shape);
}

Picked pickOne(Emitter &e, const Object &index, const Tile &x, size_t axis) {
  const int64_t value = toConstant(e, index, "an index"), extent = x.shape()[axis];
  if (value < -extent || value >= extent)
    e.error("index {} is outside axis {} of {}", value, axis, Object(x));
  return {value < 0 ? value + extent : value, 1, 1};
}

} // namespace

Shape axesFrom(int64_t first, int64_t end) { return llvm::to_vector(llvm::seq(first, end)); }

Shape toShape(Emitter &e, ArrayRef<Object> extents) {
  Shape shape;
  for (const Object &extent : extents)
    shape.push_back(toConstant(e, extent, "a tile's extent"));
  return shape;
}

int64_t toAxis(Emitter &e, const Object &axis, int64_t rank) {
  const int64_t value = toConstant(e, axis, "an axis");
  if (value < -rank || value >= rank)
    e.error("there is no axis {} in a tile with {}", value, counted(rank, "axis", "axes"));
  return value < 0 ? value + rank : value;
}

Shape broadcastShape(Emitter &e, ArrayRef<Tile> tiles) {
  Shape shape;
  for (const Tile &next : tiles) {
    const Shape before = shape;
    if (next.rank() > std::ssize(shape))
      shape.insert(shape.begin(), next.rank() - shape.size(), 1);
    for (auto [extent, other] : llvm::zip(llvm::reverse(shape), llvm::reverse(next.shape()))) {
      if (extent != other && extent != 1 && other != 1)
        e.error("shapes {} and {} do not broadcast{}", before, next.shape(),
                remedyFor(before, next.shape()));
      extent = std::max(extent, other);
    }
  }
  return shape;
}

Tile broadcast(Emitter &e, const Tile &x, ArrayRef<int64_t> axes, ArrayRef<int64_t> shape) {
  const Value value = e.broadcast(x.value, axes, shape);
  return {value, x.dtype, moved(x.padding, axes)};
}

Tile broadcastTo(Emitter &e, const Tile &x, ArrayRef<int64_t> shape, StringRef what) {
  const int64_t rank = std::ssize(shape);
  const auto stretches = [](auto pair) {
    return std::get<0>(pair) == std::get<1>(pair) || std::get<0>(pair) == 1;
  };
  if (!llvm::all_of(llvm::zip(llvm::reverse(x.shape()), llvm::reverse(shape)), stretches) ||
      (x.rank() > rank && elementsOf(x.shape().drop_back(rank)) != 1))
    e.error("{} has shape {}, which does not broadcast to {}{}", what, x.shape(), shape,
            x.rank() > rank ? "; it has too many axes" : remedyFor(shape, x.shape()));
  if (x.rank() > rank)
    return broadcastTo(e, reshape(e, x, Shape(x.shape().take_back(rank))), shape, what);
  return broadcast(e, x, axesFrom(rank - x.rank(), rank), shape);
}

Tile insertAxis(Emitter &e, const Tile &x, int64_t axis) {
  Shape axes = axesFrom(0, x.rank() + 1), shape(x.shape());
  axes.erase(axes.begin() + axis);
  shape.insert(shape.begin() + axis, 1);
  return broadcast(e, x, axes, shape);
}

Tile permute(Emitter &e, const Tile &x, ArrayRef<Object> order) {
  Shape axes;
  for (const Object &axis : order)
    axes.push_back(toAxis(e, axis, x.rank()));
  if (order.empty())
    llvm::append_range(axes, llvm::reverse(llvm::seq(x.rank())));
  Shape sorted = axes, shape, targets(x.rank());
  llvm::sort(sorted);
  if (!llvm::equal(sorted, llvm::seq(x.rank())))
    e.error("permute needs each axis of {} once, but got {}", Object(x), axes);
  if (axes == sorted)
    return x;
  for (const int64_t axis : axes) {
    targets[axis] = std::ssize(shape);
    shape.push_back(x.shape()[axis]);
  }
  return {e.create<tile::PermuteOp>(e.typeOf(x.dtype, shape), x.value, axes), x.dtype,
          moved(x.padding, targets)};
}

Tile reshape(Emitter &e, const Tile &x, Shape shape) {
  const Shape written = shape;
  const int64_t elements = elementsOf(x.shape());
  if (auto *open = llvm::find(shape, -1); open != shape.end()) {
    *open = 1;
    e.typeOf(x.dtype, shape);
    *open = std::max<int64_t>(1, elements / elementsOf(shape));
  }
  const mlir::Type type = e.typeOf(x.dtype, shape);
  if (elementsOf(shape) != elements)
    e.error("cannot reshape {}, which has {}, to {}", Object(x),
            counted(elements, "element", "elements"), written);
  if (x.rank() == 0 || x.shape() == ArrayRef(shape))
    return broadcastTo(e, x, shape, "the tile");
  return {e.create<tile::ReshapeOp>(type, x.value), x.dtype, reshaped(e, x, shape)};
}

Tile concat(Emitter &e, ArrayRef<Object> parts, const Object &axis) {
  const SmallVector<Tile> tiles = ofOneType(e, parts, "concat");
  if (tiles[0].rank() == 0)
    e.error("concat joins tiles, but got {}; join scalars with stack(...)", parts[0]);
  const int64_t along = axis.is<None>() ? 0 : toAxis(e, axis, tiles[0].rank());
  for (const Tile &part : tiles) {
    Shape expected(tiles[0].shape());
    expected[along] = part.rank() > along ? part.shape()[along] : 0;
    if (part.shape() != ArrayRef(expected))
      e.error("concat along axis {} needs the other axes to match, but got {} and {}", along,
              tiles[0].shape(), part.shape());
  }
  return join(e, tiles, along);
}

Tile stack(Emitter &e, ArrayRef<Object> parts, const Object &axis) {
  const SmallVector<Tile> tiles = ofOneType(e, parts, "stack");
  const int64_t along = axis.is<None>() ? 0 : toAxis(e, axis, tiles[0].rank() + 1);
  SmallVector<Tile> layers;
  for (const Tile &part : tiles) {
    if (part.shape() != tiles[0].shape())
      e.error("stack needs tiles of one shape, but got {} and {}", tiles[0].shape(), part.shape());
    layers.push_back(insertAxis(e, part, along));
  }
  return join(e, layers, along);
}

Tile take(Emitter &e, const Tile &x, const Object &index, const Object &axis) {
  const Tile indices = toIndices(e, index, "the index of take");
  if (x.rank() > 0 && indices.rank() == x.rank())
    return takeAlong(e, x, indices, axis.is<None>() ? x.rank() - 1 : toAxis(e, axis, x.rank()));
  if (axis.is<None>())
    return takeWhole(e, reshape(e, x, {-1}), indices, 0);
  return takeWhole(e, x, indices, toAxis(e, axis, x.rank()));
}

Picked pick(Emitter &e, const Slice &slice, int64_t extent) {
  const ArrayRef<Object> parts = slice.parts.items();
  const int64_t step = parts[2].is<None>() ? 1
                                           : std::clamp(toConstant(e, parts[2], "a slice's step"),
                                                        -extent - 1, extent + 1);
  if (step == 0)
    e.error("a slice's step cannot be zero");
  const int64_t low = step > 0 ? 0 : -1, high = extent + low;
  const auto bound = [&](const Object &part, int64_t missing) {
    if (part.is<None>())
      return missing;
    const int64_t value = toConstant(e, part, "a bound of a tile's slice");
    return std::clamp(value < 0 ? value + extent : value, low, high);
  };
  const int64_t start = bound(parts[0], step > 0 ? low : high);
  const int64_t stop = bound(parts[1], step > 0 ? high : low);
  return {start, step, std::max<int64_t>(0, (stop - start + step - (step > 0 ? 1 : -1)) / step)};
}

SmallVector<Object> spellOut(Emitter &e, const Object &subject, int64_t rank,
                             ArrayRef<Object> items) {
  int64_t given = 0;
  for (const Object &item : items) {
    if (const auto *zip = item.as<Zip>())
      given += std::ssize(zip->parts.items());
    else if (!item.is<None>() && !item.is<Ellipsis>())
      ++given;
  }
  if (given > rank)
    e.error("{} has {}, but got {}", subject, counted(rank, "axis", "axes"),
            counted(given, "subscript", "subscripts"));
  if (llvm::count(items, Object(Ellipsis())) > 1)
    e.error("a subscript has at most one '...'");
  SmallVector<Object> result(items);
  auto *gap = llvm::find(result, Object(Ellipsis()));
  if (gap != result.end())
    gap = result.erase(gap);
  if (given < rank)
    result.insert(gap, rank - given, Slice{e.tuple({None(), None(), None()})});
  return result;
}

Tile subscript(Emitter &e, const Tile &x, ArrayRef<Object> items) {
  // `kept` is the shape without the axes that indices drop; `shape` has those that `None` adds.
  Shape starts, steps, counts, kept, axes, shape;
  SmallVector<Picked> cuts;
  SmallVector<std::pair<int64_t, Tile>> indices;
  for (const Object &item : spellOut(e, x, x.rank(), items)) {
    const size_t axis = starts.size();
    if (item.is<None>()) {
      shape.push_back(1);
      continue;
    }
    Picked picked;
    if (const auto *slice = item.as<Slice>()) {
      picked = pick(e, *slice, x.shape()[axis]);
      if (picked.count == 0)
        e.error("this slice of axis {} of {} is empty, and a tile cannot be", axis, Object(x));
      axes.push_back(std::ssize(shape));
      shape.push_back(picked.count);
      kept.push_back(picked.count);
    } else if (constantOf(item)) {
      picked = pickOne(e, item, x, axis);
    } else {
      const Tile index = toIndices(e, item, "a tile's subscript");
      if (index.rank() > 0)
        e.error("a tile's subscript is a scalar, a slice or None, but got {}; pick elements with "
                "take(x, index, axis=...)",
                item);
      picked.count = x.shape()[axis];
      indices.emplace_back(axis, index);
    }
    starts.push_back(picked.start);
    steps.push_back(picked.count == 1 ? 1 : picked.step);
    counts.push_back(picked.count);
    cuts.push_back({picked.start, steps.back(), picked.count});
  }

  Tile result = x;
  if (x.shape() != ArrayRef(counts) || llvm::is_contained(steps, -1))
    result = {e.create<tile::SliceOp>(e.typeOf(x.dtype, counts), x.value, starts, steps), x.dtype,
              sliced(e, x, cuts, /*picking=*/true)};
  for (const auto &[axis, index] : indices)
    result = takeAlong(e, result, broadcast(e, index, {}, Shape(x.rank(), 1)), axis);
  return broadcast(e, reshape(e, result, kept), axes, shape);
}

} // namespace kiln::frontend
