#include "driver/bench/compare.h"

#include "driver/bench/present.h"

#include <fmt/format.h>

#include <cmath>
#include <map>
#include <numeric>

namespace kiln::bench {
namespace {

constexpr size_t mostBatches = 10;
constexpr double significance = 0.01;

/// The peer of this name, if it was timed in the same rounds as Kiln.
const Candidate *timedPeer(const Case &result, const std::string &name) {
  auto peer = std::ranges::find(result.peers(), name, &Candidate::name);
  return peer != result.peers().end() && peer->samples.size() == result.kiln().samples.size()
             ? &*peer
             : nullptr;
}

/// Kiln's samples over the geometric mean of those of the peers.
std::vector<double> relativeTimes(const Case &result, std::span<const std::string> peers) {
  std::vector<double> times = result.kiln().samples;
  for (const std::string &name : peers) {
    const std::vector<double> &samples = timedPeer(result, name)->samples;
    for (size_t round = 0; round < times.size(); ++round)
      times[round] /= std::pow(samples[round], 1.0 / peers.size());
  }
  return times;
}

std::vector<double> batchMedians(const std::vector<double> &times) {
  size_t batches = std::min(times.size(), mostBatches);
  auto start = [&](size_t batch) { return times.begin() + batch * times.size() / batches; };
  std::vector<double> medians;
  for (size_t batch = 0; batch < batches; ++batch)
    medians.push_back(summarize({start(batch), start(batch + 1)}).median);
  return medians;
}

void compareTimes(const Case &before, const Case &after, bool samePeers, double threshold,
                  Change &change) {
  std::vector<std::string> peers;
  for (const Candidate &peer : after.peers())
    if (samePeers && timedPeer(before, peer.name) && timedPeer(after, peer.name))
      peers.push_back(peer.name);
  std::vector<double> oldTimes = relativeTimes(before, peers);
  std::vector<double> newTimes = relativeTimes(after, peers);
  double speedup = summarize(oldTimes).median / summarize(newTimes).median;

  change.speedup = speedup;
  change.corrected = !peers.empty();
  change.chance = rankSumChance(batchMedians(oldTimes), batchMedians(newTimes));
  bool isReal = change.chance < significance && std::max(speedup, 1 / speedup) > 1 + threshold;
  change.verdict = !isReal ? Verdict::Same : speedup > 1 ? Verdict::Faster : Verdict::Slower;
}

std::optional<double> secondsOf(const Case *result) {
  return result && result->kiln().isTimed() ? std::optional(result->kiln().seconds())
                                            : std::nullopt;
}

Change compareCase(const Case *before, const Case &after, bool samePeers, double threshold) {
  Change change{.name = after.fullName(),
                .verdict = Verdict::Untimed,
                .oldSeconds = secondsOf(before),
                .newSeconds = secondsOf(&after),
                .failure = after.kiln().failure};
  bool failedBefore = before && !before->kiln().failure.empty();
  if (!change.failure.empty())
    change.verdict = failedBefore ? Verdict::StillFailing : Verdict::Broken;
  else if (!before)
    change.verdict = Verdict::New;
  else if (failedBefore)
    change.verdict = Verdict::Fixed;
  else if (change.oldSeconds && change.newSeconds)
    compareTimes(*before, after, samePeers, threshold, change);
  return change;
}

std::vector<std::string> findDifferences(const Setup &before, const Setup &after) {
  std::vector<std::string> warnings;
  auto check = [&](std::string_view what, auto describe) {
    if (std::string was = describe(before), is = describe(after); was != is)
      warnings.push_back(fmt::format("the {} differ: {} before, and {} now", what,
                                     was.empty() ? "none" : was, is.empty() ? "none" : is));
  };
  check("cards", [](const Setup &setup) {
    return setup.card ? fmt::format("{} (CUDA {})", setup.card->name, setup.card->driver) : "";
  });
  check("methods", [](const Setup &setup) {
    const Method &method = setup.method;
    return fmt::format(
        "{}, {:g} + {:g} ms{}", describe(method), method.warmUpMs, method.measureMs,
        method.callsPerGraph ? fmt::format(", {} calls a graph", method.callsPerGraph) : "");
  });
  check("peers' versions", [](const Setup &setup) { return setup.peers; });
  check("definitions", [](const Setup &setup) { return setup.constants; });
  return warnings;
}

} // namespace

double rankSumChance(std::span<const double> a, std::span<const double> b) {
  size_t below = 0, above = 0;
  for (double x : a)
    for (double y : b) {
      below += x < y;
      above += x > y;
    }
  // Ties count against there being a difference.
  size_t pairs = a.size() * b.size(), against = pairs - std::max(below, above);

  // How many orderings give each number of pairs: the coefficients of a Gaussian binomial.
  std::vector<double> orderings(pairs + 1);
  orderings[0] = 1;
  for (size_t i = 1; i <= a.size(); ++i) {
    for (size_t k = pairs; k >= b.size() + i; --k)
      orderings[k] -= orderings[k - b.size() - i];
    for (size_t k = i; k <= pairs; ++k)
      orderings[k] += orderings[k - i];
  }
  double tail = std::accumulate(orderings.begin(), orderings.begin() + against + 1, 0.0);
  return std::min(1.0, 2 * tail / std::accumulate(orderings.begin(), orderings.end(), 0.0));
}

Comparison compare(const Report &before, const Report &after, double threshold) {
  Comparison comparison{before.setup.commit, after.setup.commit,
                        findDifferences(before.setup, after.setup)};
  // Namesakes are matched in order.
  std::multimap<std::string, const Case *> unmatched;
  for (const Case &result : before.cases)
    unmatched.emplace(result.fullName(), &result);

  for (const Case &result : after.cases) {
    auto [first, last] = unmatched.equal_range(result.fullName());
    const Case *old = first == last ? nullptr : unmatched.extract(first).mapped();
    comparison.changes.push_back(
        compareCase(old, result, before.setup.peers == after.setup.peers, threshold));
  }
  for (const auto &[name, result] : unmatched)
    comparison.changes.push_back({name, Verdict::Missing, secondsOf(result)});
  return comparison;
}

} // namespace kiln::bench
