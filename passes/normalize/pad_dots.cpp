// Lengthens the sum of a dot with zeros to whole steps of wgmma, which takes 32 bytes at a time.
//
//   %q = tile.load ... -> tensor<128x40xbf16>          %q = tile.load ... -> tensor<128x48xbf16>
//   tile.dot %q, %k                             ->     tile.dot %q, %k
//
// Each operand is made anew at the greater length, so it has to be computed element by element from
// loads, indices, and tiles that are the same all along the sum. None of those may grow too large.
#include "dialect/tile/scalar.h"
#include "passes/analysis/footprint.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/normalize/tidy.h"
#include "passes/support/hardware.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// The axis of an operand that becomes `axis` of its op's result; -1 if it is only repeated there.
int64_t axisOf(OpOperand &operand, int64_t axis) {
  const ArrayRef<int64_t> shape = tile::shapeOf(operand.get());
  if (auto permute = dyn_cast<tile::PermuteOp>(operand.getOwner()))
    return permute.getOrder()[axis];
  if (auto broadcast = dyn_cast<tile::BroadcastOp>(operand.getOwner())) {
    axis = llvm::find(broadcast.getAxes(), axis) - broadcast.getAxes().begin();
    return axis < std::ssize(shape) && shape[axis] > 1 ? axis : -1;
  }
  auto load = dyn_cast<tile::LoadOp>(operand.getOwner());
  return shape.empty() || (load && operand.get() != load.getMask()) ? -1 : axis;
}

bool canLengthen(Value tile, int64_t axis, int64_t length, int depth = 12) {
  Operation *op = tile.getDefiningOp();
  if (auto load = dyn_cast_if_present<tile::LoadOp>(op);
      load && llvm::any_of(tile::Access(load).getSubscripts(), [&](const tile::Subscript &s) {
        return s.isGather() && s.axis <= axis && axis < s.axis + std::ssize(tile::shapeOf(s.index));
      }))
    return false;
  // The indices that mask the new elements may take twice the bytes of the tile.
  const int64_t bytes = heldBytes(tile.getType()) / tile::shapeOf(tile)[axis] * length;
  return op && depth > 0 && 2 * bytes <= registerFileBytes &&
         (op->hasTrait<OpTrait::Elementwise>() ||
          isa<tile::LoadOp, tile::IotaOp, tile::BroadcastOp, tile::PermuteOp>(op)) &&
         llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
           const int64_t own = axisOf(operand, axis);
           return own < 0 || canLengthen(operand.get(), own, length, depth - 1);
         });
}

/// A tile with anything in its new elements. Those of a load are its fill.
Value lengthen(Value tile, int64_t axis, int64_t length) {
  Operation *op = tile.getDefiningOp();
  Writer writer(op);
  SmallVector<int64_t> shape(tile::shapeOf(tile));
  const int64_t before = std::exchange(shape[axis], length);
  Operation *longer = writer.clone(*op);
  longer->getResult(0).setType(tile::tileType(shape, getElementTypeOrSelf(tile)));
  for (OpOperand &operand : op->getOpOperands())
    if (const int64_t own = axisOf(operand, axis); own >= 0)
      longer->setOperand(operand.getOperandNumber(), lengthen(operand.get(), own, length));
  if (auto load = dyn_cast<tile::Access>(longer))
    moveSpans(load, axis, {}, before);
  return longer->getResult(0);
}

Value padded(Value operand, int64_t axis, int64_t length, Writer &writer) {
  const Value longer = lengthen(operand, axis, length);
  if (auto load = Source(operand, axis).value.getDefiningOp<tile::LoadOp>();
      load && !load.getFill())
    return longer;
  const Value indices = writer.indices(tile::shapeOf(longer), axis);
  return writer.select(
      writer.compare(arith::CmpIPredicate::slt, indices,
                     writer.constant(indices.getType(), tile::shapeOf(operand)[axis])),
      longer, writer.constant(longer.getType(), 0));
}

bool pad(tile::DotOp dot) {
  constexpr int64_t stepBytes = 32;
  const ArrayRef<int64_t> shape = tile::shapeOf(dot);
  const int64_t terms = tile::shapeOf(dot.getLhs())[1],
                step = stepBytes / bytesOf(tile::dtypeOf(dot.getLhs().getType()));
  const auto length = static_cast<int64_t>(llvm::alignTo(terms, step));
  if (obstacleToTensorCores(dot) || dot.getMetadata() || terms % step == 0 ||
      (shape[0] % 64 != 0 && shape[1] % 64 != 0) || !canLengthen(dot.getLhs(), 1, length) ||
      !canLengthen(dot.getRhs(), 0, length))
    return false;
  Writer writer(dot);
  dot.getLhsMutable().assign(padded(dot.getLhs(), 1, length, writer));
  dot.getRhsMutable().assign(padded(dot.getRhs(), 0, length, writer));
  return true;
}

} // namespace

#define GEN_PASS_DEF_PADDOTS
#include "passes/passes.h.inc"

struct PadDots : impl::PadDotsBase<PadDots> {
  LogicalResult run(KernelOp kernel) override {
    if (sched::cardAt(kernel).wgmma && llvm::count_if(collect<tile::DotOp>(kernel), pad) > 0)
      tidy(kernel);
    return success();
  }
};

} // namespace kiln::passes
