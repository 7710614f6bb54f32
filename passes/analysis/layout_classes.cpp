#include "passes/analysis/layout_classes.h"

#include "dialect/sched/layout_rules.h"
#include "dialect/sched/parts.h"
#include "dialect/tile/scalar.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/slice.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/analysis/windows.h"
#include "passes/support/hardware.h"
#include "passes/support/rewriting.h"

#include <deque>

using namespace mlir;
using namespace kiln::layout;

namespace kiln::passes {
namespace {

int64_t sizeOf(Value value) { return ShapedType::getNumElements(tile::shapeOf(value)); }

bool isRecomputable(Operation *op) {
  return op->hasTrait<OpTrait::Elementwise>() ||
         isa<arith::ConstantOp, tile::IotaOp, tile::BroadcastOp, tile::PermuteOp>(op);
}

/// Beside dots, a row of indices is better loaded again than passed between threads, which a
/// producer could not follow.
DenseSet<Operation *> reloadableIn(tile::GridOp grid) {
  if (collect<sched::DotOp>(grid).empty())
    return {};
  const DenseSet<Value> written = writtenIn(grid);
  DenseSet<Operation *> loads;
  for (Operation *op : indexLoadsIn(grid))
    if (auto load = cast<tile::LoadOp>(op);
        tile::shapeOf(load).size() == 1 && !written.contains(load.getMemory()))
      loads.insert(op);
  return loads;
}

/// Whether an access only brings an operand of dots to shared memory, and TMA cannot do that.
bool relaysOperand(tile::Access access) {
  return (!sched::cardAt(access).tma || llvm::any_of(access.getIndices(), isTile)) &&
         !access->use_empty() && llvm::all_of(access->getUsers(), llvm::IsaPred<sched::WriteOp>);
}

/// The same digits, rearranged so that each warp holds one range of an axis.
Layout withWarpsOutermost(const Layout &layout, int64_t axis) {
  auto rank = [](const Digit &d) { return std::pair(d.owner == Owner::Warp, d.stride); };
  SmallVector<Digit> digits(layout.digits());
  for (Digit &digit : digits) {
    if (digit.axis != axis)
      continue;
    int64_t stride = 1;
    for (const Digit &other : layout.along(axis))
      stride *= rank(other) < rank(digit) ? other.size : 1;
    digit.stride = stride;
  }
  return Layout(digits);
}

/// Whether a sum is taken in a loop that carries a tile of its size. Such a running sum is
/// exchanged only once, after the loop, so its rows may as well go to different warps.
bool isRunningSum(tile::ReduceOp reduce) {
  auto loop = dyn_cast<scf::ForOp>(reduce->getParentOp());
  return loop && llvm::any_of(loop.getResults(),
                              [&](Value carried) { return sizeOf(carried) == sizeOf(reduce); });
}

/// How a slice or a concatenation divides a tile into equal parts, if it does.
std::optional<Division> divisionBy(Operation *op) {
  auto slice = dyn_cast<tile::SliceOp>(op);
  if (slice ? llvm::any_of(slice.getSteps(), [](int64_t step) { return step != 1; })
            : !isa<tile::ConcatOp>(op))
    return std::nullopt;
  Shape whole = tile::shapeOf(op->getOperand(0)), part = tile::shapeOf(op->getResult(0));
  if (!slice)
    std::swap(whole, part);
  for (const int64_t axis : llvm::seq(std::ssize(whole)))
    if (part[axis] != whole[axis] && whole[axis] % part[axis] == 0 &&
        (!slice || slice.getStarts()[axis] % part[axis] == 0))
      return Division{whole, axis, whole[axis] / part[axis]};
  return std::nullopt;
}

/// Gives each thread neighbouring positions along an axis, as many as it has vectors.
Layout withRunsAlong(const Layout &layout, Shape shape, int64_t axis, Run run) {
  const int64_t inner = run.axis < 0 ? std::ssize(shape) - 1 : run.axis;
  run.vector = std::min(run.vector, layout.vector(inner));
  auto lengthWith = [&](int64_t vector) {
    return std::gcd(layout.count(Owner::Register) / vector, shape[axis]);
  };
  // Narrow elements are also widened once each, which a longer run saves more of than it adds
  // loads.
  while (run.vector > 4 && lengthWith(run.vector / 2) > lengthWith(run.vector) &&
         lengthWith(run.vector) >= 4)
    run.vector /= 2;
  const int64_t length = lengthWith(run.vector);
  Point fewer(shape);
  fewer[axis] /= length;
  SmallVector<Digit> digits(
      Layout::blocked(fewer, inner, run.vector, layout.count(Owner::Warp)).digits());
  for (Digit &digit : digits)
    digit.stride *= digit.axis == axis ? length : 1;
  digits.push_back({Owner::Register, length, axis, 1});
  const Layout runs(digits);
  return runs.count(Owner::Register) <= layout.count(Owner::Register) ? runs : layout;
}

} // namespace

SmallVector<Division> divisionsIn(tile::GridOp grid) {
  constexpr int64_t mostParts = 16;
  const SmallVector<Operation *> ops = collect<Operation *>(grid);
  if (llvm::any_of(ops, llvm::IsaPred<tile::DotOp, sched::DotOp>))
    return {};
  llvm::SetVector<std::pair<Shape, int64_t>> reduced;
  for (tile::ReduceOp reduce : collect<tile::ReduceOp>(grid))
    reduced.insert({tile::shapeOf(reduce.getSource()), reduce.getAxisAttr().getInt()});
  llvm::MapVector<Shape, Division> divisions;
  auto add = [&](const Division &division) {
    // The threads that leave this axis go to another, which must not be reduced.
    if (division.parts > 1 && division.parts <= mostParts &&
        llvm::none_of(llvm::seq(std::ssize(division.shape)), [&](int64_t axis) {
          return axis != division.axis && reduced.contains({division.shape, axis});
        }))
      divisions.try_emplace(division.shape, division);
  };
  for (tile::ReduceOp reduce : collect<tile::ReduceOp>(grid))
    if (const Shape shape = tile::shapeOf(reduce.getSource()); !isRunningSum(reduce))
      add({shape, reduce.getAxisAttr().getInt(), shape[reduce.getAxis()]});
  for (Operation *op : ops)
    if (const std::optional<Division> division = divisionBy(op);
        division && !reduced.contains({division->shape, division->axis}))
      add(*division);
  return llvm::to_vector(llvm::make_second_range(divisions));
}

LayoutClasses::LayoutClasses(tile::GridOp grid, const Integers &integers)
    : integers(integers), warps(sched::warpsAt(grid)), divisions(divisionsIn(grid)) {
  const SmallVector<Operation *> ops = collect<Operation *>(grid);
  const DenseSet<Operation *> reloadable = reloadableIn(grid);
  // A tile at the end of a longer chain, as a random number is, is cheaper to convert than to make
  // twice.
  constexpr int64_t longestChain = 24;
  DenseMap<Value, int64_t> chains;
  for (Operation *op : ops) {
    int64_t chain = 0;
    for (const Value operand : op->getOperands())
      chain = std::max(chain, chains.lookup(operand));
    if ((isRecomputable(op) || reloadable.contains(op)) && isTile(op->getResult(0)) &&
        (chain < longestChain || !reloadable.empty()) &&
        llvm::all_of(op->getOperands(), [&](Value v) { return !isTile(v) || isFree(v); })) {
      free.insert(op->getResult(0));
      chains[op->getResult(0)] = chain + op->hasTrait<OpTrait::Elementwise>();
      continue;
    }
    llvm::append_range(tiles, llvm::make_filter_range(op->getResults(), isTile));
    for (Region &region : op->getRegions())
      llvm::append_range(tiles, llvm::make_filter_range(region.getArguments(), isTile));
  }
  // A loop's result and its argument are one tile, even if all that they are given is free.
  DenseMap<OpOperand *, Value> receivers;
  for (const Value tile : tiles) {
    classes.insert(tile);
    for (OpOperand *operand : incoming(tile)) {
      join(tile, operand->get());
      join(tile, receivers.try_emplace(operand, tile).first->second);
    }
  }
  for (Operation *op : ops) {
    group(op);
    if (isa<tile::ScanOp, tile::SweepOp>(op))
      scanned.emplace_back(tile::shapeOf(op->getOperand(0)),
                           op->getAttrOfType<IntegerAttr>("axis").getInt());
  }
  for (tile::TakeOp take : collect<tile::TakeOp>(grid))
    if (loopDepth(take) > 0 && take.getType() == take.getSource().getType())
      shuffled.push_back(tile::shapeOf(take));
  noteAccesses(grid);
  for (tile::ReduceOp reduce : collect<tile::ReduceOp>(grid))
    if (const Shape shape = tile::shapeOf(reduce.getSource());
        shape.size() == 2 && reduce.getAxis() == 1)
      reducedRows.insert(shape);

  SmallVector<sched::DotOp> dots = collect<sched::DotOp>(grid);
  llvm::erase_if(dots, [](sched::DotOp dot) { return dot.getUnit() == sched::Unit::Fma; });
  Slice held(grid);
  for (sched::DotOp dot : dots)
    if (isTile(dot.getLhs()))
      held.add(dot.getOperation());
  // Beside wgmma, whose warps always have whole rows, all the dots of a grid keep to that.
  for (sched::DotOp dot : dots)
    if (sched::cardAt(grid).wgmma ? !held.operations().empty() : held.contains(dot.getOperation()))
      inWholeRows.insert(classes.getLeaderValue(dot));
  for (sched::DotOp dot : dots)
    if (suitsOneWarpgroup(dot))
      unshared.insert(classes.getLeaderValue(dot));
  for (const sched::DotOp dot : dots)
    choose(dot->getResult(0), ofDot(dot));
  for (const sched::DotOp dot : dots)
    for (OpOperand &operand : dot->getOpOperands())
      if (isTile(operand.get()))
        choose(operand.get(), *sched::operandLayout(operand, ofDot(dot)));
  for (sched::DotOp dot : collect<sched::DotOp>(grid))
    if (dot.getUnit() == sched::Unit::Fma)
      if (const std::optional<Layout> layout = fmaLayout(dot))
        choose(dot, *layout);
  if (collect<sched::DotOp>(grid).empty() && scanned.empty() && shuffled.empty() &&
      divisions.empty())
    chooseForRowReductions(grid);
  chooseRest(grid);
}

/// Warpgroups that share 64 rows each read all of the left operand. With 32 columns or fewer each,
/// that takes longer than the products do. So a long sum whose results only pass through arithmetic
/// to a buffer is quicker in one warpgroup, which also needs no exchange to reduce their rows.
bool LayoutClasses::suitsOneWarpgroup(sched::DotOp dot) const {
  constexpr int64_t mostColumns = 64, leastTerms = 256;
  const Shape shape = tile::shapeOf(dot);
  if (warps <= sched::warpgroupWarps || shape[0] != 64 || !isa<scf::ForOp>(dot->getParentOp()))
    return false;
  int64_t terms = 0, columns = 0;
  bool isWritten = false;
  for (const Value member : classes.members(dot)) {
    if (auto other = member.getDefiningOp<sched::DotOp>()) {
      if (other.getUnit() != sched::Unit::Wgmma || other.getTransposed() || other.getPromoted() ||
          isTile(other.getLhs()) || other->getBlock() != dot->getBlock())
        return false;
      terms += other.countTerms();
      columns += llvm::none_of(other->getUsers(), llvm::IsaPred<sched::DotOp>) ? shape[1] : 0;
    }
    for (Operation *user : member.getUsers()) {
      auto reduce = dyn_cast<tile::ReduceOp>(user);
      isWritten |= isa<sched::WriteOp>(user);
      if (!(user->hasTrait<OpTrait::Elementwise>() || isa<sched::WriteOp, sched::DotOp>(user) ||
            (reduce && reduce.getAxis() == 1) ||
            (isa<scf::YieldOp>(user) && isa<scf::IfOp>(user->getParentOp()) &&
             isMemoryEffectFree(user->getParentOp()))))
        return false;
    }
  }
  return isWritten && terms >= leastTerms && columns <= mostColumns;
}

void LayoutClasses::noteAccesses(tile::GridOp grid) {
  DenseSet<Shape> storedSingly;
  for (tile::StoreOp store : collect<tile::StoreOp>(grid))
    if (runOf(store, integers).vector == 1)
      storedSingly.insert(tile::shapeOf(store.getValue()));
  const DenseSet<Value> written = writtenIn(grid);
  for (tile::LoadOp load : collect<tile::LoadOp>(grid)) {
    const Shape shape = tile::shapeOf(load);
    if (gathersColumns(load))
      gathered.insert(shape);
    const auto window = written.contains(load.getMemory()) || relaysOperand(load)
                            ? std::nullopt
                            : Window::of(load, integers);
    if (!window)
      continue;
    // Lanes that each stored a run element by element would write every sector several times.
    if (window->isOffVectors() && !storedSingly.contains(shape)) {
      const int64_t along = window->axes[window->unit].along;
      windows[load] = {along, std::gcd(window->vector, shape[along])};
    }
    Point &counts = overlaps.try_emplace(shape, shape.size(), 0).first->second;
    for (const Window &neighbour : neighboursOf(load, *window, integers))
      for (auto [own, theirs] : llvm::zip(window->axes, neighbour.axes))
        if (own.shift != theirs.shift)
          ++counts[own.along];
  }
}

const Layout &LayoutClasses::operator[](Value value) const {
  return chosen.at(classes.getLeaderValue(value));
}

Layout LayoutClasses::ofDot(sched::DotOp dot) const {
  const Point shape = sched::productShape(dot);
  if (unshared.contains(classes.getLeaderValue(dot)))
    return Layout::accumulator(shape, sched::warpgroupWarps, 1, warps);
  const Layout layout =
      dot.getUnit() == sched::Unit::Wgmma
          ? *wgmmaLayout(shape, warps)
          : mmaLayout(shape, warps, inWholeRows.contains(classes.getLeaderValue(dot)));
  return dot.getTransposed() ? layout.select({1, 0}) : layout;
}

Layout LayoutClasses::ofAccess(tile::Access access) const {
  const Shape shape = tile::shapeOf(access.getTile());
  const Run run = windows.lookup_or(access, runOf(access, integers));
  if (!relaysOperand(access) || shape.size() != 2 || run.axis != 1)
    return coalesced(shape, run);
  // Each row that a thread has a part of costs it an address, so its parts lie along few rows. A
  // row's lanes still cover a whole line of the cache.
  const int64_t width =
      std::gcd(shape[1], lineBytes / bytesOf(tile::dtypeOf(access.getTile().getType())));
  return inStrips(shape, width, run.vector).value_or(coalesced(shape, run));
}

std::optional<Layout> LayoutClasses::inStrips(Shape shape, int64_t width, int64_t vector) const {
  const int64_t last = std::ssize(shape) - 1;
  Point first(shape);
  first[last] = width;
  const Layout strip = coalesced(first, {last, vector});
  if (shape[last] % width || strip.extent(last) != width || strip.vector(last) != vector ||
      strip.hasReplicas())
    return std::nullopt;
  SmallVector<Digit> digits(strip.digits());
  digits.push_back({Owner::Register, shape[last] / width, last, width});
  return Layout(digits);
}

Layout LayoutClasses::plain(Value tile) const {
  const Shape shape = tile::shapeOf(tile);
  // Each row that a thread has a part of costs a shuffle for each doubling of the row's lanes.
  // Eight lanes still read shared memory without conflicts.
  constexpr int64_t lanes = 8, vector = 8, width = lanes * vector;
  if (reducedRows.contains(shape) && shape[1] % width == 0 &&
      shape[0] % (warps * warpSize / lanes) == 0) {
    SmallVector<Digit> digits(Layout::blocked({shape[0], width}, 1, vector, warps).digits());
    digits.push_back({Owner::Register, shape[1] / width, 1, width});
    return Layout(digits);
  }
  // What comes from shared memory and stays narrow is read and written in whole vectors.
  int64_t widest = 1;
  bool isRead = false;
  for (const Value member : classes.members(tile)) {
    widest = std::max<int64_t>(widest, bytesOf(tile::dtypeOf(member.getType())));
    isRead |= member.getDefiningOp<sched::ReadOp>() != nullptr;
  }
  return coalesced(shape,
                   {-1, std::gcd(shape.back(), isRead && widest < 4 ? vectorBytes / widest : 4)});
}

Layout LayoutClasses::coalesced(Shape shape, Run run) const {
  // Lanes that gather from shared memory at the stride of a vector would share its banks.
  if (llvm::is_contained(shuffled, shape))
    run.vector = 1;
  // A thread has the fewest indices to work out if it has about as many rows as columns.
  while (gathered.contains(shape) && run.vector > 2 &&
         run.vector * run.vector * warps * warpSize > ShapedType::getNumElements(shape))
    run.vector /= 2;
  Layout layout = passes::coalesced(shape, run, warps);
  const int64_t inner = run.axis < 0 ? std::ssize(shape) - 1 : run.axis;
  // A thread loads only once what the windows at neighbouring positions share.
  if (Point counts = overlaps.lookup(shape); !counts.empty()) {
    counts[inner] = 0;
    if (const auto *most = llvm::max_element(counts); *most > 0)
      layout = withRunsAlong(layout, shape, most - counts.begin(), run);
  }
  for (const auto &[other, axis, parts] : divisions) {
    // A part has to keep rows of a few vectors, and to give every thread half a vector or more.
    if (other != shape || (axis == inner && shape[axis] / parts < 4 * run.vector))
      continue;
    Point part(shape);
    part[axis] /= parts;
    const Layout each = passes::coalesced(part, run, warps);
    if (each.extent(axis) != part[axis] || 2 * each.vector(inner) < layout.vector(inner) ||
        each.count(Owner::Register) * parts > layout.count(Owner::Register))
      continue;
    SmallVector<Digit> digits(each.digits());
    digits.push_back({Owner::Register, parts, axis, part[axis]});
    layout = Layout(digits);
  }
  for (const auto &[other, axis] : scanned) {
    if (other != shape)
      continue;
    // A scan is cheapest where each thread has whole lines. Failing that, the warps have to hold
    // ranges, or its tile would be converted, there and back.
    Point across(shape);
    across[axis] = 1;
    const int64_t vector = run.axis < 0
                               ? std::gcd(run.vector, std::max<int64_t>(shape[inner] / warpSize, 1))
                               : run.vector;
    SmallVector<Digit> digits(Layout::blocked(across, inner, vector, warps).digits());
    digits.push_back({Owner::Register, shape[axis], axis, 1});
    const bool ownLines = axis != inner &&
                          ShapedType::getNumElements(across) >= vector * warps * warpSize &&
                          !Layout(digits).hasReplicas();
    layout = ownLines ? Layout(digits) : withWarpsOutermost(layout, axis);
  }
  return layout;
}

void LayoutClasses::join(Value a, Value b) {
  if (a && b && isTile(a) && isTile(b) && !isFree(a) && !isFree(b))
    classes.unionSets(a, b);
}

void LayoutClasses::group(Operation *op) {
  if (op->hasTrait<OpTrait::Elementwise>() || isa<tile::ScanOp, sched::CombineOp>(op))
    for (const Value operand : op->getOperands())
      join(op->getResult(0), operand);
  if (auto sweep = dyn_cast<tile::SweepOp>(op)) {
    for (const Value result : sweep.getResults())
      join(sweep.getResult(0), result);
    Value leader = sweep.getRunning() ? sweep.getResult(0) : Value();
    for (const Value source : sweep.getSources())
      if (!isFree(source))
        join(leader = leader ? leader : source, source);
  }
  if (auto dot = dyn_cast<sched::DotOp>(op))
    join(dot, dot.getAccumulator());
  if (auto take = dyn_cast<tile::TakeOp>(op))
    join(take, take.getIndex());
  if (auto atomic = dyn_cast<tile::AtomicOp>(op))
    join(atomic, atomic.getValue());
}

void LayoutClasses::choose(Value value, const Layout &layout) {
  std::deque<std::pair<Value, Layout>> offers = {{value, layout}};
  auto offer = [&](Value to, const std::optional<Layout> &offered) {
    if (offered)
      offers.emplace_back(to, *offered);
  };
  for (; !offers.empty(); offers.pop_front()) {
    const auto [tile, offered] = offers.front();
    if (!isTile(tile) || isFree(tile) ||
        !chosen.try_emplace(classes.getLeaderValue(tile), offered).second)
      continue;
    for (const Value member : classes.members(tile)) {
      for (Operation *user : member.getUsers()) {
        auto sweep = dyn_cast<tile::SweepOp>(user);
        if (sweep && llvm::is_contained(sweep.getSources(), member)) {
          offer(sweep.getResult(0), sched::sweptLayout(sweep, offered));
          for (OpOperand &initial : sweep.getInitialMutable())
            offer(initial.get(), sched::sweptLayout(initial, offered));
        } else if (user->getNumResults() == 1) {
          offer(user->getResult(0), sched::resultLayout(user, offered));
          offer(user->getResult(0), sched::renamedLayout(user, offered));
        }
      }
      Operation *definition = member.getDefiningOp();
      if (isa_and_present<tile::BroadcastOp, tile::PermuteOp, tile::ReshapeOp, tile::Access>(
              definition))
        for (OpOperand &operand : definition->getOpOperands())
          if (isTile(operand.get()))
            offer(operand.get(), sched::operandLayout(operand, offered));
      if (isa_and_present<tile::ConcatOp>(definition))
        for (OpOperand &part : definition->getOpOperands())
          offer(part.get(), sched::partLayout(part, offered));
    }
  }
}

/// Each row that a thread has a part of costs it shuffles, and all the arithmetic on the row's
/// result. So a row goes to as few lanes as still access whole lines of the cache.
void LayoutClasses::chooseForRowReductions(tile::GridOp grid) {
  const SmallVector<tile::ReduceOp> reductions = collect<tile::ReduceOp>(grid);
  if (reductions.empty())
    return;
  const Value source = std::ranges::max(
      llvm::map_to_vector(reductions, [](tile::ReduceOp op) -> Value { return op.getSource(); }),
      {}, sizeOf);
  const Shape shape = tile::shapeOf(source);
  const int64_t last = std::ssize(shape) - 1;
  // What is shared by the rows, or summed over them, would take more registers.
  auto spansRows = [&](Value tile) {
    auto broadcast = tile.getDefiningOp<tile::BroadcastOp>();
    return sizeOf(tile) > sizeOf(source) ||
           (broadcast && sizeOf(tile) == sizeOf(source) && !isSameAlong(tile, last));
  };
  if (last == 0 || llvm::any_of(tiles, spansRows) ||
      llvm::any_of(reductions, [&](tile::ReduceOp reduce) {
        return tile::shapeOf(reduce.getSource()) == shape &&
               std::cmp_not_equal(reduce.getAxis(), last);
      }))
    return;
  int64_t bytes = 0, vector = 0, narrowest = vectorBytes;
  for (tile::Access access : collect<tile::Access>(grid)) {
    if (!isTile(access.getTile()) || sizeOf(access.getTile()) != sizeOf(source) ||
        isFree(access.getTile()))
      continue;
    const Run run = runOf(access, integers);
    if (run.axis + 1 != std::ssize(tile::shapeOf(access.getTile())))
      return;
    const int64_t own = bytesOf(tile::dtypeOf(access.getTile().getType()));
    narrowest = std::min(narrowest, own);
    if (own > bytes)
      std::tie(bytes, vector) = std::pair(own, run.vector);
  }
  if (vector * bytes != vectorBytes)
    return;
  for (int64_t width = lineBytes / narrowest; width < std::min(shape[last], warpSize * vector);
       width *= 2)
    if (const std::optional<Layout> layout = inStrips(shape, width, vector);
        layout && !layout->isPadded(shape))
      return choose(source, *layout);
}

void LayoutClasses::chooseRest(tile::GridOp grid) {
  struct Candidate {
    Value tile;
    tile::Access access;
    /// Larger tiles go first; then accesses, and of those the contiguous ones of the widest type.
    std::tuple<int64_t, bool, bool, int> priority;
  };
  SmallVector<Candidate> candidates;
  for (tile::Access access : collect<tile::Access>(grid))
    if (isTile(access.getTile()))
      candidates.push_back({access.getTile(),
                            access,
                            {sizeOf(access.getTile()), true, runOf(access, integers).axis >= 0,
                             bytesOf(tile::dtypeOf(access.getTile().getType()))}});
  for (const Value tile : tiles)
    candidates.push_back({tile, nullptr, {sizeOf(tile), false, false, 0}});

  SmallVector<size_t> order = llvm::to_vector(llvm::seq(candidates.size()));
  llvm::sort(order, [&](size_t a, size_t b) {
    return std::pair(candidates[a].priority, b) > std::pair(candidates[b].priority, a);
  });
  for (const size_t index : order) {
    const auto &[tile, access, priority] = candidates[index];
    if (!isFree(tile) && !chosen.contains(classes.getLeaderValue(tile)))
      choose(tile, access ? ofAccess(access) : plain(tile));
  }
}

} // namespace kiln::passes
