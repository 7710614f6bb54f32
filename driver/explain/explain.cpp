// Gathers an explanation from the kernel's IR before and after scheduling, the passes' remarks,
// its PTX, and what `ptxas` says of that.
#include "driver/explain/explain.h"

#include "codegen/device/kernel.h"
#include "dialect/tile/scalar.h"
#include "driver/explain/known.h"
#include "driver/library/cubin.h"
#include "passes/analysis/accesses.h"
#include "passes/analysis/registers.h"
#include "passes/support/rewriting.h"
#include "runtime/simulator/syntax.h"

#include <fmt/format.h>
#include <llvm/Support/Regex.h>

using namespace mlir;

namespace kiln::explain {
namespace {

std::string describeTile(sched::BufferType type) {
  return describe(tile::dtypeOf(type.getTile()), type.getShape());
}

std::vector<Launch::Buffer> buffersOf(sched::LaunchOp launch) {
  std::vector<Launch::Buffer> buffers;
  launch.walk([&](Operation *op) {
    if (auto alloc = dyn_cast<sched::AllocOp>(op))
      buffers.push_back({placeOf(op->getLoc()),
                         alloc.getOffsetAttr().getInt(),
                         alloc.getType().getBytes(),
                         {describeTile(alloc.getType())}});
    if (auto channel = dyn_cast<sched::ChannelOp>(op)) {
      const int64_t stages = channel.getStagesAttr().getInt();
      Launch::Buffer &ring =
          buffers.emplace_back(placeOf(op->getLoc()), channel.getOffsetAttr().getInt(),
                               stages * channel.getType().getSlotBytes());
      llvm::transform(channel.getType().getBuffers(), std::back_inserter(ring.tiles), describeTile);
      ring.stages = stages;
      ring.multicast = channel.getMulticast();
    }
  });
  std::ranges::sort(buffers, {},
                    [](const Launch::Buffer &b) { return std::tie(b.offset, b.place); });
  return buffers;
}

Launch describeLaunch(sched::LaunchOp op, const passes::Integers &integers) {
  Launch launch{.place = placeOf(op.getLoc()),
                .threads = op.getWarpsAttr().getInt() * layout::warpSize,
                .persistent = op.getPersistent(),
                .cluster = integers[op.getCluster()].high,
                .sharedBytes = op.getSharedBytesAttr().getInt(),
                .buffers = buffersOf(op),
                .loops = describeLoops(op)};
  for (sched::RoleOp role : op.getOps<sched::RoleOp>())
    launch.roles.push_back({role.getWarpsAttr().getInt(),
                            !passes::collect<sched::AcquireOp>(role).empty(), role.getRegisters()});
  return launch;
}

/// Reads the part of a verbose log of `ptxas` that is about one entry.
Assembled readLog(StringRef log, const std::string &entry) {
  const std::string quoted = "'" + entry + "'";
  const StringRef own = log.split("Compiling entry function " + quoted).second;
  const auto number = [&](StringRef pattern) {
    SmallVector<StringRef> groups;
    return llvm::Regex(pattern).match(own, &groups) ? std::stoll(groups[1].str()) : 0;
  };
  Assembled assembled{number("Used ([0-9]+) registers"), number("([0-9]+) bytes spill stores")};
  for (const StringRef line : llvm::split(log, '\n'))
    if (line.contains("(C75") && (line.contains(quoted) || !line.contains("function '")))
      assembled.warnings.push_back(line.split(':').second.trim().str());
  return assembled;
}

void workOutOccupancy(Launch &launch, const Card &card) {
  constexpr int64_t quarterRegisters = 16384;
  const int64_t warps = launch.threads / layout::warpSize;
  SmallVector<std::pair<int64_t, StringRef>> limits = {
      {card.residentBlocks, "the most blocks of an SM"},
      {card.residentWarps / warps, "threads"},
      {(card.sharedBytes + Card::reservedBytes) / (launch.sharedBytes + Card::reservedBytes),
       "shared memory"}};
  if (launch.assembled) {
    // Each quarter of an SM holds whole warps, whose registers come in eights.
    const int64_t perWarp = llvm::alignTo(std::max<int64_t>(launch.assembled->registers, 1), 8);
    limits.emplace_back(4 * (quarterRegisters / (perWarp * layout::warpSize)) / warps, "registers");
  }
  launch.blocksPerSm = llvm::min_element(limits)->first;
  for (const auto &[blocks, name] : limits)
    if (blocks == launch.blocksPerSm)
      launch.limitedBy += (launch.limitedBy.empty() ? "" : " and ") + name.str();
}

/// The op that computes a tile which a loop or a branch only hands on.
Value originOf(Value tile) {
  for (DenseSet<Value> seen; seen.insert(tile).second;) {
    auto result = dyn_cast<OpResult>(tile);
    auto loop = dyn_cast<scf::ForOp>(tile.getParentBlock()->getParentOp());
    if (result && isa<scf::ForOp, scf::IfOp>(result.getOwner()))
      tile = result.getOwner()->getRegion(0).front().back().getOperand(result.getResultNumber());
    else if (!result && loop)
      tile = loop.getTiedLoopYieldedValue(cast<BlockArgument>(tile))->get();
  }
  return tile;
}

std::string adviceOnSpills(Operation *scope, const passes::Registers &model, bool isCertain) {
  std::string advice = isCertain ? "registers spill" : "registers are likely to spill";
  if (const Value largest = model.largest())
    advice +=
        fmt::format(": the tiles of {} hold the most", nameOf(placeOf(originOf(largest).getLoc())));
  if (isa<sched::RoleOp>(scope) && !passes::collect<sched::AcquireOp>(scope).empty())
    return advice + "; gather fewer rows at a time";
  // A thread has at most 255 registers, so it takes 8 warps to use all of a multiprocessor's.
  return advice + (sched::warpsAt(scope) < 8
                       ? "; use smaller tiles, or spread them with grid(..., warps=8)"
                       : "; more warps would bring no more registers, so use smaller tiles");
}

/// Asks the register model about each role, or else about the whole launch.
void modelRegisters(sched::LaunchOp op, Launch &launch) {
  SmallVector<Operation *> scopes(op.getOps<sched::RoleOp>());
  if (scopes.empty())
    scopes.push_back(op);
  // Spills are blamed on the role with least to spare. One that has no tiles cannot be helped.
  std::optional<std::pair<bool, int64_t>> worst;
  std::string advice;
  for (auto [number, scope] : llvm::enumerate(scopes)) {
    const passes::Registers model(scope);
    const Modelled own{model.expected(), passes::registerLimit(scope)};
    if (!launch.roles.empty())
      launch.roles[number].modelled = own;
    if (own.registers > launch.modelled.registers)
      launch.modelled = own;
    const std::pair excess(model.largest() != nullptr, own.registers - own.limit);
    const bool spills = launch.assembled ? launch.assembled->spillBytes > 0 : excess.second > 0;
    if (spills && worst < excess)
      std::tie(worst, advice) =
          std::pair(excess, adviceOnSpills(scope, model, launch.assembled.has_value()));
  }
  if (worst)
    launch.advice.push_back(advice);
}

/// A launch with no loop that only helps others is too short for its idle multiprocessors to
/// matter.
void setAgainstCard(Launch &launch, const Card &card, bool helps) {
  constexpr double busyEnough = 0.75;
  launch.blocksAtOnce = launch.blocksPerSm * card.multiprocessors;
  const int64_t programs = launch.programs.value_or(0);
  if (programs < 1 || (helps && launch.loops.empty()))
    return;
  const int64_t most = llvm::divideCeilSigned(programs, card.multiprocessors);
  const double busy = 1.0 * programs / (most * card.multiprocessors);
  if (busy < busyEnough)
    launch.advice.push_back(fmt::format(
        "the card is {:.0f}% idle: {} of its {} multiprocessors {}; use smaller tiles, or split a "
        "long loop among programs",
        100 * (1 - busy), most * card.multiprocessors - programs, card.multiprocessors,
        most == 1 ? "get no program" : "get one program fewer than the others"));
}

/// The values that host code has outside its loops and branches.
Known hostValues(tile::KernelOp kernel, const Card &card, const Values &values) {
  Known known(kernel, card, values);
  kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (!op->getNumRegions())
      known.evaluate(op);
    return isa<sched::LaunchOp>(op) ? WalkResult::skip() : WalkResult::advance();
  });
  return known;
}

/// Those that move data, synchronise, or use the tensor cores or the special function units.
bool isOfNote(StringRef opcode) {
  static constexpr auto families =
      std::to_array<StringLiteral>({"ld.global",  "st.global", "ld.shared",
                                    "st.shared",  "ld.local",  "st.local",
                                    "ldmatrix",   "stmatrix",  "cp.async.bulk.tensor",
                                    "cp.async.c", "mma",       "wgmma.mma_async",
                                    "fma",        "atom",      "red",
                                    "shfl",       "bar.sync",  "barrier",
                                    "div",        "rem",       "rcp",
                                    "sqrt",       "rsqrt",     "ex2",
                                    "lg2",        "tanh"});
  return llvm::any_of(families, [&](StringRef family) { return opcode.starts_with(family); });
}

/// Without the modifiers that every instruction of its kind has.
std::string shortened(StringRef opcode) {
  static constexpr auto noise = std::to_array<StringLiteral>(
      {"aligned", "row", "col", "m8n8", "mbarrier::complete_tx::bytes", "bulk_group"});
  const bool aligned = opcode.contains(".aligned");
  SmallVector<StringRef> kept;
  for (const StringRef word : llvm::split(opcode, '.'))
    if (!llvm::is_contained(noise, word) && !(aligned && word == "sync"))
      kept.push_back(word);
  return llvm::join(kept, ".");
}

void countInstructions(const std::string &ptx, std::map<Place, Line> &lines) {
  sim::ModuleSyntax module = sim::parse(ptx);
  for (const sim::EntrySyntax &entry : module.entries)
    for (const sim::Statement &statement : entry.statements)
      if (const sim::Location at = statement.location; at.line && isOfNote(statement.opcode))
        ++lines[{module.files[at.file], at.line}].instructions[shortened(statement.opcode)];
}

void quoteSource(const driver::Source &source, std::map<Place, Line> &lines) {
  for (const auto &[name, text] : source.files()) {
    unsigned number = 0;
    for (const StringRef line : llvm::split(text, '\n'))
      if (const auto found = lines.find({std::string(name), ++number}); found != lines.end())
        found->second.text = line.trim();
  }
}

void remarkOnNarrowAccesses(tile::KernelOp kernel, const passes::Integers &integers) {
  kernel.walk([&](tile::Access access) {
    const Value tile = access.getTile();
    // A thread that has only one element to move loses nothing.
    if (!isa<tile::AtomicOp>(access) && !tile::shapeOf(tile).empty() &&
        ShapedType::getNumElements(tile::shapeOf(tile)) >
            sched::warpsAt(access) * layout::warpSize &&
        !access.getMemory().getDefiningOp<sched::ReportOp>())
      passes::ruledOut(access, "16-byte accesses", passes::obstacleToVectors(access, integers));
  });
}

} // namespace

Place placeOf(Location location) {
  auto position = location->findInstanceOf<FileLineColLoc>();
  return position ? Place{position.getFilename().str(), position.getLine()} : Place{};
}

Explanation explain(const driver::Source &source, std::string_view name, const Guard &guard,
                    Target target, const Values &values) {
  Explanation explanation{std::string(name), target};
  driver::Compilation compilation(source, name, guard);
  tile::KernelOp kernel = compilation.kernel();
  if (!compilation.isScheduled()) {
    for (tile::SizeOp size : kernel.getOps<tile::SizeOp>())
      if (!values.integers.contains(std::string_view(size.getName())))
        explanation.missing.push_back(size.getName().str());
    if (explanation.missing.empty())
      explanation.work = countWork(kernel, target, values);
  }

  const ScopedDiagnosticHandler remarks(kernel.getContext(), [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Remark)
      return failure();
    std::vector<std::string> &own = explanation.lines[placeOf(diagnostic.getLocation())].remarks;
    if (!llvm::is_contained(own, diagnostic.str()))
      own.push_back(diagnostic.str());
    return success();
  });
  compilation.schedule(target);
  const passes::Integers integers(kernel);
  remarkOnNarrowAccesses(kernel, integers);

  const std::string ptx = driver::Compilation(source, name, guard).variant(target).ptx;
  countInstructions(ptx, explanation.lines);
  quoteSource(source, explanation.lines);
  const std::string log = driver::hasPtxas() ? driver::assemble(ptx, target).log : "";
  const Known host = hostValues(kernel, cardOf(target), values);
  const SmallVector<sched::LaunchOp> launches = passes::collect<sched::LaunchOp>(kernel);
  for (auto [index, op] : llvm::enumerate(launches)) {
    Launch &launch = explanation.launches.emplace_back(describeLaunch(op, integers));
    if (!log.empty())
      launch.assembled = readLog(log, codegen::entryName(kernel, index));
    workOutOccupancy(launch, cardOf(target));
    modelRegisters(op, launch);
    launch.programs = host.integer(sched::LaunchOp(op).getBlocks());
    setAgainstCard(launch, cardOf(target), /*helps=*/launches.size() > 1);
  }
  return explanation;
}

} // namespace kiln::explain
