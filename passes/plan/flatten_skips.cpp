// Flattens a loop that skips some iterations, so that the passes on loops see its dots as they
// would any others. The loop then starts at the first iteration that it does not skip.
//
//   scf.for %j = %a to %b iter_args(%acc) {          %first = scf.while ...the same test...
//     %set = tile.load %mask[%j]                     scf.for %j = %first to %b iter_args(%acc) {
//     %r = scf.if %set { ...dots... }         ->       %set = tile.load %mask[%j]
//          else { scf.yield %acc }                     sched.guard %set
//     scf.yield %r                                     ...dots...
//
// That needs
//  1. a branch that ends the body, with dots on one side and nothing on the other;
//  2. no effect before it but loads, and a condition that comes from scalars alone;
//  3. a variable that cannot overflow as it passes the end.
//
// Once the loop has been scheduled, lower-guards makes the guard a branch again.
#include "passes/analysis/integers.h"
#include "passes/analysis/slice.h"
#include "passes/support/obstacle.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

#include <mlir/IR/IRMapping.h>

using namespace mlir;
using enum mlir::arith::CmpIPredicate;

namespace kiln::passes {
namespace {

constexpr StringLiteral faster = "overlap of iterations";

/// What a loop yields when the branch that ends it takes one side.
SmallVector<Value> yieldedBy(scf::IfOp branch, Block *side) {
  return llvm::map_to_vector(branch->getNextNode()->getOperands(), [&](Value value) {
    return value.getDefiningOp() == branch
               ? side->getTerminator()->getOperand(cast<OpResult>(value).getResultNumber())
               : value;
  });
}

/// The side of the branch that works, if the other changes nothing.
Block *busySide(scf::ForOp loop, scf::IfOp branch) {
  if (!branch.elseBlock())
    return loop.getNumResults() == 0 ? branch.thenBlock() : nullptr;
  for (auto [idle, busy] : {std::pair(branch.elseBlock(), branch.thenBlock()),
                            std::pair(branch.thenBlock(), branch.elseBlock())})
    if (llvm::hasSingleElement(*idle) &&
        llvm::equal(yieldedBy(branch, idle), loop.getRegionIterArgs()))
      return busy;
  return nullptr;
}

bool onlyLoads(Operation &op) {
  return llvm::all_of(collect<Operation *>(&op), [](Operation *inner) {
    return isa<tile::LoadOp, scf::IfOp>(inner) || isMemoryEffectFree(inner);
  });
}

/// Whether an op can be copied out of its loop whole.
bool isScalarCode(Operation *op) {
  return llvm::none_of(collect<Operation *>(op), [](Operation *inner) {
    return llvm::any_of(llvm::concat<Value>(inner->getOperands(), inner->getResults()),
                        [](Value value) { return isa<RankedTensorType>(value.getType()); });
  });
}

class Guarding {
public:
  Guarding(scf::ForOp loop, scf::IfOp branch)
      : loop(loop), branch(branch), busy(busySide(loop, branch)), test(loop) {
    test.add(Value(branch.getCondition()));
    // A branch is copied whole, with what its other results need.
    for (Operation &op : llvm::reverse(prefix()))
      if (test.contains(&op))
        op.walk([&](Operation *inner) { test.add(inner); });
  }

  Obstacle obstacle(const Integers &integers) {
    if (!busy)
      return "both sides of the branch round its dots do something";
    if (test.contains(branch.getOperation()))
      return "whether its dots run depends on their earlier results";
    if (!llvm::all_of(prefix(), onlyLoads))
      return "it stores something before the branch round its dots";
    if (llvm::any_of(prefix(),
                     [&](Operation &op) { return test.contains(&op) && !isScalarCode(&op); }))
      return "whether its dots run depends on a tile";
    return integers[loop.getUpperBound()].high <=
                   INT64_MAX - (std::max<int64_t>(integers[loop.getStep()].high, 1) - 1)
               ? nullptr
               : "its variable may overflow";
  }

  void apply(const Integers &integers) {
    Writer writer(loop);
    // The clamp changes nothing, but keeps the range of the loop's variable known.
    const Bounds start = integers[loop.getLowerBound()], stop = integers[loop.getUpperBound()];
    const int64_t most =
        start.fitsInt32() && stop.fitsInt32()
            ? llvm::divideCeilSigned(std::max<int64_t>(stop.high - start.low, 0),
                                     std::max<int64_t>(integers[loop.getStep()].low, 1))
            : INT64_MAX;
    loop.setLowerBound(iterationAt(writer, writer.clamp(countSkipped(writer), 0, most)));

    writer.setInsertionPoint(branch);
    writer.make<sched::GuardOp>(isBusy(writer, branch.getCondition()));
    if (loop.getNumResults())
      branch->getNextNode()->setOperands(yieldedBy(branch, busy));
    busy->getTerminator()->erase();
    loop.getBody()->getOperations().splice(branch->getIterator(), busy->getOperations());
    branch.erase();
  }

private:
  llvm::iterator_range<Block::iterator> prefix() {
    return {loop.getBody()->begin(), branch->getIterator()};
  }

  Value isBusy(Writer &writer, Value condition) {
    return busy == branch.thenBlock()
               ? condition
               : writer.make<arith::XOrIOp>(condition, writer.constant(condition.getType(), 1));
  }

  Value iterationAt(Writer &writer, Value number) {
    return writer.make<arith::AddIOp>(loop.getLowerBound(),
                                      writer.make<arith::MulIOp>(number, loop.getStep()));
  }

  Value countSkipped(Writer &writer) {
    const Type type = writer.getI64Type(), flag = writer.getI1Type();
    auto search = writer.make<scf::WhileOp>(type, writer.index(0));
    const OpBuilder::InsertionGuard guard(writer);
    Value count = writer.createBlock(&search.getAfter(), {}, type, writer.getLoc())->getArgument(0);
    writer.make<scf::YieldOp>(writer.make<arith::AddIOp>(count, writer.index(1)).getResult());

    count = writer.createBlock(&search.getBefore(), {}, type, writer.getLoc())->getArgument(0);
    const Value iteration = iterationAt(writer, count);
    auto skips = writer.make<scf::IfOp>(flag, writer.compare(slt, iteration, loop.getUpperBound()),
                                        /*withElseRegion=*/true);
    writer.make<scf::ConditionOp>(skips.getResult(0), count);
    writer.setInsertionPointToStart(skips.elseBlock());
    writer.make<scf::YieldOp>(writer.constant(flag, 0));
    writer.setInsertionPointToStart(skips.thenBlock());
    IRMapping values;
    values.map(loop.getInductionVar(), iteration);
    values.map(loop.getRegionIterArgs(), loop.getInitArgs());
    cloneSlice(writer, *loop.getBody(), test, values);
    const Value works = isBusy(writer, values.lookupOrDefault(Value(branch.getCondition())));
    writer.make<scf::YieldOp>(
        writer.make<arith::XOrIOp>(works, writer.constant(flag, 1)).getResult());
    return search.getResult(0);
  }

  scf::ForOp loop;
  scf::IfOp branch;
  Block *busy;
  Slice test;
};

} // namespace

#define GEN_PASS_DEF_FLATTENSKIPS
#include "passes/passes.h.inc"

struct FlattenSkips : impl::FlattenSkipsBase<FlattenSkips> {
  LogicalResult run(KernelOp kernel) override {
    if (!sched::cardAt(kernel).wgmma || collect<scf::IfOp>(kernel).empty() ||
        collect<sched::DotOp>(kernel).empty())
      return success();
    const Integers integers(kernel);
    for (scf::ForOp loop : collect<scf::ForOp>(kernel)) {
      for (auto branch : llvm::to_vector(loop.getOps<scf::IfOp>())) {
        if (llvm::all_of(branch->getRegions(),
                         [](Region &side) { return side.getOps<sched::DotOp>().empty(); }))
          continue;
        const bool last = branch->getNextNode() == loop.getBody()->getTerminator();
        if (ruledOut(loop, faster, last ? nullptr : "something follows the branch round its dots"))
          break;
        if (Guarding guarding(loop, branch); !ruledOut(loop, faster, guarding.obstacle(integers)))
          guarding.apply(integers);
      }
    }
    return success();
  }
};

} // namespace kiln::passes
