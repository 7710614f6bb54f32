// Counts are in cycles of the card's clock. The constants were fitted by least squares to the times
// of products and of attention on an H100, over many tiles and shapes. But `furtherSpills`,
// `straddleShare`, `lateShare`, `turnCycles` and `powerOfL2` were set by hand, each from a few
// shapes.
#include "passes/analysis/usage.h"

#include "dialect/sched/layout_rules.h"
#include "dialect/tile/scalar.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/reuse.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/analysis/twins.h"
#include "passes/support/hardware.h"
#include "passes/support/rewriting.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kiln::passes {
namespace {

using layout::Owner;

// Rates of one multiprocessor, in bytes a cycle: TMA's loads and stores, shared memory as wgmma
// reads it, L2 when all multiprocessors draw on it, and distributed shared memory.
constexpr double portBytes = 192, storeBytes = 26, sharedBytes = 196, l2Bytes = 70,
                 remoteBytes = 20;
/// What L2 has to deliver of a multicast, and of what the blocks of a split load. Neighbours that
/// ask for the same lines are served together, but the neighbours in a split ask for different
/// ones.
constexpr double multicastShare = 0.85, splitShare = 1.2;
/// What is reached of the data sheet's bandwidth, and of its clock.
constexpr double memoryShare = 0.87, clockShare = 0.91;

// Cycles of a launch: on its own, overlapping the one before, and with its first loads prefetched
// too.
constexpr double launchCycles = 4740, overlappedCycles = 4200, prefetchedCycles = 1700,
                 clusterCycles = 90;
/// Stream-K: the cycles of the launch that clears its flags, and the bytes of a sum that a block
/// suspends and resumes in one cycle. Both are estimates.
constexpr double clearingCycles = 3000, handoverBytes = 20;
/// Blocks that start early land on the few multiprocessors that are free by then.
constexpr double crowding = 1.3;

// Cycles for which a warp stands still: for a load, a finished dot, an exchange, a reduction across
// lanes, a slot, the next program's place, and a combination across a cluster and each block in
// that.
constexpr double latency = 920, drainCycles = 100, barrierCycles = 150, shuffleCycles = 54,
                 slotCycles = 70, programCycles = 190, combineCycles = 380, senderCycles = 50,
                 senderBytes = 215;
/// The card starts blocks no faster than one in so many cycles for each multiprocessor.
constexpr double startCycles = 150;
/// The least that a warpgroup's turn at the tensor cores takes, however short its dots.
constexpr double turnCycles = 700;
/// Cycles of TMA for each box, and of a scheduler for each register that spills.
constexpr double boxCycles = 32, spillCycles = 17;
/// What a producer takes over each iteration, on top of its boxes.
constexpr double roundCycles = 140;
/// Once anything spills, ptxas gives up more registers than are missing, and serialises wgmma.
constexpr int64_t furtherSpills = 64;
/// Beside `mma.sync`, each register that is missing is stored and loaded about this often.
constexpr int64_t spillsOfMma = 4;
/// What the second line costs, of a row that straddles two.
constexpr double straddleShare = 0.75;
/// How much of its time a load holds up the block, when no other is in flight.
constexpr double lateShare = 0.15;
/// A warp that has a scheduler to itself cannot fill every slot.
constexpr double loneFactor = 1.75;
/// How much of a warpgroup's dots it waits for: when they trail an iteration, when it has to make
/// their operand first, and when it takes each result at once.
constexpr double pipelinedShare = 0.33, operandShare = 1.2, drainShare = 1.43;

// At the card's limit of power, the cycles that a cycle of the tensor cores costs, one of the
// schedulers, and a line through shared memory or from L2.
constexpr double powerOfDots = 0.34, powerOfIssue = 0.97, powerOfShared = 0.16, powerOfL2 = 0.4;

// Where `mma.sync` is the only way to the tensor cores. These were set by hand, from products and
// attention on an H100 that was held to it.
/// The bytes that `ldmatrix` reads in a cycle, and that `cp.async` writes.
constexpr double bankBytes = 128;
/// How many times longer atomics of single words keep that way busy.
constexpr double atomicFactor = 8;
/// How much of the arithmetic the tensor cores wait for, though other warps could fill the gap.
constexpr double exposedShare = 0.8;
/// How much longer one warp on each scheduler takes than two, and how much of their stalls show if
/// no barrier keeps them in step.
constexpr double loneWarpFactor = 1.3, driftingShare = 0.3;

constexpr double schedulers = 4;

double sizeOf(Value tile) {
  return static_cast<double>(ShapedType::getNumElements(sched::shapeOf(tile)) *
                             bytesOf(tile::dtypeOf(sched::tileOf(tile.getType()))));
}

/// Two resources that are nearly as busy as each other hold each other up at times.
double together(double a, double b) {
  constexpr double collisions = 0.035;
  const auto [less, more] = std::minmax(a, b);
  return more > 0 ? more + collisions * less * less / more : 0;
}

double rateOf(sched::DotOp dot, const Card &card) {
  const DType type = tile::dtypeOf(dot.getRhs().getType().getTile());
  if (dot.getUnit() == sched::Unit::Fma)
    return type == DType::F64 ? card.rateF64 : card.rateF32;
  if (type == DType::F64)
    return card.rateMmaF64;
  const double share =
      (dot.getUnit() == sched::Unit::Mma ? card.mmaShare : 1) * (dot.getMetadata() ? 2 : 1);
  return share * (isFp8(type)          ? card.rateFp8
                  : bytesOf(type) == 1 ? card.rateI8
                  : bytesOf(type) == 2 ? card.rate16
                                       : card.rateTf32);
}

double mmaPerCycle(const Card &card) {
  return card.mmaShare * card.rate16 / card.hertz / static_cast<double>(card.multiprocessors);
}

/// The instructions that an op takes for each element, and those of them on the special function
/// unit.
std::pair<double, double> instructionsOf(Operation *op) {
  using enum Opcode;
  if (isa<sched::ExpOp>(op))
    return {2, 1};
  const std::optional<Arithmetic> arithmetic = tile::arithmeticOf(op);
  if (!arithmetic || arithmetic->op == Bitcast)
    return {isa<tile::DecodeOp>(op) ? 4.5 : 0, 0};
  if (arithmetic->op == Cast || arithmetic->op == Mul)
    return {0.5, 0};
  if (llvm::is_contained({Exp2, Rsqrt, Log2}, arithmetic->op))
    return {1, 1};
  if (llvm::is_contained({Div, FloorDiv, CeilDiv, Mod, Pow, Sqrt, Exp, Log, Tanh, Erf, Sin, Cos},
                         arithmetic->op))
    return {8, 1};
  return {1, 0};
}

/// How long device memory takes over a launch's bytes, relative to the usual. Pieces of rows that
/// are one line long stream 4.5% slower than those of two lines, and those 2.5% slower than four.
double costOfPieces(sched::LaunchOp launch) {
  std::pair<int64_t, double> largest(0, 1);
  for (sched::CopyOp copy : collect<sched::CopyOp>(launch)) {
    const sched::BufferType type = copy.getBuffer().getType();
    const Value tensor = copy.getMap().getDefiningOp<sched::TensorMapOp>().getMemory();
    const int64_t piece = type.getShape()[type.getInner()] * type.getElementBytes();
    const bool isWhole =
        constantInteger(tile::extentsOf(tensor)[tile::factsOf(tensor).getUnitAxis()]).has_value();
    const double lines = piece % lineBytes ? 0.5 : static_cast<double>(piece) / lineBytes;
    if (loopDepth(copy) > 0)
      largest = std::max(largest, {type.getBytes(), isWhole ? 1 : 0.94 + 0.09 / lines});
  }
  return largest.second;
}

/// What ptxas needs beyond the live registers: to schedule `mma.sync`, or to give a wgmma in an
/// epilogue a run of consecutive registers beside that of the loop's sum.
int64_t slackOf(sched::LaunchOp launch) {
  const SmallVector<sched::DotOp> dots = wgmmasIn(launch);
  const bool isTight =
      dots.size() > 1 && loopDepth(dots.back()) == 0 && llvm::none_of(dots, [](sched::DotOp dot) {
        return loopDepth(dot) > 0 && chainsDots(dot->getParentOp());
      });
  return !sched::cardAt(launch).wgmma || isTight ? schedulingSlack / 2 : 0;
}

double perThread(Value tile) {
  return isa<RankedTensorType>(tile.getType())
             ? static_cast<double>(layout::layoutOf(tile).count(Owner::Register))
             : 1;
}

Operation *consumerOf(sched::LaunchOp launch) {
  auto roles = launch.getOps<sched::RoleOp>();
  return roles.empty() ? launch.getOperation() : *roles.begin();
}

} // namespace

struct Meter::Tally {
  /// Cycles of the tensor cores at their peak, of the schedulers, and of the special function
  /// units.
  double dots = 0, issue = 0, special = 0;
  /// Bytes through shared memory, into the multiprocessor, out of it, and out of L2.
  double shared = 0, loaded = 0, stored = 0, l2 = 0;
  /// The bytes by which rows fall short of whole lines, since L2 takes as long over those.
  double shortfall = 0;
  /// The bytes that multicast spares L2, and which device memory may have to deliver all the same.
  double spared = 0;
  double boxes = 0, receives = 0;
  /// Of those through shared memory, the bytes that the warps' own `cp.async`s write.
  double copied = 0;
  /// The blocks that have to be started.
  double starts = 0;
  /// Cycles in which a warp only waits, and the least that its loads allow with so many in flight.
  double stalls = 0, supply = 0;
  /// The slots of the shallowest channel.
  double stages = INFINITY;
  /// Whether a load has no registers to run ahead in.
  bool loadsLate = false;
  /// The bytes of channels that have only one slot.
  double unbuffered = 0;
  bool waitsForDots = false, waitsForOperand = false, isPipelined = false;
  /// Whether all warpgroups write a right operand together, and so cannot hide each other's work.
  bool inStep = false;
};

Meter::Meter(sched::LaunchOp op)
    : op(op), card(sched::cardAt(op)), consumer(consumerOf(op)), registers(consumer),
      spilled(std::max<int64_t>(registers.needed() + slackOf(op) - registerLimit(consumer), 0)) {}

Estimate::Launch Meter::launch() const {
  sched::LaunchOp launch = op;
  int64_t resident = static_cast<int64_t>(launch.getResident());
  const int64_t taken =
      collect<sched::DotOp>(op).empty() ? registers.expected() : registers.needed();
  if (consumer == launch)
    for (resident = std::min(card.residentWarps / sched::warpsAt(op), card.residentBlocks);
         resident > std::max<int64_t>(launch.getResident(), 1) &&
         (taken > registerLimit(sched::warpsAt(op), resident) ||
          std::cmp_greater(launch.getSharedBytes().value_or(0), card.sharedBytesOfEach(resident)));)
      --resident;
  const bool prefetches = !collect<sched::PrefetchOp>(op).empty();
  const bool multicasts = llvm::any_of(launch.getOps<sched::ChannelOp>(),
                                       [](sched::ChannelOp c) { return c.getMulticast(); });
  // Without channels, a cluster that works together overlaps only to make up for its slower start.
  const bool joins = launch.getTogether() && launch.getOps<sched::ChannelOp>().empty();
  double handover = 0;
  for (sched::SuspendOp suspend : collect<sched::SuspendOp>(op)) {
    handover += clearingCycles;
    for (const Value sum : suspend.getValues())
      handover += sizeOf(sum) / handoverBytes;
  }
  const double cycles = handover +
                        (prefetches                      ? prefetchedCycles
                         : launch.getOverlap() && !joins ? overlappedCycles
                                                         : launchCycles) +
                        (multicasts || joins) * clusterCycles;
  return {.resident = resident * static_cast<int64_t>(launch.getTeams()),
          .crowding = prefetches ? crowding : 0,
          .balanced = handover > 0,
          .secondsPerByte = costOfPieces(op) / (memoryShare * card.bytesPerSecond),
          .fixedSeconds = cycles / card.hertz};
}

void Meter::countDot(sched::DotOp dot, double warps, Tally &tally) const {
  const layout::Point shape = sched::productShape(dot);
  const auto terms = static_cast<double>(dot.countTerms()),
             bytes = static_cast<double>(dot.getRhs().getType().getElementBytes());
  const double results = perThread(dot) * warps * layout::warpSize;
  // A narrow last strip waits for the other warpgroups' strips, and so takes as long.
  const double padding = dot.getPromoted() && shape[1] > stripColumns
                             ? static_cast<double>(llvm::alignTo(shape[1], stripColumns)) /
                                   static_cast<double>(shape[1])
                             : 1;
  const double cycles = 2 * padding * results * terms * card.hertz *
                        static_cast<double>(card.multiprocessors) / rateOf(dot, card);
  (dot.getUnit() == sched::Unit::Fma ? tally.issue : tally.dots) += cycles;
  // Each unit of rows reads all its columns of the right operand.
  const layout::Layout result = sched::productLayout(dot);
  const double rowUnits = dot.getUnit() == sched::Unit::Wgmma
                              ? static_cast<double>(shape[0]) / 64
                              : static_cast<double>(result.count(Owner::Warp, 0));
  const bool fromShared = isa<sched::BufferType>(dot.getLhs().getType());
  const bool readsLeft = fromShared && !isYoungerTwin(dot);
  tally.shared += terms * bytes *
                  (rowUnits * static_cast<double>(shape[1]) +
                   static_cast<double>(readsLeft * shape[0] * result.count(Owner::Warp, 1)));
  auto loop = dyn_cast<scf::ForOp>(dot->getParentOp());
  if (!loop ||
      (card.wgmma ? obstacleToAccumulating(dot, loop) != nullptr : !onlyAddsTo(dot, loop))) {
    tally.waitsForDots = true;
    tally.stalls += drainCycles;
    tally.waitsForOperand |= !fromShared && !isa<BlockArgument>(dot.getLhs());
    tally.issue += dot.getPromoted() * perThread(dot) * warps / schedulers;
  }
  tally.isPipelined |= isa<BlockArgument>(dot.getLhs());
  auto written = sched::underlying(dot.getRhs()).getDefiningOp<sched::AllocOp>();
  tally.inStep |= loop && written && loop->isAncestor(written);
}

void Meter::count(Operation *any, Tally &tally) const {
  const auto warps = static_cast<double>(isElection(any->getParentOp()) ? sched::warpgroupWarps
                                                                        : sched::warpsAt(any));
  // One instruction in every warp.
  const double each = warps / schedulers;
  auto countSlot = [&](Value buffer) {
    tally.loaded += sizeOf(buffer);
    tally.shared += sizeOf(buffer);
    auto channel = buffer.getDefiningOp()->getOperand(0).getDefiningOp<sched::ChannelOp>();
    if (loopDepth(any) == 0)
      return;
    tally.stages = std::min(tally.stages, static_cast<double>(channel.getStages()));
    tally.unbuffered += channel.getStages() == 1 ? sizeOf(buffer) : 0;
  };
  llvm::TypeSwitch<Operation *>(any)
      .Case([&](sched::DotOp dot) { countDot(dot, warps, tally); })
      .Case([&](sched::CopyOp copy) {
        const sched::BufferType type = copy.getBuffer().getType();
        const double part =
            copy.getFirstRow()
                ? static_cast<double>(copy.getMap().getDefiningOp<sched::TensorMapOp>().getRows()) /
                      static_cast<double>(type.getRows())
                : 1;
        const double bytes = part * sizeOf(copy.getBuffer());
        if (copy.getFirstRow().value_or(0) == 0)
          countSlot(copy.getBuffer());
        // TMA takes as long over a narrow row as over half a line.
        tally.loaded +=
            bytes * std::max(lineBytes / 2.0 / static_cast<double>(type.getSwizzle()) - 1, 0.0);
        tally.boxes += static_cast<double>(type.getShape()[type.getInner()]) /
                       static_cast<double>(type.getPanelWidth());
        const double fromL2 = bytes * (copy.getMulticast()                 ? multicastShare
                                       : sched::LaunchOp(op).getTogether() ? splitShare
                                                                           : 1);
        const auto rowBytes =
            static_cast<double>(type.getShape()[type.getInner()] * type.getElementBytes());
        tally.l2 += fromL2;
        tally.spared += std::max(bytes - fromL2, 0.0);
        tally.shortfall += fromL2 * (std::ceil(rowBytes / lineBytes) * lineBytes / rowBytes - 1);
      })
      .Case([&](sched::CopyTileOp copy) {
        countSlot(copy.getBuffer());
        tally.l2 += sizeOf(copy.getBuffer());
      })
      .Case([](sched::ResumeOp) {})
      .Case([&](sched::ReceiveOp) { tally.stalls += slotCycles; })
      .Case([&](sched::StoreBlockOp store) {
        // Rows of an odd number of sectors leave in boxes of one sector.
        const int64_t rowBytes = sched::shapeOf(store.getValue()).back() *
                                 bytesOf(tile::dtypeOf(store.getValue().getType()));
        tally.stored += sizeOf(store.getValue()) * (rowBytes % 64 ? 2 : 1);
        tally.l2 += sizeOf(store.getValue());
      })
      .Case([&](tile::Access access) {
        const Value tile = access.getTile();
        if (llvm::any_of(any->getUsers(), llvm::IsaPred<sched::CopyTileOp>))
          return;
        const double bytes = sizeOf(tile),
                     wide = tile::factsOf(access.getMemory()).getAligned() ? vectorBytes : 1;
        tally.issue +=
            3 * each *
            std::max(1.0, perThread(tile) /
                              std::max(1.0, wide / bytesOf(tile::dtypeOf(tile.getType()))));
        (isa<tile::LoadOp>(any) ? tally.loaded : tally.stored) += bytes;
        tally.l2 += bytes;
        // A loop's loads are issued early, as far as the registers allow.
        constexpr double inFlight = 16384;
        if (isa<tile::LoadOp>(any) && loopDepth(any) && consumer->isAncestor(any) &&
            registers.needed() + registers.of(tile) > registerLimit(consumer))
          tally.loadsLate = true;
        if (isa<tile::LoadOp>(any) && consumer->isAncestor(any) && !tile::shapeOf(tile).empty())
          tally.supply = std::max(
              tally.supply,
              latency * (loopDepth(any) ? std::clamp(tally.loaded / inFlight, 1.0 / 16, 1.0) : 1));
      })
      .Case([&](sched::WriteOp write) {
        tally.shared += sizeOf(write.getValue());
        tally.issue += each * perThread(write.getValue()) / 4;
      })
      .Case([&](sched::ReadOp read) {
        tally.shared += sizeOf(read);
        tally.issue += each * perThread(read) / 4;
        tally.stalls +=
            sched::underlying(read.getBuffer()).getDefiningOp<sched::AllocOp>() ? barrierCycles : 0;
      })
      .Case([&](sched::CombineOp combine) {
        tally.stalls += combineCycles + sizeOf(combine) / remoteBytes;
      })
      .Case<tile::ReduceOp, sched::FoldOp, tile::ScanOp, sched::ScanOp>([&](Operation *) {
        tally.issue += each * perThread(any->getOperand(0));
        tally.stalls += isa<sched::FoldOp>(any) ? 0 : shuffleCycles;
      })
      .Case([&](scf::ForOp loop) {
        // Each time that an inner loop starts, none of its loads is in flight yet.
        if (loopDepth(loop) > 0 && consumer == op && !loop.getOps<tile::LoadOp>().empty())
          tally.stalls += latency;
      })
      .Case(
          [&](sched::ProgramOp) { tally.stalls += consumer->isAncestor(any) ? programCycles : 0; })
      .Default([&](Operation *) {
        if (any->getNumResults() != 1 || !consumer->isAncestor(any))
          return;
        const Value result = any->getResult(0);
        const auto [instructions, special] = instructionsOf(any);
        // Indices and repeated values take next to no work, and 16-bit floats go in pairs.
        const Type type = getElementTypeOrSelf(result);
        const bool isData =
            (isa<FloatType>(type) || isa<tile::DecodeOp>(any)) && !isRepeated(result);
        const double elements =
            isData ? perThread(result) /
                         (type.getIntOrFloatBitWidth() == 16 && !isa<tile::CastOp>(any) ? 2 : 1)
                   : std::min(perThread(result), static_cast<double>(registers.of(result)));
        // A warp's instruction keeps a special function unit for eight cycles.
        tally.issue += each * elements * instructions;
        tally.special += each * elements * special * 8;
      });
}

/// What an op costs on top of that on a card without wgmma.
void Meter::countWithoutWgmma(Operation *any, Tally &tally) const {
  tally.receives += isa<sched::ReceiveOp>(any);
  if (auto dot = dyn_cast<sched::DotOp>(any); dot && dot.getUnit() == sched::Unit::Mma) {
    const sched::BufferType rhs = dot.getRhs().getType();
    const layout::Layout result = sched::productLayout(dot);
    // Bytes that lie across the sum are read one by one.
    if (rhs.getElementBytes() == 1 && rhs.getInner() == 1)
      tally.shared += 3 * sizeOf(dot.getRhs()) * static_cast<double>(result.count(Owner::Warp, 0));
    // The partial sums of each 32 terms are added by themselves.
    if (dot.getPromoted())
      tally.issue += static_cast<double>(result.count(Owner::Register) * sched::warpsAt(dot) *
                                         dot.countTerms()) /
                     32 / schedulers;
  }
  if (auto atomic = dyn_cast<tile::AtomicOp>(any); atomic && !card.wideAtomics)
    tally.shared += atomicFactor * sizeOf(atomic.getValue());
  if (auto copy = dyn_cast<sched::CopyTileOp>(any); copy && !card.roles) {
    tally.copied += sizeOf(copy.getBuffer());
    const sched::BufferType type = copy.getBuffer().getType();
    const auto rowBytes =
        static_cast<double>(type.getShape()[type.getInner()] * type.getElementBytes());
    // Neighbouring iterations ask for the two halves of a line, which L2 then serves twice.
    tally.shortfall += sizeOf(copy.getBuffer()) * std::max(lineBytes / 2.0 / rowBytes - 1, 0.0);
    auto slot = copy.getBuffer().getDefiningOp<sched::AcquireOp>();
    if (!slot.getChannel().getDefiningOp<sched::ChannelOp>().getFlexible() && loopDepth(any))
      tally.stalls += latency;
  }
  // Unless a producer has run on into it, nothing is on its way when a program starts.
  if (sched::LaunchOp launch = op; isa<sched::ProgramOp>(any) && consumer->isAncestor(any) &&
                                   !(card.roles && launch.getPersistent()) &&
                                   !launch.getOps<sched::ChannelOp>().empty())
    tally.stalls += latency;
}

Usage Meter::usageOf(ArrayRef<Operation *> ops) const {
  Tally tally;
  for (Operation *any : ops) {
    count(any, tally);
    if (!card.wgmma)
      countWithoutWgmma(any, tally);
  }
  const double groups = static_cast<double>(sched::warpsAt(consumer)) / sched::warpgroupWarps;
  if (spilled && tally.dots + tally.issue > 0)
    tally.issue +=
        static_cast<double>(card.wgmma ? spilled + furtherSpills : spillsOfMma * (spilled + 4)) *
        groups * spillCycles;
  const double dots = together(tally.dots, tally.shared / sharedBytes);
  const double arithmetic = std::max(tally.issue, tally.special);
  const double port =
      std::max(tally.loaded / portBytes + tally.boxes * boxCycles, tally.stored / storeBytes);
  // What one warpgroup does in turn, while the others fill its gaps.
  const double own =
      loneFactor * std::max(tally.issue, tally.special) / std::max(groups, 1.0) + tally.stalls;
  const double chain = tally.waitsForDots ? own + (tally.isPipelined       ? pipelinedShare
                                                   : tally.waitsForOperand ? operandShare
                                                                           : drainShare) *
                                                      dots / std::max(groups, 1.0)
                                          : own;
  double busy = together(dots, arithmetic),
         work = std::max({chain, busy, tally.isPipelined * groups * turnCycles});
  if (groups > 2 && tally.waitsForOperand && !tally.isPipelined)
    work = std::max(work, arithmetic + pipelinedShare * dots);
  if (groups >= 2 && tally.inStep && !tally.isPipelined)
    work = std::max(work, arithmetic + tally.stalls + dots);
  const bool synchronous = !card.wgmma && tally.dots > 0;
  if (synchronous) {
    const double reads = (tally.shared - tally.copied) / bankBytes;
    // Each step needs both its reads and the tensor cores, so they collide often.
    busy = std::sqrt(std::hypot(tally.dots * tally.dots, reads * reads)) + tally.copied / bankBytes;
    busy = std::max(busy + exposedShare * arithmetic, arithmetic);
    // Slower tensor cores leave one warp the time to keep them busy.
    const double lone =
        1 + (loneWarpFactor - 1) * mmaPerCycle(card) / mmaPerCycle(cardOf(Target::Sm90aMma));
    work = (groups < 2 ? lone / groups : 1) * busy +
           (consumer != op && groups >= 2 ? driftingShare : 1) * tally.stalls;
  }
  // A late load holds up its iteration like a single slot, unless long dots hide it.
  if (tally.loadsLate && tally.dots < 2 * latency)
    tally.stages = 1;
  // Dots that run on into the next iteration keep a second slot.
  const double inFlight = tally.stages - (tally.waitsForDots || synchronous ? 1 : 2);
  double ofSlots = latency / std::max(inFlight, 1.0);
  // Short ones keep it only until the next slot arrives.
  if (tally.boxes > 0 && dots > 0 && !tally.waitsForDots && inFlight >= 1)
    ofSlots = std::min(ofSlots, (latency + dots) / (inFlight + 1));
  double supply = std::max(
      {port, tally.supply, ofSlots, tally.boxes > 0 ? roundCycles + tally.boxes * boxCycles : 0});
  // A producer that has only one slot waits for its last byte, and not just for its first.
  if (card.wgmma && tally.unbuffered > 0)
    supply = std::max(supply, latency + tally.unbuffered / l2Bytes);
  // Operands that pass through registers keep memory busy only while the block waits for them.
  if (synchronous && tally.receives == 0)
    supply +=
        tally.loaded * card.hertz * static_cast<double>(card.multiprocessors) / card.bytesPerSecond;
  // Nothing is loaded while the block works, without a producer or a free slot. With only one slot
  // in flight, nothing makes up for a load that comes late.
  const double late = inFlight == 1 && !tally.isPipelined ? lateShare * supply : 0;
  // Skewed channels of one stage are refilled while another is read, if there is another.
  const bool overlaps =
      tally.copied > 0 ? inFlight >= 1 || tally.receives > 1 : consumer != op && inFlight >= 1;
  const double alone =
      tally.stored > 0 || !overlaps ? work + supply : together(work, supply) + late;
  const double second = 1 / (clockShare * card.hertz),
               all = second / static_cast<double>(card.multiprocessors);
  return {.work = busy * second,
          .port = std::max(port, tally.starts * startCycles) * second,
          .alone = alone * second,
          .l2 = (tally.l2 + tally.shortfall) / l2Bytes * all,
          .memory = (tally.l2 + tally.spared) / (memoryShare * card.bytesPerSecond),
          .power = (powerOfDots * tally.dots + powerOfIssue * tally.issue +
                    (powerOfShared * tally.shared + powerOfL2 * tally.l2) / lineBytes) *
                   all};
}

Usage Meter::usageOfStraddling(sched::CopyOp copy) const {
  const auto rows =
      static_cast<double>(copy.getMap().getDefiningOp<sched::TensorMapOp>().getRows());
  return {.l2 = straddleShare * rows * lineBytes / l2Bytes /
                (clockShare * card.hertz * static_cast<double>(card.multiprocessors))};
}

Usage Meter::usageOfSender(sched::CombineOp combine) const {
  return {.alone = (senderCycles + sizeOf(combine) / senderBytes) / card.hertz};
}

} // namespace kiln::passes
