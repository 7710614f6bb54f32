// Who owns a GPU's memory while a stream is being captured.
#include "runtime/cuda/gpu.h"
#include "test/runtime/cuda/mock_driver.h"
#include "test/runtime/helpers.h"

#include <thread>

namespace kiln::testing {
namespace {

class GraphMemoryTest : public ::testing::Test {
protected:
  GraphMemoryTest() { mockDriver().capturing = true; }
  ~GraphMemoryTest() override { mockDriver() = {}; }

  /// The scratch of one call.
  std::byte *borrow(size_t bytes, uintptr_t stream = 7) {
    std::byte *memory = gpu->allocate(bytes, std::bit_cast<Stream>(stream));
    gpu->release(memory, std::bit_cast<Stream>(stream));
    return memory;
  }

  std::unique_ptr<PtxDevice> gpu = cuda::openGpu(0);
  const std::set<uint64_t> &allocated = mockDriver().allocated;
};

TEST_F(GraphMemoryTest, LaterCallsOfAStreamShareOneCallsBlocks) {
  for (size_t call = 0; call < 1000; ++call) {
    const auto stream = std::bit_cast<Stream>(uintptr_t{7});
    const DeviceMemory small = allocateOn(*gpu, 100, stream);
    EXPECT_NE(borrow(5000 - call), small.get());
  }
  EXPECT_EQ(allocated.size(), 2U);
  EXPECT_THAT(mockDriver().log, ::testing::Each(::testing::Not(::testing::EndsWith(" 7"))));
}

TEST_F(GraphMemoryTest, GrowingCallsNeedFewBlocks) {
  for (size_t call = 1; call <= 1000; ++call)
    borrow(call << 10);
  EXPECT_LT(allocated.size(), 40U);
}

TEST_F(GraphMemoryTest, WorkThatMayRunAtOnceSharesNothing) {
  std::set<std::byte *> blocks = {borrow(64), borrow(64, 8)};
  std::thread([&] { blocks.insert(borrow(64)); }).join();
  ++mockDriver().capture;
  blocks.insert(borrow(64));
  mockDriver().capturing = false;
  blocks.insert(borrow(64));
  EXPECT_EQ(blocks.size(), 5U);
}

TEST_F(GraphMemoryTest, BlocksLastAsLongAsTheirGraph) {
  const auto first = std::bit_cast<uint64_t>(borrow(64));
  for (int i = 0; i < 10; ++i) {
    ++mockDriver().capture;
    borrow(64);
    EXPECT_EQ(allocated.size(), 2U);
    const size_t calls = mockDriver().log.size();
    mockDriver().destroyGraph(mockDriver().capture);
    EXPECT_EQ(mockDriver().log.size(), calls) << "a destructor called the driver";
  }
  mockDriver().capturing = false;
  gpu->synchronize();
  EXPECT_EQ(allocated, std::set{first});
}

TEST_F(GraphMemoryTest, AFailedCaptureLeavesNothing) {
  DeviceMemory held = allocateOn(*gpu, 64);
  mockDriver().invalidated = true;
  EXPECT_THAT(errorOf([&] { borrow(64); }), ::testing::HasSubstr("capture has already failed"));
  mockDriver().destroyGraph(mockDriver().capture);
  mockDriver().capturing = false;
  held.reset();
  borrow(64);
  EXPECT_THAT(allocated, ::testing::IsEmpty());
}

} // namespace
} // namespace kiln::testing
