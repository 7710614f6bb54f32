#include "passes/support/rewriting.h"

#include "dialect/tile/scalar.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Transforms/GreedyPatternRewriteDriver.h>

using namespace mlir;

namespace kiln::passes {

Value Writer::constant(Type type, uint64_t bits) {
  Value scalar = make<arith::ConstantOp>(tile::constantOf(bits, getElementTypeOrSelf(type)));
  if (isa<RankedTensorType>(type))
    return make<tile::BroadcastOp>(type, scalar, ArrayRef<int64_t>());
  return scalar;
}

Value Writer::real(Type type, double value) {
  return constant(type, tile::bitsOf(getFloatAttr(getElementTypeOrSelf(type), value)));
}

Value Writer::broadcast(Value source, ArrayRef<int64_t> shape, ArrayRef<int64_t> axes) {
  if (tile::shapeOf(source) == shape)
    return source;
  return make<tile::BroadcastOp>(tile::tileType(shape, getElementTypeOrSelf(source)), source, axes);
}

Value Writer::indices(ArrayRef<int64_t> shape, int64_t axis) {
  return broadcast(make<tile::IotaOp>(tile::tileType(shape[axis], getI64Type())), shape, axis);
}

Value Writer::clamp(Value value, int64_t low, int64_t high) {
  value = make<arith::MaxSIOp>(value, index(low));
  return make<arith::MinSIOp>(value, index(high));
}

Value Writer::resize(Value value, Type type) {
  if (value.getType() == type)
    return value;
  if (value.getType().getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth())
    return make<arith::ExtSIOp>(type, value);
  return make<arith::TruncIOp>(type, value);
}

Value Writer::bits(Value value, unsigned width) {
  const Type element = getElementTypeOrSelf(value);
  const unsigned own = element.getIntOrFloatBitWidth();
  if (isa<FloatType>(element))
    value = make<arith::BitcastOp>(withElement(value.getType(), getIntegerType(own)), value);
  if (own < width)
    value = make<arith::ExtUIOp>(withElement(value.getType(), getIntegerType(width)), value);
  return value;
}

Value Writer::stage(Value value, sched::BufferType type) {
  Value buffer = make<sched::AllocOp>(type);
  make<sched::WriteOp>(value, buffer, SmallVector<int64_t>(type.getShape().size(), 0));
  return buffer;
}

Value Writer::read(Value buffer, Type type) {
  const size_t rank = sched::shapeOf(buffer).size();
  return make<sched::ReadOp>(type, buffer, SmallVector<int64_t>(rank, 0),
                             SmallVector<int64_t>(rank, 1), Value());
}

Type withElement(Type type, Type element) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.clone(element) : element;
}

void replace(Operation *op, ValueRange values) {
  op->replaceAllUsesWith(values);
  op->erase();
}

void setSubscripts(tile::Access access, ArrayRef<tile::Subscript> subscripts, Value mask) {
  SmallVector<Value> indices, stops;
  SmallVector<int64_t> axes;
  for (const tile::Subscript &subscript : subscripts) {
    indices.push_back(subscript.index);
    axes.push_back(subscript.axis);
    if (subscript.stop)
      stops.push_back(subscript.stop);
  }
  TypeSwitch<Operation *>(access).Case<tile::LoadOp, tile::StoreOp, tile::AtomicOp>([&](auto op) {
    op.getIndicesMutable().assign(indices);
    op.getStopsMutable().assign(stops);
    op.getMaskMutable().assign(mask ? ValueRange(mask) : ValueRange());
    op.setAxes(axes);
  });
}

void cleanUp(Operation *scope, RewritePatternSet patterns) {
  MLIRContext *context = scope->getContext();
  scf::ForOp::getCanonicalizationPatterns(patterns, context);
  scf::IfOp::getCanonicalizationPatterns(patterns, context);
  scf::WhileOp::getCanonicalizationPatterns(patterns, context);
  // Failure only means that a further round might have found more.
  std::ignore = applyPatternsGreedily(
      scope, std::move(patterns),
      GreedyRewriteConfig().setUseTopDownTraversal().setRegionSimplificationLevel(
          GreedySimplifyRegionLevel::Normal));
}

void cleanUp(Operation *scope) { cleanUp(scope, RewritePatternSet(scope->getContext())); }

} // namespace kiln::passes
