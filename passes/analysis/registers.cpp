#include "passes/analysis/registers.h"

#include "dialect/sched/layout_rules.h"
#include "dialect/tile/scalar.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/support/hardware.h"

#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Transforms/RegionUtils.h>

using namespace mlir;

namespace kiln::passes {
namespace {

/// A load for a loop's next iteration takes the registers of the tile that it replaces, since ptxas
/// holds it back until they are free. Any other tile has its own.
Value holderOf(Value tile) {
  Operation *load = tile.getDefiningOp<tile::LoadOp>();
  if (!load || !tile.hasOneUse() || *tile.user_begin() != &load->getBlock()->back())
    return tile;
  auto loop = dyn_cast<scf::ForOp>(load->getParentOp());
  return loop ? loop.getRegionIterArg(tile.use_begin()->getOperandNumber()) : tile;
}

/// Whether ptxas can do an op one element at a time, along with its neighbours.
bool interleaves(Operation *op) {
  return op->hasTrait<OpTrait::Elementwise>() ||
         isa<arith::ConstantOp, tile::IotaOp, tile::BroadcastOp, tile::PermuteOp, tile::ReshapeOp,
             tile::SliceOp, tile::ConcatOp, sched::FoldOp, sched::ReadOp, sched::ViewOp,
             sched::TensorMapOp>(op);
}

/// The loads of less than a word that bring a tile of bytes. Each keeps a register of its own.
int64_t piecesOfWords(tile::LoadOp load) {
  auto tile = dyn_cast<RankedTensorType>(load.getType());
  if (!tile || !tile.getEncoding() || tile.getElementTypeBitWidth() != 8 || isOnlyCopied(load))
    return 0;
  const layout::Layout layout = layout::layoutOf(load);
  int64_t vector = 1;
  if (tile::factsOf(load.getMemory()).getAligned())
    for (const int64_t axis : llvm::seq(tile.getRank()))
      vector = std::max(vector, layout.vector(axis));
  return vector < 4 ? layout.count(layout::Owner::Register) / vector : 0;
}

/// What an op holds only while it runs: the address and the bound of each row of a gather, the
/// address of each row of a scatter, or a dot's share of its operands or of its partial sums.
/// `ofLoads` remembers the part that all wgmmas of the op's block have in common.
int64_t workingSet(Operation *op, std::optional<int64_t> &ofLoads) {
  if (auto access = dyn_cast<tile::Access>(op)) {
    int64_t rows = 0;
    for (const Value index : access.getIndices())
      if (auto tile = dyn_cast<RankedTensorType>(index.getType());
          tile && tile.getEncoding() && tile != access.getTile().getType())
        rows = std::max(rows, layout::layoutOf(index).count(layout::Owner::Register));
    return isOnlyCopied(access.getTile()) && !op->getParentOfType<sched::RoleOp>() ? 0
           : isa<tile::LoadOp>(op)                                                 ? 3 * rows
                                                                                   : 2 * rows;
  }
  auto dot = dyn_cast<sched::DotOp>(op);
  if (!dot || !dot.getTile().getEncoding())
    return 0;
  if (dot.getUnit() == sched::Unit::Wgmma) {
    if (!ofLoads) {
      ofLoads = 0;
      for (const tile::LoadOp load : op->getBlock()->getOps<tile::LoadOp>())
        *ofLoads += piecesOfWords(load);
    }
    return *ofLoads + (dot.getPromoted() ? stripColumns / 2 : 0);
  }
  const layout::Layout result = sched::tileLayout(dot);
  const int64_t rows = result.count(layout::Owner::Register, 0);
  // ptxas reads the thread's rows and columns of the operands for two steps of the sum at a time,
  // and for more as there are fewer of them.
  const int64_t twoSteps =
      std::max<int64_t>(40, 2 * (2 * rows + result.count(layout::Owner::Register, 1)));
  const Card &card = sched::cardAt(op);
  if (card.wgmma || dot.getUnit() == sched::Unit::Fma)
    return twoSteps;
  // fp8 takes more, to widen its fragments or for its partial sums.
  const bool fp8 = isFp8(tile::dtypeOf(dot.getRhs().getType().getTile()));
  const int64_t extra = fp8 && !card.fp8Mma ? 56 : dot.getPromoted() ? 24 : 0;
  // Pipelined steps also keep the addresses of their copies, and half of a computed operand while
  // the next is made. Between other work, a few fragments at a time do.
  auto loop = dyn_cast<scf::ForOp>(op->getParentOp());
  if (loop && onlyAddsTo(dot, loop) && collect<sched::DotOp>(loop).size() == 1) {
    auto held = dyn_cast<RankedTensorType>(dot.getLhs().getType());
    const int64_t half = held ? layout::layoutOf(dot.getLhs()).count(layout::Owner::Register) *
                                    held.getElementTypeBitWidth() / 64
                              : 0;
    return extra + twoSteps + half + (card.roles ? 0 : schedulingSlack);
  }
  const layout::Layout product = sched::productLayout(dot);
  // With no arithmetic between its dots to order them, ptxas reads further ahead.
  const int64_t ahead = loop && !chainsDots(loop) ? schedulingSlack : 0;
  return std::max(extra, ahead) +
         std::max<int64_t>({16, 8 * (product.count(layout::Owner::Register, 0) - 2),
                            8 + product.count(layout::Owner::Register, 1) / 2});
}

/// What a thread needs beside its tiles. Code that only moves data needs half of what dots and
/// channels do, and a little more for each of loops and shared memory. Teams also keep their turns.
int64_t untiledIn(Operation *scope) {
  const SmallVector<Operation *> ops = collect<Operation *>(scope);
  // Without an instruction for it, rounding to fp8 takes a dozen, and their temporaries.
  const bool emulates =
      !sched::cardAt(scope).fp8Conversions && llvm::any_of(ops, [](Operation *op) {
        return isa<tile::CastOp>(op) && isFp8(tile::dtypeOf(op->getResult(0).getType()));
      });
  if (llvm::any_of(ops, llvm::IsaPred<tile::DotOp, sched::DotOp, sched::StepOp, sched::AcquireOp>))
    return besideTiles + 24 * emulates + 8 * llvm::any_of(ops, llvm::IsaPred<sched::TeamOp>);
  return besideTiles / 2 + 2 * llvm::any_of(ops, llvm::IsaPred<scf::ForOp, scf::WhileOp>) +
         4 * llvm::any_of(ops, llvm::IsaPred<sched::AllocOp, tile::ReduceOp>);
}

/// The scalars that follow from a block's place and its loops' counters alone, and so are kept in
/// uniform registers.
DenseSet<Value> uniformIn(Operation *scope) {
  DenseSet<Value> uniform;
  auto isUniform = [&](Value value) {
    return uniform.contains(value) || !scope->isAncestor(value.getParentBlock()->getParentOp());
  };
  scope->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<sched::ProgramOp, sched::BlockIndexOp, arith::ConstantOp>(op) ||
        (tile::arithmeticOf(op) && llvm::all_of(op->getOperands(), isUniform)))
      uniform.insert_range(op->getResults());
    if (auto loop = dyn_cast<scf::ForOp>(op);
        loop && llvm::all_of(op->getOperands().take_front(3), isUniform))
      uniform.insert(loop.getInductionVar());
  });
  return uniform;
}

} // namespace

class Registers::Live {
public:
  explicit Live(const Registers &model) : model(&model) {}

  void add(Value value) {
    value = holderOf(value);
    if (model->sizes.lookup(value).remade)
      for (const Value operand : value.getDefiningOp()->getOperands())
        add(operand);
    if (const int64_t own = model->of(value); own && values.insert(value).second)
      total += own;
  }
  void drop(Value value) { total -= values.erase(value) ? model->of(value) : 0; }

  const Registers *model;
  DenseSet<Value> values;
  int64_t total = 0;
};

Registers::Registers(Operation *scope, int64_t warps) : scope(scope), untiled(untiledIn(scope)) {
  visitUsedValuesDefinedAbove(scope->getRegions(),
                              [&](OpOperand *operand) { measure(operand->get(), warps); });
  scope->walk<WalkOrder::PreOrder>([&](Operation *op) {
    for (const Value result : op->getResults())
      measure(result, warps);
    for (Region &region : op->getRegions())
      for (const Value argument : region.getArguments())
        measure(argument, warps);
  });
  walkScope();
}

int64_t Registers::neededIn(Operation *op) const { return points.lookup(op).inside + untiled; }

Registers Registers::keepingFloats(bool inDetail) const {
  Registers roomy = *this;
  roomy.relaxed = true;
  for (auto &[value, size] : roomy.sizes) {
    if (size.remade && isa<FloatType>(getElementTypeOrSelf(value)))
      std::tie(size.remade, size.registers) = std::pair(0, size.kept);
    // These are the 64-bit integers that nothing narrows.
    if (getElementTypeOrSelf(value).isInteger(64) &&
        isa_and_present<tile::LoadOp, sched::ScanOp, arith::AddIOp>(value.getDefiningOp()))
      size.registers *= 2;
    // Masks are packed as they arise, a few to a register.
    if (inDetail && getElementTypeOrSelf(value).isInteger(1))
      size.registers *= 2;
  }
  const DenseSet<Value> uniform = inDetail ? uniformIn(scope) : DenseSet<Value>();
  auto addScalar = [&](Value value) {
    if (value.getType().isIntOrFloat() && !uniform.contains(value))
      roomy.sizes[value].registers = (value.getType().getIntOrFloatBitWidth() + 30) / 32;
  };
  if (inDetail)
    scope->walk([&](Block *block) {
      llvm::for_each(block->getArguments(), addScalar);
      for (Operation &op : *block)
        llvm::for_each(op.getResults(), addScalar);
    });
  roomy.walkScope();
  return roomy;
}

void Registers::walkScope() {
  Live live(*this);
  const int64_t inside = walkRegions(scope, live);
  points[scope].inside = inside;
}

void Registers::measure(Value value, int64_t warps) {
  if (!isa<RankedTensorType, sched::TokenType>(value.getType()))
    return;
  const auto tile = cast<RankedTensorType>(sched::tileOf(value.getType()));
  Operation *op = value.getDefiningOp();
  Size size{.varying = ~0U};
  auto varyingIn = [&](Value operand) {
    return tile::shapeOf(operand).empty() ? 0 : sizes.lookup_or(operand, Size{0, ~0U}).varying;
  };
  if (auto broadcast = dyn_cast_if_present<tile::BroadcastOp>(op)) {
    size.varying = 0;
    for (auto [from, to] : llvm::enumerate(broadcast.getAxes()))
      if (tile::shapeOf(broadcast.getSource())[from] > 1)
        size.varying |= (varyingIn(broadcast.getSource()) >> from & 1) << to;
  } else if (op && (op->hasTrait<OpTrait::Elementwise>() ||
                    isa<arith::ConstantOp, tile::SliceOp, sched::UndefinedOp>(op))) {
    size.varying = 0;
    for (const Value operand : op->getOperands())
      size.varying |= varyingIn(operand);
  }

  int64_t elements = 1;
  for (const int64_t axis : llvm::seq(tile.getRank()))
    if (size.varying >> axis & 1)
      elements *= tile.getEncoding() ? sched::tileLayout(value).count(layout::Owner::Register, axis)
                                     : tile.getDimSize(axis);
  if (!tile.getEncoding())
    elements = llvm::divideCeilSigned(elements, warps * layout::warpSize);
  // Most 64-bit integers are narrowed in the end, and predicates are packed when they run out.
  const unsigned width = tile.getElementTypeBitWidth();
  const bool integers = tile.getElementType().isInteger();
  if (size.varying && !isOnlyCopied(value) && !(integers && width > 1 && Linear::of(value)))
    size.registers = llvm::divideCeilSigned(
        elements * std::clamp<int64_t>(width, 4, integers ? 32 : 64), int64_t{32});
  if (op && op->hasTrait<OpTrait::Elementwise>()) {
    constexpr int mostOps = 2;
    int64_t behind = 0;
    for (const Value operand : op->getOperands()) {
      behind += of(operand);
      size.remade = std::max(size.remade, sizes.lookup(operand).remade + 1);
    }
    size.remade = size.remade <= mostOps && size.registers > 0 && 4 * behind <= 3 * size.registers
                      ? size.remade
                      : 0;
    if (size.remade)
      std::swap(size.registers, size.kept);
  }
  sizes[value] = size;
}

int64_t Registers::count(const Live &live, int64_t extra) {
  if (live.total + extra > peak) {
    peak = live.total + extra;
    atPeak.assign(live.values.begin(), live.values.end());
  }
  return live.total + extra;
}

Value Registers::largest() const {
  auto lineOf = [](Value value) {
    auto place = value.getLoc()->findInstanceOf<FileLineColLoc>();
    return place ? std::pair(place.getFilename().getValue(), place.getLine())
                 : std::pair(StringRef(), 0U);
  };
  // The chunks of a tile count together. The line also breaks ties, since the set has no order.
  DenseMap<std::pair<StringRef, unsigned>, int64_t> byLine;
  for (const Value value : atPeak)
    byLine[lineOf(value)] += of(value);
  auto rank = [&](Value value) {
    return std::tuple(byLine.lookup(lineOf(value)), lineOf(value), of(value));
  };
  return atPeak.empty() ? Value() : std::ranges::max(atPeak, {}, rank);
}

int64_t Registers::walkRegions(Operation *op, Live &live) {
  // What a loop takes from outside stays live all through it.
  if (isa<LoopLikeOpInterface>(op))
    visitUsedValuesDefinedAbove(op->getRegions(), [&](OpOperand *use) { live.add(use->get()); });
  const Live across = live;
  int64_t most = 0;
  for (Region &region : op->getRegions()) {
    for (Block &block : region) {
      Live inside = across;
      most = std::max(most, walkBackwards(block, inside));
      llvm::for_each(block.getArguments(), [&](Value argument) { inside.drop(argument); });
      llvm::for_each(inside.values, [&](Value value) { live.add(value); });
    }
  }
  return most;
}

int64_t Registers::walkBackwards(Block &block, Live &live) {
  int64_t most = 0;
  std::optional<int64_t> ofLoads;
  for (Operation &op : llvm::reverse(block)) {
    Point point{.after = live.total};
    const bool counted =
        !interleaves(&op) && (op.getNumRegions() || isa<sched::DotOp>(op) || !op.getNumResults() ||
                              llvm::any_of(llvm::concat<Value>(op.getOperands(), op.getResults()),
                                           [&](Value value) { return of(value) > 0; }));
    if (counted || (relaxed && branches(&op)))
      most = std::max(most, count(live, workingSet(&op, ofLoads)));
    llvm::for_each(op.getResults(), [&](Value result) { live.drop(result); });
    if (op.getNumRegions())
      point.inside = walkRegions(&op, live);
    for (const Value operand : op.getOperands()) {
      live.add(operand);
      // A wgmma reads its registers until its result is waited for.
      if (auto dot = operand.getDefiningOp<sched::DotOp>();
          dot && dot.getUnit() == sched::Unit::Wgmma && dot->getBlock() == &block)
        live.add(dot.getLhs());
    }
    point.before = live.total;
    if (isa<sched::DotOp, tile::DotOp>(op) || op.hasTrait<OpTrait::IsTerminator>())
      most = std::max(most, count(live));
    most = std::max(most, point.inside);
    points[&op] = point;
  }
  return most;
}

bool isOnlyCopied(Value tile) {
  if (auto permute = tile.getDefiningOp<tile::PermuteOp>())
    return isOnlyCopied(permute.getSource());
  auto copies = [&](Operation *user) {
    auto dot = dyn_cast<tile::DotOp>(user);
    return isa<sched::RelayOp, sched::CopyTileOp>(user) || (dot && dot.getAccumulator() != tile);
  };
  return tile.getDefiningOp<tile::LoadOp>() && llvm::all_of(tile.getUsers(), [&](Operation *user) {
           return isa<tile::PermuteOp>(user) ? llvm::all_of(user->getUsers(), copies)
                                             : copies(user);
         });
}

bool branches(Operation *op) {
  const std::optional<Arithmetic> arithmetic = tile::arithmeticOf(op);
  using enum Opcode;
  return arithmetic && isFloat(arithmetic->type) &&
         llvm::is_contained({Div, Pow, Sqrt, Sin, Cos}, arithmetic->op);
}

bool isLongFunction(Operation *op) {
  return isa<math::ExpOp, math::LogOp, math::Log1pOp, math::PowFOp>(op);
}

bool isPower(Operation *op) {
  return isa<math::PowFOp>(op) && !tile::shapeOf(op->getResult(0)).empty();
}

bool walksLongRow(Operation *op) {
  return sched::cardAt(op).clusterBlocks == 1 &&
         llvm::any_of(collect<tile::LoadOp>(op), std::mem_fn(&tile::LoadOp::getStagesAttr));
}

bool fixesResidentBlocks(sched::LaunchOp launch) {
  return launch.getResident() > 1 || walksLongRow(launch) ||
         llvm::any_of(launch.getOps<sched::ChannelOp>(),
                      std::mem_fn(&sched::ChannelOp::getFlexible)) ||
         llvm::any_of(collect<Operation *>(launch), isPower);
}

int64_t registerLimit(int64_t warps, int64_t resident) {
  const int64_t groups = llvm::divideCeilSigned(warps * resident, sched::warpgroupWarps);
  return std::min(mostRegisters, registerPool(groups) / groups);
}

int64_t registerLimit(Operation *op) {
  while (!isa<sched::RoleOp, sched::LaunchOp, tile::GridOp>(op))
    op = op->getParentOp();
  if (auto role = dyn_cast<sched::RoleOp>(op))
    return role.getRegisters() ? static_cast<int64_t>(*role.getRegisters())
                               : registerLimit(role->getParentOp());
  const auto planned = op->getAttrOfType<IntegerAttr>("resident");
  const int64_t warps = sched::warpsAt(op), resident = planned ? planned.getInt() : 1;
  const bool gainsProducer =
      sched::cardAt(op).roles && collect<sched::RoleOp>(op).empty() &&
      llvm::any_of(collect<Operation *>(op),
                   llvm::IsaPred<sched::FetchOp, sched::RelayOp, sched::ChannelOp>);
  const auto teams = op->getAttrOfType<IntegerAttr>("teams");
  if (gainsProducer && warps % sched::warpgroupWarps == 0)
    return consumerRegisters(warps / sched::warpgroupWarps * (teams ? teams.getInt() : 1),
                             leastRegisters, resident);
  return registerLimit(warps + gainsProducer, resident);
}

} // namespace kiln::passes
