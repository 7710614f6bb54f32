// Runs the runtime's own kernel on the simulator, against the host's loop.
#include "runtime/cuda/gather.h"
#include "runtime/simulator/simulator.h"

#include <gtest/gtest.h>

namespace kiln {
namespace {

TEST(Gather, PacksStridedViewsOfEveryWidth) {
  const auto device = sim::makeSimulator(Target::Sm80);
  for (const DType type : {DType::U8, DType::U16, DType::U32, DType::U64}) {
    HostTensor source(type, {100000});
    for (int64_t i = 0; i < source.view().elements(); ++i)
      source.set(i, i * 0x9e3779b97f4a7c15);
    const Tensor view = {
        source.view().data + 50000L * bytesOf(type), type, {3, 101, 70}, {1, -400, 5}};
    const HostTensor launched(type, view.shape), looped(type, view.shape);
    cuda::launchGather(*device, launched.view().data, view, nullptr);
    device->gather(looped.view().data, view, nullptr);
    EXPECT_TRUE(std::ranges::equal(launched.bytes(), looped.bytes()));
    EXPECT_EQ(launched.at(101 * 70 + 2 * 70 + 3), source.at(50000 + 1 - 800 + 15));
  }
}

} // namespace
} // namespace kiln
