// Cuts tiles that are too large for one block into pieces along their longest axis. Every axis of
// that extent is cut alike, so only the ops that look along it need more than a new shape.
//
//   %x = tile.load ... -> tensor<131072xf32>        %x = tile.load ...+ %rank * 16384 ->
//   tensor<16384xf32> %top = tile.reduce max %x                ->     %top = sched.combine max
//   (tile.reduce max %x) to all
//
// Each piece goes to a block of its own, and those form a cluster if they have to combine anything.
// Where a cluster, or on a card without them a block, cannot hold such tiles, each op that uses
// them up becomes a loop over the pieces instead, and computes them anew from their loads. For
// that,
//  1. they must not pass through a loop or a branch, nor be scanned; and
//  2. what they are loaded from must not have been written since.
#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/registers.h"
#include "passes/analysis/reuse.h"
#include "passes/normalize/tidy.h"
#include "passes/support/hardware.h"
#include "passes/support/obstacle.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

#include "mlir/IR/Dominance.h"

using namespace mlir;

namespace kiln::passes {
namespace {

using enum arith::CmpIPredicate;

/// Pieces are multiples of this long, so that they keep their vectors.
constexpr int64_t shortestPiece = 16;

int64_t axisAttrOf(Operation *op) {
  const auto axis = op->getAttrOfType<IntegerAttr>("axis");
  return axis ? axis.getInt() : -1;
}

SmallVector<Value> definedBy(Operation *op) {
  SmallVector<Value> values(op->getResults());
  for (Region &region : op->getRegions())
    llvm::append_range(values, region.getArguments());
  return values;
}

/// The axes of one extent, and how each op fares when they are cut.
class Cut {
public:
  explicit Cut(int64_t extent) : extent(extent) {}

  /// Threads share a power of two evenly, so such an extent is cut into more of those.
  void into(int64_t pieces) {
    if (llvm::isPowerOf2_64(extent))
      pieces = static_cast<int64_t>(llvm::PowerOf2Ceil(pieces));
    length =
        static_cast<int64_t>(llvm::alignTo(llvm::divideCeilSigned(extent, pieces), shortestPiece));
  }
  int64_t count() const { return llvm::divideCeilSigned(extent, length); }

  /// -1 if it has no such axis.
  int64_t axisOf(Value value) const {
    const ArrayRef<int64_t> shape = tile::shapeOf(value);
    return llvm::is_contained(shape, extent) ? llvm::find(shape, extent) - shape.begin() : -1;
  }
  bool cuts(Value value) const { return axisOf(value) >= 0; }
  bool cutsAny(ValueRange values) const {
    return llvm::any_of(values, [&](Value value) { return cuts(value); });
  }
  bool touches(Operation *op) const { return cutsAny(op->getOperands()) || cutsAny(definedBy(op)); }

  /// Whether an op works along the axis, so that each piece gives only a part of its result.
  bool runsAlong(Operation *op) const {
    return axisAttrOf(op) >= 0 && axisOf(op->getOperand(0)) == axisAttrOf(op);
  }

  Obstacle obstacleIn(Operation *op) const {
    if (llvm::any_of(definedBy(op),
                     [&](Value v) { return llvm::count(tile::shapeOf(v), extent) > 1; }))
      return "it has two longest axes; walk one of them with `tiles`";
    if (extent <= shortestPiece)
      return "its longest axis is too short";
    return allows(op) ? nullptr : "this needs the whole of its longest axis";
  }

  bool allows(Operation *op) const {
    if (!touches(op))
      return !isa<tile::AtomicOp>(op) || op->use_empty();
    auto before = [&](Value value) {
      return cuts(value)
                 ? ShapedType::getNumElements(tile::shapeOf(value).take_front(axisOf(value)))
                 : 0;
    };
    if (isa<tile::ReshapeOp>(op))
      return before(op->getOperand(0)) == before(op->getResult(0));
    if (isa<tile::ConcatOp>(op))
      return axisOf(op->getResult(0)) != axisAttrOf(op) &&
             llvm::all_of(op->getOperands(),
                          [&](Value part) { return axisOf(part) == axisOf(op->getResult(0)); });
    if (runsAlong(op))
      return isa<tile::ReduceOp, tile::ScanOp>(op) ||
             (isa<tile::TakeOp, tile::HistogramOp>(op) && !cuts(op->getResult(0)));
    if (auto slice = dyn_cast<tile::SliceOp>(op);
        slice && cuts(slice) && slice.getSteps()[axisOf(slice)] != 1)
      return false;
    if (isa<tile::SliceOp, tile::SortOp, tile::HistogramOp>(op))
      return axisOf(op->getOperand(0)) == axisOf(op->getResult(0));
    return !isa<tile::PrintOp>(op);
  }

  /// Makes ops work on piece `number`, and gives for those that run along the axis the part that
  /// each has of its result. They must still have their whole shapes.
  struct Part {
    Operation *op;
    tile::Combiner combiner;
  };
  SmallVector<Part> apply(ArrayRef<Operation *> ops, Value number, Writer writer) {
    const Value offset = writer.make<arith::MulIOp>(number, writer.index(length));
    SmallVector<std::pair<Operation *, int64_t>> axes;
    SmallVector<Part> parts;
    for (Operation *op : ops) {
      auto access = dyn_cast<tile::Access>(op);
      axes.emplace_back(op, access          ? axisOf(access.getTile())
                            : runsAlong(op) ? axisAttrOf(op)
                                            : -1);
      if (auto reduce = dyn_cast<tile::ReduceOp>(op); runsAlong(op))
        parts.push_back({op, reduce ? reduce.getCombiner() : tile::Combiner::Add});
    }
    SmallVector<tile::IotaOp> indices;
    for (Operation *op : ops) {
      if (auto iota = dyn_cast<tile::IotaOp>(op); iota && cuts(iota))
        indices.push_back(iota);
      for (Value value : definedBy(op)) {
        SmallVector<int64_t> shape(tile::shapeOf(value));
        std::ranges::replace(shape, extent, length);
        if (cuts(value))
          value.setType(tile::tileType(shape, getElementTypeOrSelf(value)));
      }
    }
    for (tile::IotaOp iota : indices) {
      writer.setInsertionPointAfter(iota);
      auto moved = writer.make<arith::AddIOp>(iota, writer.broadcast(offset, {length}));
      iota.getResult().replaceAllUsesExcept(moved, moved);
    }
    for (auto [op, axis] : axes)
      if (axis >= 0)
        confine(op, axis, offset);
    return parts;
  }

private:
  /// Moves an op to its piece, and keeps it from what the last piece has beyond the tile.
  void confine(Operation *op, int64_t axis, Value offset) const {
    Writer writer(op);
    const bool ragged = extent % length != 0;
    auto inside = [&](Value tile) {
      const Value left = writer.make<arith::SubIOp>(writer.index(extent), offset);
      return writer.compare(slt, writer.indices(tile::shapeOf(tile), axis),
                            writer.broadcast(left, tile::shapeOf(tile)));
    };
    if (auto access = dyn_cast<tile::Access>(op)) {
      if (moveSpans(access, axis, offset, ragged ? std::optional(extent) : std::nullopt) || !ragged)
        return;
      const Value mask = inside(access.getTile());
      setSubscripts(access, access.getSubscripts(),
                    access.getMask() ? writer.make<arith::AndIOp>(mask, access.getMask()) : mask);
      return;
    }
    if (auto take = dyn_cast<tile::TakeOp>(op))
      take.getIndexMutable().assign(writer.make<arith::SubIOp>(
          take.getIndex(), writer.broadcast(offset, tile::shapeOf(take))));
    const Value source = op->getOperand(0);
    auto reduce = dyn_cast<tile::ReduceOp>(op);
    if (ragged)
      op->setOperand(0,
                     writer.select(inside(source), source,
                                   reduce ? writer.identity(reduce.getCombiner(), source.getType())
                                          : writer.constant(source.getType(),
                                                            isa<tile::HistogramOp>(op) ? -1 : 0)));
  }

  int64_t extent, length = 0;
};

/// Whether the pieces of a program could meet in memory through a write.
bool mayMeet(tile::Access write, tile::GridOp grid, const Cut &cut) {
  const bool ownPiece = cut.cuts(write.getTile()) && !isIndexed(write);
  if (cut.cuts(write.getTile()) && !touchesOnce(write))
    return true;
  return llvm::any_of(write.getMemory().getUsers(), [&](Operation *user) {
    auto other = dyn_cast<tile::Access>(user);
    return other && user != write && grid->isAncestor(user) &&
           !(loopDepth(user) == 0 && insideMutuallyExclusiveRegions(user, write)) &&
           !(ownPiece && other.getSubscripts() == write.getSubscripts() &&
             tile::shapeOf(other.getTile()) == tile::shapeOf(write.getTile()));
  });
}

/// A `take` gives zeros but in one piece. Its bits are combined, as a sum would lose the sign of
/// zero.
Value combineTaken(Value part, Writer &writer, function_ref<Value(tile::Combiner, Value)> combine) {
  const Value whole = combine(tile::Combiner::UMax, writer.bits(part, 1));
  return whole.getType() == part.getType() ? whole
                                           : writer.make<arith::BitcastOp>(part.getType(), whole);
}

/// Adds to a scan of one piece the totals of those before it.
Value continueScan(tile::ScanOp scan, Value rank, int64_t ranks, Writer &writer) {
  const int64_t axis = scan.getAxisAttr().getInt();
  const Type element = getElementTypeOrSelf(scan.getType());
  SmallVector<int64_t> shape(tile::shapeOf(scan)),
      others = llvm::to_vector(llvm::seq(std::ssize(shape)));
  SmallVector<int64_t> across = shape;
  shape[axis] = ranks;
  others.erase(others.begin() + axis);
  across.erase(across.begin() + axis);
  auto sum = [&](Value tile) {
    return writer.make<tile::ReduceOp>(tile::tileType(across, element), tile::Combiner::Add, tile,
                                       axis);
  };
  auto where = [&](arith::CmpIPredicate test, Value tile) {
    return writer.select(
        writer.compare(test, writer.indices(shape, axis), writer.broadcast(rank, shape)), tile,
        writer.constant(tile.getType(), 0));
  };
  const Value before = writer.make<sched::CombineOp>(
      tile::Combiner::Add, where(sgt, writer.broadcast(sum(scan.getSource()), shape, others)),
      sched::Receivers::All);
  return writer.combine(tile::Combiner::Add, scan,
                        writer.broadcast(sum(where(eq, before)), tile::shapeOf(scan), others));
}

/// Replaces the uses of an op's result by what `finish` makes of it.
void complete(Operation *op, function_ref<Value(Writer &)> finish) {
  const auto uses = llvm::to_vector(llvm::make_pointer_range(op->getUses()));
  Writer writer(op);
  writer.setInsertionPointAfter(op);
  const Value whole = finish(writer);
  for (OpOperand *use : uses)
    use->set(whole);
}

void spread(tile::GridOp grid, Cut &cut, ArrayRef<Operation *> ops, ArrayRef<Operation *> meeting) {
  SmallVector<Operation *> once(llvm::make_filter_range(ops, [&](Operation *op) {
    return isa<tile::StoreOp, tile::AtomicOp, tile::PrintOp, tile::FailOp>(op) && !cut.touches(op);
  }));
  for (Operation *op : ops)
    if (auto store = dyn_cast<tile::StoreOp>(op);
        store && cut.cuts(store.getValue()) && isIndexed(store))
      sched::setMark(store, sched::Mark::Contested);
  const Value rank = insertAxis(grid, grid.getCounts().size(), Writer(grid).index(cut.count()));
  const SmallVector<Cut::Part> parts = cut.apply(ops, rank, Writer(&grid.getBody()->front()));
  for (auto [op, combiner] : parts) {
    complete(op, [&](Writer &writer) {
      auto combine = [&](tile::Combiner how, Value part) {
        return writer.make<sched::CombineOp>(how, part, sched::Receivers::All).getResult();
      };
      if (auto scan = dyn_cast<tile::ScanOp>(op))
        return continueScan(scan, rank, cut.count(), writer);
      return isa<tile::TakeOp>(op) ? combineTaken(op->getResult(0), writer, combine)
                                   : combine(combiner, op->getResult(0));
    });
  }
  for (Operation *write : meeting) {
    Writer writer(write);
    writer.make<sched::BarrierOp>(/*proxy=*/false, /*cluster=*/true);
    writer.setInsertionPointAfter(write);
    writer.make<sched::BarrierOp>(/*proxy=*/false, /*cluster=*/true);
  }
  for (Operation *op : once) {
    Writer writer(op);
    runOnlyIf(writer.compare(eq, rank, writer.index(0)), op, op);
  }
  grid.setTogether(!parts.empty() || !meeting.empty());
}

/// The ops that make the cut tiles of an op, each after those that it uses, and then the op.
void collectSources(Operation *op, const Cut &cut, llvm::SetVector<Operation *> &sources) {
  for (const Value operand : op->getOperands())
    if (cut.cuts(operand) && !sources.contains(operand.getDefiningOp()))
      collectSources(operand.getDefiningOp(), cut, sources);
  sources.insert(op);
}

bool usesUp(Operation *op, const Cut &cut) {
  return cut.touches(op) && (isa<tile::AtomicOp>(op) || !cut.cutsAny(op->getResults()));
}

bool canRecompute(tile::GridOp grid, const Cut &cut, ArrayRef<Operation *> ops) {
  if (llvm::any_of(ops, [&](Operation *op) {
        return cut.touches(op) &&
               (op->getNumRegions() || (isa<tile::AtomicOp>(op) && !op->use_empty()) ||
                (isa<tile::ScanOp>(op) && cut.runsAlong(op)));
      }))
    return false;
  const DominanceInfo order(grid);
  auto staysTheSame = [&](tile::Access load, Operation *user) {
    return llvm::all_of(load.getMemory().getUsers(), [&](Operation *other) {
      auto write = dyn_cast<tile::Access>(other);
      if (!write || isa<tile::LoadOp>(other) || !grid->isAncestor(other))
        return true;
      if (other == user)
        return write.getSubscripts() == load.getSubscripts() && !mayMeet(write, grid, cut);
      return order.properlyDominates(other, load) ||
             (order.properlyDominates(user, other) && loopDepth(other) == 0);
    });
  };
  return llvm::all_of(ops, [&](Operation *op) {
    llvm::SetVector<Operation *> sources;
    if (usesUp(op, cut))
      collectSources(op, cut, sources);
    return llvm::all_of(sources, [&](Operation *source) {
      return !isa<tile::LoadOp>(source) || staysTheSame(cast<tile::Access>(source), op);
    });
  });
}

void loopOverPieces(Operation *op, Cut &cut) {
  llvm::SetVector<Operation *> sources;
  collectSources(op, cut, sources);
  Writer writer(op);
  const bool gives = cut.runsAlong(op);
  auto loop = writer.make<scf::ForOp>(
      writer.index(0), writer.index(cut.count()), writer.index(1),
      gives ? ValueRange(writer.constant(op->getResult(0).getType(), 0)) : ValueRange());
  writer.setInsertionPointToStart(loop.getBody());
  IRMapping copies;
  const auto body = llvm::map_to_vector(
      sources, [&](Operation *source) { return writer.clone(*source, copies); });
  for (auto [last, combiner] : cut.apply(body, loop.getInductionVar(), Writer(body.front()))) {
    const Value part = last->getResult(0), total = loop.getRegionIterArg(0);
    loop.getInitArgsMutable().assign(Writer(loop).identity(combiner, part.getType()));
    writer.make<scf::YieldOp>(isa<tile::TakeOp>(last)
                                  ? combineTaken(part, writer,
                                                 [&](tile::Combiner how, Value bits) {
                                                   return writer.combine(how, writer.bits(total, 1),
                                                                         bits);
                                                 })
                                  : writer.combine(combiner, total, part));
    op->replaceAllUsesWith(loop);
  }
  op->erase();
}

/// Whether the tiles that are live across some reduction overflow the registers of a block, as two
/// long rows do of which either would fit. Chunks cannot help there.
bool overflowsBlock(tile::GridOp grid) {
  // The fewest warps that can use all the registers lose the fewest to addresses.
  constexpr int64_t warps = 8;
  const Registers registers(grid, warps);
  return llvm::any_of(collect<tile::ReduceOp>(grid), [&](tile::ReduceOp reduce) {
    return registers.after(reduce) + besideTiles > registerLimit(warps);
  });
}

/// Whether it changed anything.
bool cutTiles(tile::GridOp grid, int64_t piece) {
  SmallVector<Operation *> ops = collect<Operation *>(grid);
  ops.erase(ops.begin());
  Value largest;
  int64_t elements = 0, moved = 0;
  for (Operation *op : ops) {
    for (const Value result : op->getResults())
      if (elementsOf(result) > elements)
        std::tie(largest, elements) = std::pair(result, elementsOf(result));
    if (auto access = dyn_cast<tile::Access>(op))
      moved = std::max(moved, elementsOf(access.getTile()));
  }
  // One block still has the registers for two pieces, and can be made to take four.
  const bool fits = elements <= 2 * piece;
  if ((elements <= 4 * piece && (moved < piece * 3 / 2 || (fits && grid.getWarps()))) ||
      grid.getTogether() || llvm::any_of(ops, llvm::IsaPred<tile::DotOp>))
    return false;
  Cut cut(std::ranges::max(tile::shapeOf(largest)));
  for (Operation *op : ops)
    if (ruledOut(op, "spreading of a large tile over blocks", cut.obstacleIn(op)))
      return false;
  // Folding leaves its constants outside the grid.
  for (Operation *op : llvm::to_vector(ops)) {
    for (OpOperand &use : op->getOpOperands()) {
      if (auto constant = use.get().getDefiningOp<arith::ConstantOp>();
          constant && cut.cuts(constant)) {
        use.set(Writer(op).constant(constant.getType(), tile::bitsOf(constant.getValue())));
        ops.push_back(use.get().getDefiningOp());
      }
    }
  }

  SmallVector<Operation *> meeting(llvm::make_filter_range(ops, [&](Operation *op) {
    return isa<tile::StoreOp, tile::AtomicOp>(op) && mayMeet(cast<tile::Access>(op), grid, cut);
  }));
  const bool apart =
      meeting.empty() && llvm::none_of(ops, [&](Operation *op) { return cut.runsAlong(op); });
  const int64_t blocks = sched::cardAt(grid).clusterBlocks;
  // Elements that move one by one each take a register for a mask or an address too.
  const bool singly = llvm::any_of(collect<tile::Access>(grid), [&](tile::Access access) {
    return cut.cuts(access.getTile()) && !tile::factsOf(access.getMemory()).getAligned();
  });
  const bool held = elements <= 2 * piece * blocks && (blocks > 1 || !overflowsBlock(grid));
  if (!apart && !held && canRecompute(grid, cut, ops)) {
    cut.into(llvm::divideCeilSigned(elements, piece / 2));
    llvm::erase_if(ops, [&](Operation *op) { return !usesUp(op, cut); });
    for (Operation *op : ops)
      loopOverPieces(op, cut);
  } else if (apart || blocks > 1) {
    cut.into(apart
                 ? llvm::divideCeilSigned(elements, piece / 4)
                 : std::min(llvm::divideCeilSigned(elements, singly ? piece / 2 : piece), blocks));
    spread(grid, cut, ops, meeting);
  }
  return true;
}

} // namespace

#define GEN_PASS_DEF_CUTTILES
#include "passes/passes.h.inc"

struct CutTiles : impl::CutTilesBase<CutTiles> {
  using Base::Base;

  LogicalResult run(KernelOp kernel) override {
    if (llvm::count_if(collect<tile::GridOp>(kernel),
                       [&](tile::GridOp grid) { return cutTiles(grid, piece); }))
      tidy(kernel);
    return success();
  }
};

} // namespace kiln::passes
