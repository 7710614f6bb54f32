// Calls from end to end, on hand-written plans: variants, aliasing, steps and reports.
#include "runtime/call/executor.h"
#include "test/runtime/helpers.h"

#include <memory_resource>
#include <numeric>
#include <thread>

namespace {
thread_local size_t allocations = 0;
} // namespace

void *operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, size_t) noexcept { std::free(memory); }

namespace kiln::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Input = plan::Input::Kind;

const Signature signature = {"k",
                             {tensor("x", Kind::In, {named("N")}),
                              tensor("y", Kind::Out, {named("N")}), constant("C", int64_t{1})},
                             {"N"}};

enum Slots : plan::Slot { N, X, XStride, Two, Zero, Sms, Temporary, Report, First, SlotCount };

Variant variantOf(std::vector<plan::Step> steps) {
  return {.guard = {{{{"C", int64_t{1}}}}},
          .plan = {.slots = SlotCount,
                   .maps = 1,
                   .inputs = {{N, Input::Scalar, "N"},
                              {X, Input::Address, "x"},
                              {XStride, Input::Stride, "x"},
                              {Sms, Input::SmCount}},
                   .constants = {{Two, 2}, {Zero, 0}},
                   .steps = std::move(steps)}};
}

plan::Launch launch(const char *entry, std::initializer_list<plan::Slot> slots = {}) {
  plan::Launch step{entry, N, Two};
  for (const plan::Slot slot : slots)
    step.arguments.push_back({.index = slot});
  return step;
}

plan::Compute compute(Opcode op, plan::Slot a, plan::Slot b) {
  return {Temporary, {op, DType::I64, DType::I64}, {a, b}};
}

class ModuleTest : public ::testing::Test {
protected:
  ModuleTest() { std::iota(memory.begin(), memory.end(), 0.0F); }

  Tensor view(size_t offset, int64_t count, int64_t stride = 1) {
    return viewAt(std::bit_cast<uintptr_t>(&memory[offset]), {count}, Dims{stride});
  }
  void run(Module &module, int64_t count) {
    call(module, device, {view(0, count), view(128, count)});
  }

  /// What a kernel would read of `x`, and whether it reads the caller's memory.
  std::pair<std::vector<float>, bool> seenOf(const Tensor &x, const Tensor &y,
                                             bool inPlace = false) {
    Variant variant = variantOf({launch("read", {X, XStride})});
    if (inPlace)
      variant.inPlace = {{"x", "y"}};
    std::pair<std::vector<float>, bool> seen;
    device.onLaunch = [&](const LaunchRequest &request) {
      for (int64_t i = 0; i < x.shape[0]; ++i)
        seen.first.push_back(argumentAt<float *>(request, 0)[i * argumentAt<int64_t>(request, 1)]);
      seen.second = argumentAt<std::byte *>(request, 0) == x.data;
    };
    Module module(signature, {variant});
    call(module, device, {x, y});
    return seen;
  }

  alignas(16) std::array<float, 256> memory;
  RecordingDevice device;
};

TEST_F(ModuleTest, RunsStepsInOrderAndReleasesScratchLast) {
  Module module(signature,
                {variantOf({plan::Allocate{Temporary, DType::F16, {N, Sms}, true},
                            plan::EncodeMap{0, DType::F32, X, {N, Two}, {Sms}, {Sms, Two}},
                            launch("first"), launch("second")})});
  run(module, 4);
  EXPECT_THAT(device.log, ElementsAre("allocate 48", "zero 48", "encode [4 2] [6] [6 2]",
                                      "launch first 4/2", "launch second 4/2", "release"));
}

TEST_F(ModuleTest, BranchesAndSkipsEmptyGrids) {
  Module module(signature, {variantOf({compute(Opcode::Gt, N, Two), plan::Branch{Temporary, 3},
                                       launch("large"), launch("always")})});
  for (const int64_t count : {0, 2, 4})
    run(module, count);
  EXPECT_THAT(device.log,
              ElementsAre("launch always 2/2", "launch large 4/2", "launch always 4/2"));
}

TEST_F(ModuleTest, CapsOnlyPersistentLaunches) {
  plan::Launch persistent = launch("persistent");
  persistent.persistent = true;
  Module module(signature, {variantOf({persistent, launch("plain")})});
  run(module, 100);
  EXPECT_THAT(device.log, ElementsAre("launch persistent 6/2", "launch plain 100/2"));
  EXPECT_EQ(errorOf([&] {
              call(module, device, {viewAt(16, {1L << 32}), viewAt(1UL << 40, {1L << 32})});
            }),
            "k: a grid of 4294967296 blocks is too large to launch");
}

TEST_F(ModuleTest, AFailedStepStopsTheCallAndReleasesScratch) {
  Module module(signature,
                {variantOf({plan::Allocate{Temporary, DType::U8, {Two}}, plan::Check{N, "no rows"},
                            compute(Opcode::Sub, Zero, N),
                            plan::Allocate{Temporary, DType::U8, {Temporary}, false, "k.tile:3:9"},
                            launch("never")})});
  EXPECT_EQ(errorOf([&] { run(module, 0); }), "no rows");
  EXPECT_EQ(errorOf([&] { run(module, 2); }),
            "k.tile:3:9: error: cannot make this scratch tensor: u8[-2] has a negative extent");
  EXPECT_THAT(device.log, ElementsAre("allocate 2", "release", "allocate 2", "release"));
}

TEST_F(ModuleTest, ARepeatedCallAllocatesNothing) {
  Variant quiet = variantOf({compute(Opcode::Add, N, Two), launch("k", {X, N})});
  quiet.inPlace = {{"x", "y"}};
  Module inPlace(signature, {quiet});
  device.onLaunch = [](const LaunchRequest &) {};
  const std::vector<Argument> arguments = {view(0, 8), view(0, 8)};
  inPlace.call(arguments, device);
  const size_t before = allocations;
  auto *heap = std::pmr::set_default_resource(std::pmr::null_memory_resource());
  EXPECT_NO_THROW(inPlace.call(arguments, device));
  std::pmr::set_default_resource(heap);
  EXPECT_EQ(allocations, before);
}

TEST_F(ModuleTest, WithoutACompilerRunsTheFirstVariantThatHolds) {
  Variant fast = variantOf({launch("fast")});
  fast.guard.facts["x"] = {.unitAxis = 0, .aligned = true};
  Module module(signature, {fast, variantOf({launch("generic")})});
  call(module, device, {view(1, 2), view(128, 2)});
  call(module, device, {view(0, 2), view(128, 2)});
  EXPECT_THAT(device.log, ElementsAre("launch generic 2/2", "launch fast 2/2"));
  EXPECT_EQ(errorOf([&] { call(module, device, {view(0, 2), view(128, 2), int64_t{2}}); }),
            "k: this call needs C = 2, but it was compiled with 1");
  Module narrow(signature, {fast});
  EXPECT_EQ(errorOf([&] { call(narrow, device, {view(1, 2), view(128, 2)}); }),
            "k: none of its 1 compiled variants takes these constants, strides and alignments");
}

TEST_F(ModuleTest, CompilesOnceForEachExactGuardAndDevice) {
  int compiles = 0;
  Module module(signature, [&](const Guard &, Device &) {
    if (++compiles == 1)
      fail("the first try fails");
    return loadVariant(signature, variantOf({}), device);
  });
  EXPECT_EQ(errorOf([&] { run(module, 4); }), "the first try fails");
  RecordingDevice other;
  const Tensor x = view(0, 4), y = view(128, 4);
  for (int round = 0; round < 2; ++round) {
    call(module, device, {view(0, 4, 2), y});
    call(module, device, {x, y});
    call(module, device, {view(0, 8), view(128, 8)});
    call(module, other, {x, y});
    for (const Argument &constant : {Argument(true), {0.0}, {-0.0}, {double{NAN}}})
      call(module, device, {x, y, constant});
    call(module, device, {x, y, std::string("a string that does not outlive its call")});
    EXPECT_EQ(compiles, 9);
  }
}

TEST_F(ModuleTest, ThreadsShareItsCompiles) {
  std::atomic<int> compiles = 0, launches = 0;
  device.onLaunch = [&](const LaunchRequest &) { ++launches; };
  Module module(signature, [&](const Guard &, Device &) {
    ++compiles;
    return loadVariant(signature, variantOf({launch("k")}), device);
  });
  std::vector<std::jthread> threads(8);
  for (std::jthread &thread : threads)
    thread = std::jthread([&] {
      for (int64_t i = 0; i < 200; ++i)
        call(module, device, {view(0, 4), view(128, 4), i % 20});
    });
  threads.clear();
  EXPECT_EQ(compiles, 20);
  EXPECT_EQ(launches, 1600);
}

TEST_F(ModuleTest, CopiesAnInputExactlyWhenItMust) {
  using Seen = std::pair<std::vector<float>, bool>;
  EXPECT_EQ(seenOf(view(0, 2, 2), view(1, 2, 2)), Seen({0, 2}, true));
  EXPECT_EQ(seenOf(view(3, 2), view(3, 2), true), Seen({3, 4}, true));
  EXPECT_THAT(device.log, IsEmpty());
  EXPECT_EQ(seenOf(view(3, 2), view(3, 2)), Seen({3, 4}, false));
  EXPECT_EQ(seenOf(view(3, 2), view(4, 2), true), Seen({3, 4}, false));
  EXPECT_EQ(seenOf(view(4, 2, -1), view(3, 2), true), Seen({4, 3}, false));
  EXPECT_EQ(seenOf(view(4, 2, 0), view(3, 2), true), Seen({4, 4}, false));
}

TEST_F(ModuleTest, CopiesOnlyTheElementsOfASparseInput) {
  EXPECT_THAT(seenOf(view(200, 2, -100), view(100, 2)).first, ElementsAre(200, 100));
  EXPECT_THAT(device.log, ElementsAre("allocate 8", "release"));
}

TEST_F(ModuleTest, RefusesWrittenTensorsThatShareElements) {
  Signature bothWritten = signature;
  bothWritten.parameters[0].kind = Kind::InOut;
  Module module(bothWritten, {variantOf({launch("k")})});
  EXPECT_EQ(errorOf([&] { call(module, device, {view(0, 2), view(1, 2)}); }),
            "k: 'x' and 'y' are both written, but they share memory");
  EXPECT_EQ(errorOf([&] { call(module, device, {view(0, 2), view(8, 2, 0)}); }),
            "k: 'y' is written, but its elements share memory: it is f32[2] with strides [0]");
  call(module, device, {view(0, 2, 2), view(1, 2, 2)});
  EXPECT_THAT(device.log, ElementsAre("launch k 2/2"));
}

class ReportTest : public ModuleTest {
protected:
  /// A kernel with one message, whose launch does `act` with the report buffer and its code.
  Variant reporting(const Message &message, std::function<void(uint64_t *, uint64_t)> act) {
    device.reports().enroll(std::vector<Message>(3));
    device.reports().redirectPrints(
        [this](const std::string &line) { device.log.push_back(line); });
    device.onLaunch = [act = std::move(act)](const LaunchRequest &request) {
      act(argumentAt<uint64_t *>(request, 0), argumentAt<uint64_t>(request, 1));
    };
    Variant variant = variantOf({launch("k", {Report, First})});
    variant.plan.inputs = {
        {N, Input::Scalar, "N"}, {Report, Input::Report}, {First, Input::FirstMessage}};
    variant.messages = {message};
    variant.prints = !message.values.empty();
    return variant;
  }

  Variant printing(int records) {
    return reporting({"", {"x = ", ""}, {{DType::I8, {2}}}}, [=](uint64_t *words, uint64_t code) {
      for (int i = 0; i < records; ++i)
        for (const uint64_t word : {code, uint64_t{255}, uint64_t{7}})
          if (const uint64_t at = 2 + words[1]++; at < reportWords)
            words[at] = word;
    });
  }
};

TEST_F(ReportTest, AFailedAssertIsRaisedOnceByWhatComesNext) {
  Module module(signature, {reporting({"k.tile:4:9", {"too short"}},
                                      [](uint64_t *words, uint64_t code) { words[0] = code; })});
  const std::string expected = "k.tile:4:9: error: assertion failed: too short";
  run(module, 2);
  EXPECT_EQ(errorOf([&] { run(module, 2); }), expected);
  run(module, 2);
  EXPECT_EQ(errorOf([&] { device.synchronize(); }), expected);
  device.synchronize();
  EXPECT_THAT(device.log, ElementsAre("wait"));
}

TEST_F(ReportTest, PrintsAppearAfterTheCallOrElseAtSynchronize) {
  Module module(signature, {printing(1)});
  run(module, 2);
  EXPECT_THAT(std::exchange(device.log, {}), ElementsAre("wait", "x = [-1  7]"));
  device.capturing = true;
  run(module, 2);
  EXPECT_THAT(device.log, IsEmpty());
  device.synchronize();
  EXPECT_THAT(device.log, ElementsAre("x = [-1  7]"));
}

TEST_F(ReportTest, AnOverflowKeepsWholeRecordsAndSaysSo) {
  Module module(signature, {printing(reportWords / 3 + 5)});
  ::testing::internal::CaptureStderr();
  run(module, 2);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::HasSubstr("overflowed"));
  EXPECT_EQ(std::ranges::count(device.log, "x = [-1  7]"), (reportWords - 2) / 3);
}

TEST(Format, ShowsScalarsAsPythonDoes) {
  const std::tuple<double, DType, std::string> cases[] = {
      {0.1, DType::F32, "0.1"},
      {0.1, DType::BF16, "0.1"},
      {1.0 / 3, DType::F32, "0.33333334"},
      {448, DType::E4M3, "448.0"},
      {-0.0, DType::F16, "-0.0"},
      {1e30, DType::F32, "1e+30"},
      {-NAN, DType::F32, "nan"},
      {-INFINITY, DType::F16, "-inf"},
      {0.1 + 0.2, DType::F64, "0.30000000000000004"},
      {1, DType::Bool, "True"},
      {-3, DType::I16, "-3"},
      {200, DType::U8, "200"}};
  for (const auto &[value, type, text] : cases)
    EXPECT_EQ(formatScalar(fromDouble(value, type), type), text);
}

TEST(Format, ShowsTilesAsNumPyDoes) {
  const Message message = {"", {"t ", " {}"}, {{DType::U8, {2, 2, 2}}}};
  EXPECT_EQ(formatMessage(message, std::vector<Bits>{1, 2, 3, 4, 5, 6, 7, 80}),
            "t [[[ 1  2]\n    [ 3  4]]\n\n   [[ 5  6]\n    [ 7 80]]] {}");
}

} // namespace
} // namespace kiln::testing
