// The masks of edges. One is only a recipe until some operation needs it, so following the padding
// adds nothing to the IR of a kernel that never does.
#pragma once

#include "frontend/elaborate/emitter.h"

#include <functional>

namespace kiln::frontend {

/// A bool tile that is true before an edge.
struct Presence {
  enum class Kind : uint8_t {
    /// One axis, whose present positions come first.
    Prefix,
    /// Of a sum of tiles with different edges.
    Either,
    Other,
  };

  Kind kind = Kind::Other;
  Shape shape;
  /// A hash of the recipe, by which presences are compared.
  size_t key = 0;
  /// The key of the span that it was reshaped, sliced or joined from.
  size_t origin = 0;
  /// If it is a slice, then of what, and how.
  size_t whole = 0;
  SmallVector<Picked, 1> cuts;
  /// If it is a reshape, then the edge that a reshape back to `formerShape` restores.
  std::optional<Edge> former;
  Shape formerShape, latterShape, latterAxes;
  /// If it is one span's edge, shuffled differently in each line, the axis of those lines.
  std::optional<size_t> lineAxis;
  /// For a span's own edge, how many positions come before it. That may be any integer.
  std::optional<Bounds::Sum> count;
  /// That span, if this is nothing more. Otherwise its start is null.
  Span span;
  /// The innermost value that the recipe uses, if any.
  Value newest;
  int depth = 0;
  /// Null for the roles that never need a mask.
  std::function<Value(Emitter &)> make;
  mutable Value made;
};

/// The edge of a span with a stop, along one axis of a tile. It is `Given` if the span is whole.
Edge edgeOf(Emitter &e, const Span &span, int64_t axis, Contents contents = {});
/// The edge after the first `count` of `size` positions, for a role that needs no mask.
Edge edgeAfter(Emitter &e, const Bounds::Sum &count, int64_t size, int64_t axis, Edge::Role role);
/// The absent edge where a bool tile is false.
Edge edgeOfMask(Value mask, ArrayRef<int64_t> axes);
/// The mark of an accumulator's axis.
Edge totalAlong(int64_t axis);

/// A presence that `make` computes from those of `sources` and from `operand`, which may be null.
/// `recipe` tells it from others on the same sources.
std::shared_ptr<Presence> derive(Emitter &e, ArrayRef<Edge> sources, Value operand, size_t recipe,
                                 ArrayRef<int64_t> shape, std::function<Value(Emitter &)> make);
/// The absent edge whose mask is the `And` or the `Or` of others in a tile of this shape.
Edge combine(Emitter &e, Opcode op, ArrayRef<Edge> edges, ArrayRef<int64_t> shape);

/// Whether its mask can be computed here.
bool isVisible(const Emitter &e, const Edge &edge);
/// Every axis that some edge runs along, in order.
Shape axesOf(ArrayRef<Edge> edges);
Shape extentsAlong(ArrayRef<int64_t> axes, ArrayRef<int64_t> shape);
/// True before all the edges, on just these `axes` of a tile of this shape.
Value maskOn(Emitter &e, ArrayRef<Edge> edges, ArrayRef<int64_t> axes, ArrayRef<int64_t> shape);
/// The same on every axis.
Tile maskOf(Emitter &e, ArrayRef<Edge> edges, ArrayRef<int64_t> shape);

Padding edgesWhere(const Padding &padding, llvm::function_ref<bool(const Edge &)> test);
Padding absentEdges(const Padding &padding);
Padding absentAlong(const Padding &padding, int64_t axis);

} // namespace kiln::frontend
