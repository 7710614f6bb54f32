// Running a launch. Clusters run one after another, since none may wait for another; within one,
// the seed decides how warps interleave and when asynchronous events happen.
#include "runtime/base/hooks.h"
#include "runtime/simulator/machine.h"

#include <algorithm>
#include <numeric>

namespace kiln::sim {
namespace {

/// Lines such as `note: block 0, threads 128-255: ...`, one for each run of threads that wait
/// alike.
class WaitList {
public:
  void add(const Warp &warp, Path path, const std::string &reason) {
    for (unsigned lane : EachLane{path.lanes})
      waits[{warp.block.id, warp.index * warpSize + lane}] = {warp.kernel.code[path.pc].statement,
                                                              reason};
  }

  void add(const Barrier &barrier, const std::string &name) {
    for (const auto &[warp, path] : barrier.sleepers())
      add(*warp, path, fmt::format("{}, where {} have arrived", name, barrier.progress()));
  }

  [[noreturn]] void report(const ModuleSyntax &module) const {
    std::string notes;
    for (auto first = waits.begin(); first != waits.end();) {
      const auto [block, thread] = first->first;
      const auto &[statement, reason] = first->second;
      auto end = first;
      unsigned count = 0;
      for (; end != waits.end() && end->first == std::pair(block, thread + count) &&
             end->second == first->second;
           ++end)
        ++count;
      notes += fmt::format(
          "\n{}: note: in block {}, {} at {} for {}", whereIs(module, *statement), block,
          count == 1 ? fmt::format("thread {} waits", thread)
                     : fmt::format("threads {}-{} wait", thread, thread + count - 1),
          describe(*statement), reason);
      first = end;
    }
    fail("{}: error: {}: no thread can go on{}", whereIs(module, *waits.begin()->second.first),
         nameOf(Fault::Deadlock), notes);
  }

private:
  std::map<std::pair<uint32_t, unsigned>, std::pair<const Statement *, std::string>> waits;
};

[[noreturn]] void reportEarlyExit(const Block &block, uint32_t pc) {
  const Kernel &kernel = block.cluster.launch.kernel;
  const Statement &statement = *kernel.code[pc].statement;
  fail("{}: error: {}: block {} may exit before {} is done with its shared memory",
       whereIs(kernel.module, statement), nameOf(Fault::EarlyExit), block.id, describe(statement));
}

} // namespace

void Block::start() {
  const Launch &launch = cluster.launch;
  id = cluster.id * launch.clusterSize + rank;
  exited = false;
  shared.reset(launch.kernel.dynamicShared + launch.sharedBytes);
  histories.resize((shared.bytes.size() + granuleBytes - 1) / granuleBytes);
  for (History &history : histories)
    history.clear();
  for (Barrier &barrier : barriers)
    barrier.reset(warps);
  mbarriers.clear();
  tensorCores = cluster.newAgents((warps.size() + 3) / 4);
  spareRegisters = 0;
  visitors.clear();
  admittedNextEarly = false;
  atExit.clear();
  for (Warp *warp : warps)
    warp->start();
}

void Block::noteExit() {
  for (Barrier &barrier : barriers)
    barrier.completeIfFull();
  cluster.barrier.completeIfFull();
  exited = std::ranges::none_of(warps, &Warp::live);
  if (!exited)
    return;
  cluster.launch.waitedFirst |= atExit.seen[launchAhead] && !admittedNextEarly;
  for (const auto &[agent, access] : visitors)
    if (atExit.seen[agent] < access.time)
      reportEarlyExit(*this, access.pc);
  for (const Event &event : cluster.events)
    if (event.block == this)
      reportEarlyExit(*this, event.pc);
}

Cluster::Cluster(Launch &launch) : launch(launch) {
  const unsigned warpsPerBlock = (launch.threads + warpSize - 1) / warpSize;
  for (unsigned rank = 0; rank < launch.clusterSize; ++rank) {
    Block &block = blocks.emplace_back(*this, rank);
    for (unsigned index = 0; index < warpsPerBlock; ++index)
      warps.push_back(&warpStorage.emplace_back(block, index));
  }
  for (Block &block : blocks)
    block.warps = std::span(warps).subspan(block.rank * warpsPerBlock, warpsPerBlock);
}

void Cluster::run(uint32_t clusterId) {
  id = clusterId;
  nextAgent = firstThread + warps.size() * warpSize;
  barrier.reset(warps);
  for (Block &block : blocks)
    block.start();

  auto &random = launch.random;
  // In some clusters copies are prompt, and in others they complete only once all threads wait.
  const unsigned promptness = random() % 3 * 4;
  std::vector<Warp *> turns = warps;
  while (!std::ranges::all_of(blocks, &Block::exited)) {
    hooks.checkInterrupt();
    bool progressed = false;
    for (size_t i = 0; i < turns.size(); ++i) {
      std::swap(turns[i], turns[i + random() % (turns.size() - i)]);
      progressed |= turns[i]->run(16 << random() % 9);
      if (!events.empty() && random() % 16 < promptness) {
        completeAnEvent();
        progressed = true;
      }
    }
    if (progressed)
      continue;
    if (events.empty())
      reportDeadlock();
    completeAnEvent();
  }
}

void Cluster::completeAnEvent() {
  std::swap(events.back(), events[launch.random() % events.size()]);
  const Event event = std::move(events.back());
  events.pop_back();
  event.happen();
}

void Cluster::reportDeadlock() {
  WaitList waits;
  for (Warp *warp : warps)
    for (const Path path : warp->paths)
      waits.add(*warp, path, warp->explain(path));
  for (const Block &block : blocks)
    for (size_t i = 0; i < block.barriers.size(); ++i)
      waits.add(block.barriers[i], fmt::format("barrier {}", i));
  waits.add(barrier, "the cluster's barrier");
  waits.report(launch.kernel.module);
}

void run(Launch &launch) {
  // A kernel that sleeps is waiting for other blocks, which it may do for those with lower numbers.
  const bool inOrder = std::ranges::any_of(launch.kernel.syntax.statements, [](const Statement &s) {
    return s.opcode.starts_with("nanosleep");
  });
  // Steps of a size prime to the count visit each cluster once.
  const uint64_t count = launch.blocks / launch.clusterSize;
  const uint64_t first = inOrder ? 0 : launch.random() % count;
  uint64_t stride = inOrder ? 1 : launch.random() % count;
  while (std::gcd(stride, count) != 1)
    ++stride;
  Cluster cluster(launch);
  for (uint64_t i = 0; i < count; ++i)
    cluster.run((first + i * stride) % count);
  launch.memory.endLaunch(!launch.overlaps || launch.waitedFirst);
}

} // namespace kiln::sim
