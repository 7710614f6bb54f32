// A launch may start early on just what nothing that can still be running has to do with.
#include "runtime/call/chain.h"

#include "runtime/call/executor.h"
#include "test/runtime/helpers.h"

#include <random>
#include <set>

namespace kiln::testing {
namespace {

const Signature signature = {
    "k", {tensor("w", Kind::In, {named("N")}), tensor("y", Kind::Out, {named("N")})}, {"N"}};

enum Slots : plan::Slot { W, One, Early, Apart, Scratch, SlotCount };

plan::Launch launchOf(bool overlap, bool admitsEarly) {
  return {.entry = "k",
          .blocks = One,
          .cluster = One,
          .arguments = {{.index = Early}, {.index = Apart}},
          .overlap = overlap,
          .admitsEarly = admitsEarly,
          .settled = {{Early, W}},
          .independent = {Apart}};
}

const plan::Launch plain = launchOf(false, false), waiting = launchOf(true, false),
                   admitting = launchOf(true, true);

Module moduleOf(const std::vector<plan::Step> &steps) {
  return {signature, [steps](const Guard &, Device &device) {
            const Variant variant = {.plan = {.slots = SlotCount,
                                              .inputs = {{W, plan::Input::Kind::Address, "w"}},
                                              .constants = {{One, 1}},
                                              .steps = steps}};
            return loadVariant(signature, variant, static_cast<PtxDevice &>(device));
          }};
}

class ChainTest : public ::testing::Test {
protected:
  ChainTest() {
    startCapture();
    device.onLaunch = [this](const LaunchRequest &request) {
      answers.push_back(argumentAt<Bits>(request, 0) != 0);
      independent.push_back(argumentAt<Bits>(request, 1) != 0);
      addStep();
    };
  }

  void startCapture() {
    static uint64_t captures = 0;
    device.point = {++captures};
    steps = 0;
  }
  /// Each capture has its steps at the same addresses.
  void addStep() {
    if (device.point.capture)
      device.point.lastStep = std::bit_cast<const void *>(++steps);
  }

  /// For each launch, whether it was told that it may read `w` early.
  std::vector<bool> run(Module &module, uintptr_t w, uintptr_t y) {
    independent.clear();
    call(module, device, {viewAt(256 * (w + 1), {64}), viewAt(256 * (y + 1), {64})});
    return std::exchange(answers, {});
  }

  RecordingDevice device;
  uintptr_t steps = 0;
  std::vector<bool> answers, independent;
};

TEST_F(ChainTest, OutsideACaptureOnlyTheCallsOwnLaunchesAreKnown) {
  device.point = {};
  Module one = moduleOf({waiting}), three = moduleOf({admitting, plain, waiting});
  EXPECT_EQ(run(one, 0, 1), std::vector{false});
  EXPECT_EQ(run(one, 0, 1), std::vector{false});
  EXPECT_EQ(run(three, 0, 1), (std::vector{false, false, true}));
}

TEST_F(ChainTest, ATensorThatIsPartlyWrittenIsNotSettled) {
  Module module = moduleOf({waiting});
  call(module, device, {viewAt(4096, {64}), viewAt(4, {64})});
  answers.clear();
  EXPECT_EQ(run(module, 0, 5), std::vector{false});
}

TEST_F(ChainTest, ALongRunOfLaunchesThatDoNotWaitIsForgottenSafely) {
  Module first = moduleOf({waiting}), next = moduleOf({admitting});
  run(first, 0, 1);
  for (uintptr_t y = 2; y < 100; ++y)
    EXPECT_EQ(run(next, y - 1, y), std::vector{false}) << y;
}

TEST_F(ChainTest, ScratchMayBeAnyonesMemory) {
  Module bare = moduleOf({waiting});
  Module with = moduleOf({plan::Allocate{Scratch, DType::U8, {One}}, waiting});
  std::vector<bool> found;
  for (uintptr_t y = 1; Module *module : {&bare, &bare, &with, &bare, &bare}) {
    run(*module, 0, y++);
    found.push_back(independent.front());
  }
  EXPECT_EQ(found, (std::vector{false, true, false, false, true}));
}

TEST_F(ChainTest, SeparatedCallsStillReadEarly) {
  Module module = moduleOf({waiting});
  run(module, 0, 1);
  Chain::separateCalls();
  EXPECT_EQ(run(module, 0, 2), std::vector{true});
  EXPECT_EQ(independent, std::vector{false});
}

TEST_F(ChainTest, AFewLaunchesInARowLeadAndStayUnfinished) {
  plan::Launch leading = waiting;
  leading.independent = {};
  leading.leads = {{Apart, One}};
  Module module = moduleOf({leading});
  std::vector<bool> leads, settled;
  for (uintptr_t y = 2; y < 9; ++y) {
    settled.push_back(run(module, y - 2, y).front());
    leads.push_back(independent.front());
  }
  EXPECT_EQ(leads, (std::vector{false, true, true, false, true, true, false}));
  EXPECT_EQ(settled, (std::vector{false, true, false, false, true, false, false}));
}

TEST_F(ChainTest, AgreesWithAModelOfTheStream) {
  const std::vector<plan::Step> plans[] = {
      {waiting}, {admitting}, {waiting, admitting}, {plain, waiting}};
  std::vector<std::unique_ptr<Module>> modules;
  for (const auto &plan : plans)
    modules.emplace_back(new Module(moduleOf(plan)));
  constexpr uintptr_t tensors = 5;
  const std::set<uintptr_t> all = {0, 1, 2, 3, 4};
  std::set<uintptr_t> unfinished = all, read;
  std::mt19937 random(1);
  int settled = 0;
  for (int turn = 0; turn < 2000; ++turn) {
    if (random() % 8 == 0) {
      random() % 2 ? addStep() : startCapture();
      unfinished = all;
    }
    const size_t kind = random() % modules.size();
    const uintptr_t w = random() % tensors, y = (w + 1 + random() % (tensors - 1)) % tensors;
    std::vector<bool> expected, apart;
    for (const plan::Step &step : plans[kind]) {
      expected.push_back(!unfinished.contains(w));
      apart.push_back(expected.back() && !unfinished.contains(y) && !read.contains(y));
      if (!std::get<plan::Launch>(step).admitsEarly)
        unfinished = read = {};
      unfinished.insert(y);
      read.insert(w);
    }
    ASSERT_EQ(run(*modules[kind], w, y), expected) << "turn " << turn;
    ASSERT_EQ(independent, apart) << "turn " << turn;
    settled += expected.front();
  }
  EXPECT_GT(settled, 500);
}

} // namespace
} // namespace kiln::testing
