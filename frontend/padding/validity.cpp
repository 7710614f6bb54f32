#include "frontend/padding/validity.h"

#include "frontend/elaborate/shapes.h"
#include "frontend/padding/elementwise.h"

namespace kiln::frontend {
namespace {

using Sum = Bounds::Sum;

/// Longer index expressions are not looked into.
constexpr int mostOps = 32;
/// Each axis and each minimum doubles the cases of a proof.
constexpr int mostCases = 64;

/// The elements of a tile as a scalar plus a multiple of the position along each axis.
struct Affine {
  Sum base;
  Shape slopes;

  /// Adds `factor * value`, whose axes are these of the tile. False if it is not of this form.
  bool add(const Bounds &bounds, Value value, ArrayRef<int64_t> axes, int64_t factor, int &budget) {
    if (tile::shapeOf(value).empty()) {
      base = base.plus(bounds.sumOf(value), factor);
      return true;
    }
    mlir::Operation *op = value.getDefiningOp();
    if (!op || --budget < 0)
      return false;
    if (auto broadcast = llvm::dyn_cast<tile::BroadcastOp>(op))
      return add(bounds, broadcast.getSource(), extentsAlong(broadcast.getAxes(), axes), factor,
                 budget);
    if (llvm::isa<tile::IotaOp>(op)) {
      slopes[axes[0]] += tile::shapeOf(value)[0] > 1 ? factor : 0;
      return true;
    }
    const bool adds = llvm::isa<mlir::arith::AddIOp>(op);
    return (adds || llvm::isa<mlir::arith::SubIOp>(op)) &&
           add(bounds, op->getOperand(0), axes, factor, budget) &&
           add(bounds, op->getOperand(1), axes, adds ? factor : -factor, budget);
  }

  /// Negative just where this is not.
  Affine opposite() const {
    return {Sum{-1}.plus(base, -1), llvm::map_to_vector(slopes, std::negate())};
  }
};

/// Whether an edge comes after a known number of the positions along an axis.
bool counts(const Edge &edge, int64_t axis, ArrayRef<int64_t> shape) {
  return edge.along(axis) && edge.presence->count && edge.presence->shape[0] == shape[axis];
}

class Prover {
public:
  Prover(const Bounds &bounds, const Padding &padding, ArrayRef<int64_t> shape)
      : bounds(bounds), padding(padding), shape(shape) {}

  /// Whether the elements are provably not negative at every present position.
  bool holds(const Affine &claim) {
    cases = 0;
    return holdsFrom(claim, 0);
  }

private:
  bool holdsFrom(const Affine &claim, size_t axis) {
    if (axis == shape.size())
      return isNonNegative(claim.base);
    const int64_t slope = claim.slopes[axis];
    if (slope >= 0)
      return holdsFrom(claim, axis + 1);
    const auto holdsBelow = [&](const Sum &count) {
      return holdsFrom({claim.base.plus(count.plus({-1}), slope), claim.slopes}, axis + 1);
    };
    return holdsBelow({shape[axis]}) ||
           llvm::any_of(padding,
                        [&](const Edge &edge) {
                          return edge.isAbsent() && !edge.guard &&
                                 counts(edge, static_cast<int64_t>(axis), shape) &&
                                 holdsBelow(*edge.presence->count);
                        }) ||
           holdsBelowLeast(claim, axis);
  }

  /// A bound such as `m.stop` is the lesser of two, and each needs its own bound on the position.
  bool holdsBelowLeast(const Affine &claim, size_t axis) {
    for (const auto &[value, factor] : claim.base.terms) {
      if (auto least = value.getDefiningOp<mlir::arith::MinSIOp>(); least && factor > 0)
        return ++cases < mostCases &&
               llvm::all_of(
                   least->getOperands(),
                   [&](Value bound) {
                     return holdsFrom({substitute(claim.base, value, factor, bound), claim.slopes},
                                      axis);
                   });
    }
    return false;
  }

  Sum substitute(const Sum &sum, Value value, int64_t factor, Value bound) const {
    return sum.plus({0, {{value, 1}}}, -factor).plus(bounds.sumOf(bound), factor);
  }

  bool isNonNegative(const Sum &sum) {
    if (++cases > mostCases)
      return false;
    return bounds.isNonNegative(sum) || llvm::any_of(sum.terms, [&](auto term) {
             mlir::Operation *op = term.first.getDefiningOp();
             const bool bounded = term.second > 0 ? llvm::isa_and_present<mlir::arith::MaxSIOp>(op)
                                                  : llvm::isa_and_present<mlir::arith::MinSIOp>(op);
             return bounded && llvm::any_of(op->getOperands(), [&](Value bound) {
                      return isNonNegative(substitute(sum, term.first, term.second, bound));
                    });
           });
  }

  const Bounds &bounds;
  const Padding &padding;
  ArrayRef<int64_t> shape;
  int cases = 0;
};

} // namespace

void noteComparison(Emitter &e, Opcode op, const Tile &a, const Tile &b, Padding &padding) {
  if (a.dtype != DType::I64 || op < Opcode::Lt)
    return;
  // `a op b` is `difference < 0` for `<` and `<=`, and the opposite for `>=` and `>`.
  Affine difference{{op == Opcode::Le || op == Opcode::Gt ? -1 : 0}, Shape(a.rank(), 0)};
  const Shape axes = axesFrom(0, a.rank());
  int budget = mostOps;
  if (!difference.add(e.bounds, a.value, axes, 1, budget) ||
      !difference.add(e.bounds, b.value, axes, -1, budget) || difference.base.overflowed)
    return;
  const bool alone = llvm::count(difference.slopes, 0) == a.rank() - 1;

  const Padding before = padding;
  Prover prover(e.bounds, before, a.shape());
  for (const int64_t axis : axes) {
    if (std::abs(difference.slopes[axis]) != 1)
      continue;
    const bool rises = difference.slopes[axis] > 0;
    const Affine rising = rises ? difference : difference.opposite();
    const Bits pastEdge = (op == Opcode::Lt || op == Opcode::Le) == rises ? 0 : 1;
    for (Edge &edge : padding) {
      if (!counts(edge, axis, a.shape()))
        continue;
      Affine atEdge{rising.base.plus(*edge.presence->count), rising.slopes};
      atEdge.slopes[axis] = 0;
      if (!prover.holds(atEdge))
        continue;
      edge.contents = {{pastEdge}, alone ? Contents::Doubt::None : Contents::Doubt::Corner};
      if (alone && edge.isAbsent() && prover.holds(rising.opposite()))
        edge.role = Edge::Role::Given;
    }
    Edge tested =
        edgeAfter(e, Sum().plus(rising.base, -1), a.shape()[axis], axis, Edge::Role::Tested);
    tested.contents = {{pastEdge}};
    if (alone && !findEdge(padding, tested))
      padding.push_back(tested);
  }
}

} // namespace kiln::frontend
