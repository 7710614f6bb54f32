// Issues the small loads of a busy loop one trip early, so that nothing waits for them.
//
//   scf.for %k {                          %first = tile.load %scales[%start]
//     %s = tile.load %scales[%k]    ->    scf.for %k iter_args(%s = %first) {
//     ...dots or copies...                  %next = tile.load %scales[%k + %step]
//                                           ...dots or copies...
//
// That needs, of a load directly in the body of a loop that does not `sched.skip`,
//  1. a tensor that the launch does not write;
//  2. subscripts that follow by arithmetic from the loop's variable and what is outside the loop;
//  3. few registers, since they are held twice.
#include "passes/analysis/accesses.h"
#include "passes/analysis/slice.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/support/passes.h"
#include "passes/support/rewriting.h"

#include <mlir/IR/IRMapping.h>

using namespace mlir;

namespace kiln::passes {
namespace {

/// The registers that all the early loads of a loop may hold; none unless it has dots or copies.
int64_t spareRegisters(scf::ForOp loop) {
  constexpr int64_t besideCopies = 32, most = 16;
  auto role = loop->getParentOfType<sched::RoleOp>();
  const auto owned = static_cast<int64_t>(role ? role.getRegisters().value_or(255) : 255);
  if (!collect<sched::DotOp>(loop).empty())
    return std::min((owned - registersForDots(loop)) / 2, most);
  return collect<sched::AcquireOp>(loop).empty()
             ? 0
             : std::clamp<int64_t>(owned - besideCopies, 1, most);
}

bool isKnownAhead(tile::LoadOp load, scf::ForOp loop) {
  Slice slice(loop);
  slice.add(load.getOperation());
  return llvm::none_of(loop.getRegionIterArgs(),
                       [&](Value carried) { return slice.contains(carried); }) &&
         llvm::all_of(slice.operations(), [&](Operation *op) {
           return op == load || (isPure(op) && !op->getNumRegions());
         });
}

SmallVector<tile::LoadOp> earlyLoads(scf::ForOp loop, const DenseSet<Value> &written) {
  int64_t registers = spareRegisters(loop);
  SmallVector<tile::LoadOp> loads;
  if (!loop.getOps<sched::SkipOp>().empty())
    return loads;
  for (tile::LoadOp load : loop.getOps<tile::LoadOp>()) {
    const int64_t own =
        tile::shapeOf(load).empty() ? 1 : layout::layoutOf(load).count(layout::Owner::Register);
    if (own > registers || written.contains(load.getMemory()) ||
        llvm::any_of(load->getUsers(), llvm::IsaPred<sched::CopyTileOp>) ||
        !isKnownAhead(load, loop))
      continue;
    registers -= own;
    loads.push_back(load);
  }
  return loads;
}

void loadAhead(scf::ForOp loop, ArrayRef<tile::LoadOp> loads) {
  Slice slice(loop);
  for (const tile::LoadOp load : loads)
    slice.add(static_cast<Operation *>(load));
  const auto results = llvm::map_to_vector(loads, [](tile::LoadOp load) -> Value { return load; });
  Writer writer(loop);
  auto loadFor = [&](Value trip) {
    IRMapping values;
    values.map(loop.getInductionVar(), trip);
    cloneSlice(writer, *loop.getBody(), slice, values);
    return llvm::map_to_vector(results, [&](Value value) { return values.lookup(value); });
  };

  // No trip is loaded that does not run: its elements may never have been written.
  const Value stop = loop.getUpperBound(), trip = loop.getInductionVar();
  auto first =
      writer.make<scf::IfOp>(TypeRange(ValueRange(results)),
                             writer.compare(arith::CmpIPredicate::slt, loop.getLowerBound(), stop),
                             /*withElseRegion=*/true);
  writer.setInsertionPointToStart(first.thenBlock());
  writer.make<scf::YieldOp>(loadFor(loop.getLowerBound()));
  writer.setInsertionPointToStart(first.elseBlock());
  writer.make<scf::YieldOp>(llvm::map_to_vector(results, [&](Value value) -> Value {
    return writer.make<sched::UndefinedOp>(value.getType());
  }));

  // Just before a wait for the tensor cores, the loads and their addresses cost nothing.
  auto waits = loop.getOps<sched::WaitOp>();
  writer.setInsertionPoint(waits.empty() ? &loop.getBody()->front() : *waits.begin());
  const Value more = writer.compare(arith::CmpIPredicate::ult, loop.getStep(),
                                    writer.make<arith::SubIOp>(stop, trip));
  SmallVector<Value> next =
      loadFor(writer.select(more, writer.make<arith::AddIOp>(trip, loop.getStep()), trip));
  IRRewriter rewriter(writer);
  std::ignore = loop.replaceWithAdditionalYields(
      rewriter, first.getResults(), /*replaceInitOperandUsesInLoop=*/false,
      [&](OpBuilder &, Location, ArrayRef<BlockArgument> carried) {
        for (auto [load, value] : llvm::zip(loads, carried))
          replace(load, value);
        return next;
      });
}

} // namespace

LogicalResult loadAhead(KernelOp kernel, Target) {
  for (sched::LaunchOp launch : collect<sched::LaunchOp>(kernel)) {
    const DenseSet<Value> written = writtenIn(launch);
    for (const scf::ForOp loop : collect<scf::ForOp>(launch))
      if (const SmallVector<tile::LoadOp> loads = earlyLoads(loop, written); !loads.empty())
        loadAhead(loop, loads);
  }
  return success();
}

} // namespace kiln::passes
