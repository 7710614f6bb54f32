#include "frontend/padding/elementwise.h"

#include "frontend/elaborate/arithmetic.h"
#include "frontend/elaborate/shapes.h"
#include "frontend/padding/validity.h"
#include "frontend/padding/views.h"

#include <cmath>
#include <numeric>

namespace kiln::frontend {
namespace {

using Role = Edge::Role;
using Doubt = Contents::Doubt;

/// More edges than this are merged or forgotten, which keeps each operation constant in time.
constexpr size_t mostEdges = 12;

/// The axes along which the elements of a tile may differ.
Shape varyingAxes(Value value) {
  auto broadcast = value.getDefiningOp<tile::BroadcastOp>();
  Shape axes;
  for (auto [i, extent] : llvm::enumerate(tile::shapeOf(broadcast ? broadcast.getSource() : value)))
    if (extent > 1)
      axes.push_back(broadcast ? broadcast.getAxes()[i] : static_cast<int64_t>(i));
  return axes;
}

/// Whether a tile has the same element all along each line that crosses an edge.
bool isShared(const Tile &x, const Edge &edge) {
  return !findEdge(x.padding, edge) &&
         llvm::none_of(varyingAxes(x.value), [&](int64_t axis) { return edge.along(axis); });
}

/// The results of an op on every choice of its operands' values.
Contents evaluateAll(Arithmetic arithmetic, ArrayRef<Contents> operands) {
  const auto choices = [&](size_t i) {
    return i < operands.size() ? operands[i].values : SmallVector<Bits, 2>{0};
  };
  Doubt doubt = Doubt::None;
  for (const Contents &operand : operands)
    doubt = std::max(doubt, operand.doubt);
  std::optional<Contents> result;
  for (const Bits a : choices(0)) {
    for (const Bits b : choices(1)) {
      for (const Bits c : choices(2)) {
        const Contents one{{evaluate(arithmetic, a, b, c)}, doubt};
        result = result.value_or(one) | one;
      }
    }
  }
  return result.value_or(Contents());
}

/// What an op on two operands gives when only `known`, its first if `isFirst`, is known exactly.
/// `other` is finite, or `shared` by the line, or neither.
Contents absorb(Arithmetic arithmetic, const Contents &known, bool isFirst, const Contents &other,
                bool shared) {
  const auto [op, type, result] = arithmetic;
  const bool zero = known.isAll(0, type, Doubt::Factor);
  if (!isFloat(type)) {
    const bool absorbs = op == Opcode::Mul || op == Opcode::And ||
                         (isFirst && (op == Opcode::Shl || op == Opcode::Shr ||
                                      op == Opcode::FloorDiv || op == Opcode::Mod));
    return zero && absorbs ? Contents{{0}, known.doubt} : Contents();
  }
  if (!shared && !other.finite)
    return {};
  if (zero && (op == Opcode::Mul || (op == Opcode::Div && isFirst && shared)))
    return {{0, fromDouble(-0.0, type)}, Doubt::Factor};
  if (op != Opcode::Add && op != Opcode::Sub)
    return {};
  if (known.isFinite(type))
    return {.doubt = Doubt::Factor, .finite = true};
  // A masked score stays -inf whatever the softmax subtracts, short of making the whole line NaN.
  const bool masked = known.isAll(identityOf(Opcode::Max, type), type, Doubt::Factor);
  return masked && shared && (isFirst || op == Opcode::Add) ? Contents{known.values, known.doubt}
                                                            : Contents();
}

/// What scores that a `where` has masked with -inf hold once they are scaled. The mask itself works
/// only if the scale is positive, so that is taken for granted.
std::optional<Contents> scaledScores(const Tile &scores, const Edge &edge) {
  const Edge *own = findEdge(scores.padding, edge);
  if (!own || !isFloat(scores.dtype))
    return std::nullopt;
  const Contents &known = own->contents;
  const Bits masked = identityOf(Opcode::Max, scores.dtype);
  if (known.isAll(masked, scores.dtype, Doubt::Factor))
    return own->role == Role::Given || known.doubt == Doubt::Corner ? std::optional(known)
                                                                    : std::nullopt;
  const bool mixed =
      llvm::is_contained(known.values, masked) && llvm::all_of(known.values, [&](Bits bits) {
        return bits == masked || toDouble(bits, scores.dtype) == 0;
      });
  return mixed ? std::optional(Contents{known.values, Doubt::Factor}) : std::nullopt;
}

Contents contentsAfter(Arithmetic arithmetic, ArrayRef<Tile> operands, const Edge &edge) {
  const Opcode op = arithmetic.op;
  SmallVector<Contents, 3> inputs;
  for (const Tile &operand : operands)
    inputs.push_back(contentsAt(operand, edge));
  if (op == Opcode::Select) {
    const Contents &condition = inputs[0];
    if (condition.values.size() != 1)
      return inputs[1] | inputs[2];
    const Contents &chosen = inputs[condition.values[0] ? 1 : 2];
    return {chosen.values, std::max(chosen.doubt, condition.doubt)};
  }
  Contents result = evaluateAll(arithmetic, inputs);
  if (op == Opcode::Fma && result.values.empty()) {
    const auto as = [&](Opcode step) {
      return Arithmetic{step, arithmetic.type, arithmetic.result};
    };
    const Contents product = contentsAfter(as(Opcode::Mul), operands.take_front(2), edge);
    if (!product.values.empty())
      result = inputs[2].values.empty()
                   ? absorb(as(Opcode::Add), product, true, inputs[2], isShared(operands[2], edge))
                   : evaluateAll(as(Opcode::Add), {product, inputs[2]});
  }
  for (size_t i = 0; i < 2 && operands.size() == 2; ++i) {
    const Contents &own = inputs[i], &other = inputs[1 - i];
    const bool shared = isShared(operands[1 - i], edge);
    if (own.values.empty() || !other.values.empty())
      continue;
    result = absorb(arithmetic, own, i == 0, other, shared);
    if (op == Opcode::Mul && shared)
      result = scaledScores(operands[i], edge).value_or(result);
  }
  if (op == Opcode::Add || op == Opcode::Sub) {
    for (size_t i = 0; i < (op == Opcode::Add ? 2 : 1); ++i) {
      const Edge *own = findEdge(operands[i].padding, edge);
      const bool sums =
          own && own->isAbsent() ? inputs[i].partialSum : !isShared(operands[i], edge);
      result.partialSum |= sums && inputs[1 - i].isAll(0, arithmetic.type);
    }
  }
  return result;
}

/// Whether a tile is not absent past an edge, and is known to be true or false there.
std::optional<bool> verdictAt(const Tile &condition, const Edge &edge) {
  const Edge *own = findEdge(condition.padding, edge);
  if (!own || (own->role != Role::Given && own->role != Role::Tested) ||
      own->contents.values.size() != 1 || own->contents.doubt != Doubt::None)
    return std::nullopt;
  return own->contents.values[0] != 0;
}

/// Whether a test of validity alone decides the result past an absent edge.
bool isDecided(Arithmetic arithmetic, ArrayRef<Tile> operands, const Edge &edge) {
  if (arithmetic.op == Opcode::Select) {
    const std::optional<bool> verdict = verdictAt(operands[0], edge);
    const Edge *chosen = verdict ? findEdge(operands[*verdict ? 1 : 2].padding, edge) : nullptr;
    return verdict && !(chosen && chosen->isAbsent());
  }
  return arithmetic.type == DType::Bool &&
         (arithmetic.op == Opcode::And || arithmetic.op == Opcode::Or) &&
         llvm::any_of(operands, [&](const Tile &operand) {
           return verdictAt(operand, edge) == (arithmetic.op == Opcode::Or);
         });
}

bool areDisjoint(Picked a, Picked b) {
  const auto last = [](Picked cut) { return cut.start + (cut.count - 1) * cut.step; };
  return std::max(a.start, last(a)) < std::min(b.start, last(b)) ||
         std::max(b.start, last(b)) < std::min(a.start, last(a)) ||
         (a.start - b.start) % std::gcd(a.step, b.step) != 0;
}

/// Whether two edges are of different pieces of data, unlike those of `v[1:]` and `v[:-1]`.
bool areApart(const Presence &a, const Presence &b) {
  if (a.origin != b.origin || a.kind == Presence::Kind::Either || b.kind == Presence::Kind::Either)
    return true;
  return a.whole && b.whole &&
         (a.whole != b.whole || llvm::any_of(llvm::zip(a.cuts, b.cuts), [](auto cuts) {
            return areDisjoint(std::get<0>(cuts), std::get<1>(cuts));
          }));
}

/// Whether `rival`, an edge of `other`, is another span on the axes of an absent edge of `own`.
bool isRival(const Edge &edge, const Padding &own, const Edge &rival, const Padding &other) {
  if (const Edge *same = findEdge(other, edge); same && same->role <= Role::Margin)
    return false;
  if (rival.role == Role::Total)
    return edge.crosses(rival);
  return rival.isStop() && rival.hasAxesOf(edge) && !findEdge(own, rival) &&
         areApart(*edge.presence, *rival.presence);
}

Padding contested(const Padding &own, const Padding &other, bool againstTotals = true) {
  return edgesWhere(own, [&](const Edge &edge) {
    return edge.isAbsent() && llvm::any_of(other, [&](const Edge &rival) {
             return (againstTotals || rival.role != Role::Total) &&
                    isRival(edge, own, rival, other);
           });
  });
}

void removeEdges(Padding &padding, const Padding &edges) {
  std::erase_if(padding, [&](const Edge &edge) { return findEdge(edges, edge); });
}

/// Puts the identity where an operand of a sum, a maximum or a minimum is absent and the other is
/// of another span. Gives the edges that take the place of those.
Padding leaveOut(Emitter &e, Arithmetic arithmetic, llvm::MutableArrayRef<Tile> operands) {
  const Opcode op = arithmetic.op;
  // The product in a fused multiply-add is one term.
  Padding left;
  for (const Tile &factor : operands.drop_back())
    for (const Edge &edge : factor.padding)
      addEdge(e, left, edge);
  const std::array sides{contested(left, operands.back().padding, op != Opcode::Sub),
                         contested(operands.back().padding, left)};
  const Bits identity = identityOf(op, arithmetic.type);
  const Shape shape(operands[0].shape());
  std::array<Padding, 2> missing;
  for (auto [i, operand] : llvm::enumerate(operands)) {
    const size_t side = i + 1 == operands.size() ? 1 : 0;
    // `start + x[n1]` keeps its start when `x[n2]` is added, but not as a term of an accumulator.
    const Padding &other = side == 0 ? operands.back().padding : left;
    missing[side] = edgesWhere(sides[side], [&](const Edge &edge) {
      return !edge.contents.partialSum || op == Opcode::Max || op == Opcode::Min ||
             llvm::any_of(other, [&](const Edge &rival) {
               return rival.role == Role::Total && rival.crosses(edge);
             });
    });
    operand = filled(e, operand, missing[side], identity);
    removeEdges(operand.padding, sides[side]);
  }

  Padding result;
  for (const size_t side : {0, 1}) {
    for (const Edge &edge : sides[side]) {
      const auto alike = [&](const Edge &other) { return other.hasAxesOf(edge); };
      const Padding own = edgesWhere(missing[side], alike);
      const Padding other = edgesWhere(missing[1 - side], alike);
      for (const int64_t axis : edge.axes)
        addEdge(e, result, totalAlong(axis));
      if (own.empty() || other.empty()) {
        result.push_back({edge.presence, edge.axes, Role::Skipped});
      } else if (side == 0 && edge.coincides(own.front())) {
        result.push_back(combine(
            e, Opcode::Or,
            {combine(e, Opcode::And, own, shape), combine(e, Opcode::And, other, shape)}, shape));
        result.back().contents = {{identity}};
      }
    }
  }
  // What is known past the other spans' stops no longer says anything about the result.
  for (Tile &operand : operands)
    std::erase_if(operand.padding, [&](const Edge &edge) {
      return edge.role == Role::Given &&
             llvm::any_of(result, [&](const Edge &added) { return added.crosses(edge); });
    });
  return result;
}

/// Where a `where` chooses between spans, or tests the validity of another span than an operand's,
/// that operand is absent only where it is chosen.
void narrowToChoice(Emitter &e, llvm::MutableArrayRef<Tile> operands) {
  const Tile &condition = operands[0];
  const Padding tests = edgesWhere(condition.padding, [&](const Edge &edge) {
    return edge.role == Role::Given && verdictAt(condition, edge);
  });
  const std::array rivals{contested(operands[1].padding, operands[2].padding),
                          contested(operands[2].padding, operands[1].padding)};
  for (const size_t arm : {0, 1}) {
    Padding narrowed;
    for (const Edge &edge : operands[arm + 1].padding) {
      const auto test = llvm::find_if(tests, [&](const Edge &own) { return own.crosses(edge); });
      if (!edge.isAbsent() || findEdge(condition.padding, edge) ||
          (test == tests.end() && !findEdge(rivals[arm], edge))) {
        narrowed.push_back(edge);
        continue;
      }
      // The test of a span settles the shifted copies of its tile too.
      if (test != tests.end() && !areApart(*edge.presence, *test->presence))
        continue;
      const Shape shape(condition.shape()), axes = axesFrom(0, condition.rank());
      const auto make = [=, chosen = Tile{condition.value, DType::Bool}](Emitter &e) {
        const Tile spared = arm == 0 ? toTile(e, invert(e, chosen)) : chosen;
        return elementwise(e, {Opcode::Or, DType::Bool, DType::Bool},
                           {maskOf(e, edge, shape), spared})
            .value;
      };
      const size_t recipe = llvm::hash_combine(StringRef("where"), arm, ArrayRef(edge.axes));
      narrowed.push_back(
          {derive(e, edge, condition.value, recipe, shape, make), llvm::to_vector<2>(axes)});
    }
    operands[arm + 1].padding = narrowed;
  }
}

bool accumulates(Opcode op) {
  return llvm::is_contained(
      {Opcode::Add, Opcode::Sub, Opcode::Fma, Opcode::Max, Opcode::Min, Opcode::Or, Opcode::Xor},
      op);
}

void keepFewEdges(Emitter &e, Padding &padding, ArrayRef<int64_t> shape) {
  if (padding.size() <= mostEdges)
    return;
  const Padding absent = absentEdges(padding);
  if (absent.size() > mostEdges / 2) {
    removeEdges(padding, absent);
    padding.push_back(combine(e, Opcode::And, absent, shape));
  }
  for (size_t i = 0; i < padding.size() && padding.size() > mostEdges;) {
    if (padding[i].isAbsent() || padding[i].role == Role::Total)
      ++i;
    else
      padding.erase(padding.begin() + static_cast<ptrdiff_t>(i));
  }
}

} // namespace

std::optional<Bits> splatOf(Value value) {
  if (auto slice = value.getDefiningOp<tile::SliceOp>())
    value = slice.getSource();
  auto broadcast = value.getDefiningOp<tile::BroadcastOp>();
  return bitsOf(broadcast ? broadcast.getSource() : value);
}

Contents contentsAt(const Tile &x, const Edge &edge) {
  if (const std::optional<Bits> bits = splatOf(x.value))
    return {{*bits}};
  if (const Edge *own = findEdge(x.padding, edge); own && own->contents != Contents())
    return own->contents;
  return x.dtype == DType::Bool ? Contents{{0, 1}} : Contents();
}

void addEdge(Emitter &e, Padding &padding, const Edge &edge) {
  const auto same = llvm::find_if(padding, [&](const Edge &own) { return own.coincides(edge); });
  if (same == padding.end())
    return padding.push_back(edge);
  const Contents contents = same->contents | edge.contents;
  if (edge.role < same->role)
    *same = edge;
  else if (edge.isAbsent() && same->guard != edge.guard)
    same->guard = same->guard && edge.guard
                      ? e.compute({Opcode::Or, DType::Bool, DType::Bool}, {same->guard, edge.guard})
                      : Value();
  same->contents = contents;
}

Tile replaced(Emitter &e, const Tile &x, const Padding &edges, const Tile &other) {
  if (edges.empty())
    return x;
  Tile result = x;
  result.value = computeOnElements(e, {Opcode::Select, x.dtype, x.dtype},
                                   {maskOf(e, edges, x.shape()), x, other});
  for (Edge &edge : result.padding) {
    const Contents put = contentsAt(other, edge);
    edge.contents = findEdge(edges, edge) && !edge.guard ? put : edge.contents | put;
  }
  return result;
}

Tile filled(Emitter &e, const Tile &x, const Padding &edges, Bits value, Doubt tolerated) {
  const Padding needed = edgesWhere(edges, [&](const Edge &edge) {
    return !contentsAt(x, edge).isAll(value, x.dtype, tolerated);
  });
  return needed.empty() ? x : replaced(e, x, needed, {e.constant(value, x.dtype), x.dtype});
}

Bits identityOf(Opcode op, DType type) {
  if (op != Opcode::Max && op != Opcode::Min)
    return 0;
  if (type == DType::Bool)
    return op == Opcode::Min ? 1 : 0;
  return fromDouble(op == Opcode::Min ? INFINITY : -INFINITY, type);
}

Tile elementwise(Emitter &e, Arithmetic arithmetic, ArrayRef<Tile> given) {
  const Opcode op = arithmetic.op;
  const bool compares = op >= Opcode::Eq && op <= Opcode::Ge;
  const Shape shape = broadcastShape(e, given);
  if (shape.empty() ||
      (!compares && llvm::all_of(given, [](const Tile &x) { return x.padding.empty(); })))
    return {computeOnElements(e, arithmetic, given), arithmetic.result};

  SmallVector<Tile, 3> operands;
  for (const Tile &operand : given)
    operands.push_back(broadcastTo(e, operand, shape, "an operand"));
  Padding added;
  if (op == Opcode::Select)
    narrowToChoice(e, operands);
  else if (accumulates(op))
    added = leaveOut(e, arithmetic, operands);

  Tile result{computeOnElements(e, arithmetic, operands), arithmetic.result};
  for (const Tile &operand : operands)
    for (const Edge &edge : operand.padding)
      addEdge(e, result.padding, edge);
  for (Edge &edge : result.padding) {
    edge.contents =
        edge.role <= Role::Margin ? contentsAfter(arithmetic, operands, edge) : Contents();
    if (edge.isAbsent() && isDecided(arithmetic, operands, edge)) {
      edge.role = Role::Given;
      edge.guard = {};
    } else if (edge.role == Role::Skipped && op != Opcode::Cast && !findEdge(added, edge)) {
      edge.role = Role::Stale;
    }
  }
  for (const Edge &edge : added)
    addEdge(e, result.padding, edge);
  if (compares)
    noteComparison(e, op, operands[0], operands[1], result.padding);
  keepFewEdges(e, result.padding, shape);
  return result;
}

} // namespace kiln::frontend
