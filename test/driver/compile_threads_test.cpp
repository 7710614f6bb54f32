// The whole compiler and its disk cache, used from several threads.
#include "driver/library/library.h"
#include "runtime/base/files.h"
#include "test/runtime/observation/helpers.h"

#include <latch>
#include <thread>

namespace kiln::testing {
namespace {

constexpr int threadCount = 8;
constexpr int64_t side = 64, variantCount = 4;

constexpr const char *source = R"(
@kernel
def scaled(a: bf16[M, K], c: Out[i32[M, M]], SCALE: const):
    for m, n in grid(tiles(M, 64), tiles(M, 64)):
        acc = zeros(f32, 64, 64)
        for k in tiles(K, 64):
            acc += dot(a[m, k], a[n, k].T)
        c[m, n] = i32(acc) * SCALE
)";

TEST_F(ObservationTest, EightThreadsCompileLaunchAndLog) {
  set("KILN_LOG", "5");
  set("KILN_LOG_FILE", folder / "log");
  set("KILN_CACHE_DIR", folder / "cache");
  const auto shared = driver::Library::compile(source);
  HostTensor ones(DType::BF16, {side, side});
  for (int64_t i = 0; i < side * side; ++i)
    ones.set(i, 0x3f80);

  std::latch start(threadCount);
  std::vector<std::jthread> threads(threadCount);
  for (int64_t first = 0; first < threadCount; ++first) {
    threads[first] = std::jthread([&, first] {
      start.arrive_and_wait();
      Device &device = driver::openDevice(driver::DeviceKind::Sim);
      const auto library = first < threadCount / 2 ? shared : driver::Library::compile(source);
      const HostTensor c(DType::I32, {side, side});
      for (int64_t i = 0; i < variantCount; ++i) {
        const int64_t scale = 1 + ((first + i) % variantCount);
        call(library.kernel("scaled"), device, {ones.view(), c.view(), scale});
        EXPECT_EQ(c.at((side * side) - 1), side * scale);
      }
    });
  }
  threads.clear();

  const std::string log = readFile(folder / "log");
  for (int64_t scale = 1; scale <= variantCount; ++scale)
    EXPECT_THAT(log, ::testing::HasSubstr(fmt::format("c after: min {0}, max {0}", side * scale)));
}

} // namespace
} // namespace kiln::testing
