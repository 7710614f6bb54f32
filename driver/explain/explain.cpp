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
#include "runtime/base/menu.h"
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
  launch.blocksAtOnce = launch.blocksPerSm * card.multiprocessors;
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

/// `smaller` is the advice to use smaller tiles.
std::string adviceOnSpills(Operation *scope, const passes::Registers &model,
                           const std::optional<Assembled> &assembled, const std::string &smaller) {
  // Registers come in eights. What a role claims for itself is not in the count at launch.
  auto role = dyn_cast<sched::RoleOp>(scope);
  if (const int64_t limit = passes::registerLimit(scope);
      assembled && assembled->registers + 8 <= limit && !(role && role.getRegisters()))
    return fmt::format(
        "registers spill though a thread takes only {} of its {}: the tiles are not too large, but "
        "ptxas saves registers, as a rule to fit more blocks on an SM",
        assembled->registers, limit);
  std::string advice = assembled ? "registers spill" : "registers are likely to spill";
  if (const Value largest = model.largest())
    advice +=
        fmt::format(": the tiles of {} hold the most", nameOf(placeOf(originOf(largest).getLoc())));
  if (role && !passes::collect<sched::AcquireOp>(scope).empty())
    return advice + "; gather fewer rows at a time";
  // A thread has at most 255 registers, so it takes 8 warps to use all of a multiprocessor's.
  return advice +
         (sched::warpsAt(scope) < 8 ? "; spread them with grid(..., warps=8), or "
                                    : "; more warps would bring no more registers, so ") +
         smaller;
}

/// Asks the register model about each role, or else about the whole launch.
void modelRegisters(sched::LaunchOp op, Launch &launch, const std::string &smaller) {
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
          std::pair(excess, adviceOnSpills(scope, model, launch.assembled, smaller));
  }
  if (worst)
    launch.advice.push_back(advice);
}

/// Idle multiprocessors do not matter in a launch that is a small part of the call, or that has no
/// loop and only helps others.
void warnIfIdle(Launch &launch, const Card &card, Forecast::Launch expected,
                const std::string &smaller) {
  constexpr double busyEnough = 0.75, smallPart = 0.1;
  const int64_t blocks = launch.blocks();
  if (blocks < 1 || expected.share < smallPart || (expected.share < 1 && launch.loops.empty()))
    return;
  const int64_t most = llvm::divideCeilSigned(blocks, card.multiprocessors);
  const double busy = 1.0 * blocks / (most * card.multiprocessors);
  if (busy >= busyEnough || (expected.balanced && most > 1))
    return;
  const char *unit = launch.blocksPerProgram > 1 ? "block" : "program";
  launch.advice.push_back(fmt::format(
      "the card is {:.0f}% idle: {} of its {} multiprocessors get {}; split a long loop among "
      "programs, or {}",
      100 * (1 - busy), most * card.multiprocessors - blocks, card.multiprocessors,
      most == 1 ? fmt::format("no {}", unit) : fmt::format("one {} fewer than the others", unit),
      smaller));
}

void countPrograms(sched::LaunchOp op, const Known &host, Launch &launch) {
  const std::optional<int64_t> blocks = host.integer(op.getBlocks()),
                               each = op.getTogether() ? host.integer(op.getCluster()) : 1;
  if (!blocks || !each)
    return;
  launch.blocksPerProgram = std::max<int64_t>(*each, 1);
  launch.programs = *blocks / launch.blocksPerProgram;
}

/// Whether the host takes the branches round a launch, if that is known.
std::optional<bool> isReached(Operation *op, const Known &host) {
  std::optional<bool> reached = true;
  for (; op->getParentOp(); op = op->getParentOp()) {
    auto branch = dyn_cast<scf::IfOp>(op->getParentOp());
    if (!branch)
      continue;
    const std::optional<int64_t> condition = host.integer(branch.getCondition());
    if (!condition)
      reached.reset();
    else if ((*condition != 0) != (op->getBlock() == branch.thenBlock()))
      return false;
  }
  return reached;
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

void countInstructions(sim::ModuleSyntax &module, std::string_view name,
                       std::map<Place, Line> &lines) {
  for (const sim::EntrySyntax &entry : module.entries)
    if (entry.name == name)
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

void remarkOnNarrowAccesses(sched::LaunchOp launch, const passes::Integers &integers) {
  launch.walk([&](tile::Access access) {
    const Value tile = access.getTile();
    // A thread that has only one element to move loses nothing.
    if (!isa<tile::AtomicOp>(access) && !tile::shapeOf(tile).empty() &&
        ShapedType::getNumElements(tile::shapeOf(tile)) > sched::warpsAt(access) * layout::warpSize)
      passes::ruledOut(access, "16-byte accesses", passes::obstacleToVectors(access, integers));
  });
}

/// Whether a remark is about a load or store that a pass made, and the user cannot change.
bool isAboutAddedAccess(const Diagnostic &remark, const DenseSet<Location> &inSource) {
  const std::string text = remark.str();
  return !inSource.contains(remark.getLocation()) &&
         (text.starts_with("no 16-byte accesses") || text.starts_with("no TMA store"));
}

} // namespace

Place placeOf(Location location) {
  auto position = location->findInstanceOf<FileLineColLoc>();
  return position ? Place{position.getFilename().str(), position.getLine()} : Place{};
}

Explanation explain(const driver::Source &source, std::string_view name, const Guard &guard,
                    Target target, const Values &values,
                    const std::map<std::string, Literal> &chosen) {
  Explanation explanation{std::string(name), target};
  driver::Compilation compilation(source, name, guard);
  tile::KernelOp kernel = compilation.kernel();
  Forecast expected;
  if (!compilation.isScheduled()) {
    expected = forecast(source, name, guard, target, values);
    explanation.guessedLoops = expected.guessedLoops;
    for (tile::SizeOp size : kernel.getOps<tile::SizeOp>())
      if (!values.integers.contains(std::string_view(size.getName())))
        explanation.missing.push_back(size.getName().str());
    if (explanation.missing.empty())
      explanation.work = countWork(kernel, target, values);
  }

  DenseSet<Location> accesses;
  kernel.walk([&](tile::Access access) { accesses.insert(access.getLoc()); });
  const ScopedDiagnosticHandler remarks(kernel.getContext(), [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Remark)
      return failure();
    if (isAboutAddedAccess(diagnostic, accesses))
      return success();
    std::vector<std::string> &own = explanation.lines[placeOf(diagnostic.getLocation())].remarks;
    if (!llvm::is_contained(own, diagnostic.str()))
      own.push_back(diagnostic.str());
    return success();
  });
  compilation.schedule(target);
  const passes::Integers integers(kernel);

  const std::string ptx = driver::Compilation(source, name, guard).variant(target).ptx;
  sim::ModuleSyntax module = sim::parse(ptx);
  const std::string log = driver::hasPtxas() ? driver::assemble(ptx, target).log : "";
  const Known host = hostValues(kernel, cardOf(target), values);
  const SmallVector<sched::LaunchOp> launches = passes::collect<sched::LaunchOp>(kernel);
  // A schedule that was given has no forecast, nor one whose hints were dropped after it was made.
  if (expected.launches.size() != launches.size())
    expected.launches.assign(launches.size(), {.share = 1.0 / launches.size()});
  const std::string smaller =
      chosen.empty() ? "use smaller tiles"
                     : "set smaller tiles than `auto` chose: " + kiln::describe(chosen, 0);
  for (auto [index, op] : llvm::enumerate(launches)) {
    const std::string entry = codegen::entryName(kernel, index);
    Launch &launch = explanation.launches.emplace_back(describeLaunch(op, integers));
    if (!log.empty())
      launch.assembled = readLog(log, entry);
    workOutOccupancy(launch, cardOf(target));
    modelRegisters(op, launch, smaller);
    countPrograms(op, host, launch);
    launch.runs = isReached(op, host);
    if (launch.runs == false)
      continue;
    warnIfIdle(launch, cardOf(target), expected.launches[index], smaller);
    remarkOnNarrowAccesses(op, integers);
    countInstructions(module, entry, explanation.lines);
  }
  quoteSource(source, explanation.lines);
  return explanation;
}

} // namespace kiln::explain
