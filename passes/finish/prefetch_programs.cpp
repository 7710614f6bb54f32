// Lets each program bring to L2 what a later one will load.
//
//   %m = sched.program %p                    %later = sched.program (%p + 256)
//   %x = tile.load %in[%m]           ->      tile.load %in[%later] {sched.prefetched}
//   ...barriers...                           %x = tile.load %in[%m]
//
// A block that loads its tile, works on it in step, and stores it has nothing in flight for most of
// its life. Where few such blocks fit a multiprocessor, memory would stand idle. The load has to be
// outside all loops and branches, the program's own, and placed by arithmetic on scalars alone.
#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/registers.h"
#include "passes/analysis/slice.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// With more blocks than this on a multiprocessor, some are always loading.
constexpr int64_t mostResident = 2;

bool canPrefetch(tile::LoadOp load, sched::LaunchOp launch) {
  Slice position(launch);
  position.add(load.getOperation());
  return !tile::shapeOf(load).empty() && isStreamed(load) &&
         llvm::all_of(position.operations(), [&](Operation *op) {
           return op == load ||
                  (isPure(op) && !op->getNumRegions() && tile::shapeOf(op->getResult(0)).empty());
         });
}

void prefetch(sched::LaunchOp launch) {
  auto programs = launch.getOps<sched::ProgramOp>();
  const bool isFew =
      launch.getTogether() || launch.getResident() > 1 ||
      Registers(launch).needed() > registerLimit(sched::warpsAt(launch), mostResident + 1);
  if (programs.empty() || collect<sched::BarrierOp>(launch).empty() || !isFew)
    return;
  sched::ProgramOp program = *programs.begin();
  Slice loads(launch);
  int64_t bytes = 0;
  Operation *last = nullptr;
  for (tile::LoadOp load : launch.getOps<tile::LoadOp>()) {
    if (!canPrefetch(load, launch))
      continue;
    loads.add(last = load);
    bytes +=
        ShapedType::getNumElements(tile::shapeOf(load)) * bytesOf(tile::dtypeOf(load.getType()));
  }
  if (!last)
    return;
  // Far enough for the data to arrive, and near enough for L2 to keep it beside what is written.
  const int64_t ahead = llvm::divideCeilSigned(sched::cardAt(launch).l2Bytes / 8, bytes);
  Writer writer(last);
  const SmallVector<Operation *> ops(llvm::make_pointer_range(*launch.getBody()));
  writer.setInsertionPointAfter(last);
  const Value later = writer.make<arith::AddIOp>(program.getNumber(), writer.index(ahead));
  auto branch =
      writer.make<scf::IfOp>(writer.compare(arith::CmpIPredicate::slt, later, launch.getBlocks()),
                             /*withElseRegion=*/false);
  writer.setInsertionPointToStart(branch.thenBlock());
  IRMapping copies;
  copies.map(program.getNumber(), later);
  for (Operation *op : ops)
    if (loads.contains(op) && op != program.getNumber().getDefiningOp())
      if (Operation *copy = writer.clone(*op, copies); isa<tile::LoadOp>(copy))
        sched::setMark(copy, sched::Mark::Prefetched);
}

} // namespace

#define GEN_PASS_DEF_PREFETCHPROGRAMS
#include "passes/passes.h.inc"

struct PrefetchPrograms : impl::PrefetchProgramsBase<PrefetchPrograms> {
  LogicalResult run(KernelOp kernel) override {
    llvm::for_each(collect<sched::LaunchOp>(kernel), prefetch);
    return success();
  }
};

} // namespace kiln::passes
