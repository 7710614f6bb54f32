// A call that takes a shortcut asks of the device just what it would have asked without one.
#include "runtime/call/shortcuts.h"

#include "runtime/call/executor.h"
#include "test/runtime/helpers.h"

#include <random>
#include <thread>

namespace kiln::testing {
namespace {

using Input = plan::Input::Kind;

const Signature signature = {
    "k",
    {tensor("x", Kind::In, {named("N")}),
     tensor("y", Kind::Out, {named("N")}),
     {.name = "alpha", .kind = Kind::Scalar, .element = DType::F64},
     {.name = "C", .kind = Kind::Constant, .defaultValue = "a", .candidates = {"a", "b"}}},
    {"N"}};

enum Slots : plan::Slot { X, Y, XStride, Alpha, N, One, Temporary, Scratch, SlotCount };

const plan::Launch launch = {.entry = "k",
                             .blocks = N,
                             .cluster = One,
                             .arguments = {{.index = X},
                                           {plan::Argument::Kind::Map},
                                           {.index = XStride},
                                           {.index = Alpha},
                                           {.index = Temporary}}};

/// It has a variant for each guard, whose `Temporary` tells which.
Module moduleOf(const std::vector<plan::Step> &steps) {
  return {signature, [steps](const Guard &guard, Device &device) {
            const Bits mark = guard.facts.at("x").aligned + 2 * guard.facts.at("y").aligned +
                              4 * (guard.instance.constants.at("C") == Literal("b"));
            Variant variant = {.plan = {.slots = SlotCount,
                                        .maps = 1,
                                        .inputs = {{X, Input::Address, "x"},
                                                   {Y, Input::Address, "y"},
                                                   {XStride, Input::Stride, "x"},
                                                   {Alpha, Input::Scalar, "alpha"},
                                                   {N, Input::Scalar, "N"}},
                                        .constants = {{One, 1}, {Temporary, mark}},
                                        .steps = steps}};
            variant.plan.steps.insert(variant.plan.steps.begin(),
                                      plan::EncodeMap{0, DType::F32, Y, {N}});
            variant.inPlace = {{"x", "y"}};
            return loadVariant(signature, variant, static_cast<PtxDevice &>(device));
          }};
}

class ShortcutsTest : public ::testing::Test {
protected:
  ShortcutsTest() {
    device.onLaunch = [this](const LaunchRequest &request) {
      std::string line = fmt::format("launch {} on {}:", request.blocks, request.stream);
      for (size_t i = 0; i < request.arguments.size(); ++i) {
        const auto word = argumentAt<Bits>(request, i);
        const bool isCopy = i == 0 && word - base >= sizeof memory;
        line += isCopy ? " copy" : fmt::format(" {:x}", word);
      }
      device.log.push_back(line);
    };
  }

  std::vector<std::string> logOf(Module &module, const std::vector<Argument> &arguments,
                                 Stream stream = nullptr) {
    device.log.push_back(errorOf([&] { call(module, device, arguments, stream); }));
    // A map that has not moved need not be encoded again. The launch's line shows what it holds.
    std::erase_if(device.log, [](const std::string &line) { return line.starts_with("encode"); });
    return std::exchange(device.log, {});
  }

  alignas(256) std::array<float, 256> memory{};
  uintptr_t base = std::bit_cast<uintptr_t>(memory.data());
  RecordingDevice device;
};

TEST_F(ShortcutsTest, ChangeNothingThatTheDeviceSees) {
  const plan::Compute afterX = {Temporary, {Opcode::Add, DType::I64, DType::I64}, {X, N}};
  const std::vector<plan::Step> plans[] = {{launch},
                                           {launch, launch},
                                           {afterX, launch},
                                           {plan::Allocate{Scratch, DType::U8, {N}}, launch}};
  std::mt19937 random(1);
  for (const auto &steps : plans) {
    Module used = moduleOf(steps);
    for (int i = 0; i < (&steps == plans ? 1500 : 200); ++i) {
      const int64_t count = random() % 3 * 2;
      const auto view = [&] {
        const uintptr_t address = base + 256 + random() % 8 * 32 + random() % 8 / 7 * 4;
        return viewAt(address, {count}, Dims{random() % 4 ? 1 : -4});
      };
      const std::vector<Argument> arguments = {view(), view(), random() % 4 ? 0.0 : -0.0,
                                               std::string_view(random() % 4 ? "a" : "b")};
      const auto stream = std::bit_cast<Stream>(uintptr_t{random() % 2});
      const auto seen = logOf(used, arguments, stream);
      // A new thread has no shortcuts.
      std::vector<std::string> expected;
      std::thread([&] { expected = logOf(used, arguments, stream); }).join();
      const bool computesWithCopy = &steps == &plans[2] && expected.size() > 2;
      if (!computesWithCopy)
        ASSERT_EQ(seen, expected) << "call " << i;
    }
  }
}

TEST_F(ShortcutsTest, AreTakenWhereverTheTensorsAre) {
  const Variant variant = {.plan = {.slots = SlotCount,
                                    .inputs = {{X, Input::Address, "x"}},
                                    .constants = {{One, 1}},
                                    .steps = {plan::Launch{"k", One, One, false, 32, 0, {{}}}}}};
  const auto executable = loadVariant(signature, variant, device);
  const uint64_t owner = ShortcutSearch::newOwner();
  const Arguments first = {viewAt(base, {4}), viewAt(base + 256, {4}), 1.0, 1.0};
  ShortcutSearch(owner, first, device).runAndKeep(*executable, {signature, device, {}, first});

  const Arguments moved = {viewAt(base + 512, {4}), viewAt(base, {4}), 1.0, 1.0};
  EXPECT_TRUE(ShortcutSearch(owner, moved, device).take(nullptr));
  EXPECT_EQ(device.log.back(), fmt::format("launch 1 on 0x0: {:x}", base + 512));
  EXPECT_FALSE(ShortcutSearch(ShortcutSearch::newOwner(), moved, device).take(nullptr));

  const Arguments partial = {first[0], {}, 1.0, 1.0};
  const auto allocate = [&](size_t, DType, const Dims &shape) { return viewAt(base + 256, shape); };
  ShortcutSearch search(owner, partial, device);
  search.output(allocate, 1, DType::F32, {4});
  search.runAndKeep(*executable, {signature, device, {}, first});
  EXPECT_TRUE(ShortcutSearch(owner, partial, device).take(nullptr, allocate));
  EXPECT_FALSE(ShortcutSearch(owner, partial, device).take(nullptr));
}

TEST_F(ShortcutsTest, ServeCallsThatAllocate) {
  const std::vector<plan::Step> plans[] = {{launch}, {plan::Clear{Y}, launch}};
  for (const auto &steps : plans) {
    Module module = moduleOf(steps);
    for (const int offset : {256, 512, 516, 768, 256}) {
      const auto allocating = [&] {
        const Arguments arguments = {viewAt(base, {4}), {}, 0.0};
        module.call(arguments, device, nullptr, [&](size_t, DType, const Dims &shape) {
          device.log.emplace_back("output");
          return viewAt(base + offset, shape);
        });
        return std::exchange(device.log, {});
      };
      std::vector<std::string> expected;
      std::thread([&] { expected = allocating(); }).join();
      EXPECT_EQ(allocating(), expected) << offset;
    }
  }
}

TEST_F(ShortcutsTest, GiveWayToANewWinner) {
  Module module = moduleOf({launch});
  const std::vector<Argument> arguments = {viewAt(base, {4}), viewAt(base + 256, {4}), 0.0};
  EXPECT_THAT(logOf(module, arguments)[0], ::testing::EndsWith(" 3"));
  module.addWinners({{Winner{tuningNameOf(device), {{"N", int64_t{4}}}, {{"C", "b"}}}}});
  EXPECT_THAT(logOf(module, arguments)[0], ::testing::EndsWith(" 7"));
}

} // namespace
} // namespace kiln::testing
