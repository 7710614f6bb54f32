// Gives a grid that divides a flat index a version for the sizes at which that index fits 32 bits.
// Its quotients, their bounds tests and their addresses then take half the instructions.
//
//   tile.grid (%p) in (%n) {                 scf.if %n <= 2^20 {
//     %i = %p * 1024 + %iota         ->        tile.grid (%p) in (min(%n, 2^20)) { ... }
//     %row = %i // %width                    } else { ...as before... }
//
// The index has to follow from one axis of the grid.
#include "passes/analysis/integers.h"
#include "passes/analysis/slice.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"
#include "runtime/base/variant.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// The first tile of wide integers that a grid divides by other than a power of two. May be null.
Value wideDividend(tile::GridOp grid, KernelOp kernel, std::optional<Integers> &integers) {
  for (Operation *op : collect<Operation *>(grid)) {
    if (!isa<tile::FloorDivOp, tile::ModOp>(op) || tile::shapeOf(op->getResult(0)).empty() ||
        !getElementTypeOrSelf(op->getResult(0)).isInteger(64) ||
        llvm::isPowerOf2_64(constantInteger(op->getOperand(1)).value_or(0)))
      continue;
    if (!integers)
      integers.emplace(kernel);
    if (!(*integers)[op->getOperand(0)].fitsInt32())
      return op->getOperand(0);
  }
  return {};
}

void narrow(tile::GridOp grid, Value index, KernelOp kernel) {
  Slice slice(grid);
  slice.add(index);
  const auto axes = llvm::filter_to_vector(grid.getBody()->getArguments(),
                                           [&](Value axis) { return slice.contains(axis); });
  if (axes.size() != 1)
    return;
  OpOperand &count = grid.getCountsMutable()[axes[0].getArgNumber()];
  const Value given = count.get();
  Writer writer(grid);
  const Value most = writer.index(smallExtent / ShapedType::getNumElements(tile::shapeOf(index)));
  const Value limited = writer.make<arith::MinSIOp>(given, most);
  count.set(limited);
  const bool fits = Integers(kernel)[index].fitsInt32();
  count.set(given);
  if (!fits)
    return;
  versionOn(writer.compare(arith::CmpIPredicate::sle, given, most), grid);
  count.set(limited);
}

} // namespace

#define GEN_PASS_DEF_NARROWGRIDS
#include "passes/passes.h.inc"

struct NarrowGrids : impl::NarrowGridsBase<NarrowGrids> {
  LogicalResult run(KernelOp kernel) override {
    std::optional<Integers> integers;
    for (const tile::GridOp grid : collect<tile::GridOp>(kernel))
      if (const Value index = wideDividend(grid, kernel, integers))
        narrow(grid, index, kernel);
    return success();
  }
};

} // namespace kiln::passes
