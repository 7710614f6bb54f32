#include "passes/analysis/sums.h"

#include "dialect/sched/sched.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/slice.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kiln::passes {
namespace {

using tile::Combiner;

/// How an op combines one of its operands with something else.
std::optional<Combiner> combinerAt(OpOperand &use) {
  using Found = std::optional<Combiner>;
  auto when = [](bool holds, Combiner combiner) { return holds ? Found(combiner) : std::nullopt; };
  const bool isBool = getElementTypeOrSelf(use.get()).isInteger(1);
  return llvm::TypeSwitch<Operation *, Found>(use.getOwner())
      .Case<arith::AddFOp, arith::AddIOp>([](auto) { return Combiner::Add; })
      .Case<arith::SubFOp, arith::SubIOp>(
          [&](auto) { return when(use.getOperandNumber() == 0, Combiner::Add); })
      .Case([&](math::FmaOp) { return when(use.getOperandNumber() == 2, Combiner::Add); })
      .Case<tile::DotOp, sched::DotOp>(
          [&](auto dot) { return when(use.get() == dot.getAccumulator(), Combiner::Add); })
      .Case<arith::MaximumFOp, arith::MaxSIOp>([](auto) { return Combiner::Max; })
      .Case<arith::MinimumFOp, arith::MinSIOp>([](auto) { return Combiner::Min; })
      .Case([](arith::MaxUIOp) { return Combiner::UMax; })
      .Case([](arith::MinUIOp) { return Combiner::UMin; })
      .Case([&](arith::OrIOp) { return when(isBool, Combiner::UMax); })
      .Case([&](arith::AndIOp) { return when(isBool, Combiner::UMin); })
      .Default(std::nullopt);
}

/// The values that a use only hands its value on to, on some paths.
SmallVector<Value, 2> handedOnTo(OpOperand &use) {
  Operation *user = use.getOwner();
  const unsigned number = use.getOperandNumber();
  if (isa<arith::SelectOp>(user) && number > 0)
    return {user->getResult(0)};
  if (auto loop = dyn_cast<scf::ForOp>(user); loop && loop.getTiedLoopResult(&use))
    return {loop.getTiedLoopRegionIterArg(&use), loop.getTiedLoopResult(&use)};
  if (auto loop = dyn_cast<scf::ForOp>(user->getParentOp()); loop && isa<scf::YieldOp>(user))
    return {loop.getRegionIterArg(number), loop.getResult(number)};
  if (isa<scf::IfOp>(user->getParentOp()) && isa<scf::YieldOp>(user))
    return {user->getParentOp()->getResult(number)};
  return {};
}

} // namespace

std::optional<Combiner> combinerOf(scf::ForOp loop, BlockArgument carried) {
  OpOperand *next = loop.getTiedLoopYieldedValue(carried);
  llvm::SetVector<Value> sums;
  sums.insert(carried);
  std::optional<Combiner> combiner;
  for (size_t i = 0; i < sums.size(); ++i) {
    for (OpOperand &use : Value(sums[i]).getUses()) {
      if (use.getOwner() == next->getOwner()) {
        if (&use != next)
          return std::nullopt;
      } else if (const auto later = handedOnTo(use); !later.empty()) {
        sums.insert_range(later);
      } else {
        const std::optional<Combiner> own = combinerAt(use);
        if (!own || combiner.value_or(*own) != own)
          return std::nullopt;
        combiner = own;
        sums.insert(use.getOwner()->getResult(0));
      }
    }
  }
  // Every path has to take the sum exactly once.
  auto isSum = [&](Value value) { return sums.contains(value); };
  auto takesOnce = [&](Value value) {
    Operation *op = value.getDefiningOp();
    if (op && !op->getNumRegions())
      return llvm::count_if(op->getOperands(), isSum) == 1 + isa<arith::SelectOp>(op);
    return llvm::all_of(incoming(value), [&](OpOperand *source) { return isSum(source->get()); });
  };
  return isSum(next->get()) && llvm::all_of(llvm::drop_begin(sums), takesOnce) ? combiner
                                                                               : std::nullopt;
}

bool hasEffect(Operation *op) {
  return isa<tile::StoreOp, tile::AtomicOp, tile::PrintOp, tile::FailOp>(op);
}

bool runsInAnyOrder(scf::ForOp loop, Operation *scope) {
  auto isIndependent = [&](Operation *effect) {
    auto write = dyn_cast<tile::Access>(effect);
    return write && llvm::all_of(write.getMemory().getUsers(), [&](Operation *user) {
             auto other = dyn_cast<tile::Access>(user);
             return !other || !scope->isAncestor(user) ||
                    (loop->isAncestor(user) && other.getSubscripts() == write.getSubscripts() &&
                     advancesWith(other, loop));
           });
  };
  return llvm::all_of(
             loop.getRegionIterArgs(),
             [&](BlockArgument carried) { return combinerOf(loop, carried).has_value(); }) &&
         llvm::all_of(collect<Operation *>(loop),
                      [&](Operation *op) { return !hasEffect(op) || isIndependent(op); });
}

} // namespace kiln::passes
