#include "passes/analysis/accesses.h"

#include "dialect/tile/scalar.h"
#include "passes/analysis/slice.h"
#include "passes/support/hardware.h"
#include "passes/support/loops.h"

#include <mlir/Dialect/Utils/StaticValueUtils.h>

using namespace mlir;

namespace kiln::passes {

Run runOf(tile::Access access, const Integers &integers) {
  const tile::FactsAttr facts = tile::factsOf(access.getMemory());
  if (facts.getUnitAxis() < 0)
    return {};
  const tile::Subscript span = access.getSubscripts()[facts.getUnitAxis()];
  if (!span.isSpan())
    return {};
  if (!facts.getAligned())
    return {span.axis};
  const int64_t widest = vectorBytes / bytesOf(tile::dtypeOf(access.getMemory().getType()));
  const int64_t vector = std::gcd(std::gcd(widest, integers[span.index].alignment),
                                  tile::shapeOf(access.getTile())[span.axis]);
  const Value extent = tile::extentsOf(access.getMemory())[facts.getUnitAxis()];
  return {span.axis, vector,
          std::min(integers[span.stop].alignment, integers[extent].alignment) >= vector};
}

layout::Layout coalesced(layout::Shape shape, Run run, int64_t warps) {
  // Shorter vectors are better than idle threads.
  while (run.vector > 1 &&
         run.vector * warps * layout::warpSize > ShapedType::getNumElements(shape))
    run.vector /= 2;
  return layout::Layout::blocked(shape, run.axis < 0 ? std::ssize(shape) - 1 : run.axis, run.vector,
                                 warps);
}

Obstacle obstacleToVectors(tile::Access access, const Integers &integers) {
  const Run run = runOf(access, integers);
  const int64_t bytes = bytesOf(tile::dtypeOf(access.getMemory().getType()));
  if (run.axis < 0)
    return "no span runs along an axis whose stride is 1";
  if (!tile::factsOf(access.getMemory()).getAligned())
    return "the tensor's address and strides are not all multiples of 16 bytes";
  if (tile::shapeOf(access.getTile())[run.axis] * bytes % vectorBytes != 0)
    return "the tile's contiguous axis is not a multiple of 16 bytes long";
  if (run.vector * bytes != vectorBytes)
    return "the contiguous span is not known to start at a multiple of 16 bytes";
  return nullptr;
}

tile::LoadOp loadBehind(Value tile) {
  if (auto reshape = tile.getDefiningOp<tile::ReshapeOp>()) {
    const ArrayRef<int64_t> from = tile::shapeOf(reshape.getSource()), to = tile::shapeOf(tile);
    if (reshape.getSource().hasOneUse() && from.size() > 2 && to.size() == 2 &&
        from.back() == to.back())
      tile = reshape.getSource();
  }
  return tile.getDefiningOp<tile::LoadOp>();
}

DenseSet<Operation *> indexLoadsIn(tile::GridOp grid) {
  Slice indices(grid);
  grid.walk([&](tile::LoadOp load) {
    for (const Value operand : load->getOperands())
      indices.add(operand);
  });
  DenseSet<Operation *> loads;
  loads.insert_range(llvm::make_filter_range(indices.operations(), llvm::IsaPred<tile::LoadOp>));
  return loads;
}

DenseSet<Value> writtenIn(Operation *scope) {
  DenseSet<Value> written;
  scope->walk([&](Operation *op) {
    if (isa<tile::StoreOp, tile::AtomicOp>(op))
      written.insert(cast<tile::Access>(op).getMemory());
    if (auto store = dyn_cast<sched::StoreBlockOp>(op))
      written.insert(store.getMap().getDefiningOp<sched::TensorMapOp>().getMemory());
  });
  return written;
}

bool stopsAtExtent(tile::Access access, size_t axis, const Integers &integers) {
  const tile::Subscript span = access.getSubscripts()[axis];
  const Value extent = tile::extentsOf(access.getMemory())[axis];
  const int64_t size = tile::shapeOf(access.getTile())[span.axis];
  const Bounds stop = integers[span.stop];
  if (span.stop == extent || stop.low >= integers[extent].high ||
      (stop.low >= size && stop.low - size >= integers[span.index].high))
    return true;
  const int64_t length = constantDifference(span.stop, span.index).value_or(0);
  return length >= size && length <= INT32_MAX;
}

bool haveSameOwners(tile::Access a, tile::Access b) {
  const SmallVector<tile::Subscript> subscripts = a.getSubscripts();
  if (subscripts != b.getSubscripts() || tile::shapeOf(a.getTile()) != tile::shapeOf(b.getTile()) ||
      llvm::any_of(subscripts, [](const tile::Subscript &s) { return s.isGather(); }))
    return false;
  // Every replica reads, but only the first writes.
  const layout::Layout layout = layout::layoutOf(a.getTile());
  return layout == layout::layoutOf(b.getTile()) &&
         (!layout.hasReplicas() || (!isa<tile::LoadOp>(a) && !isa<tile::LoadOp>(b)));
}

bool advancesWith(tile::Access access, Operation *loop) {
  auto counted = dyn_cast<scf::ForOp>(loop);
  if (!counted)
    return false;
  const std::optional<int64_t> step = constantInteger(counted.getStep());
  return llvm::any_of(access.getSubscripts(), [&](const tile::Subscript &subscript) {
    if (subscript.isGather())
      return false;
    const Linear index = *Linear::of(subscript.index);
    const int64_t slope = index.factorOf(counted.getInductionVar());
    // A small slope cannot wrap round to where it began.
    if (slope == 0 || !llvm::isInt<20>(slope) || !llvm::all_of(index.terms, [&](Linear::Term term) {
          return term.first == counted.getInductionVar() || isInvariant(term.first, loop);
        }))
      return false;
    return subscript.isPoint() ||
           tile::shapeOf(access.getTile())[subscript.axis] <=
               std::abs(slope) * std::min<int64_t>(step.value_or(1), INT32_MAX);
  });
}

bool isProgramLoop(Operation *loop) {
  return isa<scf::ForOp, scf::WhileOp>(loop) &&
         !loop->getRegions().back().getOps<sched::ProgramOp>().empty();
}

bool isIndexed(tile::Access access) {
  return llvm::any_of(access.getSubscripts(), std::mem_fn(&tile::Subscript::isGather));
}

bool touchesOnce(tile::Access access) {
  for (Operation *parent = access->getParentOp(); !isa<tile::GridOp, sched::LaunchOp>(parent);
       parent = parent->getParentOp())
    if (isa<scf::ForOp, scf::WhileOp>(parent) && !isProgramLoop(parent) &&
        !advancesWith(access, parent))
      return false;
  return true;
}

bool isStreamed(tile::LoadOp load) {
  auto launch = load->getParentOfType<sched::LaunchOp>();
  if (load->getParentOfType<sched::RoleOp>() ||
      llvm::any_of(load.getMemory().getUsers(),
                   [&](Operation *user) { return user != load && launch->isAncestor(user); }))
    return false;
  Slice slice(launch);
  for (const Value index : load.getIndices())
    slice.add(index);
  return llvm::any_of(slice.operations(), [&](Operation *op) {
    return isa<sched::ProgramOp>(op) &&
           llvm::all_of(op->getResults(), [&](Value index) { return slice.contains(index); });
  });
}

SmallVector<Reread> rereadsIn(Operation *scope) {
  SmallVector<Reread> rereads;
  DenseMap<std::pair<Value, Block *>, std::pair<tile::LoadOp, scf::ForOp>> lastWalks;
  for (tile::LoadOp load : collect<tile::LoadOp>(scope)) {
    scf::ForOp loop;
    for (Operation *op = load->getParentOp(); op != scope; op = op->getParentOp())
      loop = isa<scf::ForOp>(op) && !isProgramLoop(op) ? cast<scf::ForOp>(op) : loop;
    if (!loop || tile::shapeOf(load).empty() || !advancesWith(load, loop))
      continue;
    auto [first, earlier] =
        std::exchange(lastWalks[{load.getMemory(), loop->getBlock()}], {load, loop});
    auto differ = [](Value a, Value b) { return constantDifference(a, b).value_or(0) != 0; };
    if (!earlier || earlier == loop || differ(earlier.getLowerBound(), loop.getLowerBound()) ||
        llvm::any_of(
            llvm::zip(tile::Access(first).getSubscripts(), tile::Access(load).getSubscripts()),
            [&](auto pair) {
              const auto &[a, b] = pair;
              return a.isPoint() && b.isPoint() && differ(a.index, b.index);
            }))
      continue;
    // What all programs read stays in L2 anyway.
    Slice place(scope);
    for (const Value index : load.getIndices())
      place.add(index);
    if (llvm::any_of(place.operations(), llvm::IsaPred<sched::ProgramOp>) ||
        llvm::any_of(scope->getRegion(0).getArguments(),
                     [&](Value index) { return place.contains(index); }))
      rereads.push_back({load, earlier, loop});
  }
  return rereads;
}

SmallVector<std::pair<tile::TensorOp, tile::TensorOp>> inPlacePairs(tile::KernelOp kernel) {
  auto onlyUser = [](tile::TensorOp tensor) {
    auto users =
        llvm::make_filter_range(tensor->getUsers(), std::not_fn(llvm::IsaPred<tile::CoveredOp>));
    return llvm::hasSingleElement(users) ? *users.begin() : nullptr;
  };
  SmallVector<std::pair<tile::TensorOp, tile::TensorOp>> pairs;
  for (auto output : kernel.getOps<tile::TensorOp>()) {
    auto store = dyn_cast_if_present<tile::StoreOp>(onlyUser(output));
    if (!store || store.getMask() || !touchesOnce(store) ||
        store->getParentOfType<sched::LaunchOp>()->getParentOp() != kernel)
      continue;
    for (auto input : kernel.getOps<tile::TensorOp>()) {
      auto load = dyn_cast_if_present<tile::LoadOp>(onlyUser(input));
      if (load && input.getMode() == tile::Mode::In && load->getBlock() == store->getBlock() &&
          load->isBeforeInBlock(store) && haveSameOwners(load, store))
        pairs.emplace_back(input, output);
    }
  }
  return pairs;
}

} // namespace kiln::passes
