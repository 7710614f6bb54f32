#include "frontend/padding/views.h"

#include "frontend/elaborate/shapes.h"
#include "frontend/padding/elementwise.h"

namespace kiln::frontend {
namespace {

using Role = Edge::Role;

/// A hash of an operation, and of where the axes of an edge are among those that it works on.
size_t recipeOf(StringRef name, ArrayRef<Edge> edges, ArrayRef<int64_t> axes) {
  size_t recipe = hash_value(name);
  for (const Edge &edge : edges)
    for (const int64_t axis : edge.axes)
      recipe = llvm::hash_combine(recipe, llvm::find(axes, axis) - axes.begin());
  return recipe;
}

/// `edge` with another mask, which has taken over its guard.
Edge withPresence(const Edge &edge, std::shared_ptr<const Presence> presence,
                  ArrayRef<int64_t> axes) {
  Edge result{std::move(presence), llvm::to_vector<2>(axes), edge.role, edge.contents};
  if (result.contents.doubt == Contents::Doubt::Corner)
    result.contents = {};
  return result;
}

/// Whether an edge only shortens the lines along an axis, which stay lines even if it empties them.
bool runsAlong(const Edge &edge, int64_t axis) {
  const std::optional<size_t> line = edge.axes.size() == 1 ? 0 : edge.presence->lineAxis;
  return line && edge.axes[*line] == axis;
}

/// How many elements lie along the axes from `first` on.
int64_t elementsFrom(ArrayRef<int64_t> shape, int64_t first) {
  return mlir::ShapedType::getNumElements(shape.drop_front(first));
}

/// The axes of `to` that the axes `first` to `last` of `from` are spread over by a reshape.
std::pair<int64_t, int64_t> spreadOver(ArrayRef<int64_t> from, int64_t first, int64_t last,
                                       ArrayRef<int64_t> to) {
  int64_t begin = std::ssize(to) - 1, end = 0;
  while (elementsFrom(to, begin) % elementsFrom(from, first) != 0)
    --begin;
  for (end = begin + 1; elementsFrom(from, last + 1) % elementsFrom(to, end) != 0;)
    ++end;
  return {begin, end};
}

Edge reshapedEdge(Emitter &e, const Edge &edge, ArrayRef<int64_t> from, ArrayRef<int64_t> to) {
  if (const Presence &own = *edge.presence; own.former && !edge.guard && own.formerShape == to &&
                                            own.latterShape == from &&
                                            llvm::equal(edge.axes, own.latterAxes)) {
    Edge restored = withPresence(edge, own.former->presence, own.former->axes);
    restored.guard = edge.isAbsent() ? own.former->guard : Value();
    return restored;
  }
  Edge kept = edge;
  const bool intact = llvm::all_of(kept.axes, [&](int64_t &axis) {
    const auto [begin, end] = spreadOver(from, axis, axis, to);
    return end == begin + 1 && to[begin] == from[std::exchange(axis, begin)] && to[begin] > 1;
  });
  if (intact)
    return kept;

  const int64_t first = *llvm::min_element(edge.axes), last = *llvm::max_element(edge.axes);
  const auto [begin, end] = spreadOver(from, first, last, to);
  const Shape axes = axesFrom(first, last + 1), shape(to.slice(begin, end - begin));
  // The mask is repeated over whatever else has been merged into those axes, before and after it.
  Shape repeated = extentsAlong(axes, from);
  repeated.insert(repeated.begin(), elementsFrom(to, begin) / elementsFrom(from, first));
  repeated.push_back(elementsFrom(from, last + 1) / elementsFrom(to, end));
  const size_t recipe = llvm::hash_combine(recipeOf("reshape", edge, axes), ArrayRef(repeated));
  const std::shared_ptr<Presence> presence =
      derive(e, edge, {}, recipe, shape, [=, from = Shape(from)](Emitter &e) {
        const Tile line = reshape(e, {maskOn(e, edge, axes, from), DType::Bool}, {-1});
        const Shape layers = {repeated.front(), line.shape()[0], repeated.back()};
        return reshape(e, broadcast(e, line, 1, layers), shape).value;
      });
  if (presence->depth > 0) {
    presence->former = edge;
    presence->formerShape = Shape(from);
    presence->latterShape = Shape(to);
    presence->latterAxes = axesFrom(begin, end);
  }
  presence->whole = edge.presence->whole;
  presence->cuts = edge.presence->cuts;
  if (edge.presence->kind == Presence::Kind::Either)
    presence->kind = Presence::Kind::Either;
  return withPresence(edge, presence, axesFrom(begin, end));
}

Edge slicedEdge(Emitter &e, const Edge &edge, ArrayRef<int64_t> from, ArrayRef<Picked> cuts) {
  const Shape axes = axesOf(edge);
  Shape starts, steps, counts;
  for (const int64_t axis : axes) {
    starts.push_back(cuts[axis].start);
    steps.push_back(cuts[axis].step);
    counts.push_back(cuts[axis].count);
  }
  if (counts == extentsAlong(axes, from) && !llvm::is_contained(steps, -1))
    return edge;
  const size_t recipe =
      llvm::hash_combine(recipeOf("slice", edge, axes), ArrayRef(starts), ArrayRef(steps));
  const std::shared_ptr<Presence> presence =
      derive(e, edge, {}, recipe, counts, [=, from = Shape(from)](Emitter &e) -> Value {
        return e.create<tile::SliceOp>(e.typeOf(DType::Bool, counts), maskOn(e, edge, axes, from),
                                       starts, steps);
      });
  if (edge.presence->kind == Presence::Kind::Prefix && steps[0] > 0)
    presence->kind = Presence::Kind::Prefix;
  presence->whole = edge.presence->key;
  for (const int64_t axis : axes)
    presence->cuts.push_back(cuts[axis]);
  return withPresence(edge, presence, axes);
}

/// One edge for those of a role that the parts of a concatenation have, apart from the `common`.
std::optional<Edge> seam(Emitter &e, ArrayRef<Tile> parts, int64_t axis, Role role,
                         const Padding &common) {
  std::vector<std::pair<Padding, Shape>> pieces;
  Padding all;
  Shape shape(parts[0].shape());
  shape[axis] = 0;
  size_t recipe = llvm::hash_combine(StringRef("concat"));
  for (const Tile &part : parts) {
    const Padding own = edgesWhere(part.padding, [&](const Edge &edge) {
      return edge.role == role && !findEdge(common, edge);
    });
    llvm::append_range(all, own);
    pieces.emplace_back(own, part.shape());
    shape[axis] += part.shape()[axis];
    recipe = llvm::hash_combine(recipe, own.size(), part.shape()[axis]);
  }
  if (all.empty())
    return std::nullopt;
  Edge result = all.front();
  for (const Edge &edge : all)
    result.contents = result.contents | edge.contents;
  const Shape axes = axesOf({totalAlong(axis), {.axes = llvm::to_vector<2>(axesOf(all))}});
  const Shape extents = extentsAlong(axes, shape);
  const int64_t along = llvm::find(axes, axis) - axes.begin();
  const auto make = [=](Emitter &e) -> Value {
    SmallVector<Value> masks;
    for (const auto &[edges, partShape] : pieces)
      masks.push_back(maskOn(e, edges, axes, partShape));
    return e.create<tile::ConcatOp>(e.typeOf(DType::Bool, extents), masks, along);
  };
  recipe = llvm::hash_combine(recipe, along, recipeOf("", all, axes));
  return withPresence(result, derive(e, all, {}, recipe, extents, make), axes);
}

} // namespace

Padding moved(const Padding &padding, ArrayRef<int64_t> targets) {
  Padding result;
  for (Edge edge : padding) {
    for (int64_t &axis : edge.axes)
      axis = targets[axis];
    if (*llvm::min_element(edge.axes) >= 0)
      result.push_back(std::move(edge));
  }
  return result;
}

Padding reshaped(Emitter &e, const Tile &x, ArrayRef<int64_t> shape) {
  Padding result;
  if (shape.empty())
    return result;
  for (const Edge &edge : x.padding) {
    const Edge next = reshapedEdge(e, edge, x.shape(), shape);
    if (edge.role != Role::Total)
      result.push_back(next);
    else
      llvm::append_range(result, llvm::map_range(next.axes, totalAlong));
  }
  return result;
}

Padding sliced(Emitter &e, const Tile &x, ArrayRef<Picked> cuts, bool picking) {
  Padding result;
  for (const Edge &edge : x.padding) {
    const auto picks = [&](int64_t axis) { return cuts[axis].count == 1 && x.shape()[axis] > 1; };
    if (!picking || !llvm::all_of(edge.axes, picks))
      result.push_back(edge.role == Role::Total ? edge : slicedEdge(e, edge, x.shape(), cuts));
  }
  return result;
}

Padding concatenated(Emitter &e, ArrayRef<Tile> parts, int64_t axis) {
  Padding common;
  for (Edge edge : parts[0].padding) {
    const bool shared = !edge.along(axis) && llvm::all_of(parts, [&](const Tile &part) {
      const Edge *same = findEdge(part.padding, edge);
      edge.contents = edge.contents | contentsAt(part, edge);
      return same && same->role == edge.role && same->guard == edge.guard;
    });
    if (shared)
      common.push_back(edge);
  }
  Padding result = common;
  for (const Role role : {Role::Absent, Role::Given})
    if (const std::optional<Edge> edge = seam(e, parts, axis, role, common))
      result.push_back(*edge);
  return result;
}

Padding taken(Emitter &e, const Tile &x, const Tile &index, int64_t axis) {
  Padding result = withUnknownContents(index.padding);
  for (Edge edge : x.padding) {
    // An index that is out of range takes a zero, which is present.
    const Contents contents = edge.contents;
    if (!edge.along(axis)) {
      edge.contents = contents | Contents{{0}};
      addEdge(e, result, edge);
    } else if (edge.isAbsent() && (index.shape()[axis] > 1 || edge.axes.size() > 1)) {
      const Shape shape(index.shape()), from(x.shape());
      const auto make = [=, at = index.value](Emitter &e) {
        const auto flip = [&](Value mask) {
          return e.compute({Opcode::Xor, DType::Bool, DType::Bool},
                           {mask, maskOf(e, {}, tile::shapeOf(mask)).value});
        };
        return flip(e.create<tile::TakeOp>(e.typeOf(DType::Bool, shape),
                                           flip(maskOf(e, edge, from).value), at, axis));
      };
      const Shape axes = axesFrom(0, x.rank());
      const size_t recipe = llvm::hash_combine(recipeOf("take", edge, axes), axis);
      const std::shared_ptr<Presence> presence = derive(e, edge, index.value, recipe, shape, make);
      if (runsAlong(edge, axis))
        presence->lineAxis = axis;
      result.push_back(withPresence(edge, presence, axes));
    }
  }
  return result;
}

Padding acrossLines(Emitter &e, const Tile &x, int64_t axis) {
  Padding result = edgesWhere(x.padding, [&](const Edge &edge) { return !edge.along(axis); });
  for (Edge &edge : result) {
    edge.contents.partialSum = edge.contents.finite = false;
    if (edge.contents.doubt == Contents::Doubt::Corner)
      edge.contents = {};
  }
  Padding crossing = absentAlong(x.padding, axis);
  std::erase_if(crossing, [&](const Edge &edge) { return runsAlong(edge, axis); });
  if (crossing.empty())
    return result;

  const Shape axes = axesOf(crossing), from(x.shape());
  const int64_t along = llvm::find(axes, axis) - axes.begin();
  Shape rest = axes;
  rest.erase(rest.begin() + along);
  const Shape shape = extentsAlong(rest, from);
  const auto make = [=](Emitter &e) -> Value {
    return e.create<tile::ReduceOp>(e.typeOf(DType::Bool, shape), tile::Combiner::UMax,
                                    maskOn(e, crossing, axes, from), along);
  };
  const size_t recipe = llvm::hash_combine(recipeOf("any", crossing, axes), along);
  result.push_back(withPresence(combine(e, Opcode::And, crossing, from),
                                derive(e, crossing, {}, recipe, shape, make), rest));
  return result;
}

Padding withUnknownContents(Padding padding) {
  for (Edge &edge : padding)
    edge.contents = {};
  return padding;
}

} // namespace kiln::frontend
