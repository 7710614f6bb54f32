#include "passes/support/rewriting.h"

#include "dialect/tile/scalar.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/IR/Iterators.h>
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

Value Writer::combine(tile::Combiner combiner, Value a, Value b) {
  using enum tile::Combiner;
  const bool isReal = isa<FloatType>(getElementTypeOrSelf(a));
  const StringRef name = combiner == Add    ? (isReal ? "arith.addf" : "arith.addi")
                         : combiner == Max  ? (isReal ? "arith.maximumf" : "arith.maxsi")
                         : combiner == Min  ? (isReal ? "arith.minimumf" : "arith.minsi")
                         : combiner == UMax ? "arith.maxui"
                                            : "arith.minui";
  return OpBuilder::create(getLoc(), getStringAttr(name), {a, b}, a.getType())->getResult(0);
}

Value Writer::identity(tile::Combiner combiner, Type type) {
  using enum tile::Combiner;
  const DType element = tile::dtypeOf(type, combiner == UMax || combiner == UMin);
  const bool greatest = combiner == Min || combiner == UMin;
  if (combiner == Add || element == DType::Bool)
    return constant(type, greatest);
  return constant(type, fromDouble(greatest ? INFINITY : -INFINITY, element));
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

bool moveSpans(tile::Access access, int64_t axis, Value offset, std::optional<int64_t> length) {
  Writer writer(access);
  SmallVector<tile::Subscript> subscripts = access.getSubscripts();
  bool found = false;
  for (tile::Subscript &span : subscripts) {
    if (!span.isSpan() || span.axis != axis)
      continue;
    found = true;
    if (length)
      span.stop = writer.make<arith::MinSIOp>(
          span.stop, writer.make<arith::AddIOp>(
                         writer.make<arith::MinSIOp>(span.index, writer.index(INT64_MAX - *length)),
                         writer.index(*length)));
    if (offset)
      span.index = writer.make<arith::AddIOp>(span.index, offset);
  }
  setSubscripts(access, subscripts, access.getMask());
  return found;
}

Value insertAxis(tile::GridOp grid, unsigned position, Value count) {
  grid->insertOperands(position, count);
  return grid.getBody()->insertArgument(position, count.getType(), grid.getLoc());
}

void runOnlyIf(Value condition, Operation *first, Operation *last) {
  Block *taken = Writer(first).make<scf::IfOp>(condition, /*withElseRegion=*/false).thenBlock();
  taken->getOperations().splice(taken->begin(), first->getBlock()->getOperations(),
                                first->getIterator(), std::next(last->getIterator()));
}

void cleanUp(Operation *scope, RewritePatternSet patterns) {
  MLIRContext *context = scope->getContext();
  scf::ForOp::getCanonicalizationPatterns(patterns, context);
  scf::IfOp::getCanonicalizationPatterns(patterns, context);
  scf::WhileOp::getCanonicalizationPatterns(patterns, context);
  // The driver looks through a whole grid again after each change in it, so unused ops go first.
  scope->walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (!op->getNumRegions() && isOpTriviallyDead(op))
      op->erase();
  });
  // For the same reason the patterns first run inside each very long grid, where the driver does
  // not see the grid itself.
  const FrozenRewritePatternSet frozen(std::move(patterns));
  constexpr size_t veryLong = 2000;
  for (tile::GridOp grid : collect<tile::GridOp>(scope))
    if (llvm::hasNItemsOrMore(*grid.getBody(), veryLong))
      std::ignore =
          applyOpPatternsGreedily(ArrayRef(collect<Operation *>(grid)).drop_front(), frozen,
                                  GreedyRewriteConfig().setScope(grid.getBody()->getParent()));
  // Failure only means that a further round might have found more. With one block to a region,
  // simplifying regions would only drop unused ops, as the driver does anyway.
  std::ignore = applyPatternsGreedily(
      scope, frozen,
      GreedyRewriteConfig().setUseTopDownTraversal().setRegionSimplificationLevel(
          GreedySimplifyRegionLevel::Disabled));
}

void cleanUp(Operation *scope) { cleanUp(scope, RewritePatternSet(scope->getContext())); }

} // namespace kiln::passes
