#include "passes/plan/pages.h"

#include "dialect/tile/scalar.h"
#include "passes/analysis/linear.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// Shorter runs are copied faster by `cp.async`.
constexpr int64_t leastRun = 16, anyRun = 256;

/// In each aligned run of `length` elements, an index tile rises by `slope`, 0 or 1, from each to
/// the next. Where it rises, the run starts at a multiple of `alignment`.
struct Runs {
  int64_t length = 1, slope = 0, alignment = 1;
};

Runs runsOf(Value tile, const Integers &integers, int depth = 8) {
  if (tile::shapeOf(tile).empty() || repeatedBy(tile))
    return {anyRun};
  Operation *op = tile.getDefiningOp();
  if (!op || depth == 0 || tile::shapeOf(tile).size() != 1)
    return {};
  const bool isWide = getElementTypeOrSelf(tile).isInteger(64);
  if (const std::optional<Linear> form = Linear::of(tile); isWide && form && form->slopes[0] == 1)
    return {anyRun, 1, integers[*form].alignment};
  const auto parts = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return runsOf(operand, integers, depth - 1); });
  int64_t length = anyRun, slopes = 0;
  for (const Runs &part : parts)
    std::tie(length, slopes) = std::pair(std::gcd(length, part.length), slopes + part.slope);
  auto load = dyn_cast<tile::LoadOp>(op);
  if (slopes == 0)
    return tile::arithmeticOf(op) || (load && load.getStops().empty()) ? Runs{length} : Runs();
  if (slopes > 1 || !isWide || parts.size() != 2)
    return {};
  if (isa<arith::AddIOp>(op))
    return {length, 1, 1};
  const int64_t by = constantInteger(op->getOperand(1)).value_or(0);
  const int64_t period = isa<tile::ShrOp>(op) && by < 31 ? int64_t{1} << std::max<int64_t>(by, 0)
                         : isa<arith::AndIOp>(op) && llvm::isPowerOf2_64(by + 1) ? by + 1
                         : isa<tile::FloorDivOp, tile::ModOp>(op)                ? by
                                                                                 : 0;
  if (period < 1)
    return {};
  length = std::gcd(length, std::gcd(period, parts[0].alignment));
  return {length, isa<tile::ModOp, arith::AndIOp>(op), length};
}

/// Computes one element of a tile of which `runsOf` has made sense.
Value elementOf(Value tile, int64_t position, Writer &writer) {
  if (tile::shapeOf(tile).empty())
    return tile;
  if (const Value scalar = repeatedBy(tile))
    return scalar;
  const Type type = getElementTypeOrSelf(tile);
  if (const std::optional<Linear> form = Linear::of(tile); form && type.isInteger(64))
    return writer.make<arith::AddIOp>(form->first(writer, type),
                                      writer.index(form->slopes[0] * position));
  Operation *op = tile.getDefiningOp();
  const auto operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return elementOf(operand, position, writer); });
  Operation *scalar = writer.clone(*op);
  scalar->setOperands(operands);
  scalar->getResult(0).setType(type);
  if (auto load = dyn_cast<tile::LoadOp>(scalar))
    load.setAxes(SmallVector<int64_t>(load.getAxes().size(), -1));
  return scalar->getResult(0);
}

/// The comparison `counter < limit` behind a mask of whole rows, or null.
arith::CmpIOp limitOfRows(Value mask, const Integers &integers) {
  auto broadcast = mask.getDefiningOp<tile::BroadcastOp>();
  auto test = broadcast ? broadcast.getSource().getDefiningOp<arith::CmpIOp>() : nullptr;
  if (!test || broadcast.getAxes() != ArrayRef<int64_t>{0} ||
      test.getPredicate() != arith::CmpIPredicate::slt || !repeatedBy(test.getRhs()) ||
      !Linear::of(test.getLhs()))
    return nullptr;
  return runsOf(test.getLhs(), integers).slope == 1 ? test : nullptr;
}

} // namespace

Pages::Pages(tile::LoadOp load, const Integers &integers) {
  const ArrayRef<int64_t> shape = tile::shapeOf(load);
  const SmallVector<tile::Subscript> subscripts = tile::Access(load).getSubscripts();
  auto input = load.getMemory().getDefiningOp<tile::TensorOp>();
  arith::CmpIOp limit = load.getMask() ? limitOfRows(load.getMask(), integers) : nullptr;
  if (shape.size() != 2 || load.getStops().size() != 1 || !input ||
      input.getMode() == tile::Mode::Out || (load.getMask() && !limit))
    return;
  int64_t length = shape[0];
  SmallVector<size_t> rising;
  for (auto [axis, subscript] : llvm::enumerate(subscripts)) {
    if (!subscript.isGather())
      continue;
    const Runs runs = subscript.axis == 0 ? runsOf(subscript.index, integers) : Runs();
    length = std::gcd(length, runs.length);
    rising.append(runs.slope, axis);
  }
  if (length < leastRun || rising.size() != 1)
    return;

  Writer writer(load);
  for (int64_t first = 0; first < shape[0]; first += length) {
    SmallVector<tile::Subscript> own = subscripts;
    for (tile::Subscript &subscript : own)
      if (subscript.isGather())
        subscript = {elementOf(subscript.index, first, writer)};
    own[rising[0]] = {own[rising[0]].index, input.getExtents()[rising[0]], 0};
    loads.push_back(writer.make<tile::LoadOp>(
        tile::tileType({length, shape[1]}, getElementTypeOrSelf(load.getType())), input, own,
        Value(), load.getFill()));
    loads.back().setStagesAttr(load.getStagesAttr());
  }
  if (!limit)
    return;
  const Value first = elementOf(limit.getLhs(), 0, writer);
  const Value end = writer.make<arith::MaxSIOp>(repeatedBy(limit.getRhs()), first);
  rows =
      writer.make<arith::MinUIOp>(writer.make<arith::SubIOp>(end, first), writer.index(shape[0]));
}

} // namespace kiln::passes
