#include "passes/analysis/tensor_cores.h"

#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/slice.h"
#include "passes/support/hardware.h"

#include <numeric>

using namespace kiln::layout;

namespace kiln::passes {

Source::Source(mlir::Value operand, int64_t sumAxis) : value(operand), sumAxis(sumAxis) {
  while (auto permute = value.getDefiningOp<tile::PermuteOp>()) {
    value = permute.getSource();
    this->sumAxis = permute.getOrder()[this->sumAxis];
  }
}

int64_t Source::innerAxis() const {

  tile::LoadOp load = loadBehind(value);
  const int unit = load ? tile::factsOf(load.getMemory()).getUnitAxis() : -1;
  if (unit < 0)
    return preferredAxis;
  const tile::Subscript along = tile::Access(load).getSubscripts()[unit];
  return along.isSpan() ? along.axis == std::ssize(tile::shapeOf(load)) - 1 : preferredAxis;
}

bool Source::isLoaded() const { return loadBehind(value) != nullptr; }

bool Source::isDecoded() const {
  const int64_t size = mlir::ShapedType::getNumElements(tile::shapeOf(value));
  llvm::SetVector<mlir::Value> parts;
  parts.insert(value);
  for (size_t i = 0; i < parts.size(); ++i) {
    // What is smaller is cheap to move to another layout.
    if (4 * mlir::ShapedType::getNumElements(tile::shapeOf(parts[i])) < size)
      continue;
    mlir::Operation *op = parts[i].getDefiningOp();
    if (mlir::isa_and_present<tile::LoadOp>(op))
      continue;
    if (!op || !(op->hasTrait<mlir::OpTrait::Elementwise>() ||
                 mlir::isa<tile::BroadcastOp, tile::PermuteOp, tile::ReshapeOp>(op)))
      return false;
    parts.insert_range(op->getOperands());
  }
  return !isLoaded();
}

Product::Product(tile::DotOp dot, bool chained)
    : dot(dot), lhs(dot.getLhs(), 1), rhs(dot.getRhs(), 0), shape(tile::shapeOf(dot)) {
  if (obstacleToTensorCores(dot))
    return;
  if (bytesOf(type()) != 2)
    std::tie(lhs.preferredAxis, rhs.preferredAxis) = std::pair(lhs.sumAxis, rhs.sumAxis);
  if (chained || dot.getMetadata() || shape[1] % 64 != 0 || shape[0] % 8 != 0 || shape[0] > 256)
    return;
  transposed = shape[0] % 64 != 0 || (lhs.isLoaded() && rhs.isDecoded());
  if (transposed) {
    std::swap(lhs, rhs);
    std::swap(shape[0], shape[1]);
  }
}

DType Product::type() const { return tile::dtypeOf(lhs.value.getType()); }

bool chainsDots(tile::GridOp grid) {
  const llvm::SmallVector<tile::DotOp> dots = collect<tile::DotOp>(grid);
  Slice slice(grid);
  for (tile::DotOp dot : dots) {
    slice.add(mlir::Value(dot.getLhs()));
    slice.add(mlir::Value(dot.getRhs()));
  }
  return llvm::any_of(dots, [&](tile::DotOp dot) { return slice.contains(dot.getOperation()); });
}

Obstacle obstacleToTensorCores(tile::DotOp dot) {
  const DType type = tile::dtypeOf(dot.getLhs().getType());
  if (type == DType::F32 && dot.getPrecision() != tile::Precision::Tf32)
    return "f32 is exact unless the dot has precision=\"tf32\"";
  if (type != DType::I8 && (!isFloat(type) || type == DType::F64))
    return "they take only 8-bit integers and floats of at most 32 bits";
  return nullptr;
}

bool suitsWgmma(const Product &product) {
  const int64_t bytes = bytesOf(product.type());
  tile::DotOp dot = product.dot;
  if (obstacleToTensorCores(dot) || product.terms() * bytes % 32 != 0)
    return false;
  if (dot.getMetadata())
    return bytes == 2 && product.terms() % 32 == 0;
  return bytes == 2 || (product.lhs.innerAxis() == product.lhs.sumAxis &&
                        product.rhs.innerAxis() == product.rhs.sumAxis);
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

Obstacle obstacleToWgmma(const Product &product) {
  const Shape shape = product.shape;
  tile::DotOp dot = product.dot;
  const int64_t warps = sched::warpsAt(dot);
  if (!suitsWgmma(product))
    return dot.getMetadata() ? "it needs 16-bit floats, in steps of 32 terms"
                             : "it needs 16-bit floats, or operands contiguous along the sum, in "
                               "steps of 32 bytes";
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

std::optional<Layout> fmaLayout(sched::DotOp dot) {
  const Shape shape = tile::shapeOf(dot);
  const int64_t warps = sched::warpsAt(dot);
  const Point lanes = {4, 8};
  Point spread = {warps, 1};
  auto owned = [&](int64_t axis) { return shape[axis] / (lanes[axis] * spread[axis]); };
  while (spread[0] % 2 == 0 && 2 * owned(0) < owned(1))
    spread = {spread[0] / 2, spread[1] * 2};

  llvm::SmallVector<Digit> digits;
  Point runs(2, 1);
  for (const int64_t axis : {0, 1}) {
    if (shape[axis] % (lanes[axis] * spread[axis]) != 0)
      return std::nullopt;
    const auto buffer = mlir::cast<sched::BufferType>(dot->getOperand(axis).getType());
    if (buffer.getInner() == axis)
      runs[axis] = std::gcd(owned(axis), vectorBytes / buffer.getElementBytes());
    const int64_t blocks = owned(axis) / runs[axis], block = lanes[axis] * runs[axis];
    digits.append({{Owner::Register, runs[axis], axis, 1},
                   {Owner::Register, blocks, axis, block},
                   {Owner::Warp, spread[axis], axis, blocks * block}});
  }
  // Shared memory serves wide reads at twice the rate if each four lanes want only two places.
  digits.append({{Owner::Lane, 2, 1, runs[1]},
                 {Owner::Lane, 2, 0, runs[0]},
                 {Owner::Lane, 4, 1, 2 * runs[1]},
                 {Owner::Lane, 2, 0, 2 * runs[0]}});
  return Layout(digits);
}

int64_t registersOf(mlir::Value value) {
  if (!mlir::isa<mlir::RankedTensorType>(value.getType()))
    return 0;
  return layoutOf(value).count(Owner::Register) * bytesOf(tile::dtypeOf(value.getType())) / 4;
}

int64_t registersForDots(mlir::Operation *scope) {
  constexpr int64_t besideDots = 56;
  llvm::DenseMap<mlir::Block *, int64_t> inDots;
  int64_t most = 0;
  for (sched::DotOp dot : collect<sched::DotOp>(scope)) {
    const bool continues =
        dot.getAccumulator() && dot.getAccumulator().getDefiningOp<sched::DotOp>();
    most = std::max(most, inDots[dot->getBlock()] += (continues ? 0 : registersOf(dot)) +
                                                     (dot.getPromoted() ? stripColumns / 2 : 0) +
                                                     registersOf(dot.getLhs()));
  }
  return most + besideDots;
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
