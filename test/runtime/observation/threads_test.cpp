// Built with ThreadSanitizer, as are the runtime's own files.
#include "runtime/base/files.h"
#include "runtime/observation/captured.h"
#include "runtime/simulator/simulator.h"
#include "test/runtime/observation/helpers.h"

#include <latch>
#include <thread>

namespace kiln::testing {
namespace {

constexpr int threadCount = 8, callsEach = 12;

size_t countIn(const std::string &text, std::string_view piece) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(piece, at)) != std::string::npos; ++at)
    ++count;
  return count;
}

TEST_F(ObservationTest, EightThreadsLaunchCompileLogAndCapture) {
  set("KILN_LOG", "5");
  set("KILN_LOG_FILE", folder / "log");
  set("KILN_CAPTURE", folder / "calls");
  const auto device = sim::makeSimulator(Target::Sm80);
  const std::string ptx =
      ".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry entry() { ret; }\n";
  Module shared = makeModule(ptx);

  std::latch start(threadCount);
  std::vector<std::jthread> threads(threadCount);
  for (std::jthread &thread : threads) {
    thread = std::jthread([&] {
      start.arrive_and_wait();
      Module own = makeModule(ptx);
      const HostTensor x(DType::F32, {4096});
      for (int64_t i = 0; i < callsEach; ++i)
        call(i % 3 ? shared : own, *device, {x.view(), i % 4});
      EXPECT_NE(errorOf([&] { call(shared, *device, {}); }), "");
    });
  }
  threads.clear();

  const std::string log = readFile(folder / "log");
  EXPECT_EQ(countIn(log, "x after: min 0.0, max 0.0, mean 0, nan 0, inf 0\n"),
            threadCount * callsEach);
  EXPECT_EQ(countIn(log, "refused: k: the tensor 'x' is missing\n"), threadCount);
  const auto records = observation::listCaptured(folder / "calls");
  EXPECT_EQ(records.size(), threadCount * callsEach);
  for (const auto &record : records)
    EXPECT_TRUE(observation::CapturedCall(record).readResults());
}

} // namespace
} // namespace kiln::testing
