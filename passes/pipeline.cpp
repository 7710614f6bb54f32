// The order of the passes, and their names on the command line.
#include "passes/support/passes.h"

#include <mlir/Pass/Pass.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Pass/PassRegistry.h>

using namespace mlir;

namespace kiln::passes {
namespace {

struct Step {
  StringLiteral name;
  LogicalResult (*run)(KernelOp, Target);
  StringLiteral summary;
};

constexpr auto steps = std::to_array<Step>({
    {"simplify", simplify, "Fold, and fuse each dot with the sum it feeds"},
    {"specialize-scratch", specializeScratch, "Work out the facts of scratch tensors"},
    {"expand-sorts", expandSorts, "Turn sorts into loops of simpler tile ops"},
    {"narrow-sums", narrowSums, "Add in 32 bits along an axis where that is enough"},
    {"lower-reports", lowerReports, "Turn print and assert into writes to the report buffer"},
    {"configure-warps", configureWarps, "Choose the warps of each grid"},
    {"expand-sparse-dots", expandSparseDots, "Make dense the sparse dots that wgmma cannot take"},
    {"choose-dots", chooseDots, "Give each dot a unit, and its operands buffers"},
    {"fetch-blocks", fetchBlocks, "Load the operands of dots by TMA"},
    {"guard-masks", guardMasks, "Skip masks on the iterations that cannot need them"},
    {"assign-layouts", assignLayouts, "Give each tile a layout"},
    {"relay-loads", relayLoads, "Load the other operands of dots by cp.async"},
    {"guard-trips", guardTrips, "Flatten loops that skip some trips"},
    {"defer-sums", deferSums, "Add running sums across threads once, after their loop"},
    {"store-blocks", storeBlocks, "Store accumulators by TMA"},
    {"lower-exchanges", lowerExchanges, "Pass elements between warps through shared memory"},
    {"lower-grids", lowerGrids, "Turn grids into launches"},
    {"make-channels", makeChannels, "Send fetches through channels"},
    {"rotate-loops", rotateLoops,
     "Overlap the last dots of a trip with the arithmetic of the next"},
    {"choose-residency", chooseResidency, "Plan for several small blocks on a multiprocessor"},
    {"split-roles", splitRoles, "Move the filling of channels to a producer"},
    {"prefetch-blocks", prefetchBlocks, "Prefetch while the launch ahead is still running"},
    {"claim-programs", claimPrograms, "Let blocks claim uneven programs as they become free"},
    {"plan-memory", planMemory, "Place buffers in shared memory"},
    {"overlap-trips", overlapTrips, "Keep an accumulating loop's dots in flight across trips"},
    {"place-waits", placeWaits, "Wait for each wgmma as late as possible"},
    {"synchronize", synchronize, "Place barriers"},
    {"fence-reads", fenceReads, "Finish reading a slot before TMA may refill it"},
    {"stagger-operands", staggerOperands, "Start a dot before all of its operand is computed"},
    {"take-turns", takeTurns, "Make warpgroups issue their dots in turn"},
    {"lower-guards", lowerGuards, "Turn guards back into branches, and jump over skipped trips"},
    {"load-ahead", loadAhead, "Issue small loads one trip early"},
    {"sink-masks", sinkMasks, "Compute large masks just before they are used"},
    {"narrow-integers", narrowIntegers, "Compute in 32 bits what provably fits"},
});

auto targetNames() {
  return llvm::cl::values(clEnumValN(Target::Sm90a, "sm_90a", "Hopper"),
                          clEnumValN(Target::Sm80, "sm_80", "Ampere and later"));
}

class StepPass : public PassWrapper<StepPass, OperationPass<KernelOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(StepPass)

  StepPass(const Step &step, Target chosen) : step(step) { target = chosen; }
  StepPass(const StepPass &other) : PassWrapper(other), step(other.step) {}

  StringRef getName() const override { return step.name; }
  StringRef getArgument() const override { return step.name; }
  StringRef getDescription() const override { return step.summary; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<sched::SchedDialect>();
  }
  void runOnOperation() override {
    if (failed(step.run(getOperation(), target)))
      signalPassFailure();
  }

private:
  const Step &step;
  Option<Target> target{*this, "target", llvm::cl::init(Target::Sm90a), targetNames()};
};

struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<Target> target{*this, "target", llvm::cl::init(Target::Sm90a), targetNames()};
  Option<std::string> through{*this, "through", llvm::cl::desc("The last pass to run")};
};

void addSteps(OpPassManager &manager, Target target, StringRef through) {
  for (const Step &step : steps) {
    manager.addPass(std::make_unique<StepPass>(step, target));
    if (step.name == through)
      return;
  }
}

} // namespace

void addPipeline(OpPassManager &manager, Target target) { addSteps(manager, target, ""); }

void registerPasses() {
  for (const Step &step : steps)
    registerPass([&step] { return std::make_unique<StepPass>(step, Target::Sm90a); });
  PassPipelineRegistration<PipelineOptions>(
      "schedule", "Run Kiln's passes in order",
      [](OpPassManager &manager, const PipelineOptions &options) {
        addSteps(manager.nest<KernelOp>(), options.target, options.through);
      });
}

} // namespace kiln::passes
