// Refuses tiles that the registers of a program cannot hold. It runs before sorts are expanded, as
// the limit is on the tiles that the user wrote, and not on a sort's padded keys.
#include "dialect/tile/scalar.h"
#include "passes/analysis/footprint.h"
#include "passes/support/hardware.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

LogicalResult check(Operation *op, RankedTensorType tensor) {
  if (heldBytes(tensor) <= registerFileBytes)
    return success();
  const DType element = tile::dtypeOf(tensor);
  InFlightDiagnostic error = emitError(op->getLoc());
  error.attachNote()
      << "a larger tile is cut along its longest axis, unless two axes are that long, the program "
         "has a dot, or something needs the whole axis, as `sort`, `topk` and slices do";
  return error << "this [" << tensor.getShape() << "] tile of " << nameOf(element) << " takes "
               << tensor.getNumElements() * bytesOf(element)
               << " bytes, but the registers of a program hold " << registerFileBytes
               << "; use smaller tiles";
}

} // namespace

#define GEN_PASS_DEF_CHECKTILES
#include "passes/passes.h.inc"

struct CheckTiles : impl::CheckTilesBase<CheckTiles> {
  LogicalResult run(KernelOp kernel) override {
    for (const tile::GridOp grid : collect<tile::GridOp>(kernel))
      for (Operation *op : collect<Operation *>(grid))
        for (const Type type : op->getResultTypes())
          if (auto tensor = dyn_cast<RankedTensorType>(type); tensor && failed(check(op, tensor)))
            return failure();
    return success();
  }
};

} // namespace kiln::passes
