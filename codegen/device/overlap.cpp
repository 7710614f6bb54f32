#include "codegen/device/overlap.h"

#include "passes/analysis/accesses.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::codegen {
namespace {

/// Whether an op may run beside the launch ahead. What places a prefetch loads only what is settled.
bool needsNoWait(Operation *op) {
  if (isa<scf::IfOp>(op) && isa<sched::LaunchOp>(op->getParentOp()) && !passes::collect<sched::PrefetchOp>(op).empty())
    return true;
  return llvm::all_of(passes::collect<Operation *>(op), [](Operation *inner) {
    return inner->getNumRegions() || isPure(inner) ||
           isa<sched::AllocOp, sched::ChannelOp, sched::PrefetchOp, sched::RunAheadOp>(inner);
  });
}

/// Whether the wait goes inside an op. A producer thus has its first program's place worked out by
/// the time that it may copy, which saves about 0.3 us a launch.
bool waitsInside(Operation *op) {
  auto role = dyn_cast<sched::RoleOp>(op->getParentOp());
  return isa<sched::RoleOp>(op) ||
         (role && passes::isProgramLoop(op) && !passes::collect<sched::AcquireOp>(op).empty());
}

/// Whether the wait goes before an op, unless an earlier one has had it.
bool waitsBefore(Operation &op) { return !waitsInside(&op) && !needsNoWait(&op); }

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

void awaitLaunchAheadBefore(Emitter &e, Operation *op) {
  auto launch = op->getParentOfType<sched::LaunchOp>();
  Operation *parent = op->getParentOp();
  if (!launch || !launch.getOverlap() || (parent != launch && !waitsInside(parent)) ||
      !waitsBefore(*op))
    return;
  for (Operation *earlier = op->getPrevNode(); earlier; earlier = earlier->getPrevNode())
    if (waitsBefore(*earlier))
      return;
  const bool early = admitsBeforeWaiting(launch);
  if (early)
    admitNextLaunch(e, launch);
  e.b.ptx("griddepcontrol.wait;", {}, e.runsAhead.isSet() ? e.runsAhead == 0 : e.b.boolean(true));
  if (!early && launch.getOps<sched::RoleOp>().empty())
    admitNextLaunch(e, launch);
}

void awaitLaunchAheadIfIdle(Emitter &e, sched::LaunchOp launch) {
  auto waits = [](auto scope) { return llvm::any_of(*scope.getBody(), waitsBefore); };
  if (launch.getOverlap() && !waits(launch) && llvm::none_of(launch.getOps<sched::RoleOp>(), waits))
    e.b.ptx("griddepcontrol.wait;");
}

void admitNextLaunch(Emitter &e, Operation *from) {
  if (e.runsAhead.isSet())
    e.b.ptx("griddepcontrol.wait;", {}, e.runsAhead);
  auto stopAtOverlap = [](sched::LaunchOp launch) {
    return launch.getOverlap() ? WalkResult::interrupt() : WalkResult::skip();
  };
  auto kernel = from->getParentOfType<tile::KernelOp>();
  if (kernel.walk<WalkOrder::PreOrder>(stopAtOverlap).wasInterrupted())
    e.b.ptx("griddepcontrol.launch_dependents;");
}

void emit(Emitter &e, sched::RunAheadOp op) { e.runsAhead = e.scalar(op.getCondition()); }

} // namespace kiln::codegen
