#include "frontend/elaborate/memory.h"

#include "frontend/elaborate/arithmetic.h"
#include "frontend/elaborate/iteration.h"
#include "frontend/elaborate/shapes.h"
#include "frontend/padding/views.h"

#include <llvm/ADT/SetOperations.h>

namespace kiln::frontend {
namespace {

/// An index that no tensor has.
constexpr Bits outside = -1;

/// The subscripts of one access, in the dialect's form.
class Access {
public:
  Access(Emitter &e, const Place &place) : e(e), tensor(place.tensor) {
    if (e.stage != Stage::Program)
      e.error("host code cannot touch the elements of '{}'; move this inside a grid loop",
              tensor.name);
    for (const Object &item :
         spellOut(e, tensor, std::ssize(tensor.extents()), place.parts.items()))
      add(item);
    type = e.typeOf(tensor.dtype(), shape);
  }

  /// Gives an operand the shape of the access.
  Tile shaped(const Tile &operand, StringRef what) const {
    return reshape(e, broadcastTo(e, operand, viewShape, what), shape);
  }
  Tile value(const Object &object, StringRef what) const {
    return shaped(convert(e, object, tensor.dtype()), what);
  }
  void setMask(const Object &object) {
    if (!object.is<None>())
      mask = shaped(toMask(e, object, "the mask"), "the mask");
  }

  /// Masks off the positions past the stop of a span that an index tile was computed from.
  void skipAbsentIndices() { skip(absentEdges(gathered)); }

  /// Masks off the positions at which an operand or the mask is absent.
  void skipAbsent(ArrayRef<Tile> operands) {
    for (const Tile &operand : operands)
      skip(absentEdges(operand.padding));
    skip(absentEdges(mask.padding));
  }

  /// The same for a store, along the axes that it scatters. A position is still stored if the
  /// program has filled it in and then computed a place for it, as in a compaction.
  void skipAbsentInScatter(const Tile &value) {
    const auto scatters = [&](const Edge &edge) {
      const Edge *index = findEdge(gathered, edge);
      return edge.isAbsent() && !llvm::set_is_subset(edge.axes, spanAxes) &&
             !(index && index->contents.values.empty());
    };
    skip(edgesWhere(value.padding, scatters));
    skip(edgesWhere(mask.padding, scatters));
  }

  /// What a load or an atomic gives. `fill` is what it reads where it touches nothing.
  Tile result(Value loaded, const Contents &fill, bool filled) const {
    Padding padding = untouched;
    for (Edge &edge : padding)
      edge.contents = fill;
    for (const Padding *edges : {&gathered, &mask.padding}) {
      for (Edge edge : *edges) {
        edge.contents = isSkipped(edge) ? fill : Contents();
        if (!findEdge(untouched, edge) && edge.role <= Edge::Role::Tested)
          addEdge(e, padding, edge);
      }
    }
    for (Edge &edge : padding) {
      if (filled && edge.isAbsent()) {
        edge.role = Edge::Role::Given;
        edge.guard = {};
      }
    }
    return broadcast(e, {loaded, tensor.dtype(), padding}, viewAxes, viewShape);
  }

  /// Its value is null if there is none.
  Tile mask;
  SmallVector<tile::Subscript> subscripts;
  mlir::Type type;

private:
  /// Whether the access already touches nothing past an edge.
  bool isSkipped(const Edge &edge) const {
    const Edge *index = findEdge(gathered, edge), *known = findEdge(untouched, edge);
    return (known && !known->guard) || (index && index->contents.isAll(outside, DType::I64)) ||
           (mask.value && contentsAt(mask, edge).isAll(0, DType::Bool));
  }

  void skip(const Padding &edges) {
    for (const Edge &edge : edges) {
      if (!isSkipped(edge)) {
        const Tile present = maskOf(e, edge, shape);
        mask.value = mask.value ? computeOnElements(e, {Opcode::And, DType::Bool, DType::Bool},
                                                    {mask, present})
                                : present.value;
        mask.dtype = DType::Bool;
      }
      addEdge(e, untouched, edge);
    }
  }

  void add(const Object &item) {
    if (item.is<None>())
      viewShape.push_back(1);
    else if (const auto *span = item.as<Span>())
      addSpan(*span);
    else if (const auto *slice = item.as<Slice>())
      addSlice(*slice);
    else if (const auto *zip = item.as<Zip>())
      addGathers(zip->parts.items());
    else
      addGathers(item);
  }

  void addAxes(ArrayRef<int64_t> extents) {
    for (const int64_t extent : extents) {
      viewAxes.push_back(std::ssize(viewShape));
      viewShape.push_back(extent);
      shape.push_back(extent);
    }
    e.typeOf(tensor.dtype(), viewShape);
  }

  Value extent() const { return tensor.extents()[subscripts.size()]; }

  void refuseNegative(Value index) const {
    if (const int64_t value = integerOf(index).value_or(0); value < 0)
      e.error("index {} is negative, and a tensor's indices never wrap; count from its extent, as "
              "in {}.shape[{}] - {}",
              value, tensor.name, subscripts.size(), -static_cast<Bits>(value));
  }

  void addSpan(const Span &span) {
    const Value stop = span.stop ? span.stop : extent();
    const int64_t axis = std::ssize(shape);
    if (span.stop)
      untouched.push_back(edgeOf(e, span, axis));
    else if (span.size != integerOf(stop) || integerOf(span.start) != 0)
      untouched.push_back(edgeAfter(e, e.bounds.sumOf(stop).plus(e.bounds.sumOf(span.start), -1),
                                    span.size, axis, Edge::Role::Margin));
    spanAxes.insert(axis);
    subscripts.push_back({span.start, stop, axis});
    addAxes(span.size);
  }

  /// With a step, it is a gather of evenly spaced indices.
  void addSlice(const Slice &slice) {
    const ArrayRef<Object> parts = slice.parts.items();
    const int64_t step = parts[2].is<None>() ? 1 : toConstant(e, parts[2], "a slice's step");
    if (step == 0)
      e.error("a slice's step cannot be zero");
    const auto bound = [&](const Object &part, StringRef what) {
      const Value index = toIndex(e, part, what);
      refuseNegative(index);
      return step > 0 ? index : e.compute(Opcode::Add, index, e.integer(1));
    };
    // The run of indices that the slice steps through, whichever way it goes.
    const Object &lower = parts[step < 0], &upper = parts[step > 0];
    const Value start = lower.is<None>()
                            ? e.integer(0)
                            : bound(lower, step > 0 ? "a slice's start" : "a slice's stop");
    const Value stop =
        upper.is<None>() ? extent() : bound(upper, step > 0 ? "a slice's stop" : "a slice's start");
    const int64_t size = sizeOf(start, stop, upper.is<None>());
    if (step == 1 || size < 1)
      return addSpan({start, {}, size});
    const Span steps{e.integer(0), {}, 1 + std::abs((size - 1) / step)};
    const Tile first{step > 0 ? start : e.compute(Opcode::Sub, stop, e.integer(1)), DType::I64};
    addGathers(apply(e, Opcode::Add, "+",
                     {first, apply(e, Opcode::Mul, "*", {steps, Number::integer(step)})}));
  }

  int64_t sizeOf(Value start, Value stop, bool toTheEnd) const {
    const std::optional<int64_t> size = e.bounds.difference(stop, start);
    if (auto named = stop.getDefiningOp<tile::SizeOp>(); named && !size && toTheEnd)
      e.error(
          "taking all of axis {0} of '{1}' needs a constant extent, but {2} is a run-time size; "
          "declare '{2}: const', or loop over tiles({2}, 128)",
          subscripts.size(), tensor.name, named.getName());
    if (!size)
      e.error("the slice on axis {} of '{}' needs a constant extent; give its start a name and "
              "write i : i + 128, or span(i, 128, stop)",
              subscripts.size(), tensor.name);
    return *size;
  }

  /// Adds a point or a gather, or several that share their axes of the tile.
  void addGathers(ArrayRef<Object> items) {
    SmallVector<Tile> indices;
    for (const Object &item : items) {
      if (item.is<Tile>() && item.as<Tile>()->dtype == DType::Bool)
        e.error("a subscript cannot be {}; use load(..., mask=...) or store(..., mask=...)", item);
      // Paired with others, a span keeps its stop by pointing outside the tensor from there on.
      const Tile index = toIndices(e, item, "a subscript");
      indices.push_back(item.is<Span>() ? filled(e, index, absentAlong(index.padding, 0), outside)
                                        : index);
    }
    const Shape common = broadcastShape(e, indices);
    for (const Tile &index : indices) {
      refuseNegative(index.value);
      if (index.rank() == 0) {
        subscripts.push_back({index.value});
        continue;
      }
      const Tile spread = broadcastTo(e, index, common, "an index");
      subscripts.push_back({spread.value, {}, std::ssize(shape)});
      for (const Edge &edge :
           moved(spread.padding, axesFrom(std::ssize(shape), std::ssize(shape) + spread.rank())))
        if (const Edge *known = findEdge(gathered, edge);
            edge.role <= Edge::Role::Given &&
            !(known && known->contents.isAll(outside, DType::I64)))
          addEdge(e, gathered, edge);
    }
    addAxes(common);
  }

  Emitter &e;
  Tensor tensor;
  /// The source sees `viewShape`, which is `shape` at `viewAxes` and 1 wherever it wrote `None`.
  Shape shape, viewShape, viewAxes;
  llvm::SmallDenseSet<int64_t> spanAxes;
  /// The edges past which nothing is touched, and those of the index tiles.
  Padding untouched, gathered;
};

void requireWritable(Emitter &e, const Tensor &tensor) {
  if (!tensor.writable)
    e.error("'{0}' is an input, so it cannot be written; declare it as '{0}: Out[...]', or as "
            "'{0}: InOut[...]' to update it",
            tensor.name);
}

} // namespace

Tile load(Emitter &e, const Place &place, const Object &fill, const Object &mask) {
  Access access(e, place);
  const Value filler = fill.is<None>() ? Value() : convert(e, fill, place.tensor.dtype()).value;
  if (filler && !tile::shapeOf(filler).empty())
    e.error("fill must be a scalar, but got {}; choose between tiles with where(...)", fill);
  access.setMask(mask);
  // Reading at an absent index does no harm, unless that element may be undefined or being written.
  if (filler || place.tensor.writable)
    access.skipAbsentIndices();
  auto op = e.create<tile::LoadOp>(access.type, place.tensor.memory, access.subscripts,
                                   access.mask.value, filler);
  op.setStages(e.stages);
  const std::optional<Bits> bits = filler ? bitsOf(filler) : 0;
  return access.result(op, bits ? Contents{{*bits}} : Contents(), static_cast<bool>(filler));
}

void store(Emitter &e, const Place &place, const Object &value, const Object &mask) {
  requireWritable(e, place.tensor);
  Access access(e, place);
  const Tile stored = access.value(value, "the stored value");
  access.setMask(mask);
  access.skipAbsentIndices();
  access.skipAbsentInScatter(stored);
  e.create<tile::StoreOp>(stored.value, place.tensor.memory, access.subscripts, access.mask.value);
}

void updateInPlace(Emitter &e, const Place &place,
                   llvm::function_ref<Object(const Tile &)> change) {
  const Tile old = load(e, place);
  const Object value = change(old);
  Padding kept;
  if (const auto *tile = value.as<Tile>(); tile && tile->shape() == old.shape())
    kept = edgesWhere(tile->padding, [&](const Edge &edge) {
      return edge.isAbsent() && !edge.contents.partialSum && !findEdge(old.padding, edge);
    });
  store(e, place, value, kept.empty() ? Object() : maskOf(e, kept, old.shape()));
}

Tile atomic(Emitter &e, const Place &place, const AtomicUpdate &update) {
  requireWritable(e, place.tensor);
  Access access(e, place);
  if (const DType type = place.tensor.dtype(); type == DType::Bool || isFp8(type))
    e.error("atomics do not apply to {}, the type of '{}'; use {}", nameOf(type), place.tensor.name,
            type == DType::Bool ? "i32" : "f32");
  if (update.kind >= tile::AtomicKind::And && update.kind <= tile::AtomicKind::Xor &&
      isFloat(place.tensor.dtype()))
    e.error("atomic_{} needs integers, but '{}' holds {}", stringifyAtomicKind(update.kind),
            place.tensor.name, nameOf(place.tensor.dtype()));
  const Tile expected = update.kind == tile::AtomicKind::Cas
                            ? access.value(update.expected, "the expected value")
                            : Tile();
  const Tile value = access.value(update.value, "the value");
  access.setMask(update.mask);
  access.skipAbsentIndices();
  access.skipAbsent({expected, value});
  const bool acqRel = toChoice(e, update.order, "order", {"relaxed", "acq_rel"}) == 1;
  const Value old =
      e.create<tile::AtomicOp>(update.kind, value.value, place.tensor.memory, access.subscripts,
                               access.mask.value, expected.value, acqRel);
  return access.result(old, {{0}}, /*filled=*/false);
}

Tensor scratch(Emitter &e, DType type, ArrayRef<Value> extents, bool zeroed, StringRef name) {
  if (e.stage == Stage::Program)
    e.error("scratch is made by host code; move it before the grid loop, or use zeros(...) for a "
            "tile of this program's own");
  for (const Value extent : extents)
    if (const int64_t value = integerOf(extent).value_or(0); value < 0)
      e.error("a tensor's extent cannot be negative, but got {}", value);
  return {e.create<tile::ScratchOp>(e.memoryTypeOf(type, extents.size()), extents, zeroed, nullptr),
          name, /*writable=*/true};
}

} // namespace kiln::frontend
