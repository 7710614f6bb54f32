#include "frontend/padding/presence.h"

#include "frontend/elaborate/iteration.h"
#include "frontend/elaborate/shapes.h"

#include <cmath>

namespace kiln::frontend {
namespace {

constexpr size_t mostValues = 8;
/// A longer recipe is carried out at once, which bounds the recursion of a later use.
constexpr int deepestRecipe = 32;

std::shared_ptr<Presence> prefix(const Bounds::Sum &count, int64_t size) {
  size_t terms = 0;
  for (const auto &[value, factor] : count.terms)
    terms += llvm::hash_combine(value, factor);
  const size_t key = llvm::hash_combine(size, count.constant, terms);
  return std::make_shared<Presence>(Presence{
      .kind = Presence::Kind::Prefix, .shape = {size}, .key = key, .origin = key, .count = count});
}

Value both(Emitter &e, Opcode op, Value a, Value b) {
  return e.compute({op, DType::Bool, DType::Bool}, {a, b});
}

/// The mask of one edge, on the `axes` of its tile, which have these extents.
Value maskOfOne(Emitter &e, const Edge &edge, ArrayRef<int64_t> axes, ArrayRef<int64_t> extents) {
  const Presence &presence = *edge.presence;
  if (!presence.made || !e.canSee(presence.made))
    presence.made = presence.make(e);
  Value mask = presence.made;
  if (edge.guard)
    mask = both(e, Opcode::Or, mask, e.broadcast(e.negation(edge.guard), {}, presence.shape));

  Shape order = axesFrom(0, std::ssize(edge.axes)), places;
  llvm::sort(order, [&](int64_t a, int64_t b) { return edge.axes[a] < edge.axes[b]; });
  if (!llvm::is_sorted(order))
    mask = e.create<tile::PermuteOp>(e.typeOf(DType::Bool, extentsAlong(order, presence.shape)),
                                     mask, order);
  for (const int64_t i : order)
    places.push_back(llvm::find(axes, edge.axes[i]) - axes.begin());
  return e.broadcast(mask, places, extents);
}

} // namespace

Contents Contents::operator|(const Contents &other) const {
  Contents result{values, std::max(doubt, other.doubt)};
  for (const Bits value : other.values)
    if (!llvm::is_contained(result.values, value))
      result.values.push_back(value);
  if (values.empty() || other.values.empty() || result.values.size() > mostValues)
    return {};
  return result;
}

bool Contents::isAll(Bits value, DType type, Doubt tolerated) const {
  return !values.empty() && doubt <= tolerated && llvm::all_of(values, [&](Bits bits) {
    return bits == value || (isFloat(type) && toDouble(bits, type) == toDouble(value, type));
  });
}

bool Contents::isFinite(DType type) const {
  if (values.empty())
    return finite || !isFloat(type);
  return llvm::all_of(values, [&](Bits bits) { return std::isfinite(toDouble(bits, type)); });
}

bool Edge::along(int64_t axis) const { return llvm::is_contained(axes, axis); }

bool Edge::crosses(const Edge &other) const {
  return llvm::any_of(axes, [&](int64_t axis) { return other.along(axis); });
}

bool Edge::hasAxesOf(const Edge &other) const {
  return std::ranges::is_permutation(axes, other.axes);
}

bool Edge::coincides(const Edge &other) const {
  return presence->key == other.presence->key && axes == other.axes;
}

const Edge *findEdge(const Padding &padding, const Edge &edge) {
  const auto found = llvm::find_if(padding, [&](const Edge &own) { return own.coincides(edge); });
  return found == padding.end() ? nullptr : &*found;
}

Edge edgeOf(Emitter &e, const Span &span, int64_t axis, Contents contents) {
  const Span plain = span.unmoved();
  const std::shared_ptr<Presence> presence =
      prefix(e.bounds.sumOf(plain.stop).plus(e.bounds.sumOf(plain.start), -1), span.size);
  presence->span = plain;
  presence->newest = e.innermost({plain.start, plain.stop});
  presence->make = [plain](Emitter &e) { return validOf(e, plain).value; };
  const bool whole = e.bounds.reaches(plain.start, plain.size, plain.stop);
  return {presence, {axis}, whole ? Edge::Role::Given : Edge::Role::Absent, std::move(contents)};
}

Edge edgeAfter(Emitter &e, const Bounds::Sum &count, int64_t size, int64_t axis, Edge::Role role) {
  const std::shared_ptr<Presence> presence = prefix(count, size);
  presence->newest = e.innermost(llvm::to_vector(llvm::make_first_range(count.terms)));
  return {presence, {axis}, role};
}

Edge edgeOfMask(Value mask, ArrayRef<int64_t> axes) {
  const size_t key = hash_value(mask);
  return {std::make_shared<Presence>(Presence{.shape = Shape(tile::shapeOf(mask)),
                                              .key = key,
                                              .origin = key,
                                              .newest = mask,
                                              .make = [mask](Emitter &) { return mask; }}),
          llvm::to_vector<2>(axes)};
}

Edge totalAlong(int64_t axis) {
  return {std::make_shared<Presence>(Presence{.shape = {1}}), {axis}, Edge::Role::Total};
}

std::shared_ptr<Presence> derive(Emitter &e, ArrayRef<Edge> sources, Value operand, size_t recipe,
                                 ArrayRef<int64_t> shape, std::function<Value(Emitter &)> make) {
  e.spend();
  const auto presence =
      std::make_shared<Presence>(Presence{.shape = Shape(shape),
                                          .key = llvm::hash_combine(recipe, operand, shape),
                                          .origin = sources.front().presence->origin,
                                          .newest = operand,
                                          .make = std::move(make)});
  for (const Edge &source : sources) {
    presence->key = llvm::hash_combine(presence->key, source.presence->key, source.guard);
    presence->newest = e.innermost({presence->newest, source.presence->newest, source.guard});
    presence->depth = std::max(presence->depth, source.presence->depth + 1);
  }
  if (llvm::any_of(sources, [](const Edge &edge) { return !edge.presence->make; })) {
    presence->make = nullptr;
    presence->depth = 0;
  } else if (presence->depth > deepestRecipe) {
    presence->newest = presence->make(e);
    presence->make = [mask = presence->newest](Emitter &) { return mask; };
    presence->depth = 0;
  }
  return presence;
}

Edge combine(Emitter &e, Opcode op, ArrayRef<Edge> edges, ArrayRef<int64_t> shape) {
  if (edges.size() == 1)
    return edges.front();
  const Shape axes = axesOf(edges), extents = extentsAlong(axes, shape);
  size_t recipe = llvm::hash_combine(op);
  Contents contents = edges.front().contents;
  for (const Edge &edge : edges) {
    for (const int64_t axis : edge.axes)
      recipe = llvm::hash_combine(recipe, llvm::find(axes, axis) - axes.begin());
    contents = contents | edge.contents;
  }
  const std::shared_ptr<Presence> presence =
      derive(e, edges, {}, recipe, extents, [=, edges = edges.vec()](Emitter &e) {
        Value mask = maskOfOne(e, edges.front(), axes, extents);
        for (const Edge &edge : llvm::drop_begin(edges))
          mask = both(e, op, mask, maskOfOne(e, edge, axes, extents));
        return mask;
      });
  if (op == Opcode::Or)
    presence->kind = Presence::Kind::Either;
  return {presence, llvm::to_vector<2>(axes), edges.front().role, contents};
}

bool isVisible(const Emitter &e, const Edge &edge) { return e.canSee(edge.presence->newest); }

Shape axesOf(ArrayRef<Edge> edges) {
  Shape axes;
  for (const Edge &edge : edges)
    llvm::append_range(axes, edge.axes);
  llvm::sort(axes);
  axes.erase(llvm::unique(axes), axes.end());
  return axes;
}

Shape extentsAlong(ArrayRef<int64_t> axes, ArrayRef<int64_t> shape) {
  return llvm::map_to_vector(axes, [&](int64_t axis) { return shape[axis]; });
}

Value maskOn(Emitter &e, ArrayRef<Edge> edges, ArrayRef<int64_t> axes, ArrayRef<int64_t> shape) {
  const Shape extents = extentsAlong(axes, shape);
  if (edges.empty())
    return e.broadcast(e.constant(1, DType::Bool), {}, extents);
  return maskOfOne(e, combine(e, Opcode::And, edges, shape), axes, extents);
}

Tile maskOf(Emitter &e, ArrayRef<Edge> edges, ArrayRef<int64_t> shape) {
  return {maskOn(e, edges, axesFrom(0, std::ssize(shape)), shape), DType::Bool};
}

Padding edgesWhere(const Padding &padding, llvm::function_ref<bool(const Edge &)> test) {
  Padding result;
  llvm::copy_if(padding, std::back_inserter(result), test);
  return result;
}

Padding absentEdges(const Padding &padding) {
  return edgesWhere(padding, std::mem_fn(&Edge::isAbsent));
}

Padding absentAlong(const Padding &padding, int64_t axis) {
  return edgesWhere(padding, [&](const Edge &edge) { return edge.isAbsent() && edge.along(axis); });
}

} // namespace kiln::frontend
