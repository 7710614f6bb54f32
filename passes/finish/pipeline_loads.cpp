// Software-pipelines the loads that go to registers, so that a loop does not wait for memory.
//
//   for k:                            s = load scales[0]
//     s = load scales[k]      ->      for k:
//     ...s...                           next = load scales[k + 1];  ...s...;  s = next
//
// A loop with dots or copies is slow enough for its loads to run one iteration ahead. Any other
// needs many bytes in flight to keep memory busy, so it is unrolled until it has them, or `stages`
// times, and each of its loads is issued again as soon as its registers are free. A loop whose
// bounds come from memory is often a few iterations long, and so may cost no occupancy.
//
// Such a loop's small loads that are the same in every iteration are made once, before it.
//
// That needs a load directly in the body of a loop that does not `sched.skip`, within the rules of
// loop_schedule.h, and registers to spare.
#include "passes/analysis/accesses.h"
#include "passes/analysis/registers.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/analysis/windows.h"
#include "passes/schedule/loop_schedule.h"
#include "passes/support/hardware.h"
#include "passes/support/loops.h"
#include "passes/support/pass.h"

using namespace mlir;

namespace kiln::passes {
namespace {

constexpr StringLiteral faster = "loads ahead of their iteration";
/// Beyond this many ops, an unrolled body would push itself out of the instruction cache.
constexpr int64_t mostOps = 1024;
/// Registers are allotted in eights, so this many seldom cost a block.
constexpr int64_t fewRegisters = 4;

/// Makes some loads the first stage. Each goes before the op that `placeOf` names.
void runAhead(scf::ForOp loop, ArrayRef<tile::LoadOp> loads,
              function_ref<Operation *(tile::LoadOp)> placeOf) {
  LoopSchedule schedule{.loop = loop, .speculative = true};
  const auto body = llvm::to_vector(llvm::make_pointer_range(*loop.getBody()));
  schedule.second.insert_range(ArrayRef(body).drop_back());

  // The first stage gets its own copy of the arithmetic, which is cheaper than carrying it round.
  DenseMap<Operation *, SmallVector<Operation *>> before;
  Writer writer(body.front());
  IRMapping copies;
  Operation *place = body.front();
  for (const tile::LoadOp load : loads) {
    Operation *previous = body.front()->getPrevNode();
    cloneWithSubscripts(load, loop, copies, writer);
    place = place->isBeforeInBlock(placeOf(load)) ? placeOf(load) : place;
    for (Operation *op = previous ? previous->getNextNode() : &loop.getBody()->front();
         op != body.front(); op = op->getNextNode())
      before[place].push_back(op);
  }
  for (Operation *op : body) {
    schedule.order.append(before.lookup(op));
    if (op != body.back() && !llvm::is_contained(loads, op))
      schedule.order.push_back(op);
  }
  for (const tile::LoadOp load : loads) {
    schedule.second.erase(load);
    replace(load, copies.lookup(load->getResult(0)));
  }
  commit(schedule, expand(schedule));
}

/// The op after the last that needs a tile's registers: a wider copy takes its place only when
/// used.
Operation *afterLastUse(Value tile, Block *body) {
  Operation *last = tile.getDefiningOp()->getNextNode();
  for (Operation *user : tile.getUsers()) {
    user = body->findAncestorOpInBlock(*user);
    Operation *next = user->hasTrait<OpTrait::IsTerminator>() ? user : user->getNextNode();
    last = last->isBeforeInBlock(next) ? next : last;
  }
  return last;
}

/// Whether a load is issued while several dots run, so that its latency is hidden already.
bool arrivesDuringDots(tile::LoadOp load) {
  int64_t running = 0;
  for (Operation *op = load; op && !isa<sched::WaitOp>(op); op = op->getPrevNode())
    running += isa<sched::DotOp>(op);
  return running > 2;
}

struct Plan {
  scf::ForOp loop;
  /// The loads, by their places among those directly in the body.
  SmallVector<bool> early;
  int64_t depth = 1;

  SmallVector<tile::LoadOp> loadsIn(scf::ForOp copy) const {
    SmallVector<tile::LoadOp> loads;
    for (auto [number, load] : llvm::enumerate(copy.getOps<tile::LoadOp>()))
      if (early[number % early.size()])
        loads.push_back(load);
    return loads;
  }

  void apply() const {
    // What a very deep pipeline leaves over is long enough to need one of its own.
    constexpr int64_t veryDeep = 16;
    for (int64_t factor = depth; factor > 1; factor = factor > veryDeep ? factor / 4 : 1) {
      scf::ForOp unrolled = unroll(loop, factor);
      runAhead(unrolled, loadsIn(unrolled),
               [&](tile::LoadOp load) { return afterLastUse(load, unrolled.getBody()); });
    }
    // Just before a wait for the tensor cores, the loads and their addresses cost nothing.
    Block *body = scf::ForOp(loop).getBody();
    auto waits = body->getOps<sched::WaitOp>();
    Operation *place = waits.empty() ? &body->front() : *waits.begin();
    runAhead(loop, loadsIn(loop), [&](tile::LoadOp) { return place; });
  }
};

/// Whether the tensor cores or copies make a loop's iterations long.
bool isBusy(scf::ForOp loop) {
  return llvm::any_of(collect<Operation *>(loop),
                      llvm::IsaPred<sched::DotOp, sched::StepOp, sched::AcquireOp>);
}

/// Loads before a loop the small tiles that are the same in all its iterations.
void hoistInvariants(scf::ForOp loop) {
  for (tile::LoadOp load : llvm::make_early_inc_range(loop.getOps<tile::LoadOp>())) {
    const bool isSmall = tile::shapeOf(load).empty() ||
                         layout::layoutOf(load).count(layout::Owner::Register) <= fewRegisters;
    if (Writer writer(loop); isSmall && isInvariant(load, loop))
      replace(load, copyOutOf(loop, load, writer));
  }
}

struct Limits {
  int64_t besideDots, inFlight, deepest;
};

int64_t branchDepth(Operation *op) {
  auto branch = op->getParentOfType<scf::IfOp>();
  return branch ? 1 + branchDepth(branch) : 0;
}

/// What the loops of a launch have in common.
struct Surroundings {
  explicit Surroundings(sched::LaunchOp launch) : registers(launch), written(writtenIn(launch)) {
    for (tile::LoadOp load : collect<tile::LoadOp>(launch)) {
      int64_t &size = largest[loopDepth(load) == 0 ? -1 : branchDepth(load)];
      size = std::max(size, registers.of(load));
    }
    limits[nullptr] = registerLimit(launch);
    for (const sched::RoleOp role : launch.getOps<sched::RoleOp>())
      limits[role] = registerLimit(role);
  }

  /// The registers of the largest load that is likely to matter more than a loop's: one outside all
  /// loops, or under fewer conditions.
  int64_t largestRival(scf::ForOp loop) const {
    int64_t most = 0;
    for (const int64_t depth : llvm::seq<int64_t>(-1, branchDepth(loop)))
      most = std::max(most, largest.lookup(depth));
    return most;
  }

  const Registers registers;
  const DenseSet<Value> written;
  /// The registers that a thread may have, by its role, which may be null.
  DenseMap<Operation *, int64_t> limits;
  /// The registers of the largest load under so many conditions, and at -1 outside all loops.
  DenseMap<int64_t, int64_t> largest;
};

/// ptxas spends freely on early loads. Where the registers that they need only just leave room for
/// 16 warps on a multiprocessor, it is held to that.
void keepOccupancy(sched::LaunchOp launch, int64_t needed) {
  constexpr int64_t enoughWarps = 16;
  const int64_t warps = sched::warpsAt(launch), blocks = enoughWarps / warps;
  if (blocks < 2 || launch.getResident() > 1 || !launch.getOps<sched::ChannelOp>().empty())
    return;
  if (const int64_t limit = registerLimit(warps, blocks); 3 * limit / 4 < needed && needed <= limit)
    launch.setResident(blocks);
}

std::optional<Plan> planFor(scf::ForOp loop, const Surroundings &around, const Integers &integers,
                            Limits limits) {
  const Registers &registers = around.registers;
  const SmallVector<Operation *> ops = collect<Operation *>(loop);
  const bool busy = isBusy(loop);
  const bool nests = llvm::count_if(ops, llvm::IsaPred<scf::ForOp, scf::WhileOp>) > 1;
  auto role = loop->getParentOfType<sched::RoleOp>();
  const int64_t spare = around.limits.at(role) - registers.neededIn(loop) - schedulingSlack;
  // A producer of one thread needs little but its addresses, which the model counts generously.
  int64_t left =
      busy ? std::clamp<int64_t>(spare, role && role.getSingle(), limits.besideDots) : spare;

  Plan plan{loop};
  const bool slides = llvm::any_of(loop.getOps<tile::LoadOp>(), [&](tile::LoadOp load) {
    return !load.getStages() && overlapsAnother(load, integers);
  });
  const DenseSet<Value> written = busy ? around.written : writtenIn(loop);
  int64_t held = 0, hint = 0;
  for (tile::LoadOp load : loop.getOps<tile::LoadOp>()) {
    const int64_t own = std::max<int64_t>(registers.of(load), 1);
    bool &early = plan.early.emplace_back(false);
    if (llvm::any_of(load->getUsers(), llvm::IsaPred<sched::CopyTileOp>) ||
        (!load.getStages() && ((!busy && nests) || arrivesDuringDots(load))))
      continue;
    Obstacle obstacle = obstacleToLoadingEarly(load, loop, written, /*throughLoads=*/!busy);
    if (!obstacle && llvm::any_of(wgmmasIn(loop),
                                  [&](sched::DotOp dot) { return dot.getAccumulator() == load; }))
      obstacle = "a wgmma is adding to the registers that it would fill";
    if (!obstacle && slides)
      obstacle = "the loop's loads overlap, and share their registers instead";
    if (!obstacle && own > left)
      obstacle = busy && own > limits.besideDots ? "beside dots, only small tiles are loaded early"
                                                 : "there are no registers to spare for it";
    // The loop over programs is not the user's.
    if (isProgramLoop(loop) ? obstacle != nullptr : ruledOut(load, faster, obstacle))
      continue;
    early = true;
    left -= own;
    held += own;
    hint = std::max(hint, static_cast<int64_t>(load.getStages().value_or(0)));
  }
  if (held == 0)
    return std::nullopt;

  // Registers cost the whole launch blocks on each multiprocessor. A minor loop cannot repay that,
  // nor can one whose time goes to exchanges, so those take only a few.
  const bool minor = around.largestRival(loop) >= held,
             exchanges = llvm::any_of(ops, llvm::IsaPred<sched::BarrierOp>);
  if (!busy && !hint && (minor || exchanges) &&
      ruledOut(loop, faster,
               held > fewRegisters ||
                       (minor && registers.neededIn(loop) + held > registers.needed())
                   ? "their registers would leave room for fewer blocks"
                   : nullptr))
    return std::nullopt;
  const bool slow = busy || minor || exchanges;
  const int64_t bytes = held * 4 * layout::warpSize * sched::warpsAt(loop);
  const int64_t deepest = hasLoadedBounds(loop)
                              ? (fullOccupancy - registers.neededIn(loop)) / held + 1
                              : limits.deepest;
  const int64_t wanted = hint   ? hint
                         : slow ? 1
                                : std::min({limits.inFlight / bytes, limits.deepest, deepest});
  const bool unrolls = !busy && canUnroll(loop, integers);
  plan.depth = std::max<int64_t>(
      1, std::min({wanted, unrolls ? spare / held : 1, hint ? wanted : mostOps / std::ssize(ops)}));
  if (hint && !busy)
    keepOccupancy(loop->getParentOfType<sched::LaunchOp>(),
                  std::max(registers.needed(), registers.neededIn(loop) + plan.depth * held));
  if (plan.depth < hint)
    emitRemark(loop.getLoc()) << "loads into registers run " << plan.depth << " ahead, not " << hint
                              << (unrolls
                                      ? ": the registers hold no more"
                                      : ": only a loop with no dots and with bounds of moderate "
                                        "size is unrolled");
  return plan;
}

} // namespace

#define GEN_PASS_DEF_PIPELINELOADS
#include "passes/passes.h.inc"

struct PipelineLoads : impl::PipelineLoadsBase<PipelineLoads> {
  using Base::Base;

  LogicalResult run(KernelOp kernel) override {
    for (const sched::LaunchOp launch : collect<sched::LaunchOp>(kernel))
      if (collect<sched::ChannelOp>(launch).empty())
        for (scf::ForOp loop : innerLoopsFirst(launch))
          if (!loop.getOps<tile::LoadOp>().empty() && !isBusy(loop))
            hoistInvariants(loop);
    SmallVector<Plan, 1> plans;
    std::optional<Integers> integers;
    for (const sched::LaunchOp launch : collect<sched::LaunchOp>(kernel)) {
      std::optional<Surroundings> around;
      for (scf::ForOp loop : innerLoopsFirst(launch)) {
        if (loop.getOps<tile::LoadOp>().empty() || !loop.getOps<sched::SkipOp>().empty() ||
            (isProgramLoop(loop) && collect<sched::ChannelOp>(launch).empty()))
          continue;
        if (!integers)
          integers.emplace(kernel);
        if (!around)
          around.emplace(launch);
        if (auto plan = planFor(loop, *around, *integers, {besideDots, inFlight, deepest}))
          plans.push_back(*plan);
      }
    }
    kernel.walk([](tile::LoadOp load) {
      if (isa<scf::IfOp>(load->getParentOp()) && loopDepth(load) > 0 &&
          !tile::shapeOf(load).empty() &&
          llvm::none_of(load->getUsers(), llvm::IsaPred<sched::CopyTileOp>))
        ruledOut(load, faster, "it is inside a branch, or follows a break or a continue");
    });
    for (const Plan &plan : plans)
      plan.apply();
    return success();
  }
};

} // namespace kiln::passes
