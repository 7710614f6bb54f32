// Lets TMA bring the operands of dots straight to shared memory.
//
//   %t = tile.load %a[span 0 from %m to %M, span 1 from %k to %K]
//   %b = sched.alloc;  sched.write %t, %b             ->     %b = sched.fetch %a[%m, %k] rows on 0
//
// The tiles from which operands are computed come the same way and are then read from the buffer,
// as is whatever else a loop loads beside a dot, so that its latency is hidden without holding
// registers. Indices are left out: a producer needs those itself. A gather of evenly spaced indices
// counts as a span, and one of pages as several. TMA clips only at a tensor's extents, so rows past
// an earlier stop are cleared on arrival, unless no result depends on them (analysis/demand.h).
//
// Beyond the rules of fetching.h, the block must have room for all the grid's operands at once.
#include "dialect/sched/layout_rules.h"
#include "passes/analysis/footprint.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/slice.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/plan/fetching.h"
#include "passes/plan/tma.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

void eraseLoaded(Value tile) {
  tile::LoadOp load = loadBehind(tile);
  if (tile != load)
    tile.getDefiningOp()->erase();
  load.erase();
}

/// The dots that read a buffer, if they are all that do, and each could leave part of it unread.
SmallVector<sched::DotOp> partialReaders(Value buffer) {
  SmallVector<sched::DotOp> dots;
  SmallVector<Operation *> users(buffer.getUsers());
  while (!users.empty()) {
    Operation *user = users.pop_back_val();
    auto dot = dyn_cast<sched::DotOp>(user);
    if (isa<sched::ViewOp>(user))
      llvm::append_range(users, user->getUsers());
    else if (dot && dot.getUnit() == sched::Unit::Wgmma && !dot.getMetadata() &&
             wgmmaLayout(sched::productShape(dot), sched::warpsAt(dot))
                     ->count(layout::Owner::Warp, 1) == 1)
      dots.push_back(dot);
    else if (!isa<sched::WriteOp>(user))
      return {};
  }
  return dots;
}

/// TMA takes as long over a narrow panel as over a wide one. So where a tile has the whole of each
/// row of its tensor, its buffer is widened to panels of 64 bytes or more, which TMA fills with
/// zeros.
sched::BufferType widened(sched::WriteOp write, const Integers &integers) {
  const sched::BufferType type = write.getBuffer().getType();
  auto load = write.getValue().getDefiningOp<tile::LoadOp>();
  const int64_t width = type.getShape()[type.getInner()], bytes = type.getElementBytes();
  if (!load || width * bytes <= 32 || width * bytes % 64 == 0 || !type.getSwizzle() ||
      runOf(load, integers).axis != type.getInner() || !endsWithTensor(load, integers) ||
      llvm::count_if(load->getUsers(), std::not_fn(llvm::IsaPred<sched::WriteOp>)) ||
      partialReaders(write.getBuffer()).empty())
    return type;
  layout::Point shape(type.getShape());
  shape[type.getInner()] = static_cast<int64_t>(llvm::alignTo(width, 64 / bytes));
  return sched::BufferType::holding(shape, type.getTile().getElementType(), type.getInner());
}

/// Lets the readers of a buffer find what they read in one that is wider.
void widenReaders(Value buffer, sched::BufferType wide) {
  for (sched::DotOp dot : partialReaders(buffer))
    dot.setTerms(dot.countTerms());
  for (Operation *user : buffer.getUsers())
    if (auto view = dyn_cast<sched::ViewOp>(user))
      view.getResult().setType(sched::BufferType::holding({wide.getShape()[1], wide.getShape()[0]},
                                                          wide.getTile().getElementType(),
                                                          1 - wide.getInner()));
}

void fetchOperands(tile::GridOp grid, const Integers &integers) {
  const DenseSet<Value> written = writtenIn(grid);
  for (sched::WriteOp write : collect<sched::WriteOp>(grid)) {
    const Value tile = write.getValue();
    const sched::BufferType type = widened(write, integers);
    const Value buffer = fetch(tile, type, written, integers);
    if (!buffer)
      continue;
    if (type != write.getBuffer().getType())
      widenReaders(write.getBuffer(), type);
    Operation *alloc = write.getBuffer().getDefiningOp();
    write.erase();
    replace(alloc, buffer);
    if (tile.use_empty())
      eraseLoaded(tile);
  }
}

/// The loads of rows and blocks that the tensor cores would wait for.
SmallVector<tile::LoadOp> loadsBesideDots(tile::GridOp grid) {
  Slice operands(grid);
  DenseSet<Block *> busy;
  for (sched::DotOp dot : collect<sched::DotOp>(grid)) {
    operands.add(dot.getLhs());
    if (loopDepth(dot) > 0)
      busy.insert(dot->getBlock());
  }
  for (sched::WriteOp write : collect<sched::WriteOp>(grid))
    operands.add(write.getValue());
  SmallVector<tile::LoadOp> loads = collect<tile::LoadOp>(grid);
  const DenseSet<Operation *> indices = indexLoadsIn(grid);
  llvm::erase_if(loads, [&](tile::LoadOp load) {
    const size_t rank = tile::shapeOf(load).size();
    return rank == 0 || rank > 2 || indices.contains(load) ||
           llvm::any_of(load->getUsers(), llvm::IsaPred<sched::WriteOp>) ||
           !(busy.contains(load->getBlock()) || (rank == 2 && operands.contains(load.getResult())));
  });
  return loads;
}

void fetchOthers(tile::GridOp grid, const Integers &integers) {
  const DenseSet<Value> written = writtenIn(grid);
  Room room(grid);
  for (tile::LoadOp load : loadsBesideDots(grid)) {
    const ArrayRef<int64_t> shape = tile::shapeOf(load);
    const auto type = sched::BufferType::holding(shape, getElementTypeOrSelf(load.getType()),
                                                 std::max<int64_t>(runOf(load, integers).axis, 0));
    if (!ruledOut(load, "TMA load", room.obstacleTo(load, type)) &&
        fetch(load, type, written, integers)) {
      room.take(load, type);
      load.erase();
    }
  }
}

} // namespace

#define GEN_PASS_DEF_FETCHBLOCKS
#include "passes/passes.h.inc"

struct FetchBlocks : impl::FetchBlocksBase<FetchBlocks> {
  LogicalResult run(KernelOp kernel) override {
    if (!sched::cardAt(kernel).tma || collect<sched::DotOp>(kernel).empty())
      return success();
    SmallVector<tile::GridOp> grids = collect<tile::GridOp>(kernel);
    llvm::erase_if(grids, [](tile::GridOp grid) {
      return collect<sched::DotOp>(grid).empty() ||
             ruledOut(grid, "TMA load", Room(grid).obstacleToChannels());
    });
    for (const auto step : {fetchOperands, fetchOthers}) {
      const Integers integers(kernel);
      for (const tile::GridOp grid : grids)
        step(grid, integers);
      for (const tile::GridOp grid : grids)
        for (const auto ops = collect<Operation *>(grid); Operation *op : llvm::reverse(ops))
          if (!op->getNumRegions() && !isa<sched::FetchOp>(op) && isOpTriviallyDead(op))
            op->erase();
    }
    return success();
  }
};

} // namespace kiln::passes
