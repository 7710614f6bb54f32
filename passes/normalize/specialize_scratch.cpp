// Attaches to each scratch tensor the facts that follow from its extents, as the launch checks them
// of a parameter.
//
//   tile.scratch [%m, %c128]     ->     tile.scratch [%m, %c128] facts<aligned = true, ...>
#include "dialect/tile/scalar.h"
#include "passes/analysis/integers.h"
#include "passes/support/hardware.h"
#include "passes/support/pass.h"
#include "runtime/base/variant.h"

using namespace mlir;

namespace kiln::passes {
namespace {

tile::FactsAttr factsOf(tile::ScratchOp scratch, const Integers &integers) {
  const OperandRange extents = scratch.getExtents();
  if (extents.empty())
    return {};
  const int64_t bytes = bytesOf(tile::dtypeOf(scratch.getType()));
  const bool wholeRows = integers[extents.back()].alignment * bytes >= vectorBytes;
  const auto pitch = static_cast<int64_t>(scratch.getPitch());
  bool small = true;
  int64_t stride = 1;
  for (const Value extent : llvm::reverse(extents)) {
    small = small && stride <= INT32_MAX && integers[extent].high <= smallExtent;
    stride *= small ? std::max<int64_t>(integers[extent].high, 0) + pitch - 1 : 1;
  }
  const bool aligned = wholeRows || extents.size() == 1 || pitch * bytes % vectorBytes == 0;
  return tile::FactsAttr::get(scratch.getContext(), static_cast<int>(extents.size()) - 1, aligned,
                              wholeRows, small);
}

} // namespace

#define GEN_PASS_DEF_SPECIALIZESCRATCH
#include "passes/passes.h.inc"

struct SpecializeScratch : impl::SpecializeScratchBase<SpecializeScratch> {
  LogicalResult run(KernelOp kernel) override {
    if (collect<tile::ScratchOp>(kernel).empty())
      return success();
    const Integers integers(kernel);
    kernel.walk([&](tile::ScratchOp scratch) { scratch.setFactsAttr(factsOf(scratch, integers)); });
    return success();
  }
};

} // namespace kiln::passes
