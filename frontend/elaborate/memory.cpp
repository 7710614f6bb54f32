#include "frontend/elaborate/memory.h"

#include "frontend/elaborate/arithmetic.h"
#include "frontend/elaborate/iteration.h"
#include "frontend/elaborate/shapes.h"

namespace kiln::frontend {
namespace {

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
  Value shaped(const Tile &operand, StringRef what) const {
    return reshape(e, broadcastTo(e, operand, viewShape, what), shape).value;
  }
  Value value(const Object &object, StringRef what) const {
    return shaped(convert(e, object, tensor.dtype()), what);
  }
  Value mask(const Object &object) const {
    return object.is<None>() ? Value() : shaped(toMask(e, object, "the mask"), "the mask");
  }
  Tile result(Value loaded, bool filled) const {
    const Padding padding =
        filled ? Padding::chosenAlong(shape) : Padding{ragged, Padding::Fill::Zero, e.position};
    return broadcast(e, {loaded, tensor.dtype(), padding}, viewAxes, viewShape);
  }

  SmallVector<tile::Subscript> subscripts;
  mlir::Type type;

private:
  void add(const Object &item) {
    if (item.is<None>())
      viewShape.push_back(1);
    else if (const auto *span = item.as<Span>())
      addSpan(*span);
    else if (const auto *slice = item.as<Slice>())
      addSpan(toSpan(*slice));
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
    if (!e.bounds.within(span.start, span.size, stop) ||
        !e.bounds.within(span.start, span.size, extent()))
      ragged |= 1U << shape.size();
    subscripts.push_back({span.start, stop, std::ssize(shape)});
    addAxes(span.size);
  }

  Span toSpan(const Slice &slice) const {
    const ArrayRef<Object> parts = slice.parts.items();
    if (!parts[2].is<None>() && constantOf(parts[2]) != Number::integer(1))
      e.error("a tensor's slice has no step; slice the tile after loading it, or gather with "
              "start + step * arange(n)");
    const Value start =
        parts[0].is<None>() ? e.integer(0) : toIndex(e, parts[0], "a slice's start");
    const Value stop = parts[1].is<None>() ? extent() : toIndex(e, parts[1], "a slice's stop");
    refuseNegative(start);
    refuseNegative(stop);
    const std::optional<int64_t> size = e.bounds.difference(stop, start);
    if (auto named = stop.getDefiningOp<tile::SizeOp>(); named && !size && parts[1].is<None>())
      e.error(
          "taking all of axis {0} of '{1}' needs a constant extent, but {2} is a run-time size; "
          "declare '{2}: const', or loop over tiles({2}, 128)",
          subscripts.size(), tensor.name, named.getName());
    if (!size)
      e.error("the slice on axis {} of '{}' needs a constant extent; give its start a name and "
              "write i : i + 128, or span(i, 128, stop)",
              subscripts.size(), tensor.name);
    return {start, {}, *size};
  }

  /// Adds a point or a gather, or several that share their axes of the tile.
  void addGathers(ArrayRef<Object> items) {
    SmallVector<Tile> indices;
    for (const Object &item : items) {
      if (item.is<Tile>() && item.as<Tile>()->dtype == DType::Bool)
        e.error("a subscript cannot be {}; use load(..., mask=...) or store(..., mask=...)", item);
      // Paired with others, a span keeps its stop by pointing outside the tensor from there on.
      const auto *span = item.as<Span>();
      const Object bounded =
          span && span->stop ? where(e, validOf(e, *span), item, Number::integer(-1)) : item;
      indices.push_back(toIndices(e, bounded, "a subscript"));
    }
    const Shape common = broadcastShape(e, indices);
    for (const Tile &index : indices) {
      refuseNegative(index.value);
      if (index.rank() == 0)
        subscripts.push_back({index.value});
      else
        subscripts.push_back(
            {broadcastTo(e, index, common, "an index").value, {}, std::ssize(shape)});
    }
    addAxes(common);
  }

  Emitter &e;
  Tensor tensor;
  /// The source sees `viewShape`, which is `shape` at `viewAxes` and 1 wherever it wrote `None`.
  Shape shape, viewShape, viewAxes;
  unsigned ragged = 0;
};

void requireWritable(Emitter &e, const Tensor &tensor) {
  if (!tensor.writable)
    e.error("'{0}' is an input, so it cannot be written; declare it as '{0}: Out[...]', or as "
            "'{0}: InOut[...]' to update it",
            tensor.name);
}

} // namespace

Tile load(Emitter &e, const Place &place, const Object &fill, const Object &mask) {
  const Access access(e, place);
  const Value filler = fill.is<None>() ? Value() : convert(e, fill, place.tensor.dtype()).value;
  if (filler && !tile::shapeOf(filler).empty())
    e.error("fill must be a scalar, but got {}; choose between tiles with where(...)", fill);
  auto op = e.create<tile::LoadOp>(access.type, place.tensor.memory, access.subscripts,
                                   access.mask(mask), filler);
  op.setStages(e.stages);
  return access.result(op, filler || op.getMask());
}

void store(Emitter &e, const Place &place, const Object &value, const Object &mask) {
  requireWritable(e, place.tensor);
  const Access access(e, place);
  const Value stored = access.value(value, "the stored value");
  e.create<tile::StoreOp>(stored, place.tensor.memory, access.subscripts, access.mask(mask));
}

Tile atomic(Emitter &e, const Place &place, const AtomicUpdate &update) {
  requireWritable(e, place.tensor);
  const Access access(e, place);
  if (const DType type = place.tensor.dtype(); type == DType::Bool || isFp8(type))
    e.error("atomics do not apply to {}, the type of '{}'; use {}", nameOf(type), place.tensor.name,
            type == DType::Bool ? "i32" : "f32");
  const Value expected = update.kind == tile::AtomicKind::Cas
                             ? access.value(update.expected, "the expected value")
                             : Value();
  const Value value = access.value(update.value, "the value"), mask = access.mask(update.mask);
  const bool acqRel = toChoice(e, update.order, "order", {"relaxed", "acq_rel"}) == 1;
  return access.result(e.create<tile::AtomicOp>(update.kind, value, place.tensor.memory,
                                                access.subscripts, mask, expected, acqRel),
                       static_cast<bool>(mask));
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

void checkAtomics(Emitter &e, const Tensor &output) {
  const auto users = output.memory.getUsers();
  const auto update = llvm::find_if(users, llvm::IsaPred<tile::AtomicOp>);
  if (update != users.end() && llvm::none_of(users, llvm::IsaPred<tile::StoreOp>))
    e.raiseAt(
        (*update)->getLoc(),
        fmt::format("this updates '{0}', an Out that nothing stores to, so its elements start "
                    "undefined; declare it as '{0}: InOut[...]', or clear it in an earlier grid",
                    output.name));
}

} // namespace kiln::frontend
