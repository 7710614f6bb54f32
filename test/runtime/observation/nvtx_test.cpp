#include "test/runtime/observation/helpers.h"

namespace kiln::testing {
namespace {

// NVTX looks for a profiler once in a process, so this test has a binary of its own.
TEST_F(ObservationTest, AProfilerGetsARangeAroundEachCallWithoutALog) {
  set("NVTX_INJECTION64_PATH", KILN_MOCK_PROFILER);
  RecordingDevice device;
  device.onLaunch = [](const LaunchRequest &) { std::fputs("launch\n", stderr); };
  Module module = makeModule();
  ::testing::internal::CaptureStderr();
  call(module, device, {viewAt(256, {4})});
  EXPECT_NE(errorOf([&] { call(module, device, {}); }), "");
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "push k\nlaunch\npop\npush k\npop\n");
}

} // namespace
} // namespace kiln::testing
