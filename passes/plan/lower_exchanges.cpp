// Spells out, as writes to and reads from shared memory, every op that passes elements from one
// warp to another. What remains of the `tile` dialect needs shuffles at most.
//
//   %s = tile.reduce add %x axis 0     ->     %p = sched.fold add %x axis 0
//                                             %b = sched.alloc;  sched.write %p, %b
//                                             %s = tile.reduce add (sched.read %b) axis 0
//
// A large conversion goes in chunks through one small buffer. Any other exchange goes in pieces if
// shared memory has no room for all of it. Barriers come later.
#include "dialect/sched/layout_rules.h"
#include "dialect/tile/scalar.h"
#include "passes/support/hardware.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Dialect/Utils/IndexingUtils.h>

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

/// Builds the exchange of one op, in the shared memory that is free there.
class Exchanger : public Writer {
public:
  Exchanger(Operation *op, int64_t room) : Writer(op), room(room) {}

  const int64_t room;
};

/// Halves a shape of `value`'s elements until it fits, along the axis that `rank` likes best.
Point shrink(Shape shape, Value value, int64_t room,
             function_ref<int64_t(int64_t axis, int64_t extent)> rank) {
  Point chunk(shape);
  const auto order = [&](int64_t axis) {
    return std::tuple(chunk[axis] > 1, rank(axis, chunk[axis]), chunk[axis]);
  };
  while (ShapedType::getNumElements(chunk) * bytesOf(tile::dtypeOf(value.getType())) > room) {
    const int64_t axis = std::ranges::max(llvm::to_vector(llvm::seq(std::ssize(chunk))), {}, order);
    chunk[axis] = static_cast<int64_t>(llvm::PowerOf2Ceil(chunk[axis]) / 2);
  }
  return chunk;
}

/// Prefers the axes where whole registers fall in one half.
Point chunkOf(Shape shape, Value source, const Layout &to, int64_t room) {
  return shrink(shape, source, room, [&](int64_t axis, int64_t extent) {
    return extent / (std::max(layoutOf(source).threadReach(axis), to.threadReach(axis)) + 1);
  });
}

/// A box within a shape. `offsets` move its corner to the origin.
struct Piece {
  Point offsets, shape;
};

SmallVector<Piece> piecesOf(Shape shape, Shape chunk) {
  SmallVector<Piece> pieces;
  Point offsets(shape.size(), 0);
  for (size_t axis = 0; axis < shape.size();) {
    Piece &piece = pieces.emplace_back(Piece{offsets, Point(chunk)});
    for (auto [extent, whole, offset] : llvm::zip(piece.shape, shape, offsets))
      extent = std::min(extent, whole + offset);
    for (axis = 0; axis < shape.size() && -(offsets[axis] -= chunk[axis]) >= shape[axis]; ++axis)
      offsets[axis] = 0;
  }
  return pieces;
}

/// The pieces of a tile that is indexed along one axis. That is cut last, since every index has to
/// visit each piece along it.
SmallVector<Piece> piecesAcross(Value tile, int64_t indexed, int64_t room) {
  const Shape shape = tile::shapeOf(tile);
  return piecesOf(shape, shrink(shape, tile, room, [&](int64_t axis, int64_t extent) {
                    return axis == indexed ? -1 : extent / (layoutOf(tile).threadReach(axis) + 1);
                  }));
}

Point plus(Shape a, Shape b) {
  return llvm::map_to_vector<4>(llvm::seq(a.size()), [&](size_t i) { return a[i] + b[i]; });
}

Value convert(Exchanger &writer, Value source, Type type) {
  const Shape shape = tile::shapeOf(source);
  if (shape.empty())
    return writer.read(writer.stage(source, bufferFor(source, shape)), type);
  const Layout to = cast<RegistersAttr>(cast<RankedTensorType>(type).getEncoding()).getLayout();
  const Point chunk = chunkOf(shape, source, to, std::min(writer.room, exchangeBytes));
  const Value buffer = writer.make<sched::AllocOp>(
      writesEitherWay(source)
          ? BufferType::holding(chunk, getElementTypeOrSelf(source), laneAxis(to, 2))
          : bufferFor(source, chunk));
  Value result;
  for (const Piece &piece : piecesOf(shape, chunk)) {
    writer.make<sched::WriteOp>(source, buffer, piece.offsets);
    result =
        writer.make<sched::ReadOp>(type, buffer, piece.offsets, Point(shape.size(), 1), result);
  }
  return result;
}

/// Each warp's part of a reduction, held by every thread. Null if the axis is within one warp.
Value gatherFolds(Exchanger &writer, tile::Combiner combiner, Value source, int64_t axis) {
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

void lower(Exchanger &writer, sched::ConvertOp op) {
  replace(op, convert(writer, op.getSource(), op.getType()));
}

void lower(Exchanger &writer, tile::ReduceOp op) {
  if (Value folds =
          gatherFolds(writer, op.getCombiner(), op.getSource(), op.getAxisAttr().getInt()))
    op.getSourceMutable().assign(folds);
}

void lower(Exchanger &writer, tile::ScanOp op) {
  if (Value totals =
          gatherFolds(writer, tile::Combiner::Add, op.getSource(), op.getAxisAttr().getInt()))
    replace(
        op,
        writer.make<sched::ScanOp>(op.getType(), op.getSource(), totals, op.getAxis()).getResult());
}

void lower(Exchanger &writer, tile::SweepOp op) {
  const int64_t axis = op.getAxisAttr().getInt();
  const Layout layout = layoutOf(op.getSources().front());
  Point shape(tile::shapeOf(op.getSources().front()));
  // Warps that hold only padding have no total.
  shape[axis] =
      llvm::divideCeilSigned(shape[axis], layout.extent(axis) / layout.count(Owner::Warp, axis));
  auto perWarp = cast<tile::SweepOp>(writer.clone(*op));
  perWarp.setRunning(false);
  perWarp.setPerWarp(true);
  perWarp.getInitialMutable().clear();
  // All are written before any is read, so that one barrier serves them.
  SmallVector<Value> totals;
  int64_t bytes = 0;
  for (Value part : perWarp.getResults()) {
    const Type type = tile::tileType(shape, getElementTypeOrSelf(part));
    part.setType(withLayout(type, sched::foldedLayout(layout, axis)));
    bytes += bufferFor(part, shape).getBytes();
  }
  const bool together = bytes <= std::min(writer.room, exchangeBytes);
  for (const Value part : perWarp.getResults())
    totals.push_back(together ? writer.stage(part, bufferFor(part, shape)) : part);
  for (auto [total, part] : llvm::zip(totals, perWarp.getResults())) {
    const Type type = withLayout(part.getType(), sched::gatheredLayout(layout, axis));
    total = together ? writer.read(total, type) : convert(writer, part, type);
  }
  (op.getRunning() ? op.getTotalsMutable() : op.getSourcesMutable()).assign(totals);
}

/// The tile that holds the row-major position of each element of another, in that one's layout.
Value flatPositions(Writer &writer, Value tile) {
  const Shape shape = tile::shapeOf(tile);
  const Type type = withElement(tile.getType(), writer.getI64Type());
  Value flat = writer.constant(type, 0);
  for (const int64_t axis : llvm::seq(std::ssize(shape))) {
    if (shape[axis] == 1)
      continue;
    const Value along = writer.make<tile::IotaOp>(withLayout(
        tile::tileType({shape[axis]}, writer.getI64Type()), layoutOf(tile).select({axis})));
    flat = writer.make<arith::AddIOp>(
        writer.make<arith::MulIOp>(flat, writer.constant(type, shape[axis])),
        writer.make<tile::BroadcastOp>(type, along, ArrayRef(axis)));
  }
  return flat;
}

void lower(Exchanger &writer, tile::ReshapeOp op) {
  const Type element = getElementTypeOrSelf(op.getType());
  const Shape shape = tile::shapeOf(op.getSource());
  // Cutting the leading axes leaves runs of consecutive elements.
  const Point chunk = shrink(shape, op, writer.room, [](int64_t axis, int64_t) { return -axis; });
  if (chunk == shape) {
    const Value buffer = writer.stage(op.getSource(), rowMajor(shape, element));
    const Value view = writer.make<sched::ViewOp>(rowMajor(tile::shapeOf(op), element), buffer);
    return replace(op, writer.read(view, op.getType()));
  }
  const Value positions = flatPositions(writer, op);
  Value result;
  for (const Piece &piece : piecesOf(shape, chunk)) {
    const Value buffer = writer.make<sched::AllocOp>(rowMajor(piece.shape, element));
    writer.make<sched::WriteOp>(op.getSource(), buffer, piece.offsets);
    const Value run = writer.make<sched::ViewOp>(
        rowMajor({ShapedType::getNumElements(piece.shape)}, element), buffer);
    result = writer.make<sched::GatherOp>(
        op.getType(), run, positions, 0,
        writer.getDenseI64ArrayAttr({linearize(piece.offsets, computeStrides(shape))}), result);
  }
  replace(op, result);
}

void lower(Exchanger &writer, tile::SliceOp op) {
  // The buffers hold just the box around the slice.
  Point box, sourceOffsets, resultOffsets;
  for (auto [count, start, step] : llvm::zip(tile::shapeOf(op), op.getStarts(), op.getSteps())) {
    const int64_t first = std::min(start, start + (count - 1) * step);
    box.push_back((count - 1) * std::abs(step) + 1);
    sourceOffsets.push_back(-first);
    resultOffsets.push_back(start - first);
  }
  Value result;
  for (const Piece &piece :
       piecesOf(box, chunkOf(box, op.getSource(), layoutOf(op), writer.room))) {
    const Value buffer = writer.make<sched::AllocOp>(bufferFor(op.getSource(), piece.shape));
    writer.make<sched::WriteOp>(op.getSource(), buffer, plus(sourceOffsets, piece.offsets));
    result = writer.make<sched::ReadOp>(op.getType(), buffer, plus(resultOffsets, piece.offsets),
                                        op.getSteps(), result);
  }
  replace(op, result);
}

void lower(Exchanger &writer, tile::ConcatOp op) {
  const Shape shape = tile::shapeOf(op);
  Value result;
  for (const Piece &piece : piecesOf(shape, chunkOf(shape, op, layoutOf(op), writer.room))) {
    const Value buffer = writer.make<sched::AllocOp>(bufferFor(op, piece.shape));
    Point offsets = piece.offsets;
    for (const Value source : op.getSources()) {
      writer.make<sched::WriteOp>(source, buffer, offsets);
      offsets[op.getAxis()] += tile::shapeOf(source)[op.getAxis()];
    }
    result = writer.make<sched::ReadOp>(op.getType(), buffer, piece.offsets, Point(shape.size(), 1),
                                        result);
  }
  replace(op, result);
}

/// Null for a piece that is the whole.
DenseI64ArrayAttr offsetsOf(const Piece &piece, Value whole) {
  return piece.shape == tile::shapeOf(whole)
             ? nullptr
             : DenseI64ArrayAttr::get(whole.getContext(), piece.offsets);
}

void lower(Exchanger &writer, tile::TakeOp op) {
  Value result;
  for (const Piece &piece : piecesAcross(op.getSource(), op.getAxisAttr().getInt(), writer.room)) {
    const Value buffer =
        writer.make<sched::AllocOp>(rowMajor(piece.shape, getElementTypeOrSelf(op.getType())));
    writer.make<sched::WriteOp>(op.getSource(), buffer, piece.offsets);
    result = writer.make<sched::GatherOp>(op.getType(), buffer, op.getIndex(), op.getAxis(),
                                          offsetsOf(piece, op.getSource()), result);
  }
  replace(op, result);
}

void lower(Exchanger &writer, tile::HistogramOp op) {
  const Value zeros = writer.constant(op.getType(), 0);
  Value result;
  for (const Piece &piece : piecesAcross(op, op.getAxisAttr().getInt(), writer.room)) {
    const Value buffer = writer.stage(zeros, rowMajor(piece.shape, writer.getI32Type()));
    writer.make<sched::CountOp>(buffer, op.getSource(), op.getAxis(), offsetsOf(piece, op));
    result = writer.make<sched::ReadOp>(op.getType(), buffer, piece.offsets,
                                        Point(piece.shape.size(), 1), result);
  }
  replace(op, result);
}

/// Only the first replica does an atomic update, so it tells the others what it saw.
void lower(Exchanger &writer, tile::AtomicOp op) {
  if (op->use_empty() || !layoutOf(op).hasReplicas())
    return;
  const auto uses = llvm::to_vector(llvm::make_pointer_range(op->getUses()));
  writer.setInsertionPointAfter(op);
  const Value shared = convert(writer, op, op.getType());
  for (OpOperand *use : uses)
    use->set(shared);
}

/// The shared memory that a grid's operands and stores leave to each of its ops.
class FreeBytes {
public:
  explicit FreeBytes(Operation *grid)
      : always(sched::cardAt(grid).sharedBytes - barriersAndPadding -
               (collect<sched::CombineOp>(grid).empty() ? 0 : 2 * exchangeBytes)) {
    llvm::MapVector<Value, SmallVector<Operation *>> users;
    grid->walk([&](Operation *op) {
      for (const Value operand : op->getOperands())
        if (isa<BufferType>(operand.getType()))
          users[sched::underlying(operand)].push_back(op);
    });
    for (const auto &[buffer, ops] : users) {
      const auto bytes =
          static_cast<int64_t>(llvm::alignTo(cast<BufferType>(buffer.getType()).getBytes(), 1024));
      // The slots that a producer fills, and what TMA stores from, share their bytes with nothing.
      Operation *first = buffer.getDefiningOp<sched::AllocOp>();
      if (auto relay = buffer.getDefiningOp<sched::RelayOp>(); relay && !sched::cardAt(grid).roles)
        first = isa<scf::ForOp>(relay->getParentOp()) ? relay->getParentOp() : relay;
      if (!first || llvm::any_of(ops, llvm::IsaPred<sched::StoreBlockOp>)) {
        always -= bytes;
        continue;
      }
      Operation *last = first->getBlock()->findAncestorOpInBlock(*ops.back());
      for (Operation &op : llvm::make_range(first->getIterator(), std::next(last->getIterator())))
        op.walk([&](Operation *during) { taken[during] += bytes; });
    }
  }

  int64_t at(Operation *op) const { return std::max(always - taken.lookup(op), leastPiece); }

private:
  static constexpr int64_t barriersAndPadding = 2048, leastPiece = 1024;

  int64_t always;
  DenseMap<Operation *, int64_t> taken;
};

/// Where reductions to a scalar follow each other, and none needs another's result, all write
/// their warps' parts before any reads them. One barrier then serves them all.
void readFoldsTogether(Block *block) {
  constexpr size_t mostWaiting = 8;
  SmallVector<tile::ReduceOp> waiting;
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(*block))) {
    if (op->getNumRegions() || waiting.size() == mostWaiting ||
        llvm::any_of(waiting,
                     [&](Value sum) { return llvm::is_contained(op->getOperands(), sum); }))
      waiting.clear();
    auto reduce = dyn_cast<tile::ReduceOp>(op);
    auto read = reduce ? reduce.getSource().getDefiningOp<sched::ReadOp>() : nullptr;
    if (!read || read != op->getPrevNode() || !read->hasOneUse() ||
        !tile::shapeOf(reduce).empty() || !read.getBuffer().hasNUses(2))
      continue;
    for (tile::ReduceOp earlier : waiting) {
      earlier->getPrevNode()->moveBefore(read);
      earlier->moveBefore(read);
    }
    waiting.push_back(reduce);
  }
}

} // namespace

#define GEN_PASS_DEF_LOWEREXCHANGES
#include "passes/passes.h.inc"

struct LowerExchanges : impl::LowerExchangesBase<LowerExchanges> {
  LogicalResult run(KernelOp kernel) override {
    for (const tile::GridOp grid : collect<tile::GridOp>(kernel)) {
      const FreeBytes free(grid);
      for (Operation *op : collect<Operation *>(grid))
        if (isa<tile::AtomicOp>(op) || sched::needsExchange(op))
          llvm::TypeSwitch<Operation *>(op)
              .Case<sched::ConvertOp, tile::ReduceOp, tile::ScanOp, tile::SweepOp, tile::ReshapeOp,
                    tile::SliceOp, tile::ConcatOp, tile::TakeOp, tile::HistogramOp, tile::AtomicOp>(
                  [&](auto typed) {
                    Exchanger writer(typed, free.at(op));
                    lower(writer, typed);
                  });
      grid->walk(readFoldsTogether);
    }
    return success();
  }
};

} // namespace kiln::passes
