// Tells a real change in speed between two runs from noise.
//
// Two things would fool a plain test on the samples. A card is faster in one run than in the next,
// so where both runs timed the same peers, each of Kiln's samples is divided by theirs of the same
// round. And neighbouring samples rise and fall together, so they are pooled into a few consecutive
// batches, whose medians are nearly independent. The Mann-Whitney test then compares the batches.
#pragma once

#include "driver/bench/report.h"

namespace kiln::bench {

/// What became of one case. `Broken` is a new failure.
enum class Verdict : uint8_t {
  Slower,
  Broken,
  StillFailing,
  Faster,
  Same,
  Fixed,
  Untimed,
  New,
  Missing
};

struct Change {
  std::string name;
  Verdict verdict{};
  /// Kiln's median times, where it was timed.
  std::optional<double> oldSeconds;
  std::optional<double> newSeconds;
  /// Where both were: the old time over the new, and how often chance alone would give as much.
  std::optional<double> speedup;
  double chance = 1;
  /// Whether `speedup` is corrected by the peers for the card's drift.
  bool corrected = false;
  std::string failure;

  bool isRegression() const { return verdict <= Verdict::Broken; }
};

struct Comparison {
  std::string oldCommit;
  std::string newCommit;
  /// Differences in card or method, which make the figures doubtful.
  std::vector<std::string> warnings;
  /// In the new run's order, followed by the cases that it lacks.
  std::vector<Change> changes;
};

/// A change counts if it is significant and larger than `threshold`, a fraction.
Comparison compare(const Report &before, const Report &after, double threshold);

/// The two-sided probability of the exact Mann-Whitney test.
double rankSumChance(std::span<const double> a, std::span<const double> b);

} // namespace kiln::bench
