#include "passes/plan/tma.h"

#include "runtime/base/variant.h"

#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace kiln::passes {

Obstacle obstacleToTma(tile::Access access, const Integers &integers, bool isTested) {
  const Value memory = access.getMemory();
  const SmallVector<tile::Subscript> subscripts = access.getSubscripts();
  if (llvm::any_of(tile::extentsOf(memory),
                   [&](Value size) { return integers[size].high > smallExtent; }))
    return "the tensor's extents may be too large";
  if (subscripts.size() > 5)
    return "the tensor has more than five axes";
  const ArrayRef<int64_t> shape = tile::shapeOf(access.getTile());
  if (access.getStops().size() != shape.size() ||
      llvm::any_of(subscripts, [](const tile::Subscript &s) { return s.isGather(); }))
    return "its subscripts are not all spans and scalars";
  if (access.getMask())
    return "it has a mask";
  if (shape.size() > 2 &&
      (runOf(access, integers).axis != std::ssize(shape) - 1 ||
       shape.drop_back().back() % (isa<tile::LoadOp>(access) ? 8 : sched::warpRows) != 0))
    return "its last two axes are not whole boxes of contiguous rows";
  // Rows past a stop can be cleared once loaded, if reading them is no fault.
  auto tensor = memory.getDefiningOp<tile::TensorOp>();
  auto scratch = memory.getDefiningOp<tile::ScratchOp>();
  const bool clearsRows =
      isa<tile::LoadOp>(access) && shape.size() == 2 &&
      (tensor ? tensor.getMode() != tile::Mode::Out : scratch && scratch.getCopy());
  for (auto [axis, subscript] : llvm::enumerate(subscripts)) {
    const bool isRows = static_cast<int>(axis) != tile::factsOf(memory).getUnitAxis();
    if (subscript.isSpan() && !(isRows && (clearsRows || isTested)) &&
        !stopsAtExtent(access, axis, integers))
      return "a span may stop before the tensor does";
  }
  if (const Obstacle obstacle = obstacleToVectors(access, integers))
    return obstacle;
  if (llvm::any_of(tile::extentsOf(memory), [&](Value size) { return integers[size].low < 1; }))
    return "the tensor may be empty";
  return nullptr;
}

Obstacle obstacleToProducer(tile::LoadOp load) {
  if (load.getFill() && !matchPattern(load.getFill(), m_Zero()) &&
      !matchPattern(load.getFill(), m_PosZeroFloat()))
    return "its fill is not zero";
  if (sched::cardAt(load).roles && sched::warpsAt(load) > 3 * sched::warpgroupWarps)
    return "more than 12 warps leave no room for a producer";
  return nullptr;
}

bool endsWithTensor(tile::Access access, const Integers &integers) {
  const int axis = tile::factsOf(access.getMemory()).getUnitAxis();
  const tile::Subscript span = access.getSubscripts()[axis];
  return integers[tile::extentsOf(access.getMemory())[axis]].high -
             tile::shapeOf(access.getTile())[span.axis] <=
         integers[span.index].low;
}

int64_t tmaRowAxis(tile::Access access) {
  const SmallVector<tile::Subscript> subscripts = access.getSubscripts();
  for (const int64_t axis : llvm::reverse(llvm::seq(std::ssize(subscripts))))
    if (subscripts[axis].isSpan() && axis != tile::factsOf(access.getMemory()).getUnitAxis())
      return axis;
  return -1;
}

SmallVector<int64_t> tmaFolds(tile::Access access) {
  const SmallVector<tile::Subscript> subscripts = access.getSubscripts();
  const ArrayRef<int64_t> shape = tile::shapeOf(access.getTile());
  SmallVector<int64_t> folds;
  for (const int64_t axis : llvm::reverse(llvm::seq(std::ssize(subscripts))))
    if (const tile::Subscript &span = subscripts[axis];
        span.isSpan() && span.axis + 2 < std::ssize(shape))
      folds.append({shape[span.axis + 1], axis});
  return folds;
}

SmallVector<Value> tmaCorner(tile::Access access, const Integers &integers, Writer &writer) {
  // A box that starts this far out misses a small tensor just as one further out does.
  constexpr int64_t far = int64_t{1} << 30;
  SmallVector<Value> corner;
  for (const Value index : access.getIndices()) {
    const bool near = integers[index].low >= -far && integers[index].high <= far;
    corner.push_back(near ? index : writer.clamp(index, -far, far));
  }
  return corner;
}

} // namespace kiln::passes
