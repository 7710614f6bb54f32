// Gives each dot the fastest unit that can compute it, and puts its operands where that unit
// reads them. A transpose becomes a view of the buffer.
//
//   %t = tile.permute %b [1, 0]           %sa = sched.alloc;  sched.write %a, %sa
//   %c = tile.dot %a, %t           ->     %sb = sched.alloc;  sched.write %b, %sb
//                                         %c = sched.dot wgmma %sa, (sched.view %sb)
//
// A left operand that was computed stays in registers if each warp needs only its own rows of it.
//
// wgmma sums fp8 products with fewer digits than f32 has, so unless the dot asks for speed, its
// accumulator is added afterwards. fp8 that wgmma cannot take is widened to f16, which is exact.
#include "dialect/tile/scalar.h"
#include "passes/hardware.h"
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "passes/tensor_cores.h"

using namespace mlir;
using kiln::sched::Unit;

namespace kiln::passes {
namespace {

Obstacle obstacleToTensorCores(tile::DotOp dot) {
  const DType type = tile::dtypeOf(dot.getLhs().getType());
  if (type == DType::F32 && dot.getPrecision() != tile::Precision::Tf32)
    return "f32 is exact unless the dot has precision=\"tf32\"";
  if (type != DType::I8 && (!isFloat(type) || type == DType::F64))
    return "they take only 8-bit integers and floats of at most 32 bits";
  return nullptr;
}

Unit unitOf(tile::DotOp dot, Target target) {
  if (ruledOut(dot, "tensor cores", obstacleToTensorCores(dot)))
    return Unit::Fma;
  if (target != Target::Sm90a || ruledOut(dot, "wgmma", obstacleToWgmma(dot)))
    return Unit::Mma;
  return Unit::Wgmma;
}

/// Whether the left operand is likely to be in the registers of the very warps that need it.
bool takesRegisters(tile::DotOp dot, Unit unit) {
  const Source source(dot.getLhs());
  if (unit == Unit::Fma || !suitsWgmma(dot) ||
      dot.getLhs().getType().getElementTypeBitWidth() != 16 || source.transposed ||
      source.value.getDefiningOp<tile::LoadOp>())
    return false;
  const ArrayRef<int64_t> shape = tile::shapeOf(dot);
  const int64_t warps = sched::warpsAt(dot);
  const layout::Layout result = unit == Unit::Wgmma ? *wgmmaLayout(shape, warps)
                                                    : mmaLayout(shape, warps, /*wholeRows=*/true);
  return result.count(layout::Owner::Warp, 1) == 1;
}

void widen(OpOperand &operand) {
  Writer writer(operand.getOwner());
  const Source source(operand.get());
  Value wide = writer.make<tile::CastOp>(withElement(source.value.getType(), writer.getF16Type()),
                                         source.value);
  if (source.transposed)
    wide = writer.make<tile::PermuteOp>(withElement(operand.get().getType(), writer.getF16Type()),
                                        wide, ArrayRef<int64_t>{1, 0});
  operand.set(wide);
}

bool promotes(tile::DotOp dot) { return dot.getPrecision() != tile::Precision::Fast; }

Obstacle obstacleToFp8(tile::DotOp dot) {
  constexpr int64_t maxTerms = 128;
  if (const Obstacle obstacle = obstacleToWgmma(dot); obstacle || !promotes(dot))
    return obstacle;
  if (tile::shapeOf(dot.getLhs())[1] > maxTerms)
    return "it sums more than 128 terms, and lacks precision=\"fast\"";
  const int64_t warps = sched::warpsAt(dot);
  if (dot.getAccumulator() &&
      2 * wgmmaLayout(tile::shapeOf(dot), warps)->count(layout::Owner::Register) >
          consumerRegisters(warps / sched::warpgroupWarps))
    return "the registers cannot hold the partial sums beside the accumulator";
  return nullptr;
}

void prepareFp8(tile::DotOp dot, Target target) {
  if (target != Target::Sm90a || ruledOut(dot, "fp8 wgmma", obstacleToFp8(dot))) {
    widen(dot.getLhsMutable());
    widen(dot.getRhsMutable());
  } else if (promotes(dot) && dot.getAccumulator()) {
    Writer writer(dot);
    writer.setInsertionPointAfter(dot);
    auto sum = writer.make<arith::AddFOp>(dot.getAccumulator(), dot);
    dot.getResult().replaceAllUsesExcept(sum, sum);
    dot.getAccumulatorMutable().clear();
  }
}

class Stager {
public:
  explicit Stager(Target target) : target(target) {}

  /// Warpgroups that share a right operand must each start at the edge of a panel.
  void limitSwizzle(tile::DotOp dot) {
    if (target != Target::Sm90a || obstacleToWgmma(dot))
      return;
    const Source source(dot.getRhs());
    const int64_t groups =
        wgmmaLayout(tile::shapeOf(dot), sched::warpsAt(dot))->count(layout::Owner::Warp, 1);
    if (source.innerAxis() != (source.transposed ? 0 : 1))
      return;
    int64_t &limit = swizzles.try_emplace(source.value, 128).first->second;
    limit = std::gcd(limit, 2 * tile::shapeOf(dot)[1] / groups);
  }

  void lower(tile::DotOp dot) {
    const Unit unit = unitOf(dot, target);
    Writer writer(dot);
    Value lhs = dot.getLhs();
    if (!takesRegisters(dot, unit))
      lhs = bufferOf(lhs, writer);
    replace(dot, writer
                     .make<sched::DotOp>(dot.getType(), unit, lhs, bufferOf(dot.getRhs(), writer),
                                         dot.getAccumulator(), Value(), dot.getIsUnsigned())
                     .getResult());
  }

private:
  /// Each tile is written once, right where it is made, however many dots read it.
  Value bufferOf(Value operand, Writer &writer) {
    const Source source(operand);
    Value &buffer = buffers[source.value];
    if (!buffer) {
      const OpBuilder::InsertionGuard guard(writer);
      writer.setInsertionPointAfterValue(source.value);
      const Location loc = writer.getLoc();
      writer.setLoc(source.value.getLoc());
      buffer = writer.stage(
          source.value,
          sched::BufferType::holding(tile::shapeOf(source.value), getElementTypeOrSelf(operand),
                                     source.innerAxis(), swizzles.lookup_or(source.value, 128)));
      writer.setLoc(loc);
    }
    if (!source.transposed)
      return buffer;
    const auto type = cast<sched::BufferType>(buffer.getType());
    return writer.make<sched::ViewOp>(
        sched::BufferType::holding(tile::shapeOf(operand), getElementTypeOrSelf(operand),
                                   1 - type.getInner(), std::max<int64_t>(type.getSwizzle(), 1)),
        buffer);
  }

  Target target;
  DenseMap<Value, int64_t> swizzles;
  DenseMap<Value, Value> buffers;
};

} // namespace

LogicalResult chooseDots(KernelOp kernel, Target target) {
  const SmallVector<tile::DotOp> dots = collect<tile::DotOp>(kernel);
  if (dots.empty())
    return success();
  Stager stager(target);
  for (tile::DotOp dot : dots) {
    if (isFp8(tile::dtypeOf(dot.getLhs().getType())))
      prepareFp8(dot, target);
    stager.limitSwizzle(dot);
  }
  // From the last, so that a dot whose result is staged is still there when that is recorded.
  for (const tile::DotOp dot : llvm::reverse(dots))
    stager.lower(dot);
  cleanUp(kernel);
  return success();
}

} // namespace kiln::passes
