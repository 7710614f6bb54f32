#include "driver/bench/timer.h"

#include "runtime/base/error.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kiln::bench {
namespace {

/// Long enough that the few microseconds between two graphs do not show.
constexpr double shortestSample = 1e-3, longestSample = 3e-3;
/// A small budget gets shorter samples, until there would be this many.
constexpr int wantedRounds = 10;
/// Bounds the time spent recording when calls are very short.
constexpr int mostCalls = 1024;
constexpr int fewestRounds = 5;
/// L2 does not evict strictly in order of use, so it takes more than its own size to flush it.
constexpr double flushFactor = 2;

struct Runner {
  Candidate *candidate;
  Replay replay;
  /// A first estimate for one replay.
  double seconds;
};

/// Records a graph of one turn to learn how long a call takes, then one of the right length.
Runner prepare(Candidate &candidate, int sets, double secondsPerSample, const Method &method,
               Clock &clock) {
  Record record = std::exchange(candidate.record, nullptr);
  Replay replay = record(sets);
  // The first replay also uploads the graph.
  replay();
  clock.mark();
  replay();
  clock.mark();
  double secondsPerCall = std::max(clock.takeIntervals().back() / sets, 1e-6);

  double wanted = method.callsPerGraph
                      ? method.callsPerGraph
                      : std::min<double>(secondsPerSample / secondsPerCall, mostCalls);
  int calls = sets * static_cast<int>(std::ceil(wanted / sets));
  candidate.callsPerGraph = calls;
  return {&candidate, calls == sets ? replay : record(calls), calls * secondsPerCall};
}

void measure(std::span<const Runner> runners, const Method &method, Clock &clock) {
  double roundMs = 0;
  for (const Runner &runner : runners)
    roundMs += 1e3 * runner.seconds;
  int warmUpRounds = std::max<int>(1, std::ceil(method.warmUpMs / roundMs));
  int rounds = std::max<int>(fewestRounds, std::ceil(method.measureMs / roundMs));

  for (int round = 0; round < warmUpRounds; ++round)
    for (const Runner &runner : runners)
      runner.replay();

  std::vector<Candidate *> order;
  clock.mark();
  for (int round = 0; round < rounds; ++round)
    for (size_t turn = 0; turn < runners.size(); ++turn) {
      const Runner &runner = runners[(round + turn) % runners.size()];
      runner.replay();
      clock.mark();
      order.push_back(runner.candidate);
    }

  std::vector<double> intervals = clock.takeIntervals();
  std::span<const double> latest = std::span(intervals).last(order.size());
  double elapsed = 0;
  for (size_t i = 0; i < order.size(); ++i) {
    order[i]->samples.push_back(latest[i] / order[i]->callsPerGraph);
    order[i]->starts.push_back(elapsed);
    elapsed += latest[i];
  }
}

double quantile(std::span<const double> sorted, double fraction) {
  double position = fraction * (sorted.size() - 1);
  auto below = static_cast<size_t>(position);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)], position - below);
}

} // namespace

Record recordCalls(const std::function<void(int call)> &enqueue) {
  return [enqueue](int calls) -> Replay {
    return [=] {
      for (int call = 0; call < calls; ++call)
        enqueue(call);
    };
  };
}

double Candidate::seconds() const { return summarize(samples).median; }

int setsFor(const Method &method, double bytes, double l2Bytes) {
  if (!method.cold)
    return 1;
  return std::min<double>(1 + std::ceil(flushFactor * l2Bytes / bytes), mostCalls);
}

bool staysCold(int sets, double bytes, double l2Bytes) {
  return (sets - 1) * bytes >= flushFactor * l2Bytes;
}

void timeInTurn(std::span<Candidate> candidates, int sets, const Method &method, Clock &clock) {
  double secondsPerSample = std::clamp(1e-3 * method.measureMs / wantedRounds / candidates.size(),
                                       shortestSample, longestSample);
  std::vector<Runner> runners;
  for (Candidate &candidate : candidates) {
    try {
      if (candidate.record)
        runners.push_back(prepare(candidate, sets, secondsPerSample, method, clock));
    } catch (const Error &error) {
      candidate.failure = error.what();
    }
  }
  try {
    if (!runners.empty())
      measure(runners, method, clock);
  } catch (const Error &error) {
    // A fault shows only once the stream is waited for, so it cannot be traced to one of them.
    for (const Runner &runner : runners)
      runner.candidate->failure = error.what();
  }
}

Summary summarize(std::vector<double> samples) {
  std::ranges::sort(samples);
  double median = quantile(samples, 0.5);
  return {median, (quantile(samples, 0.75) - quantile(samples, 0.25)) / (2 * median)};
}

} // namespace kiln::bench
