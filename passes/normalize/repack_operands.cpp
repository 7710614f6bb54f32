// Copies a tensor to scratch first, if the tensor cores are slow to get its tiles as it lies: its
// rows are not aligned, or it has 8-bit or tf32 elements and its rows do not run along the sum.
//
//                                            %copy = tile.scratch [%M, %K] {copy, pitch = 64}
//   tile.grid {                      ->      tile.grid { tile.store (tile.load %a), %copy }
//     tile.dot (tile.load %a), ...           tile.grid { tile.dot (tile.load %copy), ...
//
// This is the tactic `repack`, since the copy pays only if the tensor is large, and read often. The
// grid must not write the tensor, and must find its tiles by arithmetic alone: through a table, it
// may read only a small part.
//
// Where the other operand has 8 bits and comes from an earlier dot, the copy also puts its terms in
// the order in which the threads hold that one's, which spares shuffling them in every iteration.
#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/integers.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/slice.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/support/hardware.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// The axis that an operand's tensor should have contiguous, or -1 if it is best left as it is.
int64_t betterUnitAxis(tile::LoadOp load, const Source &source) {
  const tile::FactsAttr facts = tile::factsOf(load.getMemory());
  const SmallVector<tile::Subscript> subscripts = tile::Access(load).getSubscripts();
  auto along = [&](int64_t axis) {
    return llvm::find_if(subscripts, [&](auto &s) { return s.axis == axis; }) - subscripts.begin();
  };
  const DType type = tile::dtypeOf(load.getType());
  const bool anyWay = bytesOf(type) == 2 || type == DType::F64 ||
                      (type == DType::F32 && !sched::cardAt(load).wgmma);
  const int unit = facts.getUnitAxis();
  const int64_t wanted =
      anyWay && unit >= 0 && subscripts[unit].isSpan() ? unit : along(source.sumAxis);
  return facts.getSmall() && (wanted != unit || !facts.getAligned()) ? wanted : -1;
}

bool isReadDensely(tile::LoadOp load, tile::GridOp grid) {
  auto tensor = load.getMemory().getDefiningOp<tile::TensorOp>();
  Slice position(grid);
  for (const Value index : load.getIndices())
    position.add(index);
  return tensor && tensor.getMode() != tile::Mode::Out && !writtenIn(grid).contains(tensor) &&
         load.getStops().size() == 2 && tensor.getExtents().size() <= 5 && !load.getFill() &&
         llvm::none_of(position.operations(), llvm::IsaPred<tile::LoadOp>);
}

/// Of this many columns, a thread has two pairs in a dot's result, and four in a row in an operand.
constexpr int64_t termGroup = 16;

/// Moves each thread's two pairs of a dot's result side by side.
Value joinPairs(Value tile, Writer &writer) {
  const Type element = getElementTypeOrSelf(tile);
  const int64_t rows = tile::shapeOf(tile)[0], groups = tile::shapeOf(tile)[1] / termGroup;
  const Value apart =
      writer.make<tile::ReshapeOp>(tile::tileType({rows, groups, 2, 4, 2}, element), tile);
  return writer.make<tile::ReshapeOp>(
      tile.getType(), writer.make<tile::PermuteOp>(tile::tileType({rows, groups, 4, 2, 2}, element),
                                                   apart, ArrayRef<int64_t>{0, 1, 3, 2, 4}));
}

/// Whether a dot gains by that, and `load`, its right operand, reads whole groups along `unit`.
bool suitsJoinedPairs(tile::DotOp dot, tile::LoadOp load, int64_t unit) {
  const Source left(dot.getLhs(), 1);
  const tile::Subscript terms = tile::Access(load).getSubscripts()[unit];
  return bytesOf(tile::dtypeOf(load.getType())) == 1 && !dot.getMetadata() && left.sumAxis == 1 &&
         !left.isLoaded() && !left.isDecoded() && Source(dot.getRhs(), 0).value == load &&
         load->hasOneUse() && dot.getRhs().hasOneUse() && !load.getMask() &&
         tile::shapeOf(dot.getLhs())[1] % (2 * termGroup) == 0 &&
         terms.stop == tile::extentsOf(load.getMemory())[unit] &&
         Integers(dot->getParentOfType<KernelOp>())[terms.index].alignment % termGroup == 0;
}

template <class T>
SmallVector<T> withLast(SmallVector<T> items, int64_t axis) {
  std::rotate(items.begin() + axis, items.begin() + axis + 1, items.end());
  return items;
}

/// The copy has `unit` as its last axis. It is never empty, which TMA could not read.
Value copy(Value tensor, int64_t unit, bool joinsPairs, tile::GridOp before) {
  Writer writer(before);
  const int64_t own = tile::factsOf(tensor).getUnitAxis(),
                rank = std::ssize(tile::extentsOf(tensor));
  SmallVector<Value> extents = llvm::map_to_vector(tile::extentsOf(tensor), [&](Value extent) {
    return Value(writer.make<arith::MaxSIOp>(extent, writer.index(1)));
  });
  if (joinsPairs)
    extents[unit] = writer.make<arith::MulIOp>(
        writer.make<tile::CeilDivOp>(extents[unit], writer.index(termGroup)),
        writer.index(termGroup));
  const DType type = tile::dtypeOf(tensor.getType());
  // TMA is fastest on rows that start at a line of the cache.
  const Value scratch = writer.make<tile::ScratchOp>(tensor.getType(), withLast(extents, unit),
                                                     /*zeroed=*/false, nullptr,
                                                     lineBytes / bytesOf(type), /*copy=*/true);

  const bool turns = own >= 0 && own != unit;
  const int64_t rows = turns ? own : unit == rank - 1 ? rank - 2 : rank - 1;
  const SmallVector<int64_t> shape = {turns ? 64 : 8, turns ? 128 : 256};
  SmallVector<Value> counts = extents;
  for (auto [axis, size] : llvm::zip(std::array{rows, unit}, shape))
    counts[axis] = writer.make<tile::CeilDivOp>(counts[axis], writer.index(size));
  Block *body = writer.make<tile::GridOp>(counts).getBody();
  writer.setInsertionPointToStart(body);
  SmallVector<tile::Subscript> place;
  for (const Value index : body->getArguments())
    place.push_back({index});
  for (auto [along, axis, size] : llvm::enumerate(std::array{rows, unit}, shape))
    place[axis] = {writer.make<arith::MulIOp>(place[axis].index, writer.index(size)), extents[axis],
                   static_cast<int64_t>(along)};
  const Value tile = writer.make<tile::LoadOp>(
      tile::tileType(shape, tile::typeOf(type, writer.getContext())), tensor, place);
  writer.make<tile::StoreOp>(joinsPairs ? joinPairs(tile, writer) : tile, scratch,
                             withLast(place, unit));
  return scratch;
}

void readFrom(tile::LoadOp load, Value copy, int64_t unit) {
  SmallVector<tile::Subscript> subscripts = withLast(tile::Access(load).getSubscripts(), unit);
  const auto before = withLast(SmallVector<Value>(tile::extentsOf(load.getMemory())), unit);
  for (auto [subscript, old, extent] : llvm::zip(subscripts, before, tile::extentsOf(copy)))
    if (subscript.stop == old)
      subscript.stop = extent;
  load.getMemoryMutable().assign(copy);
  setSubscripts(load, subscripts, load.getMask());
}

void repack(tile::GridOp grid) {
  DenseMap<std::tuple<Value, int64_t, int>, Value> copies;
  for (tile::DotOp dot : collect<tile::DotOp>(grid)) {
    if (obstacleToTensorCores(dot) || loopDepth(dot) == 0)
      continue;
    for (const Source &source : {Source(dot.getLhs(), 1), Source(dot.getRhs(), 0)}) {
      auto load = source.value.getDefiningOp<tile::LoadOp>();
      const int64_t unit = load && isReadDensely(load, grid) ? betterUnitAxis(load, source) : -1;
      if (unit < 0 || !sched::offer(grid, Tactic::Repack))
        continue;
      const bool joinsPairs = suitsJoinedPairs(dot, load, unit);
      Value &scratch = copies[{load.getMemory(), unit, joinsPairs}];
      scratch = scratch ? scratch : copy(load.getMemory(), unit, joinsPairs, grid);
      readFrom(load, scratch, unit);
      if (Writer writer(dot); joinsPairs)
        dot.getLhsMutable().assign(joinPairs(dot.getLhs(), writer));
    }
  }
}

} // namespace

#define GEN_PASS_DEF_REPACKOPERANDS
#include "passes/passes.h.inc"

struct RepackOperands : impl::RepackOperandsBase<RepackOperands> {
  LogicalResult run(KernelOp kernel) override {
    llvm::for_each(collect<tile::GridOp>(kernel), repack);
    return success();
  }
};

} // namespace kiln::passes
