// Observation must be able to stay on for as long as a server runs.
#include "test/runtime/observation/helpers.h"

#include <malloc.h>

namespace kiln::testing {
namespace {

size_t heapInUse() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

TEST_F(ObservationTest, MemoryStaysFlatOverAMillionLaunches) {
  set("KILN_LOG", "1");
  set("KILN_LOG_FILE", "/dev/null");
  set("KILN_CAPTURE", folder);
  set("KILN_CAPTURE_MAX_CALLS", "10");
  RecordingDevice device;
  device.onLaunch = [](const LaunchRequest &) {};
  Module module = makeModule();
  const HostTensor x(DType::F32, {16});
  const std::array<Argument, 1> arguments = {x.view()};
  const auto heapAfter = [&](int launches) {
    for (int i = 0; i < launches; ++i)
      module.call(arguments, device);
    return heapInUse();
  };
  const size_t warm = heapAfter(1000);
  EXPECT_LE(heapAfter(1'000'000), warm + 4096);
}

} // namespace
} // namespace kiln::testing
