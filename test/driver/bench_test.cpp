// The timer, on a clock that only replays move, and the statistics of a comparison.
#include "driver/bench/compare.h"
#include "runtime/base/error.h"
#include "runtime/base/files.h"

#include <gmock/gmock.h>

#include <random>

namespace kiln::bench {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::HasSubstr;

struct FakeClock : Clock {
  double now = 0;
  /// Each replay multiplies the time of later ones by this, as a card does that heats up.
  double drift = 1;
  double slowdown = 1;
  std::string replayed;
  std::vector<double> marks;

  void mark() override { marks.push_back(now); }

  std::vector<double> takeIntervals() override {
    std::vector<double> intervals;
    for (size_t i = 1; i < marks.size(); ++i)
      intervals.push_back(marks[i] - marks[i - 1]);
    marks.clear();
    return intervals;
  }

  Candidate candidate(const std::string &name, double secondsPerCall) {
    return {.name = name, .record = [=, this](int calls) -> Replay {
              return [=, this] {
                now += calls * secondsPerCall * slowdown;
                slowdown *= drift;
                replayed += name;
              };
            }};
  }
};

constexpr Method method{.warmUpMs = 20, .measureMs = 300};

TEST(Timer, GivesSecondsPerCallWithinTheBudget) {
  FakeClock clock;
  std::vector candidates = {clock.candidate("A", 2e-5), clock.candidate("B", 1e-3)};
  timeInTurn(candidates, 4, method, clock);
  EXPECT_THAT(candidates[0].samples, Each(DoubleNear(2e-5, 1e-12)));
  EXPECT_THAT(candidates[1].samples, Each(DoubleNear(1e-3, 1e-12)));
  EXPECT_EQ(candidates[0].callsPerGraph, 152);
  EXPECT_EQ(candidates[1].callsPerGraph, 4);
  EXPECT_NEAR(clock.now, 0.32, 0.02);
}

TEST(Timer, SmallBudgetShortensTheSamples) {
  for (auto [measureMs, calls] : {std::pair{39.9, 200}, {5.0, 100}}) {
    FakeClock clock;
    std::vector candidates = {clock.candidate("A", 1.001e-5), clock.candidate("B", 1.001e-5)};
    timeInTurn(candidates, 1, {.measureMs = measureMs}, clock);
    EXPECT_EQ(candidates[0].callsPerGraph, calls);
  }
}

TEST(Timer, RotatesWhoGoesFirst) {
  FakeClock clock;
  std::vector candidates = {clock.candidate("A", 1), clock.candidate("B", 1),
                            clock.candidate("C", 1)};
  timeInTurn(candidates, 1, method, clock);
  EXPECT_THAT(clock.replayed, testing::EndsWith("ABCBCACABABCBCA"));
}

TEST(Timer, DriftDoesNotFavourAnyCandidate) {
  FakeClock clock;
  clock.drift = 1.002;
  std::vector candidates = {clock.candidate("A", 1e-3), clock.candidate("B", 1e-3)};
  timeInTurn(candidates, 1, method, clock);
  EXPECT_GT(clock.slowdown, 1.1);
  EXPECT_NEAR(summarize(candidates[0].samples).median / summarize(candidates[1].samples).median, 1,
              0.003);
}

TEST(Timer, RoundsCallsUpToWholeTurns) {
  FakeClock clock;
  std::vector candidates = {clock.candidate("A", 1e-3)};
  timeInTurn(candidates, 3, {.callsPerGraph = 7}, clock);
  EXPECT_EQ(candidates[0].callsPerGraph, 9);
}

TEST(Timer, OneFailureLeavesTheOthers) {
  FakeClock clock;
  std::vector<Candidate> candidates = {{.record = [](int) -> Replay { fail("no capture"); }},
                                       clock.candidate("B", 1e-3)};
  timeInTurn(candidates, 1, method, clock);
  EXPECT_EQ(candidates[0].failure, "no capture");
  EXPECT_TRUE(candidates[0].samples.empty());
  EXPECT_EQ(candidates[1].failure, "");
  EXPECT_FALSE(candidates[1].samples.empty());
}

TEST(Timer, RotatesEnoughSetsToFlushL2) {
  for (double bytes : {1e6, 4.9e7, 1e8, 1e10}) {
    int sets = setsFor(method, bytes, 5e7);
    EXPECT_TRUE(staysCold(sets, bytes, 5e7));
    EXPECT_FALSE(staysCold(sets - 1, bytes, 5e7));
  }
  EXPECT_EQ(setsFor({.cold = false}, 1e6, 5e7), 1);
  EXPECT_EQ(setsFor(method, 0, 5e7), 1024);
}

TEST(Timer, SummaryIgnoresOutliers) {
  Summary summary = summarize({1000, 11, 10, 9, 0.001});
  EXPECT_EQ(summary.median, 10);
  EXPECT_EQ(summary.spread, 0.1);
}

TEST(Comparison, RankSumChanceIsExact) {
  using Times = std::vector<double>;
  EXPECT_DOUBLE_EQ(rankSumChance(Times{1, 2, 3, 4, 5}, Times{6, 7, 8, 9, 10}), 2.0 / 252);
  EXPECT_DOUBLE_EQ(rankSumChance(Times{7, 8, 4.5}, Times{1, 2, 3, 5}), 2 * 2.0 / 35);
  EXPECT_EQ(rankSumChance(Times{1, 1, 1}, Times{1, 1, 1}), 1);
  EXPECT_EQ(rankSumChance(Times{1}, Times{2}), 1);
}

/// A run on a card that is up to a tenth off its usual speed, and wanders during the run too.
Report noisyRun(std::mt19937 &random, double slowdown) {
  std::normal_distribution noise(0.0, 0.005);
  double drift = std::uniform_real_distribution(-0.1, 0.1)(random);
  Case result{.candidates = {{.name = "kiln"}, {.name = "peer"}}};
  for (int round = 0; round < 60; ++round) {
    drift += noise(random);
    result.candidates[0].samples.push_back(slowdown * std::exp(drift + 3 * noise(random)));
    result.candidates[1].samples.push_back(std::exp(drift + 3 * noise(random)));
  }
  return {.cases = {result}};
}

TEST(Comparison, SeesFivePercentThroughDriftAndNothingElse) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): the test must repeat.
  auto verdict = [&](double slowdown) {
    Report before = noisyRun(random, 1);
    return compare(before, noisyRun(random, slowdown), 0.025).changes[0].verdict;
  };
  for (int trial = 0; trial < 200; ++trial) {
    EXPECT_EQ(verdict(1), Verdict::Same);
    EXPECT_EQ(verdict(1.05), Verdict::Slower);
    EXPECT_EQ(verdict(0.95), Verdict::Faster);
  }
}

TEST(Roofline, KernelsAssembleAtFullSpeed) {
  for (auto [target, name] : {std::pair{Target::Sm80, "sm_80"}, {Target::Sm90a, "sm_90a"}}) {
    std::string path = testing::TempDir() + "roofline-" + name;
    std::ofstream(path + ".ptx") << tensorCorePtx(target);
    std::string command = fmt::format("'{0}' -v -arch {1} '{2}.ptx' -o /dev/null 2> '{2}.log'",
                                      KILN_PTXAS, name, path);
    // NOLINTNEXTLINE(bugprone-command-processor)
    EXPECT_EQ(std::system(command.c_str()), 0);
    std::string log = readFile(path + ".log");
    EXPECT_THAT(log, HasSubstr(" 0 bytes spill stores"));
    EXPECT_THAT(log, testing::Not(HasSubstr("C75")));
  }
}

} // namespace
} // namespace kiln::bench
