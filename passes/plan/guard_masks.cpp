// Skips a mask on the iterations that cannot need it.
//
//   %seen = arith.cmpi sle, %j + iota, %m + iota        %s = scf.if %j + 127 <= %m {
//   %s = arith.select %seen, %x, %y               ->      scf.yield %x
//                                                       } else { ...as before... }
//
// A mask that compares monotonic functions of indices and scalars holds everywhere if it holds at
// its worst corner, which takes a few scalar instructions to test. That pays in a loop with dots,
// where masks guard a diagonal or an edge and the arithmetic competes with the tensor cores. Of a
// conjunction, the terms of that kind are skipped, and the others keep a select of their own.
#include "passes/analysis/integers.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

#include <mlir/IR/IRMapping.h>

using namespace mlir;
using enum mlir::arith::CmpIPredicate;

namespace kiln::passes {
namespace {

/// Masks of more ops than this are left as they are.
constexpr size_t maxMaskOps = 64;
/// A conjunction is taken apart through this many ops.
constexpr size_t maxTermDepth = 6;

Value beneathBroadcasts(Value value) {
  while (auto broadcast = value.getDefiningOp<tile::BroadcastOp>())
    value = broadcast.getSource();
  return value;
}

/// The comparison of signed integers by their order that makes a tile, or null.
arith::CmpIOp orderingOf(Value mask) {
  auto compare = mask.getDefiningOp<arith::CmpIOp>();
  return compare && !tile::shapeOf(mask).empty() &&
                 llvm::is_contained({slt, sle, sgt, sge}, compare.getPredicate())
             ? compare
             : nullptr;
}

/// Works out scalar bounds on the elements of tiles. Each method gives null where it cannot.
class Corners : Writer {
public:
  Corners(Operation *user, const Integers &integers) : Writer(user), integers(integers) {}

  /// A condition under which every element of a mask is true.
  Value isUnneeded(Value mask) {
    Value condition = holdsEverywhere(mask);
    for (const Value assumption : assumptions)
      condition = condition ? make<arith::AndIOp>(condition, assumption) : Value();
    return condition;
  }

  /// The ops on tiles that the mask is made of.
  llvm::SetVector<Operation *> ops;

private:
  Value holdsEverywhere(Value mask) {
    Operation *op = enter(mask);
    if (!op)
      return tile::shapeOf(mask).empty() ? mask : Value();
    if (isa<tile::BroadcastOp, tile::PermuteOp>(op))
      return holdsEverywhere(op->getOperand(0));
    if (isa<arith::AndIOp, arith::OrIOp>(op))
      return onScalars(op, holdsEverywhere(op->getOperand(0)), holdsEverywhere(op->getOperand(1)));
    arith::CmpIOp compare = orderingOf(mask);
    if (!compare)
      return {};
    const bool less = compare.getPredicate() == slt || compare.getPredicate() == sle;
    return onScalars(op, extreme(compare.getLhs(), less), extreme(compare.getRhs(), !less));
  }

  Operation *enter(Value value) {
    if (tile::shapeOf(value).empty() || !value.getDefiningOp() || ++visits > maxMaskOps)
      return nullptr;
    ops.insert(value.getDefiningOp());
    return value.getDefiningOp();
  }

  Value onScalars(Operation *op, Value a, Value b) {
    if (!a || !b)
      return {};
    Operation *scalar = clone(*op);
    scalar->setOperands({a, b});
    scalar->getResult(0).setType(getElementTypeOrSelf(op->getResult(0)));
    return scalar->getResult(0);
  }

  /// Sums that wrap have no order. Those of a mask cannot, if none of their terms is huge.
  Value moderate(Value term) {
    constexpr int64_t huge = Bounds::moderate;
    if (!integers[term].isModerate())
      assumptions.push_back(compare(ult, make<arith::AddIOp>(term, index(huge)), index(2 * huge)));
    return term;
  }

  /// A scalar that no element exceeds, or that none is below.
  Value extreme(Value value, bool greatest) {
    Operation *op = enter(value);
    if (!op)
      return tile::shapeOf(value).empty() ? moderate(value) : Value();
    if (isa<tile::BroadcastOp, tile::PermuteOp>(op))
      return extreme(op->getOperand(0), greatest);
    if (isa<tile::IotaOp>(op))
      return index(greatest ? tile::shapeOf(value)[0] - 1 : 0);
    if (!getElementTypeOrSelf(value).isInteger(64))
      return {};
    // Scaling by a constant keeps the order, or reverses it.
    if (isa<arith::MulIOp, tile::FloorDivOp, tile::CeilDivOp, tile::ShlOp, tile::ShrOp>(op)) {
      const unsigned side = isa<arith::MulIOp>(op) && constantInteger(op->getOperand(0)) ? 0 : 1;
      const std::optional<int64_t> by = constantInteger(op->getOperand(side));
      const bool grows = isa<arith::MulIOp, tile::ShlOp>(op);
      if (!by || op->hasAttr("is_unsigned") || (grows && !integers[value].isModerate()))
        return {};
      const bool reverses = *by < 0 && !isa<tile::ShlOp, tile::ShrOp>(op);
      return onScalars(op, extreme(op->getOperand(1 - side), greatest != reverses), index(*by));
    }
    if (!isa<arith::AddIOp, arith::SubIOp, arith::MinSIOp, arith::MaxSIOp>(op))
      return {};
    return onScalars(op, extreme(op->getOperand(0), greatest),
                     extreme(op->getOperand(1), greatest != isa<arith::SubIOp>(op)));
  }

  const Integers &integers;
  size_t visits = 0;
  SmallVector<Value> assumptions;
};

/// A comparison of linear tiles as `pattern < limit`, where the pattern is a small multiple of each
/// index, and the limit a scalar of 31 bits. Each element then takes one instruction. May be null.
Value againstLimit(Value mask, const Integers &integers, Writer &writer) {
  constexpr int64_t far = int64_t{1} << 30, steepest = 256;
  const Value inner = beneathBroadcasts(mask);
  arith::CmpIOp compare = orderingOf(inner);
  if (!compare || !getElementTypeOrSelf(compare.getLhs()).isInteger(64) ||
      !llvm::all_of(compare->getOperands(),
                    [&](Value side) { return integers[side].isModerate(); }))
    return {};
  const ArrayRef<int64_t> shape = tile::shapeOf(mask);
  const arith::CmpIPredicate test = compare.getPredicate();
  const bool less = test == slt || test == sle;
  auto spread = mask.getDefiningOp<tile::BroadcastOp>();
  auto formOf = [&](Value side) {
    return Linear::overScalars(spread ? writer.broadcast(side, shape, spread.getAxes()) : side);
  };
  const auto low = formOf(compare->getOperand(!less)), high = formOf(compare->getOperand(less));
  if (!low || !high || (spread && spread.getSource() != inner))
    return {};
  Linear limit = high->plus(*low, -1);
  limit.constant += test == sle || test == sge;
  const Type type = tile::tileType(shape, writer.getI64Type());
  Value pattern = writer.constant(type, 0);
  for (auto [axis, slope] : llvm::enumerate(limit.slopes)) {
    if (std::abs(slope) > steepest)
      return {};
    pattern = writer.make<arith::AddIOp>(
        pattern, writer.make<arith::MulIOp>(writer.indices(shape, static_cast<int64_t>(axis)),
                                            writer.constant(type, -slope)));
  }
  return writer.compare(
      slt, pattern,
      writer.broadcast(writer.clamp(limit.first(writer, writer.getI64Type()), -far, far), shape));
}

/// Makes a mask anew at the writer, so that it is not computed where it is not needed.
Value rebuild(Value value, const llvm::SetVector<Operation *> &ops, const Integers &integers,
              Writer &writer, IRMapping &copies) {
  Operation *op = value.getDefiningOp();
  if (!ops.contains(op) || copies.contains(value))
    return copies.lookupOrDefault(value);
  if (const Value simple = againstLimit(value, integers, writer)) {
    copies.map(value, simple);
    return simple;
  }
  for (const Value operand : op->getOperands())
    rebuild(operand, ops, integers, writer, copies);
  return writer.clone(*op, copies)->getResult(0);
}

/// The masks whose conjunction is `mask`, each in its shape.
SmallVector<Value> termsOf(Value mask, Writer &writer, size_t depth = 0) {
  Operation *op = mask.getDefiningOp();
  if (!isa_and_present<arith::AndIOp, tile::BroadcastOp>(op) || depth == maxTermDepth)
    return {mask};
  SmallVector<Value> terms;
  for (const Value operand : op->getOperands())
    terms.append(termsOf(operand, writer, depth + 1));
  if (isa<tile::BroadcastOp>(op))
    for (Value &term : terms) {
      Operation *spread = writer.clone(*op);
      spread->setOperand(0, term);
      term = spread->getResult(0);
    }
  return terms;
}

/// Brings the scores that a mask of constants is added to into its branch, so that the mask takes
/// no registers. The sign of a dot's zeros means nothing, so zeros need not be added to one.
void addInside(scf::IfOp branch) {
  Value mask = branch.getResult(0);
  auto sum = mask.hasOneUse() ? dyn_cast<arith::AddFOp>(*mask.user_begin()) : nullptr;
  const std::optional<double> kept = constantReal(branch.thenYield().getOperand(0));
  if (!sum || !kept || sum->getBlock() != branch->getBlock())
    return;
  const Value scores = sum->getOperand(sum.getLhs() == mask);
  auto scaled = scores.getDefiningOp<arith::MulFOp>();
  const bool ofDot = llvm::any_of(scaled ? ValueRange(scaled->getOperands()) : ValueRange(scores),
                                  [](Value part) { return part.getDefiningOp<sched::DotOp>(); });
  branch->moveBefore(sum);
  for (scf::YieldOp yield : {branch.thenYield(), branch.elseYield()})
    yield.setOperand(0, yield == branch.thenYield() && ofDot && *kept == 0
                            ? scores
                            : Writer(yield).make<arith::AddFOp>(scores, yield.getOperand(0)));
  replace(sum, mask);
}

/// Whether a select's result is held whole anyway, in place of the tile that it masks.
bool replacesItsTile(arith::SelectOp select) {
  return !select->hasOneUse() &&
         llvm::all_of(select.getTrueValue().getUsers(), [&](Operation *user) {
           user = select->getBlock()->findAncestorOpInBlock(*user);
           return user && !select->isBeforeInBlock(user);
         });
}

void guard(arith::SelectOp select, const Integers &integers) {
  Writer writer(select);
  // The terms that have a worst corner, and the others.
  Value bounded, rest;
  for (const Value term : termsOf(select.getCondition(), writer)) {
    Value &kind = Corners(select, integers).isUnneeded(term) ? bounded : rest;
    kind = kind ? writer.make<arith::AndIOp>(kind, term) : term;
  }
  Corners corners(select, integers);
  const Value unneeded = bounded ? corners.isUnneeded(bounded) : Value();
  // A condition on data is no mask.
  if (rest && !beneathBroadcasts(rest).getDefiningOp<arith::CmpFOp>())
    emitRemark(select.getLoc()) << (unneeded ? "part of this mask" : "this mask")
                                << " is computed in every iteration: only <, <=, > and >= on "
                                   "indices can be decided for a whole tile";
  if (!unneeded)
    return;
  const Value otherwise = select.getFalseValue();
  const Value kept =
      rest ? writer.select(rest, select.getTrueValue(), otherwise) : select.getTrueValue();
  auto branch = writer.make<scf::IfOp>(select.getType(), unneeded, /*withElseRegion=*/true);
  writer.setInsertionPointToStart(branch.thenBlock());
  writer.make<scf::YieldOp>(kept);
  writer.setInsertionPointToStart(branch.elseBlock());
  IRMapping copies;
  const Value mask = rebuild(bounded, corners.ops, integers, writer, copies);
  writer.make<scf::YieldOp>(writer.select(mask, kept, otherwise));
  replace(select, branch.getResults());
  addInside(branch);
}

} // namespace

#define GEN_PASS_DEF_GUARDMASKS
#include "passes/passes.h.inc"

struct GuardMasks : impl::GuardMasksBase<GuardMasks> {
  using Base::Base;

  LogicalResult run(KernelOp kernel) override {
    // Every loop round a dot: true for the dot's innermost loop, and false for those further out.
    DenseMap<Operation *, bool> loops;
    kernel.walk([&](sched::DotOp dot) {
      for (auto loop = dot->getParentOfType<LoopLikeOpInterface>();
           loop && loop->getParentOfType<tile::GridOp>();
           loop = loop->getParentOfType<LoopLikeOpInterface>())
        loops[loop] |= loop == dot->getParentOfType<LoopLikeOpInterface>();
    });
    if (loops.empty())
      return success();
    const Integers integers(kernel);
    for (const arith::SelectOp select : collect<arith::SelectOp>(kernel)) {
      const ArrayRef<int64_t> shape = tile::shapeOf(select->getOperand(0));
      const auto loop = loops.find(select->getParentOfType<LoopLikeOpInterface>());
      // An outer loop masks a whole accumulator, and has no registers for a masked copy beside it.
      if (loop != loops.end() && (loop->second || replacesItsTile(select)) &&
          ShapedType::getNumElements(shape) >=
              leastElements * layout::warpSize * sched::warpsAt(select))
        guard(select, integers);
    }
    cleanUp(kernel);
    return success();
  }
};

} // namespace kiln::passes
