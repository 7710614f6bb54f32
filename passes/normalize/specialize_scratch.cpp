// Attaches to each scratch tensor the facts that follow from its extents, as the launch checks them
// of a parameter.
//
//   tile.scratch [%m, %c128]     ->     tile.scratch [%m, %c128] facts<aligned = true, ...>
//
// Rows that may not be whole vectors are padded to that, if long spans run along them.
//
// An extent that is computed may be anything. Where one that is not small would take 256 GiB, it is
// refused, so that the rest of the kernel can count on that.
#include "dialect/tile/scalar.h"
#include "passes/analysis/integers.h"
#include "passes/analysis/linear.h"
#include "passes/support/hardware.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"
#include "runtime/base/variant.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// Whether anything has changed.
bool limitExtents(tile::ScratchOp scratch, const Integers &integers) {
  constexpr int64_t leastBytes = 256;
  int64_t bytes = bytesOf(tile::dtypeOf(scratch.getType()));
  for (const Value extent : scratch.getExtents())
    bytes =
        std::min(bytes * std::clamp<int64_t>(constantInteger(extent).value_or(1), 0, leastBytes),
                 leastBytes);
  bool changed = false;
  for (const size_t axis : llvm::seq(scratch.getExtents().size())) {
    Value extent = scratch.getExtents()[axis];
    if (bytes < leastBytes || constantInteger(extent) || integers[extent].high <= smallExtent)
      continue;
    Writer writer(scratch);
    const Value limit = writer.index(smallExtent);
    writer.make<tile::CheckOp>(writer.compare(arith::CmpIPredicate::sle, extent, limit),
                               "this scratch tensor would take more than 255 GiB");
    auto limited = writer.make<arith::MinSIOp>(extent, limit);
    extent.replaceUsesWithIf(limited, [&](OpOperand &use) {
      Operation *user = limited->getBlock()->findAncestorOpInBlock(*use.getOwner());
      return user && limited->isBeforeInBlock(user);
    });
    changed = true;
  }
  return changed;
}

void padRows(tile::ScratchOp scratch, const Integers &integers) {
  const OperandRange extents = scratch.getExtents();
  const int64_t bytes = bytesOf(tile::dtypeOf(scratch.getType()));
  auto runsAlongRows = [&](Operation *user) {
    auto access = dyn_cast<tile::Access>(user);
    return access && access.getSubscripts().back().isSpan() &&
           tile::shapeOf(access.getTile())[access.getSubscripts().back().axis] * bytes >= lineBytes;
  };
  if (extents.size() > 1 && scratch.getPitch() == 1 &&
      integers[extents.back()].alignment * bytes < vectorBytes &&
      llvm::any_of(scratch->getUsers(), runsAlongRows))
    scratch.setPitch(vectorBytes / bytes);
}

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
    std::optional<Integers> integers(kernel);
    for (const tile::ScratchOp scratch : collect<tile::ScratchOp>(kernel))
      if (limitExtents(scratch, *integers))
        integers.emplace(kernel);
    kernel.walk([&](tile::ScratchOp scratch) {
      padRows(scratch, *integers);
      scratch.setFactsAttr(factsOf(scratch, *integers));
    });
    return success();
  }
};

} // namespace kiln::passes
