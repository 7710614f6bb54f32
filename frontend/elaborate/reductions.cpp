#include "frontend/elaborate/reductions.h"

#include "frontend/elaborate/arithmetic.h"
#include "frontend/elaborate/shapes.h"

namespace kiln::frontend {
namespace {

using tile::Combiner;

/// Refuses an operation whose result the zeros past the end of a span would change.
void refusePadding(Emitter &e, StringRef name, const Tile &x, int64_t axis) {
  if (!x.padding.along(axis) || (name == "max" && x.padding.fill == Padding::Fill::Least))
    return;
  std::string remedy = "give it mask=n.valid, where n is the span";
  if (name != "histogram") {
    const bool high = name.ends_with("min") || name == "sort";
    const std::string fill = isFloat(x.dtype)
                                 ? (high ? "inf" : "-inf")
                                 : fmt::format("{}.{}", nameOf(x.dtype), high ? "max" : "min");
    remedy = fmt::format("read with load(..., fill={0}), or use where(n.valid, x, {0})", fill);
  }
  e.raise(fmt::format("{} along axis {} would count the zeros that fill a span past its end; {}",
                      name.split(' ').first, axis, remedy),
          x.padding.load, "this load may be ragged");
}

Tile toOrdered(Emitter &e, StringRef name, const Object &object) {
  const Tile x = toTile(e, object);
  operandType(e, Opcode::Max, name, Object(x));
  return x;
}

Tile toSummand(Emitter &e, const Object &object) {
  const DType type = commonType(e, object);
  return castTo(e, object, isFloat(type) ? (type == DType::F64 ? type : DType::F32) : DType::I64);
}

Combiner extremeOf(bool greatest, DType type) {
  if (isFloat(type) || isSigned(type))
    return greatest ? Combiner::Max : Combiner::Min;
  return greatest ? Combiner::UMax : Combiner::UMin;
}

Tile reduceAxis(Emitter &e, Combiner combiner, const Tile &x, int64_t axis) {
  Shape shape(x.shape()), targets = axesFrom(0, x.rank() - 1);
  shape.erase(shape.begin() + axis);
  targets.insert(targets.begin() + axis, -1);
  return {e.create<tile::ReduceOp>(e.typeOf(x.dtype, shape), combiner, x.value, axis), x.dtype,
          x.padding.moved(targets)};
}

/// The axes that `None`, an axis or a tuple of axes stands for, in order.
Shape toAxes(Emitter &e, const Object &axis, int64_t rank) {
  if (axis.is<None>())
    return axesFrom(0, rank);
  Shape axes;
  for (const Object &item : axis.is<Tuple>() ? axis.as<Tuple>()->items() : ArrayRef(axis))
    axes.push_back(toAxis(e, item, rank));
  llvm::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end())
    e.error("an axis is repeated in {}", axis);
  return axes;
}

Tile restoreAxes(Emitter &e, Tile x, ArrayRef<int64_t> axes) {
  for (const int64_t axis : axes)
    x = insertAxis(e, x, axis);
  return x;
}

/// A tile and one axis of it, which for `None` is that of the flattened tile.
std::pair<Tile, int64_t> alongOneAxis(Emitter &e, const Tile &x, const Object &axis) {
  if (axis.is<None>())
    return {reshape(e, x, {-1}), 0};
  return {x, toAxis(e, axis, x.rank())};
}

/// The padding of a result that has been computed from whole lines along `axis`.
Padding across(const Tile &x, int64_t axis) {
  return {x.padding.axes & ~(1U << axis), Padding::Fill::Other, x.padding.load};
}

[[noreturn]] void refuseInnerSizes(Emitter &e, const Tile &a, const Tile &b,
                                   ArrayRef<StringRef> texts) {
  const auto transposed = [](StringRef text) {
    if (text.ends_with(".T"))
      return text.drop_back(2).str();
    const bool simple = text.ends_with("]") || text.ends_with(")") || !text.contains(' ');
    return simple ? fmt::format("{}.T", text) : fmt::format("({}).T", text);
  };
  std::string remedy;
  if (a.rank() <= 2 && b.rank() <= 2 && texts.size() >= 2) {
    if (a.shape().back() == b.shape().back())
      remedy = fmt::format("; did you mean {}?", transposed(texts[1]));
    else if (a.shape().front() == b.shape().front())
      remedy = fmt::format("; did you mean {}?", transposed(texts[0]));
  }
  e.error("dot needs matching inner sizes, but got {} and {}{}", a.shape(), b.shape(), remedy);
}

void checkFactors(Emitter &e, StringRef name, const Tile &a, const Tile &b) {
  if (a.dtype != b.dtype && !(isFp8(a.dtype) && isFp8(b.dtype)))
    e.error("{} needs operands of one type, but got {} and {}; cast one, as in {}(...)", name,
            Object(a), Object(b), nameOf(bytesOf(a.dtype) < bytesOf(b.dtype) ? a.dtype : b.dtype));
  if (a.dtype == DType::Bool)
    e.error("{} does not apply to bool; cast both operands, as in i8(...)", name);
}

/// A precision only permits a loss, so it is dropped for the types it says nothing about.
tile::Precision toPrecision(Emitter &e, const Object &precision, DType type) {
  const auto allowed =
      static_cast<tile::Precision>(toChoice(e, precision, "precision", {"full", "tf32", "fast"}));
  const bool applies = allowed == tile::Precision::Tf32 ? type == DType::F32 : isFp8(type);
  return applies ? allowed : tile::Precision::Full;
}

/// `metadata` is null unless `a` is sparse.
Tile multiplyMatrices(Emitter &e, const Tile &a, const Tile &b, tile::Precision precision,
                      Value metadata = {}) {
  const DType type = !isFloat(a.dtype) ? DType::I32 : a.dtype == DType::F64 ? a.dtype : DType::F32;
  const Value product =
      e.create<tile::DotOp>(e.typeOf(type, {a.shape()[0], b.shape()[1]}), a.value, b.value, Value(),
                            metadata, precision, isUnsigned(a.dtype));
  Padding padding = a.padding.moved({0, -1}) | b.padding.moved({-1, 1});
  padding.fill = padding.fill == Padding::Fill::Zero ? padding.fill : Padding::Fill::Other;
  return {product, type, padding};
}

/// Multiplies the matrices in the last two axes, for each index of the axes before them.
Tile multiplyBatches(Emitter &e, const Tile &a, const Tile &b, tile::Precision precision) {
  const int64_t rank = std::max(a.rank(), b.rank());
  if (rank == 2)
    return multiplyMatrices(e, a, b, precision);
  const auto batch = [&](const Tile &x) { return x.rank() == rank ? x.shape()[0] : 1; };
  if (batch(a) != batch(b) && batch(a) != 1 && batch(b) != 1)
    e.error("the batch axes of dot do not broadcast: {} and {}", a.shape(), b.shape());
  const auto layer = [&](const Tile &x, int64_t i) {
    return x.rank() == rank ? subscript(e, x, Object(Number::integer(i % batch(x)))) : x;
  };
  SmallVector<Object> products;
  for (int64_t i = 0; i < std::max(batch(a), batch(b)); ++i) {
    const Tile left = layer(a, i);
    products.push_back(multiplyBatches(e, left, layer(b, i), precision));
  }
  Tile result = stack(e, products, None());
  for (const Tile &x : {a, b})
    if (x.rank() == rank)
      result.padding = result.padding | x.padding.moved(0);
  return result;
}

} // namespace

Tile reduce(Emitter &e, StringRef name, const Object &x, const Object &axis, bool keepAxes) {
  const bool orders = name == "max" || name == "min";
  Tile result = orders          ? toOrdered(e, name, x)
                : name == "sum" ? toSummand(e, x)
                                : castTo(e, x, DType::Bool);
  const Combiner combiner =
      name == "sum" ? Combiner::Add : extremeOf(name == "max" || name == "any", result.dtype);
  const Shape axes = toAxes(e, axis, result.rank());
  for (const int64_t along : llvm::reverse(axes)) {
    if (orders)
      refusePadding(e, name, result, along);
    result = reduceAxis(e, combiner, result, along);
  }
  return keepAxes ? restoreAxes(e, result, axes) : result;
}

Tile findExtreme(Emitter &e, StringRef name, const Object &x, const Object &axis, bool keepAxes) {
  const Tile whole = toOrdered(e, name, x);
  const auto [source, along] = alongOneAxis(e, whole, axis);
  refusePadding(e, name, source, along);
  const Tile extreme = reduceAxis(e, extremeOf(name == "argmax", source.dtype), source, along);
  Object found = apply(e, Opcode::Eq, name, {source, insertAxis(e, extreme, along)});
  if (isFloat(source.dtype))
    found = apply(e, Opcode::Or, name, {found, apply(e, Opcode::Ne, name, {source, source})});

  const int64_t extent = source.shape()[along];
  const Tile index = broadcast(e, toTile(e, Span{e.integer(0), {}, extent}), along, source.shape());
  Tile candidates = toTile(e, where(e, found, index, Number::integer(extent)));
  candidates.padding = across(source, along);
  const Tile least = reduceAxis(e, Combiner::Min, candidates, along);
  return keepAxes ? restoreAxes(e, least, toAxes(e, axis, whole.rank())) : least;
}

Tile cumsum(Emitter &e, const Object &x, const Object &axis) {
  auto [result, along] = alongOneAxis(e, toSummand(e, x), axis);
  result.value = e.create<tile::ScanOp>(result.value.getType(), result.value, along);
  result.padding.fill = Padding::Fill::Other;
  return result;
}

Tuple sort(Emitter &e, const Object &x, const Object &axis, bool descending,
           std::optional<int64_t> count) {
  const StringRef name = count ? "topk" : "sort";
  const Tile source = toOrdered(e, name, x);
  const int64_t along = toAxis(e, axis.is<None>() ? Number::integer(-1) : axis, source.rank());
  refusePadding(e, descending && !count ? "sort descending" : name, source, along);
  Shape shape(source.shape());
  if (count && (*count < 1 || *count > shape[along]))
    e.error("topk needs k from 1 to {}, the extent of the axis, but got {}", shape[along], *count);
  shape[along] = count.value_or(shape[along]);

  const Tile keys = source.dtype == DType::Bool ? castTo(e, source, DType::U8) : source;
  auto op = e.create<tile::SortOp>(e.typeOf(keys.dtype, shape), e.typeOf(DType::I64, shape),
                                   keys.value, along, descending, isUnsigned(keys.dtype));
  const Padding padding = across(source, along);
  return e.tuple({castTo(e, Tile{op.getValues(), keys.dtype, padding}, source.dtype),
                  Tile{op.getIndices(), DType::I64, padding}});
}

Tile histogram(Emitter &e, const Object &x, int64_t bins, const Object &mask, const Object &axis) {
  Tile values = toIndices(e, x, "what histogram counts");
  if (!mask.is<None>()) {
    const Tile kept = broadcastTo(e, toMask(e, mask, "the mask"), values.shape(), "the mask");
    values = toTile(e, where(e, kept, values, Number::integer(-1)));
  }
  const auto [source, along] = alongOneAxis(e, values, axis);
  refusePadding(e, "histogram", source, along);
  Shape shape(source.shape());
  shape[along] = bins;
  const Value counts =
      e.create<tile::HistogramOp>(e.typeOf(DType::I32, shape), source.value, along);
  return castTo(e, Tile{counts, DType::I32, across(source, along)}, DType::I64);
}

Tile dot(Emitter &e, const Object &a, const Object &b, const Object &precision,
         ArrayRef<StringRef> texts) {
  const Tile left = toTile(e, a), right = toTile(e, b);
  if (left.rank() == 0 || right.rank() == 0)
    e.error("dot needs two tiles, but got {} and {}; multiply by a scalar with *", a, b);
  checkFactors(e, "dot", left, right);
  if (left.shape().back() != right.shape()[std::max<int64_t>(0, right.rank() - 2)])
    refuseInnerSizes(e, left, right, texts);

  const Tile rows = left.rank() == 1 ? insertAxis(e, left, 0) : left;
  const Tile columns = right.rank() == 1 ? insertAxis(e, right, 1) : right;
  const Tile product = multiplyBatches(e, rows, columns, toPrecision(e, precision, left.dtype));
  Shape shape(product.shape());
  if (left.rank() == 1)
    shape.erase(shape.end() - 2);
  if (right.rank() == 1)
    shape.pop_back();
  return reshape(e, product, shape);
}

Tile sparseDot(Emitter &e, const Object &values, const Object &metadata, const Object &b,
               const Object &precision) {
  const Tile left = toTile(e, values), places = toTile(e, metadata), right = toTile(e, b);
  if (left.rank() != 2 || right.rank() != 2)
    e.error("sparse_dot needs two matrices, but got {} and {}", values, b);
  checkFactors(e, "sparse_dot", left, right);
  const int64_t terms = right.shape()[0];
  if (terms != 2 * left.shape()[1] || terms % 8 != 0)
    e.error("sparse_dot needs values [M, K // 2] and b [K, N] with K a multiple of 8, but got {} "
            "and {}{}",
            left.shape(), right.shape(),
            terms != right.shape()[1] && right.shape()[1] == 2 * left.shape()[1]
                ? "; did you mean to transpose b with .T?"
                : "");
  const Shape expected = {left.shape()[0], terms / 8};
  if (places.dtype != DType::U8 || places.shape() != ArrayRef(expected))
    e.error("sparse_dot needs metadata u8{} for values {}, but got {}", expected, left.shape(),
            metadata);
  return multiplyMatrices(e, left, right, toPrecision(e, precision, left.dtype), places.value);
}

} // namespace kiln::frontend
