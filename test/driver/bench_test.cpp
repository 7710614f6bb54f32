// The timer and the report, on a clock that only replays move.
#include "driver/bench/report.h"
#include "runtime/error.h"

#include <gmock/gmock.h>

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

Case timedCase() {
  return {.name = "square",
          .flops = 1e11,
          .bytes = 2e8,
          .candidates = {{.name = "kiln", .error = 0.0017, .samples = {2e-4}},
                         {.name = "slow", .samples = {4e-4}},
                         {.name = "fast", .samples = {1e-4}},
                         {.name = "broken", .failure = "out of \"memory\""}}};
}

TEST(Report, RowsGiveRatesAndRatios) {
  std::string rows = formatRows(timedCase());
  EXPECT_THAT(rows, testing::ContainsRegex(
                        "square +kiln +1.7e-03 +200.00 +0.0% +500.0 +1000 +0.500x best peer\n"));
  EXPECT_THAT(rows, HasSubstr("2.000x slow\n"));
  EXPECT_THAT(rows, testing::ContainsRegex("broken +FAILED: out of"));
}

TEST(Report, JsonKeepsSamplesAndFailures) {
  Report report{.card = Card{"H100", "13.0", 1 << 25}, .cases = {timedCase()}};
  std::string json = toJson(report);
  EXPECT_THAT(json, HasSubstr(R"("format": 1,)"));
  EXPECT_THAT(json, HasSubstr(R"("card": "H100")"));
  EXPECT_THAT(json, testing::ContainsRegex("samples_seconds[^0-9]*0.0002"));
  EXPECT_THAT(json, HasSubstr(R"("failure": "out of \"memory\"")"));
  EXPECT_EQ(countFailures(report), 1);
}

} // namespace
} // namespace kiln::bench
