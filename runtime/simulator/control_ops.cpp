// Branches, and exchanges among the lanes of a warp.
#include "runtime/simulator/decoder.h"
#include "runtime/simulator/machine.h"

#include <algorithm>

namespace kiln::sim {
namespace {

void decodeBranch(Decoder &d) {
  d.ignore({"uni"});
  d.require(d.operand(0).kind == Operand::Kind::Label);
  Instruction &branch =
      d.emit([](Warp &warp, LaneMask active) { warp.jump(active, warp.instruction().targets[0]); });
  branch.targets = {uint32_t(d.operand(0).value)};
  branch.fallsThrough = branch.guard != noReg;
}

void decodeIndexedBranch(Decoder &d) {
  d.ignore({"idx", "uni"});
  Instruction &branch = d.emit([index = d.source(0)](Warp &warp, LaneMask active) {
    const std::vector<uint32_t> &targets = warp.instruction().targets;
    forEachValue(warp.defined(index, active, "index"), active, [&](uint64_t at, LaneMask lanes) {
      if (at >= targets.size())
        warp.fault(Fault::OutOfBounds, lanes, "takes target {} of {}", at, targets.size());
      warp.jump(lanes, targets[at]);
    });
  });
  for (const Operand &label : d.operand(1).parts) {
    d.require(label.kind == Operand::Kind::Label);
    branch.targets.push_back(label.value);
  }
  branch.fallsThrough = branch.guard != noReg;
}

void decodeExit(Decoder &d) {
  d.ignore({"uni"});
  Instruction &exit = d.emit([](Warp &warp, LaneMask active) { warp.exit(active); });
  exit.fallsThrough = exit.guard != noReg;
}

void decodeTrap(Decoder &d) {
  d.emit([](Warp &warp, LaneMask active) { warp.fault(Fault::Misuse, active, "is reached"); });
}

/// The lanes that run a `.sync` instruction together with `lane`.
LaneMask partnersOf(Warp &warp, unsigned lane, LaneMask active) {
  const LaneMask members = warp[warp.instruction().members].values[lane];
  if (!(members & laneBit(lane)))
    warp.fault(Fault::Misuse, laneBit(lane), "is not in its member mask {:#010x}", members);
  return members & active;
}

enum class Shuffle : uint8_t { Up, Down, Butterfly, Index };

/// The lane to read, if it is in range.
std::optional<unsigned> shuffleSource(Shuffle mode, int lane, int operand, int control) {
  const int segment = control >> 8 & 31, lowest = lane & segment;
  const int bound = lowest | (control & 31 & ~segment);
  const int from = mode == Shuffle::Up          ? lane - operand
                   : mode == Shuffle::Down      ? lane + operand
                   : mode == Shuffle::Butterfly ? lane ^ operand
                                                : lowest | (operand & ~segment);
  return (mode == Shuffle::Up ? from >= bound : from <= bound) ? std::optional(from) : std::nullopt;
}

void decodeShuffle(Decoder &d) {
  const auto mode = d.takeOne({"up", "down", "bfly", "idx"});
  d.require(mode && d.take("sync") && d.take("b32"));
  const Reg members = d.source(4);
  d.emit([mode = Shuffle(*mode), results = d.results(d.operand(0)), value = d.source(1),
          operand = d.source(2), control = d.source(3)](Warp &warp, LaneMask active) {
     const Register source = warp[value];
     for (unsigned lane : EachLane{active}) {
       const auto found = shuffleSource(mode, lane, warp[operand].values[lane] & 31,
                                        static_cast<int>(warp[control].values[lane]));
       const unsigned from = found.value_or(lane);
       const bool known = (partnersOf(warp, lane, active) & laneBit(from)) &&
                          !warp[operand].taintOf(lane) && !warp[control].taintOf(lane);
       warp[results[0]].set(lane, source.values[from], known ? source.taintOf(from) : wholeTaint);
       if (results.size() > 1)
         warp[results[1]].set(lane, found.has_value());
     }
   }).members = members;
}

void decodeVote(Decoder &d) {
  const auto mode = d.takeOne({"ballot", "any", "all", "uni"});
  d.require(mode && d.take("sync"));
  d.takeType();
  const Reg members = d.source(2);
  d.emit([mode = *mode, result = d.result(0), vote = d.source(1),
          negated = d.operand(1).negated](Warp &warp, LaneMask active) {
     const LaneMask holds = negated ? ~warp[vote].nonzero() : warp[vote].nonzero();
     const LaneMask tainted = warp[vote].tainted;
     for (unsigned lane : EachLane{active}) {
       const LaneMask voters = partnersOf(warp, lane, active), yes = holds & voters;
       const std::array<LaneMask, 4> outcomes = {yes, yes != 0, yes == voters,
                                                 yes == 0 || yes == voters};
       warp[result].set(lane, outcomes[mode], tainted & voters ? wholeTaint : 0);
     }
   }).members = members;
}

void decodeReduce(Decoder &d) {
  const auto mode = d.takeOne({"add", "min", "max", "and", "or", "xor"});
  const Type type = d.takeType();
  d.require(mode && d.take("sync") && !type.isFloat());
  const Reg members = d.source(2);
  d.emit([mode = *mode, type, result = d.result(0), value = d.source(1)](Warp &warp,
                                                                         LaneMask active) {
     const Register source = warp[value];
     const auto valueIn = [&](unsigned lane) -> int64_t {
       return type.isSigned ? signExtend(source.values[lane], 32) : uint32_t(source.values[lane]);
     };
     for (LaneMask rest = active; rest;) {
       const LaneMask group = partnersOf(warp, firstLane(rest), active);
       int64_t a = valueIn(firstLane(group));
       for (unsigned lane : EachLane{group & (group - 1)}) {
         const int64_t b = valueIn(lane);
         a = std::array{a + b, std::min(a, b), std::max(a, b), a & b, a | b, a ^ b}[mode];
       }
       for (unsigned lane : EachLane{group})
         warp[result].set(lane, a, source.tainted & group ? wholeTaint : 0);
       rest &= ~group;
     }
   }).members = members;
}

void decodeElect(Decoder &d) {
  const std::vector<Reg> results = d.results(d.operand(0));
  d.require(d.take("sync") && results.size() == 2);
  const Reg members = d.source(1);
  d.emit([results](Warp &warp, LaneMask active) {
     for (unsigned lane : EachLane{active}) {
       const unsigned leader = firstLane(partnersOf(warp, lane, active));
       warp[results[0]].set(lane, leader);
       warp[results[1]].set(lane, lane == leader);
     }
   }).members = members;
}

void decodeActiveMask(Decoder &d) {
  d.takeType();
  d.emit(
      [result = d.result(0)](Warp &warp, LaneMask active) { warp[result].fill(active, active); });
}

/// Warps take registers from a pool that only other warps' decreases fill.
void decodeSetRegisterLimit(Decoder &d) {
  d.ignore({"inc", "dec", "sync", "aligned", "u32"});
  const int limit = static_cast<int>(d.immediate(0));
  d.require(limit >= 24 && limit <= 256 && limit % 8 == 0);
  d.emitAligned([limit](Warp &warp, LaneMask) {
    const int needed = limit - warp.registerLimit;
    if (needed > warp.block.spareRegisters)
      return warp.wait([&] { return fmt::format("{} more registers a thread", needed); });
    warp.block.spareRegisters -= needed;
    warp.registerLimit = limit;
  });
}

/// Launches run one after another here, so these only record what a GPU would have ordered.
void decodeGridDependency(Decoder &d) {
  const auto mode = d.takeOne({"wait", "launch_dependents"});
  d.require(mode.has_value());
  d.emit([waits = mode == 0](Warp &warp, LaneMask active) {
    if (waits)
      warp.order.update(active, [](Knowledge &known) { known.seen.raise(launchAhead, 1, 1); });
    else
      warp.block.admittedNextEarly |= warp.aheadOfWait(active) != 0;
  });
}

/// Time does not pass here.
void decodeNothing(Decoder &d) { d.ignore({"u32"}); }

} // namespace

bool decodeControl(Decoder &d) {
  static const Opcodes opcodes = {{"bra", decodeBranch},
                                  {"brx", decodeIndexedBranch},
                                  {"ret", decodeExit},
                                  {"exit", decodeExit},
                                  {"trap", decodeTrap},
                                  {"shfl", decodeShuffle},
                                  {"vote", decodeVote},
                                  {"redux", decodeReduce},
                                  {"elect", decodeElect},
                                  {"activemask", decodeActiveMask},
                                  {"setmaxnreg", decodeSetRegisterLimit},
                                  {"griddepcontrol", decodeGridDependency},
                                  {"pmevent", decodeNothing},
                                  {"nanosleep", decodeNothing}};
  return dispatch(d, opcodes);
}

} // namespace kiln::sim
