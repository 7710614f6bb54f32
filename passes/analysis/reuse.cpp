#include "passes/analysis/reuse.h"

#include "dialect/tile/scalar.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/slice.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {

namespace {

/// Whether an integer rises with an index (1), falls (-1), or is not seen to do either. Factors and
/// divisors that are not constant are taken to be positive.
int trendOf(Value value, Value index, DenseMap<Value, int> &known) {
  using enum Opcode;
  Operation *op = value.getDefiningOp();
  const std::optional<Arithmetic> arithmetic = op ? tile::arithmeticOf(op) : std::nullopt;
  if (!arithmetic ||
      !llvm::is_contained({Add, Sub, Mul, Min, Max, FloorDiv, CeilDiv}, arithmetic->op))
    return value == index;
  if (const auto found = known.find(value); found != known.end())
    return found->second;
  const int left = trendOf(op->getOperand(0), index, known),
            right = trendOf(op->getOperand(1), index, known);
  const bool scales = llvm::is_contained({Mul, FloorDiv, CeilDiv}, arithmetic->op);
  const int sum = arithmetic->op == Sub                                          ? left - right
                  : scales && constantInteger(op->getOperand(1)).value_or(1) < 0 ? -left
                                                                                 : left + right;
  return known[value] = std::clamp(sum, -1, 1);
}

void noteUnevenness(Operation *fetch, tile::GridOp grid, Reuse &reuse) {
  const ValueRange indices = grid.getBody()->getArguments();
  Slice control(grid), ends(grid);
  control.add(fetch->getParentOp());
  DenseMap<Value, int> known;
  int trend = 0;
  for (auto loop = fetch->getParentOfType<scf::ForOp>(); loop && grid->isAncestor(loop);
       loop = loop->getParentOfType<scf::ForOp>()) {
    ends.add(loop.getUpperBound());
    trend += trendOf(loop.getUpperBound(), indices.back(), known) -
             trendOf(loop.getLowerBound(), indices.back(), known);
  }
  reuse.uneven |= llvm::any_of(indices, [&](Value index) { return control.contains(index); });
  reuse.grows |= trend == 0 ? ends.contains(indices.back()) : trend > 0;
}

} // namespace

Reuse reuseIn(tile::GridOp grid, int64_t cluster) {
  Reuse reuse;
  const size_t rank = grid.getCounts().size();
  SmallVector<SmallVector<sched::FetchOp>> shared(rank);
  SmallVector<int64_t> bytes(rank);
  bool alongRows = false, alongColumns = false;
  SmallVector<std::pair<sched::FetchOp, Obstacle>> unshared;
  for (Operation *source : collect<Operation *>(grid)) {
    auto fetch = dyn_cast<sched::FetchOp>(source);
    if (!fetch && !(isa<sched::RelayOp>(source) && !sched::cardAt(grid).tma))
      continue;
    noteUnevenness(source, grid, reuse);
    Slice slice(grid);
    slice.add(source);
    auto isReusedAlong = [&](size_t axis) {
      return !slice.contains(grid.getBody()->getArgument(axis));
    };
    if (rank >= 2 && isReusedAlong(rank - 1) != isReusedAlong(rank - 2))
      (isReusedAlong(rank - 1) ? alongRows : alongColumns) = true;
    // Sharing ties the blocks of a cluster together, which pays only for a stream of fetches.
    if (!fetch || loopDepth(fetch) == 0 || cluster == 1)
      continue;
    Obstacle obstacle = nullptr;
    if (llvm::none_of(llvm::seq(rank), isReusedAlong))
      obstacle = "it differs along every axis of the grid";
    else if (std::ssize(fetch.getCorner()) > fetch.getMemory().getType().getRank())
      obstacle = "it comes in pages";
    else if (fetch.getType().getRows() % (8 * cluster) != 0)
      obstacle = "its rows do not divide among the blocks of a cluster in groups of 8";
    if (obstacle) {
      unshared.emplace_back(fetch, obstacle);
      continue;
    }
    for (const size_t axis : llvm::make_filter_range(llvm::seq(rank), isReusedAlong)) {
      shared[axis].push_back(fetch);
      bytes[axis] += fetch.getType().getBytes();
    }
  }
  const int64_t best = llvm::max_element(bytes) - bytes.begin();
  reuse.clusterAxis = best;
  reuse.shared = shared[best];
  reuse.crosswise = alongRows && alongColumns;
  // Other grids get no clusters, whatever they could share.
  if (reuse.crosswise || grid.getCluster())
    for (auto [fetch, obstacle] : unshared)
      ruledOut(fetch, "multicast", obstacle);
  return reuse;
}

SmallVector<size_t> axesThatRepeat(sched::FetchOp fetch, tile::GridOp grid) {
  auto loop = fetch->getParentOfType<scf::ForOp>();
  if (loopDepth(fetch) != 1 || !loop || !grid->isAncestor(loop))
    return {};
  const ValueRange indices = grid.getBody()->getArguments();
  DenseSet<Value> movers;
  for (const Value coordinate : fetch.getCorner()) {
    const std::optional<Linear> form = Linear::of(coordinate);
    if (!form || form->terms.size() > 1)
      return {};
    movers.insert_range(llvm::make_first_range(form->terms));
  }
  if (!movers.erase(loop.getInductionVar()) ||
      !llvm::all_of(movers, [&](Value mover) { return llvm::is_contained(indices, mover); }))
    return {};
  // The shares of a split differ in where the loop starts.
  Slice start(grid);
  start.add(loop.getLowerBound());
  return llvm::filter_to_vector(llvm::seq(indices.size()), [&](size_t axis) {
    return !movers.contains(indices[axis]) && !start.contains(indices[axis]);
  });
}

int64_t loopDepth(Operation *op) {
  int64_t depth = 0;
  for (; !isa<tile::GridOp, sched::LaunchOp>(op); op = op->getParentOp())
    depth += isa<scf::ForOp, scf::WhileOp>(op) && !isProgramLoop(op);
  return depth;
}

bool isFilledByTma(Value channel) {
  return llvm::any_of(channel.getUsers(), [](Operation *end) {
    return llvm::any_of(end->getUsers(), llvm::IsaPred<sched::CopyOp>);
  });
}

} // namespace kiln::passes
