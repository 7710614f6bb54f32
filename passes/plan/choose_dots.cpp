// Gives each dot the fastest unit that can compute it, and puts its operands where that unit
// reads them. A transpose becomes a view of the buffer.
//
//   %t = tile.permute %b [1, 0]           %sa = sched.alloc;  sched.write %a, %sa
//   %c = tile.dot %a, %t           ->     %sb = sched.alloc;  sched.write %b, %sb
//                                         %c = sched.dot wgmma %sa, (sched.view %sb)
//
// The operands change places where tensor_cores.h says so. A left operand that was computed stays
// in registers if each warp needs only its own rows of it.
//
// wgmma sums fp8 products with fewer digits than f32 has, so unless the dot asks for speed, its
// accumulator is added afterwards; if the sum is too long or too wide for that, the dot is
// `promoted` strip by strip. The same goes for `mma.sync` on a card that multiplies fp8 as it is,
// step by step. fp8 that the card's unit cannot take is widened to f16, which is exact.
#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/support/hardware.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;
using kiln::sched::Unit;

namespace kiln::passes {
namespace {

Unit unitOf(const Product &product) {
  if (ruledOut(product.dot, "tensor cores", obstacleToTensorCores(product.dot)))
    return Unit::Fma;
  // On f64, mma.sync is the only instruction, and reaches the peak.
  if (!sched::cardAt(product.dot).wgmma || product.type() == DType::F64 ||
      ruledOut(product.dot, "wgmma", obstacleToWgmma(product)))
    return Unit::Mma;
  return Unit::Wgmma;
}

/// Whether the left operand is likely to be in the registers of the very warps that need it. A
/// dot's result is laid out as the next one's operand in 16 bits, and a shuffle away in 8.
bool takesRegisters(Product product, Unit unit) {
  const Source &source = product.lhs;
  if (unit == Unit::Fma || product.dot.getMetadata() || !suitsWgmma(product) || source.isLoaded() ||
      !((bytesOf(product.type()) <= 2 && source.sumAxis == 1) || source.isDecoded()))
    return false;
  // `mma.sync` has no registers to spare for one that has to outlast a loop.
  if (!sched::cardAt(product.dot).wgmma && !source.value.getDefiningOp<arith::ConstantOp>() &&
      source.isDecoded() && loopDepth(source.value.getDefiningOp()) < loopDepth(product.dot))
    return false;
  const int64_t warps = sched::warpsAt(product.dot);
  const layout::Layout result = unit == Unit::Wgmma
                                    ? *wgmmaLayout(product.shape, warps)
                                    : mmaLayout(product.shape, warps, /*wholeRows=*/true);
  return result.count(layout::Owner::Warp, 1) == 1;
}

/// Whether a chain of `mma.sync` dots does better with all its operands in shared memory. To keep
/// one in registers, a warp needs whole rows, and with only 16 of them each fragment that it reads
/// serves one instruction. Square tiles read a fifth less, which pays if there is a barrier anyway.
bool gainsBySquareTiles(ArrayRef<Product> products) {
  const Card &card = sched::cardAt(products.front().dot);
  bool barrier = false;
  llvm::SetVector<Value> operands;
  for (Product product : products) {
    if (card.wgmma || obstacleToTensorCores(product.dot))
      return false;
    const bool held = takesRegisters(product, Unit::Mma);
    if (held && (product.lhs.isDecoded() || product.shape[0] < 128 ||
                 product.shape[0] > sched::warpRows * sched::warpsAt(product.dot)))
      return false;
    barrier |= loopDepth(product.dot) > 0 &&
               (!(held || product.lhs.isLoaded() || product.lhs.isDecoded()) ||
                !(product.rhs.isLoaded() || product.rhs.isDecoded()));
    operands.insert_range(std::array{product.lhs.value, product.rhs.value});
  }
  int64_t bytes = 0;
  for (const Value operand : operands) {
    auto load = loadBehind(operand);
    bytes += ShapedType::getNumElements(tile::shapeOf(operand)) *
             bytesOf(tile::dtypeOf(operand.getType())) * (load && loopDepth(load) > 0 ? 2 : 1);
  }
  return barrier && bytes < card.sharedBytes;
}

/// The registers that a thread has left beside the result of a wgmma, and those of that result.
std::pair<int64_t, int64_t> spareAndUsed(const Product &product) {
  const int64_t warps = sched::warpsAt(product.dot);
  const int64_t used = wgmmaLayout(product.shape, warps)->count(layout::Owner::Register);
  return {consumerRegisters(warps / sched::warpgroupWarps) - used, used};
}

/// Whether a wgmma's partial sums cannot all be finished first, and then added.
bool needsStrips(Product product) {
  if (!isFp8(product.type()) || product.dot.getPrecision() == tile::Precision::Fast)
    return false;
  const auto [spare, used] = spareAndUsed(product);
  return product.terms() > fp8Terms || (product.dot.getAccumulator() && used > spare);
}

Obstacle obstacleToFp8(const Product &product) {
  if (const Obstacle obstacle = obstacleToWgmma(product); obstacle || !needsStrips(product))
    return obstacle;
  if (const auto [spare, used] = spareAndUsed(product);
      std::min(used, stripColumns / 2) + leastRegisters > spare)
    return "the registers cannot hold the partial sums beside the accumulator";
  return nullptr;
}

void prepareFp8(Product &product) {
  tile::DotOp dot = product.dot;
  Writer writer(dot);
  const Card &card = sched::cardAt(dot);
  if (!card.wgmma && card.fp8Conversions &&
      !ruledOut(dot, "fp8 mma.sync",
                suitsWgmma(product) ? nullptr
                                    : "it needs operands that are contiguous along the sum, in "
                                      "steps of 32 terms"))
    return;
  if (!card.wgmma || ruledOut(dot, "fp8 wgmma", obstacleToFp8(product))) {
    for (Source *source : {&product.lhs, &product.rhs}) {
      source->preferredAxis = source->innerAxis();
      if (!card.wgmma && source->isLoaded())
        writer.setInsertionPointAfterValue(source->value);
      else
        writer.setInsertionPoint(dot);
      source->value = writer.make<tile::CastOp>(
          withElement(source->value.getType(), writer.getF16Type()), source->value);
    }
  } else if (dot.getPrecision() != tile::Precision::Fast && dot.getAccumulator() &&
             !needsStrips(product)) {
    writer.setInsertionPointAfter(dot);
    auto sum = writer.make<arith::AddFOp>(dot.getAccumulator(), dot);
    dot.getResult().replaceAllUsesExcept(sum, sum);
    dot.getAccumulatorMutable().clear();
  }
}

class Stager {
public:
  explicit Stager(tile::GridOp grid) : body(grid.getBody()) {}

  /// Warpgroups that share a right operand must each start at the edge of a panel.
  void limitSwizzle(const Product &product) {
    if (obstacleToWgmma(product) || product.rhs.innerAxis() == product.rhs.sumAxis)
      return;
    const int64_t groups =
        wgmmaLayout(product.shape, sched::warpsAt(product.dot))->count(layout::Owner::Warp, 1);
    int64_t &limit = swizzles.try_emplace(product.rhs.value, 128).first->second;
    limit = std::gcd(limit, 2 * product.shape[1] / groups);
  }

  void lower(const Product &product, Unit unit, bool square) {
    tile::DotOp dot = product.dot;
    Writer writer(dot);
    const bool promoted = unit == Unit::Wgmma
                              ? needsStrips(product)
                              : isFp8(product.type()) && sched::cardAt(dot).fp8Mma &&
                                    dot.getPrecision() != tile::Precision::Fast &&
                                    (dot.getAccumulator() || product.terms() > fp8Terms);
    const Value lhs = !promoted && !square && takesRegisters(product, unit)
                          ? tileOf(product.lhs, writer)
                          : bufferOf(product.lhs, 1, writer);
    replace(dot,
            writer
                .make<sched::DotOp>(dot.getType(), unit, lhs,
                                    bufferOf(product.rhs, 0, writer, dot.getMetadata() != nullptr),
                                    dot.getAccumulator(), Value(), dot.getMetadata(),
                                    dot.getIsUnsigned(), product.transposed, promoted, /*pieces=*/1,
                                    product.lhs.negated != product.rhs.negated)
                .getResult());
  }

private:
  static layout::Point turned(Value tile) {
    return {tile::shapeOf(tile)[1], tile::shapeOf(tile)[0]};
  }

  static Value tileOf(const Source &source, Writer &writer) {
    if (source.sumAxis == 1)
      return source.value;
    return writer.make<tile::PermuteOp>(
        tile::tileType(turned(source.value), getElementTypeOrSelf(source.value)), source.value,
        ArrayRef<int64_t>{1, 0});
  }

  /// Each tile is written once, right where it is made, however many dots read it. But a sparse dot
  /// steps 64 bytes along the sum, so there it cannot do with narrow panels.
  Value bufferOf(const Source &source, int64_t sumAxis, Writer &writer, bool isSparse = false) {
    const int64_t swizzle = isSparse && source.innerAxis() == source.sumAxis
                                ? 128
                                : swizzles.lookup_or(source.value, 128);
    const Type element = getElementTypeOrSelf(source.value);
    Value &buffer = buffers[{source.value, source.innerAxis(), swizzle}];
    if (!buffer) {
      const OpBuilder::InsertionGuard guard(writer);
      // Folding leaves its constants outside the grid, where there is no shared memory.
      if (source.value.getDefiningOp<arith::ConstantOp>())
        writer.setInsertionPointToStart(body);
      else
        writer.setInsertionPointAfterValue(source.value);
      const Location loc = writer.getLoc();
      writer.setLoc(source.value.getLoc());
      buffer = writer.stage(source.value,
                            sched::BufferType::holding(tile::shapeOf(source.value), element,
                                                       source.innerAxis(), swizzle));
      writer.setLoc(loc);
    }
    if (source.sumAxis == sumAxis)
      return buffer;
    const auto type = cast<sched::BufferType>(buffer.getType());
    return writer.make<sched::ViewOp>(
        sched::BufferType::holding(turned(source.value), element, 1 - type.getInner(),
                                   std::max<int64_t>(type.getSwizzle(), 1)),
        buffer);
  }

  Block *body;
  DenseMap<Value, int64_t> swizzles;
  DenseMap<std::tuple<Value, int64_t, int64_t>, Value> buffers;
};

/// Writes a computed operand just before its first dot, so that it can have the bytes of those that
/// earlier dots have finished with.
void writeLate(sched::WriteOp write) {
  Operation *first = nullptr;
  for (Operation *user : write.getBuffer().getUsers())
    if (user = write->getBlock()->findAncestorOpInBlock(*user);
        user != write && (!first || user->isBeforeInBlock(first)))
      first = user;
  if (!first || loadBehind(write.getValue()))
    return;
  write->moveBefore(first);
  write.getBuffer().getDefiningOp()->moveBefore(write);
}

void lowerDots(tile::GridOp grid) {
  const bool chained = chainsDots(grid);
  Stager stager(grid);
  SmallVector<Product, 2> products;
  for (const tile::DotOp dot : collect<tile::DotOp>(grid)) {
    Product &product = products.emplace_back(dot, chained);
    if (isFp8(product.type()))
      prepareFp8(product);
    if (sched::cardAt(grid).wgmma)
      stager.limitSwizzle(product);
  }
  const bool square = !products.empty() && gainsBySquareTiles(products);
  // From the last, so that a dot whose result is staged is still there when that is recorded.
  for (const Product &product : llvm::reverse(products))
    stager.lower(product, unitOf(product), square);
  if (sched::cardAt(grid).sharedBytes < cardOf(Target::Sm80).sharedBytes)
    llvm::for_each(collect<sched::WriteOp>(grid), writeLate);
}

} // namespace

#define GEN_PASS_DEF_CHOOSEDOTS
#include "passes/passes.h.inc"

struct ChooseDots : impl::ChooseDotsBase<ChooseDots> {
  LogicalResult run(KernelOp kernel) override {
    if (collect<tile::DotOp>(kernel).empty())
      return success();
    for (const tile::GridOp grid : collect<tile::GridOp>(kernel))
      lowerDots(grid);
    cleanUp(kernel);
    return success();
  }
};

} // namespace kiln::passes
