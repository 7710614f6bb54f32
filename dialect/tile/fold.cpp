// Folders of the `tile` ops. Constants fold by the runtime's definition of numbers.
#include "dialect/tile/scalar.h"
#include "dialect/tile/tile.h"

#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace kiln::tile {
namespace {

OpFoldResult foldConstants(Operation *op, Attribute lhs, Attribute rhs) {
  const std::optional<Arithmetic> scalar = arithmeticOf(op);
  if (!scalar || !isa_and_present<IntegerAttr, FloatAttr>(lhs) ||
      !isa_and_present<IntegerAttr, FloatAttr>(rhs))
    return {};
  return constantOf(evaluate(*scalar, bitsOf(lhs), bitsOf(rhs)), op->getResult(0).getType());
}

OpFoldResult foldConstants(Operation *op, Attribute source) {
  return foldConstants(op, source, source);
}

} // namespace

OpFoldResult FloorDivOp::fold(FoldAdaptor adaptor) {
  if (matchPattern(getRhs(), m_One()))
    return getLhs();
  return foldConstants(*this, adaptor.getLhs(), adaptor.getRhs());
}

OpFoldResult CeilDivOp::fold(FoldAdaptor adaptor) {
  if (matchPattern(getRhs(), m_One()))
    return getLhs();
  return foldConstants(*this, adaptor.getLhs(), adaptor.getRhs());
}

OpFoldResult ModOp::fold(FoldAdaptor adaptor) {
  return foldConstants(*this, adaptor.getLhs(), adaptor.getRhs());
}

OpFoldResult ShlOp::fold(FoldAdaptor adaptor) {
  return foldConstants(*this, adaptor.getLhs(), adaptor.getRhs());
}

OpFoldResult ShrOp::fold(FoldAdaptor adaptor) {
  return foldConstants(*this, adaptor.getLhs(), adaptor.getRhs());
}

OpFoldResult NextPow2Op::fold(FoldAdaptor adaptor) {
  return foldConstants(*this, adaptor.getSource());
}

OpFoldResult Exp2Op::fold(FoldAdaptor adaptor) { return foldConstants(*this, adaptor.getSource()); }

OpFoldResult CastOp::fold(FoldAdaptor adaptor) {
  if (getSource().getType() == getType())
    return getSource();
  return foldConstants(*this, adaptor.getSource());
}

OpFoldResult BroadcastOp::fold(FoldAdaptor) {
  if (getSource().getType() == getType())
    return getSource();
  auto inner = getSource().getDefiningOp<BroadcastOp>();
  if (!inner)
    return {};
  SmallVector<int64_t> axes;
  for (const int64_t axis : inner.getAxes())
    axes.push_back(getAxes()[axis]);
  setAxes(axes);
  getSourceMutable().assign(inner.getSource());
  return getResult();
}

OpFoldResult PermuteOp::fold(FoldAdaptor) {
  if (llvm::is_sorted(getOrder()) && getSource().getType() == getType())
    return getSource();
  auto inner = getSource().getDefiningOp<PermuteOp>();
  if (!inner)
    return {};
  SmallVector<int64_t> order;
  for (const int64_t axis : getOrder())
    order.push_back(inner.getOrder()[axis]);
  setOrder(order);
  getSourceMutable().assign(inner.getSource());
  return getResult();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) {
  if (getSource().getType() == getType())
    return getSource();
  auto inner = getSource().getDefiningOp<ReshapeOp>();
  if (!inner)
    return {};
  getSourceMutable().assign(inner.getSource());
  return getResult();
}

} // namespace kiln::tile
