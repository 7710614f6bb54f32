#include "frontend/padding/lines.h"

#include "frontend/elaborate/shapes.h"
#include "frontend/padding/elementwise.h"
#include "frontend/padding/views.h"

#include <mlir/Dialect/Math/IR/Math.h>

namespace kiln::frontend {
namespace {

using Doubt = Contents::Doubt;

/// Whether no element is below zero, as those of `abs(x)` are not. It looks through a few ops.
bool isMagnitude(Value value, int depth = 6) {
  mlir::Operation *op = value.getDefiningOp();
  if (splatOf(value) == 0 || llvm::isa_and_present<mlir::math::AbsFOp, mlir::math::AbsIOp>(op))
    return true;
  if (!op || depth == 0)
    return false;
  if (llvm::isa<mlir::arith::SelectOp>(op))
    return isMagnitude(op->getOperand(1), depth - 1) && isMagnitude(op->getOperand(2), depth - 1);
  return llvm::isa<tile::CastOp, tile::BroadcastOp, tile::ReshapeOp, tile::PermuteOp, tile::SliceOp,
                   tile::ReduceOp>(op) &&
         llvm::isa<mlir::FloatType>(getElementTypeOrSelf(op->getOperand(0))) &&
         isMagnitude(op->getOperand(0), depth - 1);
}

/// The edges of one factor along the summed axis, as edges of the other, if they lie on its axes.
Padding mirrored(const Padding &edges, int64_t rank, int64_t axis, const Tile &other,
                 int64_t otherAxis) {
  // Batch axes are matched from the last.
  Shape targets(rank, -1);
  for (int64_t i = 0; i + 2 < rank; ++i)
    if (const int64_t target = i + other.rank() - rank; target >= 0 && other.shape()[target] > 1)
      targets[i] = target;
  targets[axis] = otherAxis;
  return moved(edges, targets);
}

/// Zeroes a factor wherever it might not be finite and the other is absent, as 0 * inf is NaN.
Tile finiteAt(Emitter &e, const Tile &x, const Padding &edges) {
  return filled(e, x,
                edgesWhere(edges,
                           [&](const Edge &edge) {
                             const Edge *own = findEdge(x.padding, edge);
                             const bool chosen = own && own->role == Edge::Role::Given &&
                                                 own->contents.values.empty();
                             return !chosen && !contentsAt(x, edge).isFinite(x.dtype);
                           }),
                0);
}

/// The value that `cut` was given, if `value` is its result at one of `edges`, perhaps transposed.
Value uncut(Emitter &e, Value value, const Padding &edges) {
  if (auto permute = value.getDefiningOp<tile::PermuteOp>()) {
    const Shape order(permute.getOrder());
    const Value source = uncut(e, permute.getSource(), moved(edges, order));
    return source == permute.getSource()
               ? value
               : e.create<tile::PermuteOp>(value.getType(), source, order);
  }
  const auto made = e.cuts.find(value);
  const bool covered = made != e.cuts.end() && llvm::any_of(edges, [&](const Edge &edge) {
                         return edge.presence->key == made->second &&
                                edge.along(std::ssize(tile::shapeOf(value)) - 1);
                       });
  return covered ? value.getDefiningOp()->getOperand(1) : value;
}

} // namespace

Tile cut(Emitter &e, const Tile &x, const Span &span) {
  if (!span.stop)
    return x;
  const Edge edge = edgeOf(e, span, x.rank() - 1);
  Tile result = x;
  addEdge(e, result.padding, edge);
  if (!edge.isAbsent())
    return result;
  result = replaced(e, result, {edge}, {e.constant(0, x.dtype), x.dtype});
  if (result.value.getDefiningOp<mlir::arith::SelectOp>())
    e.cuts[result.value] = edge.presence->key;
  return result;
}

Tile withIdentity(Emitter &e, Opcode op, const Tile &x, int64_t axis) {
  Padding edges = absentAlong(x.padding, axis);
  if (op == Opcode::Max && isMagnitude(x.value))
    std::erase_if(edges,
                  [&](const Edge &edge) { return edge.contents.isAll(0, x.dtype, Doubt::Factor); });
  return filled(e, x, edges, identityOf(op, x.dtype), Doubt::Corner);
}

Padding afterLines(Emitter &e, Opcode op, const Tile &x, int64_t axis) {
  Padding padding = acrossLines(e, x, axis);
  for (Edge &edge : padding)
    if (op == Opcode::Add && !edge.contents.isAll(0, x.dtype, Doubt::Factor))
      edge.contents = {};
  return padding;
}

bool hasPresentFirst(const Tile &x, int64_t axis) {
  return llvm::all_of(absentAlong(x.padding, axis), [](const Edge &edge) {
    return edge.presence->kind == Presence::Kind::Prefix;
  });
}

void zeroAbsentTerms(Emitter &e, Tile &a, int64_t axisOfA, Tile &b, int64_t axisOfB) {
  const Padding ofA = absentAlong(a.padding, axisOfA), ofB = absentAlong(b.padding, axisOfB);
  const Padding inB = mirrored(ofA, a.rank(), axisOfA, b, axisOfB);
  const Padding inA = mirrored(ofB, b.rank(), axisOfB, a, axisOfA);
  const auto notZero = [](const Padding &edges, const Tile &x, const Padding &zeroedInOther) {
    return edgesWhere(edges, [&](const Edge &edge) {
      return !contentsAt(x, edge).isAll(0, x.dtype, Doubt::Factor) &&
             !findEdge(zeroedInOther, edge);
    });
  };
  // Where both are absent, a zero in one of them is enough.
  const Padding zeroInB = edgesWhere(inA, [&](const Edge &edge) {
    return !edge.guard && edge.contents.isAll(0, b.dtype, Doubt::Factor);
  });
  a = filled(e, a, notZero(ofA, a, zeroInB), 0);
  const Padding zeroInA =
      edgesWhere(mirrored(absentAlong(a.padding, axisOfA), a.rank(), axisOfA, b, axisOfB),
                 [&](const Edge &edge) {
                   return !edge.guard && edge.contents.isAll(0, a.dtype, Doubt::Factor);
                 });
  b = filled(e, b, notZero(ofB, b, zeroInA), 0);
  a = finiteAt(e, a, inA);
  b = finiteAt(e, b, inB);
  if (const Value plain = uncut(e, b.value, zeroInA); plain != b.value)
    b.value = plain;
  else
    a.value = uncut(e, a.value, zeroInB);
}

Padding afterProduct(Emitter &e, const Tile &factor, int64_t axis, DType result) {
  Padding padding = acrossLines(e, factor, axis);
  for (Edge &edge : padding) {
    const bool zero = edge.contents.isAll(0, factor.dtype, Doubt::Factor);
    edge.contents =
        zero ? Contents{{0}, isFloat(result) ? Doubt::Factor : edge.contents.doubt} : Contents();
  }
  return padding;
}

} // namespace kiln::frontend
