// Leaves to the first warpgroup the wgmmas that all would compute alike, and the arithmetic on
// their results. The others get what they need of it through shared memory.
//
//   %s = sched.dot wgmma %q, %k            %p, %d = scf.if first warpgroup {
//   %p, %decay = softmax %s        ->        %s = sched.dot wgmma %q, %k;  scf.yield softmax %s
//   sched.write %p, %weights               }
//                                          sched.write %p, %weights;  sched.write %d, %b
//                                          %decay = sched.read %b
//
// A write is the first replica's, so it needs no change. Whatever else stood among the elected ops
// and depends on them moves behind the branch, and so do releases. None of that may access global
// memory, or be needed by an elected op.
#include "passes/analysis/tensor_cores.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

bool isTheSameInEachWarpgroup(Type type) {
  auto tile = dyn_cast<RankedTensorType>(type);
  if (!tile)
    return false;
  const layout::Layout layout = cast<layout::RegistersAttr>(tile.getEncoding()).getLayout();
  return llvm::any_of(layout.digits(layout::Owner::Warp),
                      [](const layout::Digit &digit) { return digit.axis == layout::noAxis; }) &&
         llvm::all_of(layout.digits(layout::Owner::Warp), [&](const layout::Digit &digit) {
           return (digit.axis == layout::noAxis) ==
                  (layout.weightOf(digit) >= sched::warpgroupWarps);
         });
}

bool isReplicated(Operation *op) {
  auto dot = dyn_cast<sched::DotOp>(op);
  return (dot ? dot.getUnit() == sched::Unit::Wgmma : isMemoryEffectFree(op)) &&
         op->getNumResults() > 0 && llvm::all_of(op->getResultTypes(), isTheSameInEachWarpgroup);
}

class Election {
public:
  explicit Election(Block &block) : block(block) {}

  Obstacle sortOps() {
    // What the elected ops give, and what comes of that.
    DenseSet<Value> given, derived;
    for (Operation &op : block.without_terminator()) {
      const bool followsElected = uses(&op, given), followsOthers = uses(&op, derived);
      if (isReplicated(&op) && !followsOthers && (followsElected || isa<sched::DotOp>(op))) {
        elected.insert(&op);
        given.insert_range(op.getResults());
      } else if (followsElected || followsOthers || isa<sched::ReleaseOp>(op)) {
        dependents.push_back(&op);
        derived.insert_range(op.getResults());
        if (auto write = dyn_cast<sched::WriteOp>(op))
          derived.insert(write.getBuffer());
      }
    }
    llvm::erase_if(dependents, [&](Operation *op) {
      return elected.empty() || op->isBeforeInBlock(elected.front()) ||
             elected.back()->isBeforeInBlock(op);
    });
    return llvm::all_of(dependents,
                        [](Operation *op) {
                          return isMemoryEffectFree(op) ||
                                 isa<sched::WriteOp, sched::ReadOp, sched::DotOp, sched::ReleaseOp>(
                                     op);
                        })
               ? nullptr
               : "a result is stored before the arithmetic on it is complete";
  }

  void apply() {
    if (elected.empty())
      return;
    SmallVector<Value> results;
    for (Operation *op : elected)
      llvm::copy_if(op->getResults(), std::back_inserter(results), [&](Value result) {
        return llvm::any_of(result.getUsers(), [&](Operation *user) {
          return !elected.contains(block.findAncestorOpInBlock(*user));
        });
      });
    Writer writer(elected.front());
    writer.setInsertionPointAfter(elected.back());
    auto branch = writer.make<scf::IfOp>(TypeRange(ValueRange(results)),
                                         writer.compare(arith::CmpIPredicate::slt,
                                                        writer.make<sched::WarpOp>(),
                                                        writer.index(sched::warpgroupWarps)),
                                         /*addThenBlock=*/true, /*addElseBlock=*/true);
    for (Operation *op : llvm::reverse(dependents))
      op->moveAfter(branch);
    for (Operation *op : elected)
      op->moveBefore(branch.thenBlock(), branch.thenBlock()->end());
    for (auto [inner, outer] : llvm::zip(results, branch.getResults()))
      inner.replaceUsesWithIf(outer,
                              [&](OpOperand &use) { return !branch->isAncestor(use.getOwner()); });
    writer.setInsertionPointToEnd(branch.thenBlock());
    writer.make<scf::YieldOp>(results);
    writer.setInsertionPointToEnd(branch.elseBlock());
    writer.make<scf::YieldOp>(llvm::map_to_vector(results, [&](Value result) -> Value {
      return writer.make<sched::UndefinedOp>(result.getType());
    }));
    share(branch);
    // The other warpgroups have no wgmma to show that all their warps have received these slots.
    for (sched::DotOp dot : wgmmasIn(branch))
      for (const Value operand : dot->getOperands())
        if (auto slot = sched::underlying(operand).getDefiningOp<sched::ReceiveOp>())
          slot.getChannel().getDefiningOp<sched::ChannelOp>().setByWarpgroup(false);
  }

private:
  static bool uses(Operation *op, const DenseSet<Value> &values) {
    return op
        ->walk([&](Operation *inner) {
          return llvm::any_of(inner->getOperands(), [&](Value v) { return values.contains(v); })
                     ? WalkResult::interrupt()
                     : WalkResult::advance();
        })
        .wasInterrupted();
  }

  /// All is written before anything is read, so that one barrier serves.
  void share(scf::IfOp branch) {
    Operation *last = branch;
    while (isa<sched::ReleaseOp>(last->getNextNode()))
      last = last->getNextNode();
    Writer writer(branch);
    SmallVector<std::pair<Value, Value>> staged;
    for (const Value result : branch.getResults()) {
      const layout::Shape shape = tile::shapeOf(result);
      auto write = result.hasOneUse() ? dyn_cast<sched::WriteOp>(*result.user_begin()) : nullptr;
      auto alloc = write ? write.getBuffer().getDefiningOp<sched::AllocOp>() : nullptr;
      writer.setInsertionPointAfter(last);
      if (!write) {
        const Value buffer = writer.stage(
            result, sched::BufferType::holding(shape, getElementTypeOrSelf(result),
                                               std::ssize(shape) - 1, /*maxSwizzle=*/1));
        staged.emplace_back(result, buffer);
        last = buffer.getDefiningOp()->getNextNode();
      } else if (alloc && alloc->getNextNode() == write && write->getBlock() == &block) {
        alloc->moveAfter(last);
        write->moveAfter(alloc);
        last = write;
      }
    }
    writer.setInsertionPointAfter(last);
    for (auto [result, buffer] : staged)
      result.replaceAllUsesExcept(writer.read(buffer, result.getType()),
                                  buffer.getDefiningOp()->getNextNode());
  }

  Block &block;
  SetVector<Operation *> elected;
  SmallVector<Operation *> dependents;
};

} // namespace

#define GEN_PASS_DEF_ELECTWARPGROUP
#include "passes/passes.h.inc"

struct ElectWarpgroup : impl::ElectWarpgroupBase<ElectWarpgroup> {
  LogicalResult run(KernelOp kernel) override {
    llvm::SetVector<scf::ForOp> loops;
    for (sched::DotOp dot : wgmmasIn(kernel))
      if (auto loop = dyn_cast<scf::ForOp>(dot->getParentOp());
          loop && isReplicated(dot) && chainsDots(loop))
        loops.insert(loop);
    for (scf::ForOp loop : loops)
      if (Election election(*loop.getBody());
          !ruledOut(loop, "single warpgroup for the narrow dots", election.sortOps()))
        election.apply();
    return success();
  }
};

} // namespace kiln::passes
