// The rules of each `tile` op that TableGen's constraints do not express.
#include "dialect/tile/scalar.h"
#include "dialect/tile/tile.h"

using namespace mlir;

namespace kiln::tile {
namespace {

using Shape = SmallVector<int64_t>;

LogicalResult verifyShape(Operation *op, StringRef what, Value value, ArrayRef<int64_t> expected) {
  if (shapeOf(value) == expected)
    return success();
  return op->emitOpError() << "needs " << what << " of shape [" << expected << "], but got ["
                           << shapeOf(value) << "]";
}

LogicalResult verifyAxis(Operation *op, Value tile, uint64_t axis) {
  if (axis < shapeOf(tile).size())
    return success();
  return op->emitOpError() << "has axis " << static_cast<int64_t>(axis) << ", but the tile has "
                           << shapeOf(tile).size() << " axes";
}

/// Checks that `other` differs from `source` along `axis` alone.
LogicalResult verifyAlong(Operation *op, StringRef what, Value source, Value other, uint64_t axis) {
  if (failed(verifyAxis(op, source, axis)) || failed(verifyAxis(op, other, axis)))
    return failure();
  Shape expected(shapeOf(source));
  expected[axis] = shapeOf(other)[axis];
  return verifyShape(op, what, other, expected);
}

LogicalResult verifyExtents(Operation *op, MemoryType type, FactsAttr facts) {
  if (op->getNumOperands() != type.getRank())
    return op->emitOpError() << "has " << op->getNumOperands() << " extents for rank "
                             << type.getRank();
  if (facts && (facts.getUnitAxis() < -1 || facts.getUnitAxis() >= type.getRank()))
    return op->emitOpError() << "has unit axis " << facts.getUnitAxis() << " for rank "
                             << type.getRank();
  return success();
}

LogicalResult verifyOnHost(Operation *op) {
  if (op->getParentOfType<GridOp>() || !op->getParentOfType<KernelOp>())
    return op->emitOpError("belongs in a kernel's host code");
  return success();
}

LogicalResult verifySubscripts(Access op) {
  const ArrayRef<int64_t> shape = shapeOf(op.getTile());
  SmallVector<bool> covered(shape.size());
  for (const Subscript &subscript : op.getSubscripts()) {
    if (subscript.isPoint()) {
      if (failed(verifyShape(op, "a point", subscript.index, {})))
        return failure();
      continue;
    }
    const size_t rank = std::max<size_t>(1, shapeOf(subscript.index).size());
    if (failed(verifyAxis(op, op.getTile(), subscript.axis + rank - 1)))
      return failure();
    if (subscript.isGather() &&
        failed(verifyShape(op, "indices", subscript.index, shape.slice(subscript.axis, rank))))
      return failure();
    std::fill_n(covered.begin() + subscript.axis, rank, true);
  }
  if (auto *missing = llvm::find(covered, false); missing != covered.end())
    return op.emitOpError() << "has no subscript along tile axis " << missing - covered.begin();
  return success();
}

LogicalResult verifyAccess(Access op, bool writes) {
  const MemoryType memory = op.getMemory().getType();
  Operation *definition = op.getMemory().getDefiningOp();
  if (!definition || definition->getNumRegions() || isa<arith::SelectOp>(definition))
    return op.emitOpError("needs a tensor that has not passed through control flow");
  const size_t count = op.getIndices().size();
  if (count != static_cast<size_t>(memory.getRank()) || op.getAxes().size() != count)
    return op.emitOpError() << "has " << count << " subscripts for rank " << memory.getRank();
  size_t spans = 0;
  for (auto [index, axis] : llvm::zip(op.getIndices(), op.getAxes()))
    spans += axis >= 0 && shapeOf(index).empty();
  if (spans != op.getStops().size())
    return op.emitOpError() << "has " << op.getStops().size() << " stops for " << spans << " spans";
  if (typeOf(dtypeOf(memory), op.getContext()) != getElementTypeOrSelf(op.getTile()))
    return op.emitOpError() << "moves " << getElementTypeOrSelf(op.getTile())
                            << " elements, but the tensor holds " << memory.getElement();
  if (op.getMask() && failed(verifyShape(op, "a mask", op.getMask(), shapeOf(op.getTile()))))
    return failure();
  auto tensor = op.getMemory().getDefiningOp<TensorOp>();
  if (writes && tensor && tensor.getMode() == Mode::In)
    return op.emitOpError() << "writes the input " << tensor.getName();
  return verifySubscripts(op);
}

} // namespace

LogicalResult TensorOp::verify() { return verifyExtents(*this, getType(), getFactsAttr()); }

LogicalResult ScratchOp::verify() {
  return failure(failed(verifyOnHost(*this)) ||
                 failed(verifyExtents(*this, getType(), getFactsAttr())));
}

LogicalResult CheckOp::verify() { return verifyOnHost(*this); }

LogicalResult GridOp::verify() {
  if (getCounts().empty() || !llvm::equal(getBody()->getArgumentTypes(), getCounts().getTypes()))
    return emitOpError() << "has " << getCounts().size() << " axes and "
                         << getBody()->getNumArguments()
                         << " indices, but needs one i64 index for each of one or more axes";
  return verifyOnHost(*this);
}

LogicalResult PrintOp::verify() {
  if (getText().size() != getValues().size() + 1 || getIsUnsigned().size() != getValues().size())
    return emitOpError() << "has " << getText().size() << " pieces of text and "
                         << getIsUnsigned().size() << " flags for " << getValues().size()
                         << " values";
  return success();
}

LogicalResult LoadOp::verify() {
  if (getFill() && getFill().getType() != getElementTypeOrSelf(getType()))
    return emitOpError() << "has a fill of type " << getFill().getType() << " for " << getType();
  return verifyAccess(*this, /*writes=*/false);
}

LogicalResult StoreOp::verify() { return verifyAccess(*this, /*writes=*/true); }

LogicalResult AtomicOp::verify() {
  const Type expected = getExpected() ? getExpected().getType() : Type();
  if (expected != (getKind() == AtomicKind::Cas ? getType() : Type()))
    return emitOpError() << "needs an expected value of type " << getType()
                         << " for cas, and none otherwise";
  const DType type = dtypeOf(getType());
  const bool bitwise = getKind() >= AtomicKind::And && getKind() <= AtomicKind::Xor;
  if (type == DType::Bool || isFp8(type) || (bitwise && isFloat(type)))
    return emitOpError() << "cannot update " << getElementTypeOrSelf(getType()) << " elements";
  return verifyAccess(*this, /*writes=*/true);
}

LogicalResult NextPow2Op::verify() {
  if (!isInteger(dtypeOf(getType())))
    return emitOpError() << "needs integers, but got " << getType();
  return success();
}

LogicalResult Exp2Op::verify() {
  if (!isFloat(dtypeOf(getType())))
    return emitOpError() << "needs floats, but got " << getType();
  return success();
}

LogicalResult CastOp::verify() {
  const DType from = dtypeOf(getSource().getType()), to = dtypeOf(getType());
  if ((!isFloat(from) && !isFloat(to)) || from == DType::Bool || to == DType::Bool)
    return emitOpError() << "needs a float on one side and no i1, but got " << getSource().getType()
                         << " and " << getType();
  return success();
}

LogicalResult DecodeOp::verify() {
  if (getFormat() == Nibble::E2M1 && !isFloat(dtypeOf(getType())))
    return emitOpError() << "needs a float to hold e2m1, but got " << getType();
  return success();
}

LogicalResult BroadcastOp::verify() {
  const ArrayRef<int64_t> from = shapeOf(getSource()), to = shapeOf(getType());
  if (getAxes().size() != from.size() || !llvm::is_sorted(getAxes(), std::less_equal<>()))
    return emitOpError() << "needs " << from.size() << " increasing axes, but got [" << getAxes()
                         << "]";
  for (auto [extent, axis] : llvm::zip(from, getAxes())) {
    if (failed(verifyAxis(*this, getResult(), axis)))
      return failure();
    if (extent != 1 && extent != to[axis])
      return emitOpError() << "cannot stretch " << extent << " to " << to[axis];
  }
  return success();
}

LogicalResult PermuteOp::verify() {
  const ArrayRef<int64_t> from = shapeOf(getSource());
  Shape sorted(getOrder()), expected;
  llvm::sort(sorted);
  if (!llvm::equal(sorted, llvm::seq<int64_t>(std::ssize(from))))
    return emitOpError() << "needs an order of " << from.size() << " axes, but got [" << getOrder()
                         << "]";
  for (const int64_t axis : getOrder())
    expected.push_back(from[axis]);
  return verifyShape(*this, "a result", getResult(), expected);
}

LogicalResult ReshapeOp::verify() {
  const int64_t from = getSource().getType().getNumElements();
  const int64_t to = ShapedType::getNumElements(shapeOf(getType()));
  if (from != to)
    return emitOpError() << "turns " << from << " elements into " << to;
  return success();
}

LogicalResult SliceOp::verify() {
  const ArrayRef<int64_t> from = shapeOf(getSource()), to = shapeOf(getType());
  if (!llvm::all_equal({from.size(), to.size(), getStarts().size(), getSteps().size()}))
    return emitOpError() << "needs a start, a step and a result extent for each of " << from.size()
                         << " axes";
  for (auto [extent, count, start, step] : llvm::zip(from, to, getStarts(), getSteps()))
    for (const int64_t index : {start, start + (count - 1) * step})
      if (index < 0 || index >= extent)
        return emitOpError() << "reaches index " << index << " of an axis of " << extent;
  return success();
}

LogicalResult ConcatOp::verify() {
  int64_t total = 0;
  for (const Value source : getSources()) {
    if (failed(verifyAlong(*this, "a source", getResult(), source, getAxis())))
      return failure();
    total += shapeOf(source)[getAxis()];
  }
  if (total == 0 || total != shapeOf(getType())[getAxis()])
    return emitOpError() << "joins " << total << " elements along the axis into " << getType();
  return success();
}

LogicalResult ReduceOp::verify() {
  if (failed(verifyAxis(*this, getSource(), getAxis())))
    return failure();
  Shape expected(shapeOf(getSource()));
  expected.erase(expected.begin() + getAxis());
  return verifyShape(*this, "a result", getResult(), expected);
}

LogicalResult ScanOp::verify() { return verifyAxis(*this, getSource(), getAxis()); }

LogicalResult SweepOp::verifyRegions() {
  if (getSources().size() <= getMasked())
    return emitOpError("needs a tile to combine");
  const Value first = getSources().front();
  if (failed(verifyAxis(*this, first, getAxis())))
    return failure();
  const auto elementsOf = [](ValueRange values) {
    return llvm::map_to_vector(values, [](Value value) { return getElementTypeOrSelf(value); });
  };
  const SmallVector<Type> all = elementsOf(getSources());
  const ArrayRef<Type> item = ArrayRef(all).take_front(getWidth());
  if (elementsOf(getResults()) != all || (getMasked() && !all.back().isInteger(1)) ||
      (!getInitial().empty() && !llvm::equal(elementsOf(getInitial()), item)) ||
      (!getTotals().empty() && elementsOf(getTotals()) != all))
    return emitOpError() << "needs the elements " << all
                         << " in its results and other operands, with i1 for a mask";
  if ((getPerWarp() || !getTotals().empty()) &&
      (!cast<RankedTensorType>(first.getType()).getEncoding() || getPerWarp() == getRunning() ||
       (getPerWarp() && !(getInitial().empty() && getTotals().empty()))))
    return emitOpError(
        "has per_warp or totals, which are for the two steps of a tile with a layout");

  Shape across(shapeOf(first));
  across.erase(across.begin() + getAxis());
  const auto allHave = [&](ValueRange values, StringRef what, ArrayRef<int64_t> shape) {
    return llvm::all_of(
        values, [&](Value value) { return succeeded(verifyShape(*this, what, value, shape)); });
  };
  const ValueRange ofWarps = getPerWarp() ? ValueRange(getResults()) : ValueRange(getTotals());
  if (!allHave(getSources(), "sources", shapeOf(first)) ||
      !allHave(getInitial(), "initial values", across) ||
      (!getPerWarp() &&
       !allHave(getResults(), "results", getRunning() ? shapeOf(first) : ArrayRef(across))) ||
      (!ofWarps.empty() && (failed(verifyAlong(*this, "totals", first, ofWarps[0], getAxis())) ||
                            !allHave(ofWarps, "totals", shapeOf(ofWarps[0])))))
    return failure();

  Block &body = getCombiner().front();
  SmallVector<Type> parameters(item);
  llvm::append_range(parameters, item);
  llvm::append_range(parameters, getCaptures().getTypes());
  if (!llvm::equal(body.getArgumentTypes(), parameters) || !isa<YieldOp>(body.back()) ||
      !llvm::equal(body.back().getOperandTypes(), item))
    return emitOpError() << "needs a combiner from " << parameters << " to " << item;
  for (Operation &op : body.without_terminator())
    if (!(isa<arith::ConstantOp>(op) || arithmeticOf(&op)) || !shapeOf(op.getResult(0)).empty())
      return op.emitOpError("is in a combiner, which holds only arithmetic on scalars");
  return success();
}

LogicalResult TakeOp::verify() {
  return verifyAlong(*this, "an index", getSource(), getIndex(), getAxis());
}

LogicalResult SortOp::verify() {
  if (failed(verifyAlong(*this, "results", getSource(), getValues(), getAxis())))
    return failure();
  const int64_t from = shapeOf(getSource())[getAxis()], to = shapeOf(getValues())[getAxis()];
  if (to > from)
    return emitOpError() << "keeps " << to << " of " << from << " elements";
  return success();
}

LogicalResult HistogramOp::verify() {
  return verifyAlong(*this, "a result", getSource(), getResult(), getAxis());
}

LogicalResult DotOp::verify() {
  const ArrayRef<int64_t> a = shapeOf(getLhs()), b = shapeOf(getRhs());
  if (a.size() != 2 || b.size() != 2 || a[1] * (getMetadata() ? 2 : 1) != b[0])
    return emitOpError() << "needs matrices with matching inner sizes, but got [" << a << "] and ["
                         << b << "]";
  if (getMetadata() && b[0] % 8 != 0)
    return emitOpError() << "needs a multiple of 8 terms to be sparse, but got " << b[0];
  if (getMetadata() && failed(verifyShape(*this, "metadata", getMetadata(), {a[0], b[0] / 8})))
    return failure();
  const DType lhs = dtypeOf(getLhs().getType()), rhs = dtypeOf(getRhs().getType());
  DType result = isFloat(lhs) ? DType::F32 : DType::I32;
  if (lhs == DType::F64)
    result = lhs;
  if ((lhs != rhs && !(isFp8(lhs) && isFp8(rhs))) || lhs == DType::Bool || lhs == DType::E8M0 ||
      rhs == DType::E8M0 || dtypeOf(getType()) != result)
    return emitOpError() << "cannot multiply " << nameOf(lhs) << " by " << nameOf(rhs) << " into "
                         << nameOf(dtypeOf(getType()));
  if (getAccumulator() && getAccumulator().getType() != getType())
    return emitOpError() << "adds " << getAccumulator().getType() << " to " << getType();
  return verifyShape(*this, "a result", getResult(), {a[0], b[1]});
}

} // namespace kiln::tile
