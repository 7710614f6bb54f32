#include "passes/pipeline.h"

#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

#include <mlir/IR/Verifier.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Pass/PassRegistry.h>

using namespace mlir;

namespace kiln::passes {

#define GEN_PASS_DEF_VERIFY
#include "passes/passes.h.inc"

namespace {

#define GEN_PASS_REGISTRATION
#include "passes/passes.h.inc"

struct Verify : impl::VerifyBase<Verify> {
  using Base::Base;

  LogicalResult run(KernelOp kernel) override {
    const std::optional<Form> wanted = formNamed(form);
    if (!wanted)
      return kernel.emitError() << "there is no form '" << form << "'";
    return failure(failed(verify(kernel)) ||
                   failed(verifyForm(kernel, *wanted, Form::Final, "the form '" + form + "'")));
  }
};

struct Phase {
  std::vector<std::unique_ptr<Pass> (*)()> passes;
  /// What it ends in.
  const char *form;
};

const std::array<Phase, 5> phases = {{
    {{createSimplify,       createCountLoops,        createFormSpans,       createProveCoverage,
      createAccumulateDots, createSplitDots,         createRelaxArithmetic, createPadDots,
      createRepackOperands, createTabulatePositions, createVersionGrids,    createNarrowGrids,
      createCutTiles,       createSplitLoops,        createCutTiles,        createKeepRereads,
      createOrderScatters,  createSpecializeScratch, createCheckTiles,      createPeelEdges,
      createJamSelections,  createExpandSorts,       createNarrowSums,      createLowerReports},
     "normal"},
    {{createConfigureWarps, createExpandSparseDots, createChooseDots, createFetchBlocks,
      createGuardMasks, createAssignLayouts, createRelayLoads, createFlattenSkips, createDeferSums,
      createFetchEpilogues, createHoistLoads, createChunkChains, createStoreBlocks,
      createLowerExchanges, createLowerGrids},
     "launches"},
    {{createMakeChannels, createPipelineDots, createElectWarpgroup, createHoldOperands,
      createHoistReads, createShareChannels, createChooseResidency, createSplitRoles,
      createPairPrograms, createPrefetchBlocks, createClaimPrograms, createRunAhead},
     "roles"},
    {{createPlanMemory, createSkewCopies, createPlaceWaits, createSynchronize, createFenceReads},
     "offsets"},
    {{createInterleaveDots, createScatterSums, createLowerGuards, createTrimCopies,
      createMarkStreams, createPipelineSteps, createPipelineLoads, createSinkMasks,
      createNarrowIntegers, createPrefetchPrograms},
     "final"},
}};

/// Which of the passes to run, and how.
struct Route {
  /// The last one, or empty for all.
  StringRef through;
  StringRef without;
  Checks checks = Checks::Throughout;
};

/// Fails if there is no pass with the name of the last one.
LogicalResult addPasses(OpPassManager &manager, const Route &route) {
  for (const Phase &phase : phases) {
    for (const auto create : phase.passes) {
      std::unique_ptr<Pass> pass = create();
      static_cast<CheckingPass &>(*pass).checksForm = route.checks == Checks::Throughout;
      const StringRef name = pass->getArgument();
      if (name != route.without)
        manager.addPass(std::move(pass));
      if (name == route.through)
        return success();
    }
    if (route.checks == Checks::Throughout)
      manager.addPass(createVerify({phase.form}));
  }
  return success(route.through.empty());
}

struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<std::string> through{*this, "through", llvm::cl::desc("The last pass to run")};
};

/// Whether there were any.
bool dropHints(KernelOp kernel) {
  bool found = false;
  kernel.walk([&](Operation *op) {
    if (isa<tile::GridOp, tile::LoadOp>(op))
      for (const char *hint : {"warps", "cluster", "persistent", "overlap", "stages"})
        found |= op->getInherentAttr(hint).value_or(nullptr) && op->removeAttr(hint);
  });
  return found;
}

/// A hint may not make a program fail, so a kernel that cannot be scheduled with its hints is
/// scheduled without.
LogicalResult runWithOrWithoutHints(PassManager &manager, KernelOp kernel) {
  const OwningOpRef<KernelOp> plain = kernel.clone();
  if (dropHints(*plain)) {
    const ScopedDiagnosticHandler quiet(kernel.getContext(), [](Diagnostic &diagnostic) {
      return success(diagnostic.getSeverity() == DiagnosticSeverity::Error);
    });
    if (succeeded(manager.run(kernel)))
      return success();
    kernel.getBodyRegion().takeBody(plain.get().getBodyRegion());
    emitRemark(kernel.getLoc(), "the hints are ignored: the kernel does not fit with them");
  }
  return manager.run(kernel);
}

LogicalResult follow(const Route &route, KernelOp kernel) {
  auto manager = PassManager::on<KernelOp>(kernel.getContext());
  // The route says where to verify.
  manager.enableVerifier(false);
  if (collect<sched::LaunchOp>(kernel).empty()) {
    std::ignore = addPasses(manager, route);
    if (route.checks == Checks::AtEnd)
      manager.addPass(createVerify({"source"}));
    return runWithOrWithoutHints(manager, kernel);
  }
  manager.addPass(createPlanMemory());
  manager.addPass(createVerify());
  return manager.run(kernel);
}

} // namespace

void specialize(KernelOp kernel, Target target, const Facts &facts, Tactics tactics) {
  sched::setTactics(kernel, tactics);
  sched::setCard(kernel, cardOf(target));
  for (auto tensor : kernel.getOps<tile::TensorOp>()) {
    auto found = facts.find(tensor.getName().str());
    const TensorFacts known = found == facts.end() ? TensorFacts() : found->second;
    tensor.setFactsAttr(tile::FactsAttr::get(kernel.getContext(), known.unitAxis, known.aligned,
                                             known.wholeVectors, known.small));
  }
}

LogicalResult schedule(KernelOp kernel, StringRef through) { return follow({through}, kernel); }

LogicalResult scheduleToEstimate(KernelOp kernel, Checks checks) {
  // An estimate is of the launches alone, and not of clearing their outputs.
  return follow({.through = "plan-memory", .without = "prove-coverage", .checks = checks}, kernel);
}

void registerPasses() {
  registerKilnPasses();
  registerPassPipeline(
      "schedule", "Run Kiln's passes in order",
      [](OpPassManager &manager, StringRef text, function_ref<LogicalResult(const Twine &)> error) {
        PipelineOptions options;
        if (failed(options.parseFromString(text)))
          return failure();
        return succeeded(addPasses(manager.nest<KernelOp>(), {options.through}))
                   ? success()
                   : error("there is no pass '" + options.through + "'");
      },
      [](function_ref<void(const detail::PassOptions &)> show) { show(PipelineOptions()); });
}

} // namespace kiln::passes
