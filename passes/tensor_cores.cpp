#include "passes/tensor_cores.h"

#include "dialect/tile/scalar.h"
#include "passes/hardware.h"

#include <numeric>

using namespace kiln::layout;

namespace kiln::passes {

Source::Source(mlir::Value operand) : value(operand) {
  while (auto permute = value.getDefiningOp<tile::PermuteOp>()) {
    value = permute.getSource();
    transposed ^= permute.getOrder()[0] == 1;
  }
}

int64_t Source::innerAxis() const {
  auto load = value.getDefiningOp<tile::LoadOp>();
  const int unit = load ? tile::factsOf(load.getMemory()).getUnitAxis() : -1;
  if (unit < 0)
    return 1;
  const tile::Subscript along = tile::Access(load).getSubscripts()[unit];
  return along.isSpan() ? along.axis : 1;
}

bool suitsWgmma(tile::DotOp dot) {
  const DType type = tile::dtypeOf(dot.getLhs().getType());
  if (tile::shapeOf(dot.getLhs())[1] * bytesOf(type) % 32 != 0)
    return false;
  const Source lhs(dot.getLhs()), rhs(dot.getRhs());
  if (bytesOf(type) == 1)
    return lhs.innerAxis() != lhs.transposed && rhs.innerAxis() == rhs.transposed;
  return isFloat(type) && bytesOf(type) == 2;
}

std::optional<Layout> wgmmaLayout(Shape shape, int64_t warps) {
  constexpr int64_t spareRegisters = 32;
  const int64_t groups = warps / sched::warpgroupWarps;
  if (warps % sched::warpgroupWarps != 0 || groups > 3 || shape[0] % 64 != 0 || shape[1] % 8 != 0)
    return std::nullopt;
  const int64_t rowGroups = std::gcd(groups, shape[0] / 64);
  const int64_t columnGroups = std::gcd(groups / rowGroups, shape[1] / 8);
  Layout layout =
      Layout::accumulator(shape, rowGroups * sched::warpgroupWarps, columnGroups, warps);
  if (shape[1] / columnGroups > 256 ||
      layout.count(Owner::Register) > consumerRegisters(groups) - spareRegisters)
    return std::nullopt;
  return layout;
}

Obstacle obstacleToWgmma(tile::DotOp dot) {
  const Shape shape = tile::shapeOf(dot);
  const int64_t warps = sched::warpsAt(dot);
  if (!suitsWgmma(dot))
    return "it needs 16-bit floats, or 8-bit numbers contiguous along the sum, in steps of 32 "
           "bytes";
  if (const std::optional<Layout> layout = wgmmaLayout(shape, warps)) {
    const bool integers = dot.getType().getElementType().isInteger();
    return integers && shape[1] / layout->count(Owner::Warp, 1) % 16 != 0
               ? "on integers it needs each warpgroup's columns to be a multiple of 16"
               : nullptr;
  }
  if (shape[0] % 64 != 0 || shape[1] % 8 != 0)
    return "it needs a result whose rows are a multiple of 64, and columns of 8";
  if (!wgmmaLayout({64, 8}, warps))
    return "it needs 4, 8 or 12 warps";
  return "the result is too large for the registers of its warps";
}

Layout mmaLayout(Shape shape, int64_t warps, bool wholeRows) {
  const int64_t rowBlocks = llvm::divideCeilSigned(shape[0], 16);
  const int64_t columnBlocks = llvm::divideCeilSigned(shape[1], 8);
  // A warp reads its rows of one operand and its columns of the other, least when they are square.
  int64_t rowWarps = divisorUpTo(warps, rowBlocks);
  while (!wholeRows && rowWarps % 2 == 0 && 2 * shape[0] / rowWarps < shape[1] * rowWarps / warps)
    rowWarps /= 2;
  return Layout::accumulator(shape, rowWarps, divisorUpTo(warps / rowWarps, columnBlocks), warps);
}

int64_t registersOf(mlir::Value value) {
  if (!mlir::isa<mlir::RankedTensorType>(value.getType()))
    return 0;
  return layoutOf(value).count(Owner::Register) * bytesOf(tile::dtypeOf(value.getType())) / 4;
}

llvm::SmallVector<sched::DotOp> wgmmasIn(mlir::Operation *scope) {
  llvm::SmallVector<sched::DotOp> dots = collect<sched::DotOp>(scope);
  llvm::erase_if(dots, [](sched::DotOp dot) { return dot.getUnit() != sched::Unit::Wgmma; });
  return dots;
}

sched::WaitOp waitFor(Writer &writer, int64_t pending, mlir::ValueRange results) {
  auto wait = writer.make<sched::WaitOp>(pending, results);
  for (auto [result, finished] : llvm::zip(results, wait.getFinished()))
    mlir::Value(result).replaceAllUsesExcept(finished, wait);
  return wait;
}

} // namespace kiln::passes
