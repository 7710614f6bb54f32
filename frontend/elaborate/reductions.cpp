#include "frontend/elaborate/reductions.h"

#include "frontend/elaborate/arithmetic.h"
#include "frontend/elaborate/iteration.h"
#include "frontend/elaborate/shapes.h"
#include "frontend/padding/lines.h"
#include "frontend/padding/views.h"

#include <cmath>

namespace kiln::frontend {
namespace {

using tile::Combiner;

Tile toOrdered(Emitter &e, StringRef name, const Object &object) {
  const Tile x = toTile(e, object);
  operandType(e, Opcode::Max, name, Object(x));
  return x;
}

Tile toSummand(Emitter &e, const Object &object) {
  const DType type = commonType(e, object);
  return castTo(e, object, isFloat(type) ? (type == DType::F64 ? type : DType::F32) : DType::I64);
}

Combiner combinerOf(Opcode op, DType type) {
  if (op == Opcode::Add)
    return Combiner::Add;
  if (isFloat(type) || isSigned(type))
    return op == Opcode::Max ? Combiner::Max : Combiner::Min;
  return op == Opcode::Max ? Combiner::UMax : Combiner::UMin;
}

/// Reduces by `Add`, `Max` or `Min`.
Tile reduceAxis(Emitter &e, Opcode op, const Tile &source, int64_t axis) {
  const Tile x = withIdentity(e, op, source, axis);
  Shape shape(x.shape()), targets = axesFrom(0, x.rank() - 1);
  shape.erase(shape.begin() + axis);
  targets.insert(targets.begin() + axis, -1);
  return {
      e.create<tile::ReduceOp>(e.typeOf(x.dtype, shape), combinerOf(op, x.dtype), x.value, axis),
      x.dtype, moved(afterLines(e, op, x, axis), targets)};
}

/// A tile and one axis of it, which for `None` is that of the flattened tile.
std::pair<Tile, int64_t> alongOneAxis(Emitter &e, const Tile &x, const Object &axis) {
  if (axis.is<None>())
    return {reshape(e, x, {-1}), 0};
  return {x, toAxis(e, axis, x.rank())};
}

/// The first `count` values along an axis, and their indices, as if every position were present.
std::pair<Tile, Tile> sortAll(Emitter &e, const Tile &x, int64_t axis, bool descending,
                              int64_t count) {
  Shape shape(x.shape());
  shape[axis] = count;
  const Tile keys = x.dtype == DType::Bool ? castTo(e, x, DType::U8) : x;
  auto op = e.create<tile::SortOp>(e.typeOf(keys.dtype, shape), e.typeOf(DType::I64, shape),
                                   keys.value, axis, descending, isUnsigned(keys.dtype));
  return {castTo(e, Tile{op.getValues(), keys.dtype}, x.dtype), {op.getIndices(), DType::I64}};
}

/// What a descending sort of flags gives, by counting. The flag of rank r stands after all the
/// positions that have at most r flags up to them, and the other positions follow all the flags.
std::pair<Tile, Tile> partition(Emitter &e, const Tile &flags, int64_t along) {
  const Object axis = Number::integer(along), extent = Number::integer(flags.shape()[along]);
  const auto binary = [&](Opcode op, const Object &a, const Object &b) {
    return apply(e, op, "sort", {a, b});
  };
  const auto counts = [&](const Object &ranks) {
    return histogram(e, ranks, flags.shape()[along], None(), axis);
  };
  const Object behind = binary(Opcode::Add, cumsum(e, invert(e, flags), axis),
                               reduce(e, "sum", flags, axis, /*keepAxes=*/true));
  const Tile places =
      cumsum(e, binary(Opcode::Add, counts(cumsum(e, flags, axis)), counts(behind)), axis);
  const Object isFlag = binary(Opcode::Lt, places, extent);
  return {toTile(e, isFlag),
          toTile(e, where(e, isFlag, places, binary(Opcode::Sub, places, extent)))};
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

/// The cast that makes two operands alike and loses nothing, where the tensor cores allow that.
std::string castForDot(DType a, DType b) {
  const auto rank = [](DType type) { return std::pair(isFloat(type), bytesOf(type)); };
  const auto [narrow, wide] =
      std::minmax(a, b, [&](DType x, DType y) { return rank(x) < rank(y); });
  if (wide == DType::F32 && isFloat(narrow) && bytesOf(narrow) == 2)
    return fmt::format("round the f32 one with {}(...), or for all its bits and less speed widen "
                       "the other with f32(...)",
                       nameOf(narrow));
  if (isFp8(wide))
    return "cast both with bf16(...)";
  if (rank(narrow) == rank(wide))
    return fmt::format("cast one to the other's type, or to lose nothing cast both with {}(...)",
                       isFloat(wide) ? "f32" : "i32");
  return fmt::format("cast the {} one with {}(...)", nameOf(narrow), nameOf(wide));
}

void checkFactors(Emitter &e, StringRef name, const Tile &a, const Tile &b) {
  if (a.dtype == DType::E8M0 || b.dtype == DType::E8M0)
    e.error("{} does not apply to e8m0, which holds scales; cast it with bf16(...)", name);
  if (a.dtype != b.dtype && !(isFp8(a.dtype) && isFp8(b.dtype)))
    e.error("{} needs operands of one type, but got {} and {}; {}", name, Object(a), Object(b),
            castForDot(a.dtype, b.dtype));
  if (a.dtype == DType::Bool)
    e.error("{} does not apply to bool; cast both operands, as in i8(...)", name);
}

/// A precision only permits a loss, so it is dropped for the types it says nothing about.
tile::Precision toPrecision(Emitter &e, const Object &precision, DType type) {
  using enum tile::Precision;
  // The prelude takes a dense dot in "tf32x3" apart. For any other it is the same as "full".
  const tile::Precision allowed =
      std::array{Full, Tf32, Full,
                 Fast}[toChoice(e, precision, "precision", {"full", "tf32", "tf32x3", "fast"})];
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
  return {product, type};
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
  return stack(e, products, None());
}

/// `product` with the edges of the rows of `a`, of the columns of `b`, and of the batches of both.
Tile withFreeEdges(Emitter &e, Tile product, const Tile &a, const Tile &b) {
  for (auto [factor, summed] : {std::pair(&a, a.rank() - 1), std::pair(&b, b.rank() - 2)}) {
    const Shape targets = axesFrom(product.rank() - factor->rank(), product.rank());
    for (const Edge &edge : moved(afterProduct(e, *factor, summed, product.dtype), targets))
      if (edge.role <= Edge::Role::Margin)
        addEdge(e, product.padding, edge);
  }
  return product;
}

} // namespace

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

Tile reduce(Emitter &e, StringRef name, const Object &x, const Object &axis, bool keepAxes) {
  const bool orders = name == "max" || name == "min";
  Tile result = orders          ? toOrdered(e, name, x)
                : name == "sum" ? toSummand(e, x)
                                : castTo(e, x, DType::Bool);
  const Opcode op = name == "sum"                    ? Opcode::Add
                    : name == "max" || name == "any" ? Opcode::Max
                                                     : Opcode::Min;
  const Shape axes = toAxes(e, axis, result.rank());
  for (const int64_t along : llvm::reverse(axes))
    result = reduceAxis(e, op, result, along);
  return keepAxes ? restoreAxes(e, result, axes) : result;
}

Tile findExtreme(Emitter &e, StringRef name, const Object &x, const Object &axis, bool keepAxes) {
  const Tile whole = toOrdered(e, name, x);
  const auto [ragged, along] = alongOneAxis(e, whole, axis);
  const Opcode op = name == "argmax" ? Opcode::Max : Opcode::Min;
  const Tile source{withIdentity(e, op, ragged, along).value, ragged.dtype};
  const Tile extreme = reduceAxis(e, op, source, along);
  Object found = apply(e, Opcode::Eq, name, {source, insertAxis(e, extreme, along)});
  if (isFloat(source.dtype))
    found = apply(e, Opcode::Or, name, {found, apply(e, Opcode::Ne, name, {source, source})});

  const int64_t extent = source.shape()[along];
  const Tile index = broadcast(e, toTile(e, Span{e.integer(0), {}, extent}), along, source.shape());
  Tile candidates = toTile(e, where(e, found, index, Number::integer(extent)));
  // An absent position may tie with the extreme, which matters only if it comes before it.
  const bool mayWin = !hasPresentFirst(ragged, along);
  candidates.padding = withUnknownContents(mayWin ? ragged.padding : acrossLines(e, ragged, along));
  Tile least = reduceAxis(e, Opcode::Min, candidates, along);
  if (mayWin) {
    const Object inside = apply(e, Opcode::Lt, name, {least, Number::integer(extent)});
    least = toTile(e, where(e, inside, least, Number::integer(0)));
  }
  return keepAxes ? restoreAxes(e, least, toAxes(e, axis, whole.rank())) : least;
}

Object stopAlong(Emitter &e, const Tile &x, int64_t axis) {
  const Padding absent = absentAlong(x.padding, axis);
  if (absent.empty() || !hasPresentFirst(x, axis))
    return None();
  const Span &span = absent.front().presence->span;
  if (absent.size() > 1 || absent.front().guard || !span.start)
    return reduce(e, "sum", Tile{maskOn(e, absent, axis, x.shape()), DType::Bool}, None(), false);
  return sizeObject(
      e.compute(Opcode::Sub, e.compute(Opcode::Max, stopOf(e, span), span.start), span.start));
}

Object countPresent(Emitter &e, const Tile &x, const Object &axis, bool keepAxes) {
  Object count = Number::integer(1);
  for (const int64_t along : toAxes(e, axis, x.rank())) {
    if (!hasPresentFirst(x, along))
      return reduce(e, "sum", maskOf(e, absentEdges(x.padding), x.shape()), axis, keepAxes);
    const Object stop = stopAlong(e, x, along);
    count = apply(e, Opcode::Mul, "*",
                  {count, stop.is<None>() ? Number::integer(x.shape()[along]) : stop});
  }
  return count;
}

Tile cumsum(Emitter &e, const Object &x, const Object &axis) {
  const auto [source, along] = alongOneAxis(e, toSummand(e, x), axis);
  Tile result = withIdentity(e, Opcode::Add, source, along);
  result.value = e.create<tile::ScanOp>(result.value.getType(), result.value, along);
  for (Edge &edge : result.padding) {
    const bool zero = !edge.along(along) && edge.contents.isAll(0, result.dtype);
    edge.contents = zero ? Contents{edge.contents.values} : Contents();
  }
  return result;
}

Tuple sort(Emitter &e, const Object &x, const Object &axis, bool descending,
           std::optional<int64_t> count) {
  const StringRef name = count ? "topk" : "sort";
  const Tile source = toOrdered(e, name, x);
  const int64_t along = toAxis(e, axis.is<None>() ? Number::integer(-1) : axis, source.rank());
  const int64_t extent = source.shape()[along], kept = count.value_or(extent);
  if (kept < 1 || kept > extent)
    e.error("topk needs k from 1 to {}, the extent of the axis, but got {}", extent, kept);

  // Absent positions get the key that sorts last, and stay behind its equals as ties keep their
  // order.
  const Padding absent = absentAlong(source.padding, along);
  const Bits last = isFloat(source.dtype) && !descending
                        ? fromDouble(NAN, source.dtype)
                        : identityOf(descending ? Opcode::Max : Opcode::Min, source.dtype);
  Tile keys{filled(e, source, absent, last).value, source.dtype}, order;
  Padding padding =
      edgesWhere(source.padding, [&](const Edge &edge) { return !edge.along(along); });
  if (hasPresentFirst(source, along)) {
    llvm::append_range(padding, absent);
  } else {
    Tile present;
    std::tie(present, order) = partition(e, maskOf(e, absent, source.shape()), along);
    keys = take(e, keys, order, Number::integer(along));
    padding.push_back(edgeOfMask(present.value, axesFrom(0, source.rank())));
  }
  auto [values, indices] = sortAll(e, keys, along, descending, kept);
  if (order.value)
    indices = take(e, order, indices, Number::integer(along));

  SmallVector<Picked> cuts;
  for (const int64_t size : values.shape())
    cuts.push_back({0, 1, size});
  values.padding = indices.padding = sliced(
      e, {source.value, source.dtype, withUnknownContents(padding)}, cuts, /*picking=*/false);
  return e.tuple({values, indices});
}

Tile histogram(Emitter &e, const Object &x, int64_t bins, const Object &mask, const Object &axis) {
  Tile values = toIndices(e, x, "what histogram counts");
  if (!mask.is<None>()) {
    const Tile kept = broadcastTo(e, toMask(e, mask, "the mask"), values.shape(), "the mask");
    values = toTile(e, where(e, kept, values, Number::integer(-1)));
  }
  const auto [source, along] = alongOneAxis(e, values, axis);
  const Padding counted = edgesWhere(absentAlong(source.padding, along), [&](const Edge &edge) {
    const Contents &contents = edge.contents;
    return contents.values.empty() || contents.doubt != Contents::Doubt::None ||
           llvm::any_of(contents.values, [&](Bits value) { return std::cmp_less(value, bins); });
  });
  Shape shape(source.shape());
  shape[along] = bins;
  const Value counts = e.create<tile::HistogramOp>(
      e.typeOf(DType::I32, shape), filled(e, source, counted, Bits(-1)).value, along);
  return castTo(e, Tile{counts, DType::I32, withUnknownContents(acrossLines(e, source, along))},
                DType::I64);
}

Tile dot(Emitter &e, const Object &a, const Object &b, const Object &precision,
         ArrayRef<StringRef> texts) {
  const Tile left = toTile(e, a), right = toTile(e, b);
  if (left.rank() == 0 || right.rank() == 0)
    e.error("dot needs two tiles, but got {} and {}; multiply by a scalar with *", a, b);
  checkFactors(e, "dot", left, right);
  if (left.shape().back() != right.shape()[std::max<int64_t>(0, right.rank() - 2)])
    refuseInnerSizes(e, left, right, texts);

  Tile rows = left.rank() == 1 ? insertAxis(e, left, 0) : left;
  Tile columns = right.rank() == 1 ? insertAxis(e, right, 1) : right;
  zeroAbsentTerms(e, rows, rows.rank() - 1, columns, columns.rank() - 2);
  const Tile product =
      withFreeEdges(e,
                    multiplyBatches(e, {rows.value, rows.dtype}, {columns.value, columns.dtype},
                                    toPrecision(e, precision, left.dtype)),
                    rows, columns);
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
  const Tile kept = withIdentity(e, Opcode::Add, left, 1);
  const Tile columns = withIdentity(e, Opcode::Add, right, 0);
  const tile::Precision allowed = toPrecision(e, precision, left.dtype);
  return withFreeEdges(e, multiplyMatrices(e, kept, columns, allowed, places.value), kept, columns);
}

} // namespace kiln::frontend
