// The state of a running launch: one cluster at a time, its blocks, and their warps.
#pragma once

#include "runtime/base/error.h"
#include "runtime/simulator/global_memory.h"
#include "runtime/simulator/kernel.h"

#include <deque>
#include <random>

namespace kiln::sim {

struct Block;
struct Cluster;

enum class Fault : uint8_t {
  SharedRace,
  GlobalRace,
  Refill,
  ProxyFence,
  Swizzle,
  InFlight,
  WgmmaFence,
  Uninitialised,
  OutOfBounds,
  Misaligned,
  ReadOnly,
  EarlyExit,
  Deadlock,
  Misuse,
};

std::string_view nameOf(Fault fault);
/// The opcode and its line in the PTX.
std::string describe(const Statement &statement);
std::string describeShared(uint64_t address);

/// A shared address holds the rank of its block above this many bits.
inline constexpr unsigned rankShift = 24;

struct Launch {
  const Kernel &kernel;
  uint32_t blocks;
  uint32_t clusterSize;
  uint32_t threads;
  uint32_t sharedBytes;
  std::vector<uint8_t> parameters;
  GlobalMemory &memory;
  /// The module's global variables.
  const GlobalMemory &constants;
  std::minstd_rand random;
  /// It may start before the launch ahead has ended.
  bool overlaps;
  /// Some block has waited for the launch ahead before it let the next launch start.
  bool waitedFirst = false;
  /// By cluster, the accesses that it has handed over through atomics.
  std::unordered_map<uint32_t, Clock> released;
};

/// Runs every block to its end, or throws the first fault.
void run(Launch &launch);

/// Shared or local memory. Each byte of `taints` is 1 or 0.
struct Storage {
  std::vector<uint8_t> bytes;
  std::vector<uint8_t> taints;

  void reset(size_t size) {
    bytes.assign(size, static_cast<uint8_t>(garbage));
    taints.assign(size, 1);
  }
};

/// One thread's asynchronous copies, whose times count from 1 in order of issue.
class CopyQueue {
public:
  Time issued() const { return finished + pending.size(); }
  bool isIdle() const { return pending.empty(); }
  void push(std::function<void()> copy) { pending.push_back(std::move(copy)); }
  void commit() { groups.push_back(issued()); }

  /// The time of the last copy in all but the newest `count` groups.
  Time allBut(size_t count) const {
    return groups.size() > count ? groups[groups.size() - 1 - count] : 0;
  }

  void finish(Time time) {
    const auto end = pending.begin() + (std::max(time, finished) - finished);
    std::for_each(pending.begin(), end, [](const auto &copy) { copy(); });
    finished += end - pending.begin();
    pending.erase(pending.begin(), end);
  }

private:
  std::vector<std::function<void()>> pending;
  std::vector<Time> groups;
  Time finished = 0;
};

/// A queue for each lane, once any needs one. A lane's copies read as the agent `readers + lane`
/// and write as `writers + lane`.
struct CopyQueues {
  std::vector<CopyQueue> lanes;
  Agent readers = 0;
  Agent writers = 0;
};

/// A warp's side of its warpgroup's wgmmas, whose groups count from 1.
struct WgmmaState {
  struct Use {
    /// The last groups to write and to read the register.
    Time writtenUntil = 0;
    Time readUntil = 0;
    uint32_t pc = 0;
    /// One more than `fences` was when an ordinary instruction last wrote it.
    uint32_t fencesNeeded = 0;
  };
  std::vector<Use> registers;
  Time committed = 0;
  Time completed = 0;
  uint32_t fences = 0;
};

/// Lanes that are at one instruction.
struct Path {
  uint32_t pc;
  LaneMask lanes;
};

struct Warp {
  Warp(Block &block, unsigned index);
  void start();
  /// Runs about `budget` instructions, and says whether it could run any.
  bool run(int budget);

  Register &operator[](Reg reg) { return registers[reg]; }
  const Instruction &instruction() const { return kernel.code[pc]; }
  /// The values of a register that decides what happens, and so must be initialised.
  const Row &defined(Reg reg, LaneMask active, std::string_view use);
  /// The same, for a value that is the same in all lanes.
  uint64_t uniform(Reg reg, LaneMask active, std::string_view use);
  void requireAllLanes(LaneMask active) const;
  /// Those of the lanes that may run while the launch ahead still does.
  LaneMask aheadOfWait(LaneMask active) const;

  // What an instruction can do to the lanes that run it, other than let them go on.
  void jump(LaneMask active, uint32_t target);
  void exit(LaneMask active);
  /// Takes them out until someone calls `resume`.
  void suspend(LaneMask active) { lanes &= ~active; }
  /// Has the instruction tried again later. `reason` says on what, should that be for ever.
  template <class Reason>
  void wait(Reason reason) {
    blocked = true;
    if (explanation)
      *explanation = reason();
  }
  void resume(Path path);
  /// Why a path cannot run, given that it cannot.
  std::string explain(Path path);

  template <class... Args>
  [[noreturn]] void fault(Fault kind, LaneMask culprits, fmt::format_string<Args...> format,
                          Args &&...args) const {
    raise(kind, culprits, format, fmt::make_format_args(args...));
  }

  Block &block;
  Cluster &cluster;
  const Kernel &kernel;
  /// Within the block.
  unsigned index;
  uint32_t pc = 0;
  /// The lanes that have not exited.
  LaneMask live = 0;
  /// The paths that can run, other than the running one, by rank.
  std::vector<Path> paths;
  std::vector<Register> registers;
  Storage local;
  WarpOrder order;
  CopyQueues copies;
  CopyQueues bulkStores;
  WgmmaState wgmma;
  /// As `setmaxnreg` left it.
  int registerLimit = 0;

private:
  int follow(int budget);
  void step();
  [[noreturn]] void raise(Fault kind, LaneMask culprits, fmt::string_view format,
                          fmt::format_args args) const;

  LaneMask lanes = 0;
  uint32_t nextPc = 0;
  bool blocked = false;
  std::string *explanation = nullptr;
};

/// A named barrier of a block, or the barrier of a cluster.
class Barrier {
public:
  struct Sleeper {
    Warp *warp;
    Path path;
  };

  void reset(std::span<Warp *const> members);
  /// `threads` is the count that completes the barrier, or zero for all that have not exited.
  void arrive(Warp &warp, LaneMask lanes, uint32_t threads);
  /// Holds the lanes until the barrier that they last arrived at completes.
  void wait(Warp &warp, LaneMask lanes);
  void completeIfFull();

  const std::vector<Sleeper> &sleepers() const { return asleep; }
  /// As in `128 of 256 threads`.
  std::string progress() const;

private:
  LaneMask &arrivalsOf(const Warp &warp);
  uint32_t arrivedThreads() const;
  uint32_t expectedThreads() const;

  std::span<Warp *const> warps;
  /// By warp; empty until one arrives.
  std::vector<LaneMask> arrived;
  uint32_t expected = 0;
  std::vector<Sleeper> asleep;
  Knowledge gathering;
  Knowledge completed;
};

struct Mbarrier {
  int32_t expected = 0;
  int32_t pending = 0;
  int32_t pendingBytes = 0;
  uint32_t phase = 0;
  /// Stands for the bulk copies that it counts, and ticks with each phase.
  Agent agent = 0;
  Time time = 1;
  Knowledge gathering;
  Knowledge completed;

  void completeIfDone();
};

struct Block {
  Block(Cluster &cluster, unsigned rank) : cluster(cluster), rank(rank) {}
  void start();
  /// Called when some of its threads have exited.
  void noteExit();

  Cluster &cluster;
  unsigned rank;
  uint32_t id = 0;
  std::span<Warp *const> warps;
  bool exited = false;
  /// Indexed by the address without its rank.
  Storage shared;
  std::vector<History> histories;
  std::array<Barrier, 16> barriers;
  std::unordered_map<uint32_t, Mbarrier> mbarriers;
  /// The first of one agent for each warpgroup's tensor core.
  Agent tensorCores = 0;
  /// Registers per thread that warps have given up by `setmaxnreg`.
  int spareRegisters = 0;
  /// The last access to its shared memory by each thread of another block.
  std::map<Agent, Access> visitors;
  /// A thread that had not waited for the launch ahead has run `griddepcontrol.launch_dependents`.
  bool admittedNextEarly = false;
  /// What its threads knew as they exited.
  Knowledge atExit;
};

/// Something that happens in a block's shared memory at a time of the scheduler's choosing.
struct Event {
  Block *block;
  uint32_t pc;
  std::function<void()> happen;
};

/// Its storage serves each cluster of the launch in turn.
struct Cluster {
  explicit Cluster(Launch &launch);
  void run(uint32_t clusterId);

  bool holds(uint32_t block) const { return block - blocks.front().id < launch.clusterSize; }
  bool isThread(Agent agent) const { return agent < firstThread + warps.size() * warpSize; }
  unsigned threadOf(Agent agent) const {
    return (agent - firstThread) % (blocks.front().warps.size() * warpSize);
  }
  Agent newAgents(unsigned count) { return std::exchange(nextAgent, nextAgent + count); }

  Launch &launch;
  uint32_t id = 0;
  std::deque<Block> blocks;
  std::vector<Warp *> warps;
  Barrier barrier;
  std::vector<Event> events;

private:
  void completeAnEvent();
  [[noreturn]] void reportDeadlock();

  std::deque<Warp> warpStorage;
  Agent nextAgent = 0;
};

/// Checks an ordinary instruction against the wgmmas in flight.
void checkWgmmaRegisters(Warp &warp, LaneMask active);

} // namespace kiln::sim
