#include "codegen/device/overlap.h"

#include "codegen/device/kernel.h"
#include "passes/analysis/accesses.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::codegen {
namespace {

/// Puts each wait as late as it can go, so that a role has its first program's place worked out by
/// the time that the launch ahead ends.
class WaitPlacer {
public:
  WaitPlacer(Emitter &e, sched::LaunchOp launch) : waits(e.waits) {
    for (const Value value : capturesOf(launch))
      if (auto answer = value.getDefiningOp<sched::SettledOp>())
        settled[answer.getMemory()] = answer;
  }

  /// Whether the threads that run a block are sure to wait in it.
  bool place(Block &block) {
    for (Operation &op : block) {
      if (const Value condition = settledFor(&op)) {
        waits[&op] = condition;
      } else if (waitsInside(&op)) {
        for (Region &region : op.getRegions())
          for (Block &inner : region)
            place(inner);
      } else if (!llvm::all_of(passes::collect<Operation *>(&op), needsNoWait)) {
        waits[&op] = Value();
        return true;
      }
    }
    return false;
  }

private:
  static bool needsNoWait(Operation *op) {
    return op->getNumRegions() || isPure(op) ||
           isa<sched::AllocOp, sched::ChannelOp, sched::PrefetchOp, sched::RunAheadOp,
               sched::AdmitOp>(op);
  }

  /// Whether the wait goes inside an op. It stays ahead of a program's own loops, which would
  /// repeat it in every iteration.
  static bool waitsInside(Operation *op) {
    return isa<sched::RoleOp>(op) ||
           (op->getNumRegions() && !passes::collect<sched::PrefetchOp>(op).empty()) ||
           (op->getParentOfType<sched::RoleOp>() &&
            (isa<scf::IfOp>(op) || passes::isProgramLoop(op)));
  }

  Value settledFor(Operation *op) const {
    auto load = dyn_cast<tile::LoadOp>(op);
    return load && !passes::isTile(load) ? settled.lookup(load.getMemory()) : Value();
  }

  DenseMap<Operation *, Value> &waits;
  DenseMap<Value, Value> settled;
};

/// For loads that do not follow a wait, since L1 may hold what an earlier launch has overwritten.
void dropStaleLines(Emitter &e, Val condition) { e.b.ptx("fence.acquire.gpu;", {}, condition); }

bool hasProducer(sched::LaunchOp launch) {
  return !launch.getOps<sched::RoleOp>().empty() &&
         !passes::collect<sched::AcquireOp>(launch).empty();
}

/// Whether a launch reads a scratch tensor that a launch with roles writes.
bool mergesPipeline(sched::LaunchOp launch) {
  DenseSet<Value> written;
  for (sched::RoleOp role :
       passes::collect<sched::RoleOp>(launch->getParentOfType<tile::KernelOp>()))
    written.insert_range(passes::writtenIn(role));
  return llvm::any_of(passes::collect<tile::LoadOp>(launch), [&](tile::LoadOp load) {
    return load.getMemory().getDefiningOp<tile::ScratchOp>() && written.contains(load.getMemory());
  });
}

} // namespace

bool admitsBeforeWaiting(sched::LaunchOp launch) {
  // The next launch's prefetches would slow the end of the one ahead. But one that only merges the
  // results of a pipeline is over before they would otherwise have begun.
  return launch.getOverlap() && launch.getOps<sched::RoleOp>().empty() && mergesPipeline(launch);
}

void placeWaits(Emitter &e, sched::LaunchOp launch) {
  if (!launch.getOverlap())
    return;
  if (!WaitPlacer(e, launch).place(*launch.getBody()) && !hasProducer(launch))
    e.b.ptx("griddepcontrol.wait;");
  if (llvm::any_of(llvm::make_second_range(e.waits), [](Value settled) { return settled; }))
    dropStaleLines(e, e.b.boolean(true));
}

void awaitLaunchAheadBefore(Emitter &e, Operation *op) {
  const auto found = e.waits.find(op);
  if (found == e.waits.end())
    return;
  if (const Value settled = found->second) {
    e.b.ptx("griddepcontrol.wait;", {}, e.scalar(settled) == 0);
    return;
  }
  auto launch = op->getParentOfType<sched::LaunchOp>();
  const bool early = admitsBeforeWaiting(launch);
  if (early)
    admitNextLaunch(e, launch);
  e.b.ptx("griddepcontrol.wait;", {}, e.runsAhead.isSet() ? e.runsAhead == 0 : e.b.boolean(true));
  if (!early && launch.getOps<sched::RoleOp>().empty())
    admitNextLaunch(e, launch);
}

void admitNextLaunch(Emitter &e, Operation *from) {
  if (auto role = dyn_cast<sched::RoleOp>(from); role && role.getParentOp().getOverlap())
    e.b.ptx("griddepcontrol.wait;");
  auto stopAtOverlap = [](sched::LaunchOp launch) {
    return launch.getOverlap() ? WalkResult::interrupt() : WalkResult::skip();
  };
  auto kernel = from->getParentOfType<tile::KernelOp>();
  if (kernel.walk<WalkOrder::PreOrder>(stopAtOverlap).wasInterrupted())
    e.b.ptx("griddepcontrol.launch_dependents;");
}

void emit(Emitter &e, sched::AdmitOp op) {
  e.b.ptx("griddepcontrol.launch_dependents;", {}, e.scalar(op.getCondition()));
}

void emit(Emitter &e, sched::RunAheadOp op) {
  e.runsAhead = e.scalar(op.getCondition());
  if (!passes::collect<tile::LoadOp>(op->getParentOp()).empty())
    dropStaleLines(e, e.runsAhead);
}

} // namespace kiln::codegen
