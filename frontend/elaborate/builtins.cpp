#include "frontend/elaborate/builtins.h"

#include "frontend/elaborate/arithmetic.h"
#include "frontend/elaborate/attributes.h"
#include "frontend/elaborate/iteration.h"
#include "frontend/elaborate/memory.h"
#include "frontend/elaborate/printing.h"
#include "frontend/elaborate/reductions.h"
#include "frontend/elaborate/shapes.h"
#include "frontend/padding/lines.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>

namespace kiln::frontend {
namespace {

using Call = Builtin::Call;

template <Opcode op>
Object onElements(Emitter &e, const Call &call) {
  return apply(e, op, call.name, call.arguments);
}

/// Python's `int` and `float`, under which a literal stays a literal.
template <DType type>
Object pythonCast(Emitter &e, const Call &call) {
  if (isFloat(type) && call[0].is<StringRef>())
    return Number::real(std::array{
        INFINITY, -INFINITY, NAN}[toChoice(e, call[0], "a float's name", {"inf", "-inf", "nan"})]);
  if (!call[0].is<Number>())
    return castTo(e, call[0], type);
  return *constantOf(castTo(e, call[0], isFloat(type) ? DType::F64 : type));
}

/// As in Python, a literal becomes an integer.
Object nearest(Emitter &e, const Call &call) {
  const Object whole = onElements<Opcode::Round>(e, call);
  const auto *number = whole.as<Number>();
  return number && isFloat(number->type) && std::abs(toDouble(number->bits, number->type)) < 0x1p63
             ? *constantOf(castTo(e, whole, DType::I64))
             : whole;
}

Object full(Emitter &e, const Object &type, const Object &value, const Object &shape) {
  const Tile element = convert(e, value, toType(e, type, "the first argument"));
  return broadcastTo(e, element, toShape(e, spread(shape)), "the value");
}

Object arange(Emitter &e, const Call &call) {
  const bool fromZero = call[1].is<None>();
  const Value start = fromZero ? e.integer(0) : toIndex(e, call[0], "the start of arange");
  const Value stop = toIndex(e, call[fromZero ? 0 : 1], "the stop of arange");
  const std::optional<int64_t> length = e.bounds.difference(stop, start);
  if (!length)
    e.error("the length of arange must be known when compiling; declare what it comes from as a "
            "'const' parameter, or loop over tiles(...)");
  return toTile(e, Span{start, {}, *length});
}

Object reduction(Emitter &e, const Call &call) {
  return reduce(e, call.name, call[0], call[1], toFlag(e, call[2], "keepdims"));
}

/// NumPy's `max` or `min` of one tile, or Python's of several scalars.
template <Opcode op>
Object extreme(Emitter &e, const Call &call) {
  const ArrayRef<Object> operands = spread(call[0]);
  if (operands.size() == 1)
    return reduce(e, call.name, operands[0], call[1], toFlag(e, call[2], "keepdims"));
  if (operands.empty() || !llvm::all_of(operands, isScalar) || !call[1].is<None>())
    e.error("write {0}(x, axis=...) to reduce a tile, or {0}imum(a, b) to compare elements",
            call.name);
  Object result = operands[0];
  for (const Object &operand : operands.drop_front())
    result = apply(e, op, call.name, {result, operand});
  return result;
}

Object extremeIndex(Emitter &e, const Call &call) {
  return findExtreme(e, call.name, call[0], call[1], toFlag(e, call[2], "keepdims"));
}

/// `concat` and `stack` take their tiles one by one, or as NumPy does in a tuple before the axis.
template <Tile (*join)(Emitter &, ArrayRef<Object>, const Object &)>
Object joining(Emitter &e, const Call &call) {
  const ArrayRef<Object> items = call[0].as<Tuple>()->items();
  if (items.size() == 2 && items[0].is<Tuple>() && call[1].is<None>())
    return join(e, items[0].as<Tuple>()->items(), items[1]);
  return join(e, spread(call[0]), call[1]);
}

Object product(Emitter &e, const Call &call) {
  const auto isSingle = [](const Object &x) {
    return x.is<Tile>() && x.as<Tile>()->dtype == DType::F32 && x.as<Tile>()->rank() > 0;
  };
  if (call[2] == Object(StringRef("tf32x3")) && isSingle(call[0]) && isSingle(call[1]))
    return call.invoke(StringRef("_dot_tf32x3"), {call[0], call[1]});
  return dot(e, call[0], call[1], call[2], call.texts);
}

const Place &placeOf(Emitter &e, const Call &call) {
  if (!call[0].is<Place>())
    e.error(
        "the first argument of {0} is a tensor with its subscript, as in {0}(x[m, n], ...), but "
        "got {1}",
        call.name, call[0]);
  return *call[0].as<Place>();
}

template <tile::AtomicKind kind>
Object update(Emitter &e, const Call &call) {
  return atomic(e, placeOf(e, call), {kind, call[1], call[2], call[3]});
}

Object makeScratch(Emitter &e, const Call &call) {
  const DType type = toType(e, call[0], "the first argument");
  SmallVector<Value> extents;
  for (const Object &extent : spread(call[1]))
    extents.push_back(toIndex(e, extent, "an extent"));
  return scratch(e, type, extents, toFlag(e, call[2], "zeroed"), "scratch");
}

Object makeGrid(Emitter &e, const Call &call) {
  constexpr int64_t mostWarps = 32, largestCluster = 8;
  Grid grid{makeAxes(e, spread(call[0])), toHint(e, call[1], "warps", mostWarps),
            toHint(e, call[2], "cluster", largestCluster)};
  if (!call[3].is<None>())
    grid.persistent = toFlag(e, call[3], "persistent");
  if (!call[4].is<None>())
    grid.overlap = toFlag(e, call[4], "overlap");
  // True leaves the number to the compiler, and False is a single share.
  if (const std::optional<Number> flag = constantOf(call[5]); !flag || flag->type != DType::Bool)
    grid.split = toHint(e, call[5], "split", largestCluster);
  else if (!toFlag(e, call[5], "split"))
    grid.split = 1;
  return grid;
}

/// For the library's readers of packed numbers, which no load can stop between two of.
Object cutAtStop(Emitter &e, const Call &call) {
  const Tile x = toTile(e, call[0]);
  const auto *span = call[1].as<Span>();
  if (!span || x.rank() == 0 || x.shape().back() != span->size)
    e.error("expected a tile and the span of its last axis, but got {} and {}", call[0], call[1]);
  return cut(e, x, *span);
}

constexpr auto builtins = std::to_array<Builtin>({
    {"zeros", "T *shape",
     [](Emitter &e, const Call &c) { return full(e, c[0], Number::integer(0), c[1]); }},
    {"full", "T value *shape", [](Emitter &e, const Call &c) { return full(e, c[0], c[1], c[2]); }},
    {"arange", "n stop?", arange},

    {"where", "condition a b", [](Emitter &e, const Call &c) { return where(e, c[0], c[1], c[2]); }},
    {"minimum", "a b", onElements<Opcode::Min>},
    {"maximum", "a b", onElements<Opcode::Max>},
    {"fmin", "a b", onElements<Opcode::FMin>},
    {"fmax", "a b", onElements<Opcode::FMax>},
    {"cdiv", "a b", onElements<Opcode::CeilDiv>},
    {"fma", "a b c", onElements<Opcode::Fma>},
    {"abs", "x", onElements<Opcode::Abs>},
    {"next_pow2", "x", onElements<Opcode::NextPow2>},
    {"floor", "x", onElements<Opcode::Floor>},
    {"ceil", "x", onElements<Opcode::Ceil>},
    {"round", "x", nearest},
    {"trunc", "x", onElements<Opcode::Trunc>},
    {"popcount", "x", onElements<Opcode::Popcount>},
    {"sqrt", "x", onElements<Opcode::Sqrt>},
    {"rsqrt", "x", onElements<Opcode::Rsqrt>},
    {"exp", "x", onElements<Opcode::Exp>},
    {"exp2", "x", onElements<Opcode::Exp2>},
    {"log", "x", onElements<Opcode::Log>},
    {"log2", "x", onElements<Opcode::Log2>},
    {"log1p", "x", onElements<Opcode::Log1p>},
    {"expm1", "x", onElements<Opcode::Expm1>},
    {"atan2", "y x", onElements<Opcode::Atan2>},
    {"tanh", "x", onElements<Opcode::Tanh>},
    {"erf", "x", onElements<Opcode::Erf>},
    {"sin", "x", onElements<Opcode::Sin>},
    {"cos", "x", onElements<Opcode::Cos>},
    {"int", "x", pythonCast<DType::I64>},
    {"float", "x", pythonCast<DType::F32>},
    {"bitcast", "x T",
     [](Emitter &e, const Call &c) -> Object {
       return bitcast(e, c[0], toType(e, c[1], "the second argument"));
     }},

    {"sum", "x axis? keepdims?", reduction},
    {"any", "x axis? keepdims?", reduction},
    {"all", "x axis? keepdims?", reduction},
    {"max", "*x axis? keepdims?", extreme<Opcode::Max>},
    {"min", "*x axis? keepdims?", extreme<Opcode::Min>},
    {"argmax", "x axis? keepdims?", extremeIndex},
    {"argmin", "x axis? keepdims?", extremeIndex},
    {"cumsum", "x axis?", [](Emitter &e, const Call &c) -> Object { return cumsum(e, c[0], c[1]); }},
    {"reduce", "combine x axis? keepdims? initial? identity?",
     [](Emitter &e, const Call &c) {
       return reduceBy(e, c.invoke, {c.name, c[0], c[1], c[2], c[4], c[5]}, toFlag(e, c[3], "keepdims"));
     }},
    {"scan", "combine x axis? reverse? initial? identity?",
     [](Emitter &e, const Call &c) {
       return scanBy(e, c.invoke, {c.name, c[0], c[1], c[2], c[4], c[5]}, toFlag(e, c[3], "reverse"));
     }},
    {"take", "x index axis?",
     [](Emitter &e, const Call &c) -> Object { return take(e, toTile(e, c[0]), c[1], c[2]); }},
    {"sort", "x axis? descending?",
     [](Emitter &e, const Call &c) -> Object {
       return sort(e, c[0], c[1], toFlag(e, c[2], "descending"), std::nullopt);
     }},
    {"topk", "x k axis?",
     [](Emitter &e, const Call &c) -> Object {
       return sort(e, c[0], c[2], /*descending=*/true, toConstant(e, c[1], "k"));
     }},
    {"histogram", "x bins mask? axis?",
     [](Emitter &e, const Call &c) -> Object {
       return histogram(e, c[0], toConstant(e, c[1], "bins"), c[2], c[3]);
     }},

    {"permute", "x *axes",
     [](Emitter &e, const Call &c) -> Object { return permute(e, toTile(e, c[0]), spread(c[1])); }},
    {"reshape", "x *shape",
     [](Emitter &e, const Call &c) -> Object {
       return reshape(e, toTile(e, c[0]), toShape(e, spread(c[1])));
     }},
    {"broadcast_to", "x *shape",
     [](Emitter &e, const Call &c) -> Object {
       return broadcastTo(e, toTile(e, c[0]), toShape(e, spread(c[1])), "the tile");
     }},
    {"concat", "*tiles axis?", joining<concat>},
    {"stack", "*tiles axis?", joining<stack>},

    {"dot", "a b precision?", product},
    {"sparse_dot", "values metadata b precision?",
     [](Emitter &e, const Call &c) -> Object { return sparseDot(e, c[0], c[1], c[2], c[3]); }},
    {"unpack", "bytes format T",
     [](Emitter &e, const Call &c) -> Object {
       return unpack(e, c[0], c[1], toType(e, c[2], "the third argument"));
     }},

    {"_cut", "x span", cutAtStop},
    {"_count", "x axis keepdims",
     [](Emitter &e, const Call &c) {
       return countPresent(e, toTile(e, c[0]), c[1], toFlag(e, c[2], "keepdims"));
     }},
    {"_axes", "x axis",
     [](Emitter &e, const Call &c) -> Object {
       std::vector<Object> axes;
       for (const int64_t axis : toAxes(e, c[1], toTile(e, c[0]).rank()))
         axes.emplace_back(Number::integer(axis));
       return e.tuple(std::move(axes));
     }},
    {"_stop", "x axis",
     [](Emitter &e, const Call &c) {
       const Tile x = toTile(e, c[0]);
       return stopAlong(e, x, toAxis(e, c[1], x.rank()));
     }},
    {"_promoted", "*values",
     [](Emitter &e, const Call &c) -> Object { return commonType(e, spread(c[0])); }},

    {"load", "place fill? mask?",
     [](Emitter &e, const Call &c) -> Object { return load(e, placeOf(e, c), c[1], c[2]); }},
    {"store", "place value mask?",
     [](Emitter &e, const Call &c) {
       store(e, placeOf(e, c), c[1], c[2]);
       return Object();
     }},
    {"atomic_add", "place value mask? order?", update<tile::AtomicKind::Add>},
    {"atomic_max", "place value mask? order?", update<tile::AtomicKind::Max>},
    {"atomic_min", "place value mask? order?", update<tile::AtomicKind::Min>},
    {"atomic_and", "place value mask? order?", update<tile::AtomicKind::And>},
    {"atomic_or", "place value mask? order?", update<tile::AtomicKind::Or>},
    {"atomic_xor", "place value mask? order?", update<tile::AtomicKind::Xor>},
    {"atomic_xchg", "place value mask? order?", update<tile::AtomicKind::Exchange>},
    {"atomic_cas", "place expected value mask? order?",
     [](Emitter &e, const Call &c) -> Object {
       return atomic(e, placeOf(e, c), {tile::AtomicKind::Cas, c[2], c[3], c[4], c[1]});
     }},
    {"scratch", "T *shape zeroed?", makeScratch},

    {"grid", "*axes warps? cluster? persistent? overlap? split?", makeGrid},
    {"range", "*bounds stages?",
     [](Emitter &e, const Call &c) -> Object { return makeRange(e, spread(c[0]), c[1]); }},
    {"tiles", "*bounds stages?",
     [](Emitter &e, const Call &c) -> Object { return makeTiles(e, spread(c[0]), c[1]); }},
    {"span", "start size stop?",
     [](Emitter &e, const Call &c) -> Object { return makeSpan(e, c[0], c[1], c[2]); }},
    {"reversed", "sequence", [](Emitter &e, const Call &c) { return reverse(e, c[0]); }},
    {"unroll", "sequence", [](Emitter &e, const Call &c) -> Object { return unroll(e, c[0]); }},
    {"enumerate", "sequence", [](Emitter &e, const Call &c) -> Object { return enumerate(e, c[0]); }},
    {"zip", "*sequences", [](Emitter &e, const Call &c) { return zip(e, *c[0].as<Tuple>()); }},
    {"len", "x", [](Emitter &e, const Call &c) { return length(e, c[0]); }},

    {"print", "*values",
     [](Emitter &e, const Call &c) {
       print(e, c[0].as<Tuple>()->items());
       return Object();
     }},
});

} // namespace

Object Builtin::call(Emitter &e, const Arguments &arguments, Invoke invoke) const {
  SmallVector<Slot> slots;
  bool afterStar = false;
  for (StringRef word : llvm::split(parameters, ' ')) {
    const bool variadic = word.consume_front("*"), optional = word.consume_back("?");
    slots.push_back({word, optional, variadic, afterStar});
    afterStar |= variadic;
  }
  Call matched{.name = name, .texts = arguments.texts, .invoke = invoke};
  for (const std::optional<Object> &value : match(e, name, slots, arguments))
    matched.arguments.push_back(value.value_or(Object()));
  return run(e, matched);
}

const Builtin *findBuiltin(StringRef name) {
  const auto *found = llvm::find_if(builtins, [&](const Builtin &row) { return row.name == name; });
  return found == builtins.end() ? nullptr : found;
}

std::optional<Object> lookupBuiltin(Emitter &e, StringRef name) {
  if (const Builtin *builtin = findBuiltin(name))
    return builtin;
  if (const std::optional<DType> type = parseDType(name))
    return *type;
  if (name == "inf" || name == "nan")
    return Number::real(name == "inf" ? INFINITY : NAN);
  if (name == "sm_count")
    return Tile{e.smCount(), DType::I64};
  return std::nullopt;
}

std::vector<StringRef> builtinNames() {
  std::vector<StringRef> names = {"inf", "nan", "sm_count"};
  llvm::append_range(names, dtypeNames);
  for (const Builtin &builtin : builtins)
    if (!builtin.name.starts_with("_"))
      names.push_back(builtin.name);
  return names;
}

} // namespace kiln::frontend
