// Attaches to each tensor what generated code may assume about it: for a parameter, what the
// launch checks, and for scratch, what follows from its extents.
//
//   tile.scratch [%m, %c128]   ->   tile.scratch [%m, %c128] facts<unit_axis = 1, aligned = true,
//   ...>
#include "dialect/tile/scalar.h"
#include "passes/analysis/integers.h"
#include "passes/support/hardware.h"
#include "passes/support/passes.h"

using namespace mlir;

namespace kiln::passes {
namespace {

tile::FactsAttr factsOf(tile::ScratchOp scratch, const Integers &integers) {
  const OperandRange extents = scratch.getExtents();
  if (extents.empty())
    return {};
  const int64_t bytes = bytesOf(tile::dtypeOf(scratch.getType()));
  const bool wholeRows = integers[extents.back()].alignment * bytes >= vectorBytes;
  bool small = true;
  int64_t stride = 1;
  for (const Value extent : llvm::reverse(extents)) {
    small = small && stride <= INT32_MAX && integers[extent].high <= smallExtent;
    stride *= small ? std::max<int64_t>(integers[extent].high, 0) : 1;
  }
  const bool aligned = wholeRows || extents.size() == 1;
  return tile::FactsAttr::get(scratch.getContext(), static_cast<int>(extents.size()) - 1, aligned,
                              wholeRows, small);
}

} // namespace

void specialize(KernelOp kernel, const Facts &facts) {
  for (auto tensor : kernel.getOps<tile::TensorOp>()) {
    auto found = facts.find(tensor.getName().str());
    const TensorFacts known = found == facts.end() ? TensorFacts() : found->second;
    tensor.setFactsAttr(tile::FactsAttr::get(kernel.getContext(), known.unitAxis, known.aligned,
                                             known.wholeVectors, known.small));
  }
}

LogicalResult specializeScratch(KernelOp kernel, Target) {
  const Integers integers(kernel);
  kernel.walk([&](tile::ScratchOp scratch) { scratch.setFactsAttr(factsOf(scratch, integers)); });
  return success();
}

} // namespace kiln::passes
