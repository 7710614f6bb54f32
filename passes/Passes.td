// Every pass, in the order in which `pipeline.cpp` runs them. The top of each pass's own file has
// an example and its legality rules.
include "mlir/Pass/PassBase.td"

// A pass takes a kernel that has reached the form `from`, and has not got beyond `until`. The
// forms are in `support/forms.h`.
class KilnPass<string name, string from, string until = from>
    : PassBase<name, "::kiln::passes::KernelPass<Form::" # from # ", Form::" # until # ">"> {
  let dependentDialects = ["::kiln::sched::SchedDialect"];
}

def Verify : KilnPass<"verify", "Source", "Final"> {
  let summary = "Check that the kernel is well formed, and has reached a form";
  let options = [Option<"form", "form", "std::string", [{"final"}], "The form's name">];
}

// Normalize: bring programs that mean the same to one spelling.

def Simplify : KilnPass<"simplify", "Source", "Normal"> {
  let summary = "Fold constants, merge equal ops, and give masks one polarity";
}
def CountLoops : KilnPass<"count-loops", "Source", "Normal"> {
  let summary = "Turn a counted while or break into a for, and counters into its variable";
}
def FormSpans : KilnPass<"form-spans", "Source", "Normal"> {
  let summary = "Turn runs of indices into spans, and masks on them into stops";
}
def ProveCoverage : KilnPass<"prove-coverage", "Source", "Normal"> {
  let summary = "Find when a tensor is written in full, and so need not start as zeros";
}
def AccumulateDots : KilnPass<"accumulate-dots", "Source", "Normal"> {
  let summary = "Move sums into dots, and scales out of the loops that sum dots";
}
def SplitDots : KilnPass<"split-dots", "Source", "Normal"> {
  let summary = "Cut the sum of a dot into pieces whose operands fit shared memory";
}
def RelaxArithmetic : KilnPass<"relax-arithmetic", "Source", "Normal"> {
  let summary = "Apply the licences of docs/numbers.md to fuse and to approximate";
}
def PadDots : KilnPass<"pad-dots", "Source", "Normal"> {
  let summary = "Lengthen the sum of a dot with zeros, to whole steps of the tensor cores";
}

def RepackOperands : KilnPass<"repack-operands", "Source", "Normal"> {
  let summary = "Copy operands whose rows are not aligned, or do not run along the sum";
}
def TabulatePositions : KilnPass<"tabulate-positions", "Source", "Normal"> {
  let summary = "Work out in a grid ahead the positions of operands that come from tiles";
}
def VersionGrids : KilnPass<"version-grids", "Source", "Normal"> {
  let summary = "Make a version for even sizes, where neighbours then share a long computation";
}
def NarrowGrids : KilnPass<"narrow-grids", "Source", "Normal"> {
  let summary = "Make a version for the sizes at which a flat index that is divided fits 32 bits";
}
def CutTiles : KilnPass<"cut-tiles", "Source", "Normal"> {
  let summary = "Spread a very large tile over a cluster, or work through it in pieces";
  let options = [Option<"piece", "piece", "int64_t", "16384",
                        "The elements of a tile that one block should hold, so that a second "
                        "block fits beside it and loads while it computes">];
}

def SplitLoops : KilnPass<"split-loops", "Source", "Normal"> {
  let summary = "Share a program's loops among blocks, where its grid would leave the card idle";
  let options = [Option<"leastBytes", "least-bytes", "int64_t", "32768",
                        "The fewest bytes that a block's share of a loop should load">];
}
def KeepRereads : KilnPass<"keep-rereads", "Source", "Normal"> {
  let summary = "Help the caches keep what one loop reads until the next reads it again";
}
def OrderScatters : KilnPass<"order-scatters", "Source", "Normal"> {
  let summary = "Scatter into one strip of columns at a time, where L2 holds only that";
}

def SpecializeScratch : KilnPass<"specialize-scratch", "Source", "Normal"> {
  let summary = "Work out the facts of scratch tensors";
}
def CheckTiles : KilnPass<"check-tiles", "Source", "Normal"> {
  let summary = "Refuse tiles that the registers of a program cannot hold";
}
def PeelEdges : KilnPass<"peel-edges", "Source", "Normal"> {
  let summary = "Run the whole tiles of a loop over all pairs without the mask for its edge";
}
def JamSelections : KilnPass<"jam-selections", "Source", "Normal"> {
  let summary = "Let a running top-k take several iterations at a time";
  let options = [Option<"elements", "elements", "int64_t", "8192",
                        "The most elements to select from at once. More take more warps, which a "
                        "short loop leaves idle">];
}
def ExpandSorts : KilnPass<"expand-sorts", "Source", "Normal"> {
  let summary = "Turn sorts into loops of simpler tile ops";
}
def NarrowSums : KilnPass<"narrow-sums", "Source", "Normal"> {
  let summary = "Add in 32 bits along an axis where that is enough";
}
def LowerReports : KilnPass<"lower-reports", "Source", "Normal"> {
  let summary = "Turn print and assert into writes to the report buffer";
}

// Plan: choose warps, matrix units, transfers and layouts.

def ConfigureWarps : KilnPass<"configure-warps", "Normal", "Warps"> {
  let summary = "Choose the warps of each grid";
}
def ExpandSparseDots : KilnPass<"expand-sparse-dots", "Warps"> {
  let summary = "Make dense the sparse dots that the tensor cores cannot take";
}
def ChooseDots : KilnPass<"choose-dots", "Warps"> {
  let summary = "Give each dot a unit, and its operands buffers";
}
def FetchBlocks : KilnPass<"fetch-blocks", "Units"> {
  let summary = "Load the operands of dots by TMA";
}
def GuardMasks : KilnPass<"guard-masks", "Units"> {
  let summary = "Skip masks in the iterations that cannot need them";
  let options = [Option<"leastElements", "least-elements", "int64_t", "8",
                        "The elements to a thread from which a mask costs more than its test">];
}
def AssignLayouts : KilnPass<"assign-layouts", "Units"> {
  let summary = "Give each tile a layout";
}
def RelayLoads : KilnPass<"relay-loads", "Layouts"> {
  let summary = "Load the other operands of dots by cp.async";
}
def FlattenSkips : KilnPass<"flatten-skips", "Layouts", "Exchanges"> {
  let summary = "Flatten loops that skip some iterations";
}
def DeferSums : KilnPass<"defer-sums", "Layouts"> {
  let summary = "Add running sums across threads once, after their loop";
}
def FetchEpilogues : KilnPass<"fetch-epilogues", "Layouts"> {
  let summary = "Bring the tiles that an epilogue loads by TMA, through the channel of its loop";
}
def HoistLoads : KilnPass<"hoist-loads", "Layouts"> {
  let summary = "Issue the loads of an epilogue before the loop of dots";
}
def ChunkChains : KilnPass<"chunk-chains", "Layouts"> {
  let summary = "Work through elementwise chains in chunks where registers are short";
  let options = [Option<"workingSet", "working-set", "int64_t", "32",
                        "The registers that a chunk's intermediate values should stay within">];
}
def StoreBlocks : KilnPass<"store-blocks", "Layouts"> {
  let summary = "Store accumulators by TMA";
}
def LowerExchanges : KilnPass<"lower-exchanges", "Layouts", "Exchanges"> {
  let summary = "Pass elements between warps through shared memory";
}
def LowerGrids : KilnPass<"lower-grids", "Exchanges", "Launches"> {
  let summary = "Turn grids into launches";
  let options = [Option<"band", "band", "int64_t", "16",
                        "The rows of programs in a band of the rasterisation: about the square "
                        "root of the number that run at once">];
}

// Schedule: give each op of each loop a role, a stage and a place in the order.

def MakeChannels : KilnPass<"make-channels", "Launches"> {
  let summary = "Send fetches through channels";
  let options = [Option<"streamStages", "stages", "int64_t", "8",
                        "The stages of a channel in a loop, or three times as many if its slots are "
                        "small. Memory planning may lower them">];
}
def PipelineDots : KilnPass<"pipeline-dots", "Channels"> {
  let summary = "Run the last dots of an iteration during the arithmetic of the next";
}
def ElectWarpgroup : KilnPass<"elect-warpgroup", "Channels"> {
  let summary = "Leave to one warpgroup the dots that all would compute alike";
}
def HoldOperands : KilnPass<"hold-operands", "Channels"> {
  let summary = "Keep in registers a left operand that every iteration uses";
}
def HoistReads : KilnPass<"hoist-reads", "Channels"> {
  let summary = "Read a slot before issuing the dots that would hold the read up";
}
def ShareChannels : KilnPass<"share-channels", "Channels"> {
  let summary = "Let loops that run one after the other use the same channel";
}
def ChooseResidency : KilnPass<"choose-residency", "Channels"> {
  let summary = "Plan for several small blocks on a multiprocessor, and for starting early";
  let options = [Option<"mostBlocks", "most-blocks", "int64_t", "4",
                        "More blocks than this would each have too few bytes in flight">];
}
def SplitRoles : KilnPass<"split-roles", "Channels"> {
  let summary = "Move the filling of channels to a producer";
}
def PairPrograms : KilnPass<"pair-programs", "Roles"> {
  let summary = "Let two teams of warps take a block's programs in turn";
}

def PrefetchBlocks : KilnPass<"prefetch-blocks", "Roles"> {
  let summary = "Prefetch while the launch ahead is still running";
}
def ClaimPrograms : KilnPass<"claim-programs", "Roles"> {
  let summary = "Let blocks claim uneven programs as they become free";
}
def RunAhead : KilnPass<"run-ahead", "Roles"> {
  let summary = "Let a launch that needs nothing of the one ahead start on its work at once";
}

// Memory: place buffers, and everything that orders accesses to them.

def PlanMemory : KilnPass<"plan-memory", "Roles", "Final"> {
  let summary = "Place buffers in shared memory";
}
def SkewCopies : KilnPass<"skew-copies", "Offsets"> {
  let summary = "Start the copies of skewed channels some iterations early, and wait for them";
}
def PlaceWaits : KilnPass<"place-waits", "Roles", "Offsets"> {
  let summary = "Make each wgmma asynchronous, and wait for it as late as possible";
}
def Synchronize : KilnPass<"synchronize", "Offsets", "Final"> {
  let summary = "Place barriers";
}
def FenceReads : KilnPass<"fence-reads", "Offsets", "Final"> {
  let summary = "Finish reading a slot before TMA may refill it";
}

// Finish: order the instructions of each role.

def InterleaveDots : KilnPass<"interleave-dots", "Offsets", "Final"> {
  let summary = "Put arithmetic beside the dots that hide it: ping-pong, or dots in pieces";
}
def ScatterSums : KilnPass<"scatter-sums", "Offsets", "Final"> {
  let summary = "Let each block of a cluster finish a part of the sum that they share";
}

def LowerGuards : KilnPass<"lower-guards", "Offsets", "Final"> {
  let summary = "Turn guards back into branches, and jump over skipped iterations";
}
def TrimCopies : KilnPass<"trim-copies", "Final"> {
  let summary = "Leave out of a copy the rows past a tensor's end, once its slot holds their zeros";
}

def MarkStreams : KilnPass<"mark-streams", "Final"> {
  let summary = "Keep what is not read again from pushing what is out of the caches";
}
def PipelineSteps : KilnPass<"pipeline-steps", "Final"> {
  let summary = "Read the operands of each step of mma.sync during the step before";
}
def PipelineLoads : KilnPass<"pipeline-loads", "Final"> {
  let summary = "Issue a loop's loads into registers some iterations early";
  let options = [
    Option<"besideDots", "beside-dots", "int64_t", "16",
           "The most registers that early loads may hold in a loop with dots or copies">,
    Option<"inFlight", "in-flight", "int64_t", "16384",
           "The bytes that a block's loads aim to have in flight in other loops: about what a "
           "multiprocessor's share of the bandwidth moves during the latency of memory">,
    Option<"deepest", "deepest", "int64_t", "32", "The most iterations that they run ahead">];
}
def SinkMasks : KilnPass<"sink-masks", "Final"> {
  let summary = "Compute large masks just before they are used";
}
def NarrowIntegers : KilnPass<"narrow-integers", "Final"> {
  let summary = "Compute in 32 bits what provably fits";
}

def PrefetchPrograms : KilnPass<"prefetch-programs", "Final"> {
  let summary = "Bring to L2 what a later program will load";
}
