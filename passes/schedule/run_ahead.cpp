// Lets a launch that overlaps the one before it start on its work at once, in the calls where the
// runtime finds that neither touches what the other writes. Its blocks then fill the
// multiprocessors that the other's last wave leaves idle.
//
//   sched.launch overlap {               %apart = sched.independent
//     sched.role ...             ->      sched.launch overlap {
//                                          sched.run_ahead if %apart
//                                          sched.role ...
//
// It needs a producer, which waits instead as it ends. The runtime never finds a call with scratch
// to be independent, nor a launch that follows another of its call.
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {

#define GEN_PASS_DEF_RUNAHEAD
#include "passes/passes.h.inc"

struct RunAhead : impl::RunAheadBase<RunAhead> {
  LogicalResult run(KernelOp kernel) override {
    if (!collect<tile::ScratchOp>(kernel).empty())
      return success();
    for (sched::LaunchOp launch : collect<sched::LaunchOp>(kernel))
      if (launch.getOverlap() && !launch.getOps<sched::RoleOp>().empty() &&
          !collect<sched::AcquireOp>(launch).empty() &&
          launch.getOps<sched::RunAheadOp>().empty()) {
        const Value apart = Writer(launch).make<sched::IndependentOp>();
        Writer(&launch.getBody()->front()).make<sched::RunAheadOp>(apart);
      }
    return success();
  }
};

} // namespace kiln::passes
