// Spells out, as writes to and reads from shared memory, every op that passes elements from one
// warp to another. What remains of the `tile` dialect needs shuffles at most.
//
//   %s = tile.reduce add %x axis 0     ->     %p = sched.fold add %x axis 0
//                                             %b = sched.alloc;  sched.write %p, %b
//                                             %s = tile.reduce add (sched.read %b) axis 0
//
// A large conversion goes in chunks through one small buffer. Barriers come later.
#include "dialect/sched/layout_rules.h"
#include "dialect/tile/scalar.h"
#include "passes/support/hardware.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

#include <llvm/ADT/TypeSwitch.h>

using namespace mlir;
using namespace kiln::layout;
using kiln::sched::BufferType;

namespace kiln::passes {
namespace {

/// The axis along which a layout's neighbouring lanes run, and so the one to keep contiguous.
int64_t laneAxis(const Layout &layout, size_t rank) {
  for (const Digit &digit : layout.digits(Owner::Lane))
    if (digit.axis != noAxis)
      return digit.axis;
  return std::max<int64_t>(0, static_cast<int64_t>(rank) - 1);
}

BufferType bufferFor(Value value, Shape shape) {
  return BufferType::holding(shape.empty() ? Shape({1}) : shape, getElementTypeOrSelf(value),
                             laneAxis(layoutOf(value), shape.size()));
}

/// `stmatrix` can transpose 16-bit accumulators, so the reader's axis is the one that matters.
bool writesEitherWay(Value source) {
  const Shape shape = tile::shapeOf(source);
  return shape.size() == 2 && bytesOf(tile::dtypeOf(source.getType())) == 2 &&
         (sched::isAccumulator(layoutOf(source), shape) ||
          sched::isAccumulator(layoutOf(source).select({1, 0}), {shape[1], shape[0]}));
}

BufferType rowMajor(Shape shape, Type element) {
  const Point sizes = shape.empty() ? Point{1} : Point(shape);
  return BufferType::holding(sizes, element, std::ssize(sizes) - 1, /*maxSwizzle=*/1);
}

/// Halves a shape until it fits, along axes where whole registers fall in one half if it can.
Point chunkOf(Value source, const Layout &to) {
  Point chunk(tile::shapeOf(source));
  const Layout from = layoutOf(source);
  auto slack = [&](int64_t axis) {
    const int64_t reach = std::max(from.threadReach(axis), to.threadReach(axis));
    return std::pair(chunk[axis] > 1 ? chunk[axis] / (reach + 1) : -1, chunk[axis]);
  };
  while (ShapedType::getNumElements(chunk) * bytesOf(tile::dtypeOf(source.getType())) >
         exchangeBytes) {
    const int64_t axis = std::ranges::max(llvm::to_vector(llvm::seq(std::ssize(chunk))), {}, slack);
    chunk[axis] = static_cast<int64_t>(llvm::PowerOf2Ceil(chunk[axis]) / 2);
  }
  return chunk;
}

Value convert(Writer &writer, Value source, Type type) {
  const Shape shape = tile::shapeOf(source);
  if (shape.empty())
    return writer.read(writer.stage(source, bufferFor(source, shape)), type);
  const Layout to = cast<RegistersAttr>(cast<RankedTensorType>(type).getEncoding()).getLayout();
  const Point chunk = chunkOf(source, to);
  const Value buffer = writer.make<sched::AllocOp>(
      writesEitherWay(source)
          ? BufferType::holding(chunk, getElementTypeOrSelf(source), laneAxis(to, 2))
          : bufferFor(source, chunk));
  Point offsets(shape.size(), 0);
  Value result;
  for (size_t axis = 0; axis < shape.size();) {
    writer.make<sched::WriteOp>(source, buffer, offsets);
    result = writer.make<sched::ReadOp>(type, buffer, offsets, Point(shape.size(), 1), result);
    for (axis = 0; axis < shape.size() && -(offsets[axis] -= chunk[axis]) >= shape[axis]; ++axis)
      offsets[axis] = 0;
  }
  return result;
}

/// Each warp's part of a reduction, held by every thread. Null if the axis is within one warp.
Value gatherFolds(Writer &writer, tile::Combiner combiner, Value source, int64_t axis) {
  const Layout layout = layoutOf(source);
  Point shape(tile::shapeOf(source));
  shape[axis] = layout.count(Owner::Warp, axis);
  if (shape[axis] == 1)
    return {};
  const Type type = tile::tileType(shape, getElementTypeOrSelf(source));
  const Value folded = writer.make<sched::FoldOp>(
      withLayout(type, sched::foldedLayout(layout, axis)), combiner, source, axis);
  return convert(writer, folded, withLayout(type, sched::gatheredLayout(layout, axis)));
}

void lower(Writer &writer, sched::ConvertOp op) {
  replace(op, convert(writer, op.getSource(), op.getType()));
}

void lower(Writer &writer, tile::ReduceOp op) {
  if (Value folds =
          gatherFolds(writer, op.getCombiner(), op.getSource(), op.getAxisAttr().getInt()))
    op.getSourceMutable().assign(folds);
}

void lower(Writer &writer, tile::ScanOp op) {
  if (Value totals =
          gatherFolds(writer, tile::Combiner::Add, op.getSource(), op.getAxisAttr().getInt()))
    replace(
        op,
        writer.make<sched::ScanOp>(op.getType(), op.getSource(), totals, op.getAxis()).getResult());
}

void lower(Writer &writer, tile::ReshapeOp op) {
  const Type element = getElementTypeOrSelf(op.getType());
  const Value buffer =
      writer.stage(op.getSource(), rowMajor(tile::shapeOf(op.getSource()), element));
  const Value view = writer.make<sched::ViewOp>(rowMajor(tile::shapeOf(op), element), buffer);
  replace(op, writer.read(view, op.getType()));
}

void lower(Writer &writer, tile::SliceOp op) {
  // The buffer holds just the box around the slice.
  Point box, sourceOffsets, resultOffsets;
  for (auto [count, start, step] : llvm::zip(tile::shapeOf(op), op.getStarts(), op.getSteps())) {
    const int64_t first = std::min(start, start + (count - 1) * step);
    box.push_back((count - 1) * std::abs(step) + 1);
    sourceOffsets.push_back(-first);
    resultOffsets.push_back(start - first);
  }
  const Value buffer = writer.make<sched::AllocOp>(bufferFor(op.getSource(), box));
  writer.make<sched::WriteOp>(op.getSource(), buffer, sourceOffsets);
  replace(op,
          writer.make<sched::ReadOp>(op.getType(), buffer, resultOffsets, op.getSteps(), Value())
              .getResult());
}

void lower(Writer &writer, tile::ConcatOp op) {
  const Value buffer = writer.make<sched::AllocOp>(bufferFor(op, tile::shapeOf(op)));
  Point offsets(op.getType().getRank(), 0);
  for (const Value source : op.getSources()) {
    writer.make<sched::WriteOp>(source, buffer, offsets);
    offsets[op.getAxis()] += tile::shapeOf(source)[op.getAxis()];
  }
  replace(op, writer.read(buffer, op.getType()));
}

void lower(Writer &writer, tile::TakeOp op) {
  const Value buffer = writer.stage(
      op.getSource(), rowMajor(tile::shapeOf(op.getSource()), getElementTypeOrSelf(op.getType())));
  replace(
      op,
      writer.make<sched::GatherOp>(op.getType(), buffer, op.getIndex(), op.getAxis()).getResult());
}

void lower(Writer &writer, tile::HistogramOp op) {
  const Value buffer = writer.stage(writer.constant(op.getType(), 0),
                                    rowMajor(tile::shapeOf(op), writer.getI32Type()));
  writer.make<sched::CountOp>(buffer, op.getSource(), op.getAxis());
  replace(op, writer.read(buffer, op.getType()));
}

/// Only the first replica does an atomic update, so it tells the others what it saw.
void lower(Writer &writer, tile::AtomicOp op) {
  if (op->use_empty() || !layoutOf(op).hasReplicas())
    return;
  const auto uses = llvm::to_vector(llvm::make_pointer_range(op->getUses()));
  writer.setInsertionPointAfter(op);
  const Value shared = convert(writer, op, op.getType());
  for (OpOperand *use : uses)
    use->set(shared);
}

} // namespace

#define GEN_PASS_DEF_LOWEREXCHANGES
#include "passes/passes.h.inc"

struct LowerExchanges : impl::LowerExchangesBase<LowerExchanges> {
  LogicalResult run(KernelOp kernel) override {
    for (Operation *op : collect<Operation *>(kernel))
      if (isa<tile::AtomicOp>(op) || sched::needsExchange(op))
        llvm::TypeSwitch<Operation *>(op)
            .Case<sched::ConvertOp, tile::ReduceOp, tile::ScanOp, tile::ReshapeOp, tile::SliceOp,
                  tile::ConcatOp, tile::TakeOp, tile::HistogramOp, tile::AtomicOp>([](auto typed) {
              Writer writer(typed);
              lower(writer, typed);
            });
    return success();
  }
};

} // namespace kiln::passes
