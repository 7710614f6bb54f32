#include "passes/analysis/tensor_cores.h"

#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/slice.h"
#include "passes/support/hardware.h"

#include <numeric>

using namespace kiln::layout;

namespace kiln::passes {

Source::Source(mlir::Value operand, int64_t sumAxis) : value(operand), sumAxis(sumAxis) {
  for (mlir::Operation *op = value.getDefiningOp();
       mlir::isa_and_present<tile::PermuteOp, mlir::arith::NegFOp>(op);
       op = value.getDefiningOp()) {
    value = op->getOperand(0);
    if (auto permute = mlir::dyn_cast<tile::PermuteOp>(op))
      this->sumAxis = permute.getOrder()[this->sumAxis];
    else
      negated = !negated;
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

/// Whether a dot's result leads to accesses of some kinds, all of which run along one of its axes
/// in memory.
template <class... Kinds>
static bool isStoredAlong(tile::DotOp dot, int64_t along) {
  bool stored = false;
  llvm::SetVector<std::pair<mlir::Value, int64_t>> reached;
  reached.insert({dot, along});
  for (size_t i = 0; i < reached.size(); ++i) {
    const auto [tile, axis] = reached[i];
    for (mlir::OpOperand &use : tile.getUses()) {
      mlir::Operation *user = use.getOwner();
      auto next = mlir::dyn_cast<tile::DotOp>(user);
      if (auto access = mlir::dyn_cast<tile::Access>(user)) {
        const int unit = tile::factsOf(access.getMemory()).getUnitAxis();
        if (unit < 0 || access.getSubscripts()[unit].axis != axis || !mlir::isa<Kinds...>(user))
          return false;
        stored = true;
      } else if (auto permute = mlir::dyn_cast<tile::PermuteOp>(user)) {
        reached.insert({permute, permute.getOrder()[axis]});
      } else if (mlir::isa<mlir::scf::ForOp, mlir::scf::IfOp>(user->getParentOp()) &&
                 mlir::isa<mlir::scf::YieldOp>(user)) {
        reached.insert({user->getParentOp()->getResult(use.getOperandNumber()), axis});
      } else if (user->hasTrait<mlir::OpTrait::Elementwise>() ||
                 (next && next.getAccumulator() == tile)) {
        reached.insert({user->getResult(0), axis});
      } else {
        return false;
      }
    }
  }
  return stored;
}

Product::Product(tile::DotOp dot, bool chained)
    : dot(dot), lhs(dot.getLhs(), 1), rhs(dot.getRhs(), 0), shape(tile::shapeOf(dot)) {
  if (obstacleToTensorCores(dot))
    return;
  if (bytesOf(type()) != 2)
    std::tie(lhs.preferredAxis, rhs.preferredAxis) = std::pair(lhs.sumAxis, rhs.sumAxis);
  // One atomic sum then fills whole sectors, since eight lanes have neighbouring rows.
  const bool adds = !sched::cardAt(dot).wideAtomics && bytesOf(type()) == 2 && !dot.getMetadata() &&
                    shape[1] % 16 == 0 && (lhs.isLoaded() || lhs.sumAxis == 0) &&
                    isStoredAlong<tile::AtomicOp>(dot, 1);
  if (adds) {
    transpose();
    return;
  }
  if (chained || type() == DType::F64 || dot.getMetadata() || shape[1] % 64 != 0 ||
      shape[0] % 8 != 0 || shape[0] > 256)
    return;
  if (shape[0] % 64 != 0 ||
      (lhs.isLoaded() &&
       (rhs.isDecoded() || (sched::cardAt(dot).tma && isStoredAlong<tile::Access>(dot, 0)))))
    transpose();
}

void Product::transpose() {
  transposed = true;
  std::swap(lhs, rhs);
  std::swap(shape[0], shape[1]);
}

DType Product::type() const { return tile::dtypeOf(lhs.value.getType()); }

bool chainsDots(mlir::Operation *scope) {
  Slice operands(scope);
  scope->walk([&](mlir::Operation *op) {
    if (mlir::isa<tile::DotOp, sched::DotOp>(op))
      for (const mlir::Value operand : op->getOperands().take_front(2))
        operands.add(operand);
    if (auto write = mlir::dyn_cast<sched::WriteOp>(op);
        write &&
        llvm::any_of(write.getBuffer().getUsers(), llvm::IsaPred<sched::DotOp, sched::ViewOp>))
      operands.add(write.getValue());
  });
  return llvm::any_of(operands.operations(), llvm::IsaPred<tile::DotOp, sched::DotOp>);
}

Obstacle obstacleToTensorCores(tile::DotOp dot) {
  const DType type = tile::dtypeOf(dot.getLhs().getType());
  if (type == DType::F32 && dot.getPrecision() != tile::Precision::Tf32)
    return "f32 is exact unless the dot has precision=\"tf32\"";
  if (type != DType::I8 && !isFloat(type))
    return "of integers, they take only those of 8 bits";
  return nullptr;
}

bool suitsWgmma(const Product &product) {
  const int64_t bytes = bytesOf(product.type());
  tile::DotOp dot = product.dot;
  if (obstacleToTensorCores(dot) || product.type() == DType::F64 ||
      product.terms() * bytes % 32 != 0)
    return false;
  if (dot.getMetadata())
    return bytes == 2 && product.terms() % 32 == 0;
  return bytes == 2 || (product.lhs.innerAxis() == product.lhs.sumAxis &&
                        product.rhs.innerAxis() == product.rhs.sumAxis);
}

std::optional<Layout> wgmmaLayout(Shape shape, int64_t warps) {
  const int64_t groups = warps / sched::warpgroupWarps;
  if (warps % sched::warpgroupWarps != 0 || groups > 3 || shape[0] % 64 != 0 || shape[1] % 8 != 0)
    return std::nullopt;
  const int64_t rowGroups = std::gcd(groups, shape[0] / 64);
  const int64_t columnGroups = std::gcd(groups / rowGroups, shape[1] / 8);
  Layout layout =
      Layout::accumulator(shape, rowGroups * sched::warpgroupWarps, columnGroups, warps);
  if (shape[1] / columnGroups > 256 ||
      layout.count(Owner::Register) >= consumerRegisters(groups) - besideTiles)
    return std::nullopt;
  return layout;
}

Obstacle obstacleToWgmma(const Product &product) {
  const Shape shape = product.shape;
  tile::DotOp dot = product.dot;
  const int64_t warps = sched::warpsAt(dot);
  if (!suitsWgmma(product))
    return dot.getMetadata() ? "it needs 16-bit floats, in steps of 32 terms"
           : product.terms() * bytesOf(product.type()) % 32 != 0
               ? "its sum is not a multiple of 32 bytes long; pad it with a longer span"
               : "operands that are not 16-bit floats have to be contiguous along the sum";
  if (const std::optional<Layout> layout = wgmmaLayout(shape, warps)) {
    const bool integers = dot.getType().getElementType().isInteger();
    return integers && shape[1] / layout->count(Owner::Warp, 1) % 16 != 0
               ? "on integers it needs each warpgroup's columns to be a multiple of 16"
               : nullptr;
  }
  if (shape[0] % 64 != 0 || shape[1] % 8 != 0)
    return "it needs a result whose rows are a multiple of 64, and columns of 8";
  if (!wgmmaLayout({64, 8}, warps) &&
      (wgmmaLayout(shape, 4) || wgmmaLayout(shape, 8) || wgmmaLayout(shape, 12)))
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

bool isElection(mlir::Operation *op) {
  auto branch = mlir::dyn_cast<mlir::scf::IfOp>(op);
  if (!branch)
    return false;
  mlir::Operation *source = branch.getCondition().getDefiningOp();
  while (mlir::isa_and_present<mlir::arith::CmpIOp, mlir::arith::TruncIOp>(source))
    source = source->getOperand(0).getDefiningOp();
  return mlir::isa_and_present<sched::WarpOp>(source);
}

llvm::SmallVector<sched::DotOp> wgmmasIn(mlir::Operation *scope) {
  llvm::SmallVector<sched::DotOp> dots = collect<sched::DotOp>(scope);
  llvm::erase_if(dots, [](sched::DotOp dot) { return dot.getUnit() != sched::Unit::Wgmma; });
  return dots;
}

sched::DotOp continuationOf(sched::DotOp dot) {
  auto next = dot->hasOneUse() ? mlir::dyn_cast<sched::DotOp>(*dot->user_begin()) : nullptr;
  return next && next.getUnit() == sched::Unit::Wgmma && !next.getPromoted() &&
                 next->getBlock() == dot->getBlock() && next.getAccumulator() == dot.getResult()
             ? next
             : nullptr;
}

Obstacle obstacleToAccumulating(sched::DotOp dot, mlir::scf::ForOp loop) {
  if (dot->getParentOp() != loop || dot.getUnit() != sched::Unit::Wgmma)
    return "a dot is inside a branch or an inner loop";
  if (dot.getPromoted())
    return "an fp8 dot has to add up its partial sums";
  for (const mlir::Value operand : dot->getOperands().take_front(2)) {
    const mlir::Value buffer = sched::underlying(operand);
    if (dot.getMetadata() || !mlir::isa<sched::BufferType>(buffer.getType()) ||
        !(loop.isDefinedOutsideOfLoop(buffer) || buffer.getDefiningOp<sched::ReceiveOp>()))
      return "an operand of its dot passes through registers";
  }
  mlir::Value start = dot.getAccumulator();
  while (auto earlier = start ? start.getDefiningOp<sched::DotOp>() : nullptr) {
    if (!continuationOf(earlier))
      break;
    start = earlier.getAccumulator();
  }
  while (const sched::DotOp next = continuationOf(dot))
    dot = next;
  auto carried = mlir::dyn_cast_if_present<mlir::BlockArgument>(start);
  return carried && carried.getOwner() == loop.getBody() && carried.hasOneUse() &&
                 dot->hasOneUse() && &*dot->use_begin() == loop.getTiedLoopYieldedValue(carried)
             ? nullptr
             : "each iteration does more with its dot's result than add to it";
}

bool onlyAddsTo(sched::DotOp dot, mlir::scf::ForOp loop) {
  auto carried = mlir::dyn_cast_if_present<mlir::BlockArgument>(dot.getAccumulator());
  return carried && carried.getOwner() == loop.getBody() && carried.hasOneUse() &&
         dot->hasOneUse() && &*dot->use_begin() == loop.getTiedLoopYieldedValue(carried);
}

} // namespace kiln::passes
