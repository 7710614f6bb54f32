// Running one warp. Its lanes run together until a branch parts them; then the path that is
// earliest in the control flow runs first, and paths that reach one instruction join.
#include "runtime/simulator/machine.h"

#include <algorithm>

namespace kiln::sim {
namespace {

/// The most that the launch bounds allow, which is what a kernel with `setmaxnreg` starts with.
int initialRegisterLimit(const Launch &launch) {
  const uint32_t resident = launch.threads * launch.kernel.directive(".minnctapersm", 1);
  return std::min(65536 / std::max(resident, 1U) / 8 * 8, launch.kernel.directive(".maxnreg", 256));
}

} // namespace

std::string_view nameOf(Fault fault) {
  constexpr std::array<std::string_view, 14> names = {"race on shared memory",
                                                      "race on global memory",
                                                      "slot refilled while still read",
                                                      "missing proxy fence",
                                                      "wrong swizzle",
                                                      "register touched in flight",
                                                      "missing wgmma fence",
                                                      "uninitialised value",
                                                      "out of bounds",
                                                      "misaligned access",
                                                      "write to an input",
                                                      "early exit",
                                                      "deadlock",
                                                      "misused instruction"};
  return names[static_cast<size_t>(fault)];
}

std::string describe(const Statement &statement) {
  return statement.location.line
             ? fmt::format("`{}` (PTX line {})", statement.opcode, statement.line)
             : fmt::format("`{}`", statement.opcode);
}

std::string describeShared(uint64_t address) {
  return fmt::format("shared byte {}", static_cast<int64_t>(address) - sharedStart);
}

Warp::Warp(Block &block, unsigned index)
    : block(block), cluster(block.cluster), kernel(cluster.launch.kernel), index(index),
      registers(kernel.registerBits.size()) {
  for (Reg reg = 0; reg < registers.size(); ++reg) {
    registers[reg].bits = kernel.registerBits[reg];
    registers[reg].values.fill(garbage & lowBits(registers[reg].bits));
  }
  for (const Preset &preset : kernel.presets)
    registers[preset.reg].values.fill(preset.value);
}

LaneMask Warp::aheadOfWait(LaneMask active) const {
  LaneMask early = 0;
  for (const auto &[viewLanes, known] : order.views())
    if (cluster.launch.overlaps && !known.seen[launchAhead])
      early |= viewLanes;
  return early & active;
}

void Warp::start() {
  const Launch &launch = cluster.launch;
  live = lowBits(std::min(launch.threads - index * warpSize, warpSize));
  paths = {{0, live}};
  for (Register &reg : std::span(registers).first(kernel.syntax.registerBits.size())) {
    reg.tainted = allLanes;
    reg.taints.fill(lowBits((reg.bits + 7) / 8));
  }
  for (const Preset &preset : kernel.presets)
    if (preset.special)
      for (unsigned lane = 0; lane < warpSize; ++lane)
        registers[preset.reg].values[lane] = preset.special(*this, lane) + preset.value;
  local.reset(size_t{kernel.localBytes} * warpSize);
  order.reset(firstThread + (block.rank * block.warps.size() + index) * warpSize);
  copies = bulkStores = {};
  wgmma = {std::vector<WgmmaState::Use>(kernel.usesWgmma ? registers.size() : 0)};
  registerLimit = initialRegisterLimit(launch);
}

bool Warp::run(int budget) {
  int done = 0;
  for (size_t i = 0; i < paths.size() && done < budget;) {
    pc = paths[i].pc;
    lanes = paths[i].lanes;
    paths.erase(paths.begin() + i);
    const int steps = follow(budget - done);
    if (lanes)
      resume({pc, lanes});
    done += steps;
    i = steps ? 0 : i + 1;
  }
  return done > 0;
}

/// Runs the current path until it waits or ends, or another should go first.
int Warp::follow(int budget) {
  int steps = 0;
  while (steps < budget) {
    step();
    if (blocked)
      break;
    ++steps;
    pc = nextPc;
    if (!lanes || (!paths.empty() && (instruction().isTarget || pc == paths.front().pc)))
      break;
  }
  return steps;
}

void Warp::step() {
  const Instruction &current = instruction();
  blocked = false;
  nextPc = pc + 1;
  LaneMask active = lanes;
  if (current.guard != noReg) {
    defined(current.guard, lanes, "predicate");
    const LaneMask holds = registers[current.guard].nonzero();
    active &= current.guardNegated ? ~holds : holds;
    if (!active)
      return;
  }
  if (current.members != noReg) {
    const LaneMask wanted = registers[current.members].values[firstLane(active)];
    if (const LaneMask missing = wanted & live & ~lanes)
      return wait([&] { return fmt::format("lanes {:#010x} of the warp", missing); });
  }
  if (kernel.usesWgmma && current.role != Instruction::Role::Wgmma)
    checkWgmmaRegisters(*this, active);
  current.run(*this, active);
}

std::string Warp::explain(Path path) {
  std::string reason;
  explanation = &reason;
  pc = path.pc;
  lanes = path.lanes;
  step();
  explanation = nullptr;
  return reason;
}

void Warp::resume(Path path) {
  const auto rankOf = [&](Path other) { return kernel.code[other.pc].rank; };
  const auto place = std::ranges::lower_bound(paths, rankOf(path), {}, rankOf);
  if (place != paths.end() && place->pc == path.pc)
    place->lanes |= path.lanes;
  else
    paths.insert(place, path);
}

void Warp::jump(LaneMask active, uint32_t target) {
  if (active == lanes) {
    nextPc = target;
    return;
  }
  suspend(active);
  resume({target, active});
}

void Warp::exit(LaneMask active) {
  suspend(active);
  live &= ~active;
  if (cluster.blocks.size() > 1 || cluster.launch.overlaps)
    order.release(active, block.atExit);
  for (unsigned lane : EachLane{bulkStores.lanes.empty() ? 0 : active})
    if (!bulkStores.lanes[lane].isIdle())
      fault(Fault::EarlyExit, laneBit(lane),
            "exits while its bulk store may still be reading shared memory");
  block.noteExit();
}

const Row &Warp::defined(Reg reg, LaneMask active, std::string_view use) {
  if (const LaneMask tainted = registers[reg].tainted & active)
    fault(Fault::Uninitialised, tainted, "takes its {} from memory or a register never written",
          use);
  return registers[reg].values;
}

uint64_t Warp::uniform(Reg reg, LaneMask active, std::string_view use) {
  const Row &values = defined(reg, active, use);
  for (unsigned lane : EachLane{active})
    if (values[lane] != values[firstLane(active)])
      fault(Fault::Misuse, laneBit(lane), "differs in its {} from the rest of its warp", use);
  return values[firstLane(active)];
}

void Warp::requireAllLanes(LaneMask active) const {
  if (active != allLanes)
    fault(Fault::Misuse, active, "needs all the lanes of its warp");
}

void Warp::raise(Fault kind, LaneMask culprits, fmt::string_view format,
                 fmt::format_args args) const {
  const Statement &statement = *instruction().statement;
  fail("{}: error: {}: {} in thread {} of block {} {}", whereIs(kernel.module, statement),
       nameOf(kind), describe(statement), index * warpSize + firstLane(culprits), block.id,
       fmt::vformat(format, args));
}

} // namespace kiln::sim
