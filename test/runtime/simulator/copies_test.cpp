// `cp.async` and TMA.
#include "test/runtime/simulator/harness.h"

namespace kiln::sim {
namespace {

using testing::HasSubstr;

double counting(int64_t index) { return static_cast<double>(index + 1); }

/// Each thread copies 12 bytes and 4 of zeros, waits as told, and writes out its neighbour's.
struct ThreadCopy : Harness {
  std::string launch(std::string_view wait) {
    pass(input("in", DType::U32, {127}, counting));
    pass(out);
    return run(fmt::format("mad.wide.u32 %d0, %t, 16, %a0; mad.wide.u32 %d1, %t, 16, %a1;"
                           "mad.lo.u32 %r1, %t, 16, %s; setp.eq.u32 %p0, %t, 0;"
                           "@%p0 mbarrier.init.shared.b64 [%s+512], 32; bar.sync 0;"
                           "cp.async.cg.shared.global [%r1], [%d0], 16, 12; {}"
                           "xor.b32 %r1, %r1, 16; ld.shared.v2.b64 {{%d2, %d3}}, [%r1];"
                           "st.global.v2.b64 [%d1], {{%d2, %d3}};",
                           wait),
               {});
  }

  HostTensor &out = output("out", DType::U32, {128});
};

TEST(CpAsync, CopiesAndFillsWithZeros) {
  for (const char *wait :
       {"cp.async.wait_all; bar.sync 0;",
        "cp.async.commit_group; cp.async.commit_group; cp.async.wait_group 1; bar.sync 0;",
        "cp.async.mbarrier.arrive.noinc.shared.b64 [%s+512];"
        "W: mbarrier.try_wait.parity.shared.b64 %p1, [%s+512], 0; @!%p1 bra W;"}) {
    ThreadCopy copy;
    ASSERT_EQ(copy.launch(wait), "");
    for (int i = 0; i < 128; ++i)
      ASSERT_EQ(copy.out.at(i), i % 4 == 3 ? 0 : (i ^ 4) + 1) << wait;
  }
}

TEST(CpAsync, MustBeWaitedFor) {
  for (const char *wait : {"bar.sync 0;", "cp.async.wait_group 0; bar.sync 0;",
                           "cp.async.commit_group; cp.async.wait_group 1; bar.sync 0;"})
    EXPECT_THAT(ThreadCopy().launch(wait), reports("race on shared memory")) << wait;
}

/// One thread loads 1024 bytes through the map `%a0`, and copies them as they lie to `%a1`.
std::string loadBox(Harness &harness, std::string_view rank, std::string_view coordinates) {
  return harness.run(
      fmt::format("mbarrier.init.shared.b64 [%s+1024], 1; prefetch.tensormap [%a0];"
                  "mbarrier.arrive.expect_tx.shared.b64 _, [%s+1024], 1024;"
                  "createpolicy.fractional.L2::evict_first.b64 %d0, 1.0;"
                  "cp.async.bulk.prefetch.tensor.{0}.L2.global [%a0, {{{1}}}];"
                  "cp.async.bulk.tensor.{0}.shared::cluster.global.mbarrier::complete_tx::bytes"
                  ".L2::cache_hint [%s], [%a0, {{{1}}}], [%s+1024], %d0;"
                  "W: mbarrier.try_wait.parity.shared.b64 %p1, [%s+1024], 0; @!%p1 bra W;"
                  "mov.b32 %r1, 0; L: add.u32 %r2, %s, %r1; ld.shared.b32 %r3, [%r2];"
                  "mad.wide.u32 %d1, %r1, 1, %a1; st.global.b32 [%d1], %r3; add.u32 %r1, %r1, 4;"
                  "setp.lt.u32 %p0, %r1, 1024; @%p0 bra L;",
                  rank, coordinates),
      {.threads = 1, .sharedBytes = 1032});
}

TEST(Tma, LoadsSwizzleAndClipExactly) {
  for (const uint32_t swizzle : {0, 32, 64, 128}) {
    Harness harness;
    const uint32_t width = swizzle ? swizzle / 4 : 16, height = 256 / width;
    Tensor view = harness.input("in", DType::U32, {6, 20}, counting).view();
    view.shape[1] = 18;
    harness.passMap(view, {width, height}, swizzle);
    const HostTensor &out = harness.output("out", DType::U32, {256});
    harness.pass(out);
    ASSERT_EQ(loadBox(harness, "2d", "12, -1"), "");
    for (uint32_t i = 0; i < 256; ++i) {
      const uint32_t row = i / width - 1, column = 12 + i % width;
      const uint32_t flip = swizzle ? i / 32 % (swizzle / 16) : 0;
      ASSERT_EQ(out.at(i ^ flip * 4), row < 6 && column < 18 ? row * 20 + column + 1 : 0)
          << swizzle << " at " << i;
    }
  }
}

// Two outer axes whose offsets wrap make the rows from 3 on fall out of bounds.
TEST(Tma, AddressesWrap) {
  Harness harness;
  const Tensor view = harness.input("in", DType::U32, {8, 32}, counting).view();
  harness.passMap({DType::U32,
                   view.data,
                   {32, 1 << 30, 0x7fff0000, 0x7fff0000},
                   {128, 128, (uint64_t{1} << 36) - 128},
                   {32, 8, 1, 1}});
  const HostTensor &out = harness.output("out", DType::U32, {256});
  harness.pass(out);
  ASSERT_EQ(loadBox(harness, "4d", fmt::format("0, {}, 3, {}", (1 << 30) - 3, 1 << 30)), "");
  for (int i = 0; i < 256; ++i)
    ASSERT_EQ(out.at(i), i < 96 ? i + 1 : 0);
}

std::string storeBox(int64_t columns, std::string_view coordinates, std::string_view after) {
  Harness harness;
  HostTensor tensor(DType::U8, {2, 64});
  Tensor view = tensor.view();
  view.shape[1] = columns;
  harness.watch->add("out", view, true);
  harness.passMap(view, {64, 2}, 0);
  harness.pass(tensor);
  return harness.run(
      fmt::format("mad.lo.u32 %r1, %t, 4, %s; st.shared.b32 [%r1], -1; fence.proxy.async;"
                  "bar.warp.sync -1; elect.sync _|%p0, -1; @!%p0 ret;"
                  "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%a0, {{{}}}], [%s];"
                  "cp.async.bulk.commit_group; {} ld.global.b8 %h0, [%a1+64];"
                  "setp.ne.b16 %p1, %h0, 255; @%p1 trap;",
                  coordinates, after),
      {});
}

TEST(Tma, StoresAreChecked) {
  const std::string wait = "cp.async.bulk.wait_group 0;";
  EXPECT_EQ(storeBox(48, "0, 0", wait), "");
  EXPECT_THAT(storeBox(50, "0, 0", wait), HasSubstr("what would be element 50 of `out`"));
  EXPECT_THAT(storeBox(48, "0, -1", wait), reports("out of bounds"));
  EXPECT_THAT(storeBox(48, "8, 0", wait), reports("misaligned access"));
  EXPECT_THAT(storeBox(48, "0, 0", "cp.async.bulk.wait_group.read 0;"),
              reports("race on global memory"));
}

// Each of three blocks adds 1, 2, ... to the elements from 16 on, of which there are 24.
TEST(Tma, ReducesAtomically) {
  for (const DType type : {DType::F32, DType::F16, DType::BF16, DType::I32})
    for (const bool fresh : {false, true}) {
      Harness harness;
      const HostTensor &sums = harness.output("sums", type, {40}, fresh);
      harness.passMap(sums.view(), {32}, 0);
      harness.passMap(harness.input("terms", type, {32}, counting).view(), {32}, 0);
      const std::string report = harness.run(
          fmt::format("mbarrier.init.shared.b64 [%s+512], 1;"
                      "mbarrier.arrive.expect_tx.shared.b64 _, [%s+512], {};"
                      "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes"
                      " [%s], [%a1, {{0}}], [%s+512];"
                      "W: mbarrier.try_wait.parity.shared.b64 %p1, [%s+512], 0; @!%p1 bra W;"
                      "cp.reduce.async.bulk.tensor.1d.global.shared::cta.add.tile.bulk_group"
                      " [%a0, {{16}}], [%s]; cp.async.bulk.commit_group;"
                      "cp.async.bulk.wait_group.read 0;",
                      32 * bytesOf(type)),
          {.blocks = 3, .threads = 1});
      if (fresh) {
        EXPECT_THAT(report, reports("uninitialised value"));
        continue;
      }
      ASSERT_EQ(report, "");
      for (int i = 0; i < 40; ++i)
        ASSERT_EQ(valueAt(sums, i), i < 16 ? 0 : 3 * (i - 15)) << nameOf(type);
    }
}

TEST(Tma, MapsAreChecked) {
  Harness harness;
  const Tensor view = harness.input("in", DType::U32, {4, 6}, counting).view();
  EXPECT_THAT([&] { harness.passMap(view, {4, 4}, 0); },
              testing::ThrowsMessage<Error>(HasSubstr("multiple of 16 below 2^40, but is 24")));
}

} // namespace
} // namespace kiln::sim
