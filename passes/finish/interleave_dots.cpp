// Orders a loop's arithmetic and its dots so that each hides the other, in one of two ways.
//
// A loop's only dot has no other to hide the arithmetic that makes its left operand. It is issued
// in pieces, each as soon as its terms have been computed:
//
//   %w = tile.decode ...                          %w = tile.decode ...
//   sched.dot wgmma %w, %x              ->        sched.dot wgmma %w, %x {pieces = 8}
//
// Otherwise the warpgroups play ping-pong: they issue their dots in turn, so that one does its
// arithmetic while another has the tensor cores. Each run of dots between two waits is a turn.
//
//   sched.dot wgmma ...                           sched.take_turn
//   sched.dot wgmma ...                 ->        sched.dot wgmma ...;  sched.dot wgmma ...
//   sched.wait pending 1                          sched.pass_turn
//                                                 sched.wait pending 1
//
// When a warpgroup takes a turn, all have passed the one before. So where they exchange an operand
// of dots, writing it is a turn too, in place of the barriers that would keep them in step.
//
// Either way, a wait for a long dot is pinned behind the arithmetic that the dot is there to hide.
#include "dialect/sched/layout_rules.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// Two instructions' worth of each row of a left operand.
constexpr int64_t pieceBytes = 64;
/// Narrower dots are over too soon to hide their own operand, and do better at ping-pong.
constexpr int64_t leastColumns = 64;
/// The multiply-adds of a warpgroup from which a dot outlasts the latency of its own wait.
constexpr int64_t longDot = int64_t{64} * 64 * 128;

/// The elements that a thread has of a row, from which its maximum outlasts the shuffles of
/// another.
constexpr int64_t longRow = 16;

/// Whether the dot has been cut into pieces.
bool issueInPieces(sched::DotOp dot, scf::ForOp loop) {
  Value lhs = dot.getLhs();
  if (collect<sched::DotOp>(loop).size() > 1 || !isa<RankedTensorType>(lhs.getType()) ||
      lhs.getParentBlock() != dot->getBlock() ||
      (sched::productShape(dot)[1] < leastColumns && sched::warpsAt(dot) > sched::warpgroupWarps))
    return false;
  const int64_t bytes = tile::shapeOf(lhs)[1] * dot.getRhs().getType().getElementBytes();
  if (bytes > pieceBytes && bytes % pieceBytes == 0)
    dot.setPieces(bytes / pieceBytes);
  return dot.getPieces() > 1;
}

/// The first and last of dots that are issued in one go, or the barriers around an exchange.
using Turn = std::pair<Operation *, Operation *>;

bool onlyComputes(Operation *op) { return isMemoryEffectFree(op) || isa<sched::AllocOp>(op); }

/// The first barrier of the two around writes, if this is the second. May be null.
Operation *startOfExchange(sched::BarrierOp barrier) {
  Operation *op = barrier->getPrevNode();
  while (op && (onlyComputes(op) || isa<sched::WriteOp>(op)))
    op = op->getPrevNode();
  auto first = dyn_cast_if_present<sched::BarrierOp>(op);
  return first && !first.getProxy() && !first.getCluster() && !barrier.getCluster() ? op : nullptr;
}

/// Whether the dots before a barrier are the last that it has to order, and need no order
/// themselves. Then arriving as soon as they are issued is early enough.
bool followsTurn(Operation *barrier) {
  auto readsOnlySlots = [](Operation *op) {
    return llvm::none_of(op->getOperands(), [](Value operand) {
      return sched::underlying(operand).getDefiningOp<sched::AllocOp>() != nullptr;
    });
  };
  for (Operation *op = barrier->getPrevNode(); op; op = op->getPrevNode()) {
    if (auto wait = dyn_cast<sched::WaitOp>(op)) {
      if (!llvm::all_of(wait.getDots(), [&](Value dot) {
            return dot.getDefiningOp() && readsOnlySlots(dot.getDefiningOp());
          }))
        return false;
    } else if (isa<sched::DotOp>(op)) {
      return cast<sched::DotOp>(op).getUnit() == sched::Unit::Wgmma;
    } else if (!onlyComputes(op) && !(isa<sched::ReadOp, sched::ReceiveOp, sched::ReleaseOp>(op) &&
                                      readsOnlySlots(op))) {
      return false;
    }
  }
  return false;
}

/// Whether a wgmma is the next thing with an effect.
bool precedesTurn(Operation *barrier) {
  Operation *op = barrier->getNextNode();
  while (op && onlyComputes(op))
    op = op->getNextNode();
  auto dot = dyn_cast_if_present<sched::DotOp>(op);
  return dot && dot.getUnit() == sched::Unit::Wgmma;
}

SmallVector<Turn> exchangesIn(scf::ForOp loop) {
  SmallVector<Turn> exchanges;
  for (const sched::BarrierOp barrier : loop.getOps<sched::BarrierOp>())
    if (Operation *first = startOfExchange(barrier);
        first && followsTurn(first) && precedesTurn(barrier))
      exchanges.emplace_back(first, barrier);
  return exchanges;
}

SmallVector<Turn> turnsOf(ArrayRef<sched::DotOp> dots) {
  SmallVector<Turn> turns;
  for (Operation *dot : dots) {
    Operation *before = dot->getPrevNode();
    while (before && !before->getNumRegions() &&
           !isa<sched::DotOp, sched::WaitOp, sched::BarrierOp, sched::ClearOp>(before))
      before = before->getPrevNode();
    if (!turns.empty() && turns.back().second == before)
      turns.back().second = dot;
    else
      turns.emplace_back(dot, dot);
  }
  return turns;
}

/// Whether a result goes nowhere but through a multiply and an add to the next iteration. Taking
/// a turn costs more than hiding so little gains.
bool isOnlyAdded(Value result, int64_t ops = 2) {
  if (!result.hasOneUse())
    return false;
  OpOperand &use = *result.use_begin();
  Operation *user = use.getOwner();
  if (auto wait = dyn_cast<sched::WaitOp>(user))
    return isOnlyAdded(wait.getResult(use.getOperandNumber()), ops);
  if (auto next = dyn_cast<sched::DotOp>(user))
    return next.getAccumulator() == result && isOnlyAdded(next, ops);
  return isa<scf::YieldOp, tile::ConcatOp>(user) ||
         (ops > 0 && user->hasTrait<OpTrait::Elementwise>() &&
          isOnlyAdded(user->getResult(0), ops - 1));
}

bool hasArithmeticToHide(sched::DotOp dot) {
  return isa<RankedTensorType>(dot.getLhs().getType()) || !isOnlyAdded(dot);
}

Obstacle obstacleToTurns(scf::ForOp loop, ArrayRef<sched::DotOp> dots) {
  if (!loop->getParentOfType<sched::RoleOp>())
    return "the warps load their own operands";
  if (llvm::any_of(dots, [&](sched::DotOp dot) { return dot->getParentOp() != loop; }))
    return "a dot is inside a branch or an inner loop";
  return llvm::range_size(loop.getOps<sched::BarrierOp>()) == 2 * exchangesIn(loop).size()
             ? nullptr
             : "the warpgroups exchange data in each iteration, and so keep in step";
}

void interleave(scf::ForOp loop) {
  const SmallVector<sched::DotOp> dots = wgmmasIn(loop);
  if (issueInPieces(dots.front(), loop) || sched::warpsAt(loop) < 2 * sched::warpgroupWarps ||
      llvm::none_of(dots, hasArithmeticToHide) ||
      ruledOut(loop, "ping-pong", obstacleToTurns(loop, dots)))
    return;
  const SmallVector<Turn> exchanges = exchangesIn(loop), runs = turnsOf(dots);
  for (auto [first, last] : exchanges) {
    Writer(first).make<sched::TakeTurnOp>();
    Writer writer(last);
    if (cast<sched::BarrierOp>(last).getProxy())
      writer.make<sched::FenceOp>();
    writer.make<sched::PassTurnOp>();
    first->erase();
    last->erase();
  }
  for (auto [first, last] : runs) {
    Writer writer(first);
    writer.make<sched::TakeTurnOp>();
    writer.setInsertionPointAfter(last);
    writer.make<sched::PassTurnOp>();
  }
  // A softmax is bound by its exponentials, so those of the first row should start early.
  for (tile::ReduceOp reduce : loop.getOps<tile::ReduceOp>())
    if (reduce.getCombiner() == tile::Combiner::Max &&
        layout::layoutOf(reduce.getSource())
                .count(layout::Owner::Register, reduce.getAxisAttr().getInt()) >= longRow)
      sched::setMark(reduce, sched::Mark::Staggered);
}

/// Whether a wait is for a dot long enough to hide the arithmetic on an earlier one's result.
/// ptxas would move such a wait up to the start of that arithmetic.
bool hidesArithmetic(sched::WaitOp wait) {
  auto dot = wait.getDots().empty() ? nullptr : wait.getDots().back().getDefiningOp<sched::DotOp>();
  if (!dot || sched::productLayout(dot).count(layout::Owner::Register) * sched::warpgroupWarps *
                      layout::warpSize * dot.countTerms() <
                  longDot)
    return false;
  bool computes = false;
  Operation *op = wait->getPrevNode();
  for (; op && !isa<sched::DotOp, sched::WaitOp>(op); op = op->getPrevNode())
    computes |= op->hasTrait<OpTrait::Elementwise>() && tile::shapeOf(op->getResult(0)).size() == 2;
  return computes && isa_and_present<sched::WaitOp>(op);
}

} // namespace

#define GEN_PASS_DEF_INTERLEAVEDOTS
#include "passes/passes.h.inc"

struct InterleaveDots : impl::InterleaveDotsBase<InterleaveDots> {
  LogicalResult run(KernelOp kernel) override {
    llvm::SetVector<scf::ForOp> loops;
    for (const sched::DotOp dot : wgmmasIn(kernel))
      if (auto loop = dyn_cast<scf::ForOp>(dot->getParentOp());
          loop && loop.getOps<sched::TakeTurnOp>().empty())
        loops.insert(loop);
    llvm::for_each(loops, interleave);
    kernel.walk([](sched::WaitOp wait) { wait.setPinned(hidesArithmetic(wait)); });
    return success();
  }
};

} // namespace kiln::passes
