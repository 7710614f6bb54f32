#include "passes/tma.h"

#include "dialect/tile/scalar.h"
#include "passes/hardware.h"

using namespace mlir;

namespace kiln::passes {

std::optional<int64_t> tmaRowAxis(tile::Access access, const Integers &integers) {
  const Value memory = access.getMemory();
  const tile::FactsAttr facts = tile::factsOf(memory);
  const SmallVector<tile::Subscript> subscripts = access.getSubscripts();
  const int64_t bytes = bytesOf(tile::dtypeOf(memory.getType()));
  if (!facts.getSmall() || subscripts.size() > 5 || access.getMask() ||
      tile::shapeOf(access.getTile()).size() != 2 || access.getStops().size() != 2 ||
      runOf(access, integers).vector * bytes != vectorBytes)
    return std::nullopt;
  std::optional<int64_t> rowAxis;
  for (auto [axis, subscript] : llvm::enumerate(subscripts)) {
    if (subscript.isGather() || integers[tile::extentsOf(memory)[axis]].low < 1 ||
        (subscript.isSpan() && !stopsAtExtent(access, axis, integers)))
      return std::nullopt;
    if (subscript.isSpan() && static_cast<int>(axis) != facts.getUnitAxis())
      rowAxis = axis;
  }
  return rowAxis;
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
