// Launches, roles and control flow.
#include "codegen/device/emitter.h"
#include "codegen/device/overlap.h"
#include "passes/support/rewriting.h"

#include <fmt/format.h>

using namespace mlir;

namespace kiln::codegen {
namespace {

/// The named barriers below this one belong to the block and its roles.
constexpr int64_t turnBarriers = 8;

void syncCluster(Builder &b, StringRef order = "") {
  b.ptx(("barrier.cluster.arrive" + order + ";").str());
  b.ptx("barrier.cluster.wait;");
}

/// A thread must outlive the copies that it has started.
void finishCopies(Emitter &e, Operation *scope) {
  if (!passes::collect<sched::StoreBlockOp>(scope).empty())
    e.b.ptx("cp.async.bulk.wait_group.read 0;");
  if (e.card.roles && !passes::collect<sched::CopyTileOp>(scope).empty())
    e.b.ptx("cp.async.wait_all;");
}

/// This warpgroup's number among those that take turns, and how many they are.
std::pair<Val, int64_t> placeInTurn(const Team &team) {
  if (team.count > 1)
    return {team.number, team.count};
  return {team.warp / sched::warpgroupWarps, team.warps / sched::warpgroupWarps};
}

/// Two warpgroups meet at a turn's barrier: the one that passes it, and the one that takes it.
void passTurn(Emitter &e, Operation *op, Val guard) {
  const auto [own, count] = placeInTurn(e.team);
  const Val next = count == 2 ? own ^ 1 : e.b.select(own == count - 1, own.like(0), own + 1);
  if (e.team.count > 1)
    handChannelsTo(e, op->getParentOfType<sched::LaunchOp>(), next, guard);
  e.b.ptx("bar.arrive $, 256;", {next + e.team.firstTurn}, guard);
}

/// A thread's place in a role, from its place in the block.
Team teamOf(sched::RoleOp role, Val lane, Val warp, int64_t firstWarp, int barrier) {
  Team team{lane,      warp - firstWarp, role.getWarpsAttr().getInt(),
            firstWarp, barrier,          turnBarriers + firstWarp / sched::warpgroupWarps};
  if (sched::LaunchOp launch = role.getParentOp(); firstWarp == 0 && launch.getTeams() > 1) {
    team.count = static_cast<int64_t>(launch.getTeams());
    team.number = warp / team.warps;
    team.warp = warp % team.warps;
    team.offset = team.number * static_cast<int64_t>(launch.getTeamBytes());
  }
  return team;
}

void emitRole(Emitter &e, sched::RoleOp role, int64_t firstWarp, int barrier) {
  Builder &b = e.b;
  const Team outside = e.team;
  sched::LaunchOp launch = role.getParentOp();
  e.team = teamOf(role, outside.lane, outside.warp, firstWarp, barrier);
  if (const std::optional<uint64_t> registers = role.getRegisters()) {
    const bool claims =
        *registers * outside.warps * layout::warpSize * launch.getResident() > 65536;
    b.ptx(fmt::format("setmaxnreg.{}.sync.aligned.u32 {};", claims ? "inc" : "dec", *registers));
  }
  // Beside the code of `mma.sync`, ptxas spills the warp's number if both roles keep it, or if it
  // dates from before `setmaxnreg`.
  if (!e.card.wgmma) {
    const Val thread = b.threadAnew(), lane = thread % layout::warpSize;
    e.team = teamOf(role, lane, e.fromFirstLane(thread / layout::warpSize), firstWarp, barrier);
  }
  if (const auto [own, count] = placeInTurn(e.team);
      !passes::collect<sched::TakeTurnOp>(role).empty())
    passTurn(e, role, own == count - 1);
  auto emitBody = [&] {
    e.emitBlock(*role.getBody());
    // What the next launch prefetched before a producer's last copy, this one's stream would push
    // out of L2 again.
    if (!passes::collect<sched::AcquireOp>(role).empty()) {
      admitNextLaunch(e, role);
      awaitOtherBlocks(e, launch);
    }
  };
  if (role.getSingle())
    e.once(emitBody);
  else
    emitBody();
  finishCopies(e, role);
  e.team = outside;
}

void emitRoles(Emitter &e, ArrayRef<sched::RoleOp> roles, int64_t firstWarp, int barrier) {
  sched::RoleOp role = roles.front();
  if (roles.size() == 1)
    return emitRole(e, role, firstWarp, barrier);
  const int teams = firstWarp == 0 ? static_cast<int>(role.getParentOp().getTeams()) : 1;
  const int64_t end = firstWarp + teams * role.getWarpsAttr().getInt();
  e.b.ifElse(
      e.team.warp < end,
      [&] {
        emitRole(e, role, firstWarp, barrier);
        return Vals();
      },
      [&] {
        emitRoles(e, roles.drop_front(), end, barrier + teams);
        return Vals();
      });
}

} // namespace

void emitLaunch(Emitter &e, sched::LaunchOp op) {
  Builder &b = e.b;
  const Val thread = b.special("tid.x");
  const SmallVector<sched::RoleOp> roles = llvm::to_vector(op.getOps<sched::RoleOp>());
  Val warp = thread / layout::warpSize;
  // The shuffle tells ptxas that all lanes agree, which it needs for wgmma's and TMA's operands.
  if (!roles.empty() || !passes::collect<sched::WaitOp>(op).empty())
    warp = e.fromFirstLane(warp);
  // Left to itself, ptxas finds this address anew in each iteration, from a slow special register.
  if (!roles.empty())
    e.shared = e.fromFirstLane(e.shared);
  e.team = {thread % layout::warpSize, warp, op.getWarpsAttr().getInt()};

  if (roles.empty() && !op.getOverlap())
    admitNextLaunch(e, op);
  placeWaits(e, op);
  setUpCombining(e, op);
  e.emitBlock(*op.getBody());
  if (roles.empty())
    return finishCopies(e, op);

  // No barrier of a channel may be used before it is set up.
  const bool clustered = llvm::any_of(op.getOps<sched::ChannelOp>(),
                                      [](sched::ChannelOp c) { return c.getMulticast(); });
  b.at(op.getLoc());
  b.ptx("fence.mbarrier_init.release.cluster;");
  if (clustered)
    syncCluster(b, ".relaxed");
  else
    b.ptx("bar.sync 0;");
  emitRoles(e, roles, 0, 1);
}

void emit(Emitter &e, scf::IfOp op) {
  e.defineAll(op.getResults(),
              e.b.ifElse(
                  e.scalar(op.getCondition()), [&] { return e.emitBlock(*op.thenBlock()); },
                  [&] { return op.elseBlock() ? e.emitBlock(*op.elseBlock()) : Vals(); }));
}

void emit(Emitter &e, scf::ForOp op) {
  Builder &b = e.b;
  const Val start = e.scalar(op.getLowerBound()), stop = e.scalar(op.getUpperBound());
  const Val step = e.scalar(op.getStep());
  Vals initial = e.flatten(op.getInitArgs());
  auto run = [&] {
    Vals state = {start};
    state.append(initial);
    state = b.doWhile(state, [&](ArrayRef<Val> current) {
      const Vals yielded = e.emitBlock(*op.getBody(), current);
      b.at(op.getLoc());
      // A 32-bit counter is known not to overflow.
      const Val stride = step * b.resize(e.strides.lookup_or(op, b.int32(1)), step.type());
      const Val next = current[0] + stride;
      Vals tested = {next.width() == 32 ? next < stop : below(stride, stop - current[0]), next};
      tested.append(yielded);
      return tested;
    });
    return Vals(ArrayRef(state).drop_front());
  };
  const bool runs = e.integers[op.getLowerBound()].high < e.integers[op.getUpperBound()].low;
  e.defineAll(op.getResults(), runs ? run() : b.ifElse(start < stop, run, [&] { return initial; }));
}

void emit(Emitter &e, scf::WhileOp op) {
  e.defineAll(op.getResults(),
              e.b.repeat(
                  e.flatten(op.getInits()),
                  [&](ArrayRef<Val> state) { return e.emitBlock(*op.getBeforeBody(), state); },
                  [&](ArrayRef<Val> state) { return e.emitBlock(*op.getAfterBody(), state); }));
}

void emit(Emitter &e, sched::BlockIndexOp op) {
  e.define(op, e.b.resize(e.b.special("ctaid.x"), e.b.i64));
}

void emit(Emitter &e, sched::BlockCountOp op) {
  e.define(op, e.b.resize(e.b.special("nctaid.x"), e.b.i64));
}

void emit(Emitter &e, sched::BarrierOp op) {
  if (op.getProxy() || !op.getCluster())
    e.barrier(op.getProxy());
  if (op.getCluster())
    syncCluster(e.b);
}

void emit(Emitter &e, sched::WarpOp op) { e.define(op, e.b.resize(e.team.warp, e.b.i64)); }

void emit(Emitter &e, sched::TeamOp op) {
  e.define(op, e.team.count > 1 ? e.b.resize(e.team.number, e.b.i64) : e.b.int64(0));
}

void emit(Emitter &e, sched::FenceOp) { e.b.ptx("fence.proxy.async.shared::cta;"); }

void emit(Emitter &e, sched::LaneOp op) { e.define(op, e.b.resize(e.team.lane, e.b.i64)); }

void emit(Emitter &e, sched::SkipOp op) {
  Builder &b = e.b;
  const Val wanted =
      b.ptx("vote.sync.ballot.b32 $, $, -1;", {b.result(b.i32), e.scalar(op.getWanted())})[0];
  const Val before = b.purePtx("clz.b32 $, $;", b.i32, b.intrinsic("bitreverse", {wanted}) | 1);
  e.define(op, wanted != 0);
  e.strides[op->getParentOp()] = before + 1;
}

void emit(Emitter &e, sched::TakeTurnOp op) {
  e.b.ptx("bar.sync $, 256;", {placeInTurn(e.team).first + e.team.firstTurn});
  if (e.team.count > 1)
    takeChannelsOver(e, op->getParentOfType<sched::LaunchOp>());
}

void emit(Emitter &e, sched::PassTurnOp op) { passTurn(e, op, e.b.boolean(true)); }

} // namespace kiln::codegen
