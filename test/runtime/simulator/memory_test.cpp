// Bounds, races and deadlocks of ordinary accesses.
#include "test/runtime/simulator/harness.h"

#include <sys/mman.h>

#include <set>

namespace kiln::sim {
namespace {

using testing::HasSubstr;

/// `%a0` is an input, `%a1` a fresh output and `%a2` a zeroed one, each of 64 words. `%d0` to `%d2`
/// point at the thread's own word of each, `%r1` at its word of shared memory, and `%p0` holds in
/// thread 0.
std::string reportOf(std::string_view body, Harness::Grid grid = {.threads = 64},
                     uint32_t seed = 0) {
  Harness harness(seed);
  harness.pass(harness.input("in", DType::U32, {64}, [](int64_t i) { return i; }));
  harness.pass(harness.output("out", DType::U32, {64}));
  harness.pass(harness.output("counts", DType::U32, {64}, false));
  return harness.run(fmt::format("mad.wide.u32 %d0, %t, 4, %a0; mad.wide.u32 %d1, %t, 4, %a1;"
                                 "mad.wide.u32 %d2, %t, 4, %a2; mad.lo.u32 %r1, %t, 4, %s;"
                                 "setp.eq.u32 %p0, %t, 0;\n{}",
                                 body),
                     grid);
}

/// Under several schedules, the body is right as it is and has the fault without `needed`.
void expectNeeded(const std::string &body, std::string_view needed, std::string_view kind,
                  Harness::Grid grid = {.threads = 64}) {
  for (uint32_t seed = 0; seed < 6; ++seed) {
    EXPECT_EQ(reportOf(body, grid, seed), "") << body;
    EXPECT_THAT(reportOf(replaced(body, needed, ""), grid, seed),
                testing::ContainsRegex(fmt::format("error: ({}): ", kind)))
        << body;
  }
}

TEST(Bounds, AreChecked) {
  EXPECT_THAT(reportOf("ld.global.b32 %r0, [%d0+4];"),
              HasSubstr("out of bounds: `ld.global.b32` in thread 63 of block 0 touches what would "
                        "be element 64 of `in`, which is u32[64]"));
  EXPECT_THAT(reportOf("ld.shared.b32 %r0, [%s+1024];"), reports("out of bounds"));
  EXPECT_THAT(reportOf("ld.shared.b32 %r0, [%s-4];"), reports("out of bounds"));
  EXPECT_THAT(reportOf("ld.global.v2.b32 {%r2, %r3}, [%a0+4];"), reports("misaligned access"));
  EXPECT_THAT(reportOf("st.global.b32 [%d0], 0;"), reports("write to an input"));
  EXPECT_EQ(reportOf("@%p0 ld.global.b32 %r0, [%d0+252];"), "");
}

TEST(Bounds, FollowStrides) {
  constexpr int64_t stride = (int64_t{1} << 31) + 16;
  auto *memory = static_cast<std::byte *>(mmap(nullptr, 3 * stride, PROT_READ | PROT_WRITE,
                                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  ASSERT_NE(memory, MAP_FAILED);
  const auto reaches = [&](int64_t first, const Dims &strides, int64_t offset) {
    Harness harness;
    harness.watch->add("view", {memory + first, DType::U8, {3, 3}, strides}, true);
    harness.pass(reinterpret_cast<uint64_t>(memory + offset));
    return harness.run("st.global.b8 [%a0], 1;", {}).empty();
  };
  EXPECT_TRUE(reaches(0, {stride, 1}, 2 * stride + 2));
  EXPECT_FALSE(reaches(0, {stride, 1}, stride + 3));
  EXPECT_TRUE(reaches(2 * stride, {-stride, 2}, 4));
  EXPECT_FALSE(reaches(2 * stride, {-stride, 2}, 3));
  EXPECT_TRUE(reaches(0, {3, 2}, 4));
  EXPECT_FALSE(reaches(0, {3, 2}, 9));
  EXPECT_FALSE(reaches(0, {0, 1}, 3));
  munmap(memory, 3 * stride);
}

TEST(FreshMemory, MustBeWrittenFirst) {
  expectNeeded("st.global.b32 [%d1], 1; ld.global.b32 %r0, [%d1];", "st.global.b32 [%d1], 1;",
               "uninitialised value");
  EXPECT_THAT(reportOf("red.global.add.u32 [%a1+8], 1;"),
              HasSubstr("reads element 2 of `out`, which nothing has written"));
}

TEST(SharedRaces, NeedBarriers) {
  const std::string race = "race on shared memory";
  expectNeeded("st.shared.b32 [%r1], %t; bar.sync 0; xor.b32 %r2, %r1, 128;"
               "ld.shared.b32 %r0, [%r2];",
               "bar.sync 0;", race);
  expectNeeded("st.shared.b32 [%r1], %t; bar.warp.sync -1; xor.b32 %r2, %r1, 4;"
               "ld.shared.b32 %r0, [%r2];",
               "bar.warp.sync -1;", race);
  expectNeeded("ld.shared.b32 %r0, [%s]; barrier.sync 1, 64; @%p0 st.shared.b32 [%s], 1;",
               "barrier.sync 1, 64;", race);
  EXPECT_THAT(reportOf("st.shared.b32 [%s], %t;"), reports(race));
}

TEST(SharedRaces, NameBothParties) {
  EXPECT_THAT(
      reportOf("@%p0 st.shared.b32 [%s+8], 1;\n@!%p0 ld.shared.b8 %h0, [%s+10];", {}),
      HasSubstr("PTX line 3: error: race on shared memory: `ld.shared.b8` in thread 1 of "
                "block 0 reads shared byte 10, and nothing orders it after an earlier "
                "write\nPTX line 2: note: that was `st.shared.b32` in thread 0 of block 0"));
}

TEST(SharedRaces, SpareNeighboursAndReplicas) {
  EXPECT_EQ(reportOf("add.u32 %r2, %s, %t; st.shared.b8 [%r2], %t; ld.shared.b8 %h0, [%r2];"), "");
  EXPECT_EQ(reportOf("st.shared.b32 [%s], 7; bar.sync 0; ld.shared.b32 %r0, [%s];"), "");
}

TEST(SharedRaces, OneLaneReleasesOnlyWhatItKnows) {
  expectNeeded("@%p0 mbarrier.init.shared.b64 [%s+512], 1; bar.sync 0;"
               "setp.ge.u32 %p1, %t, 32; @%p1 bra WRITER;"
               "ld.shared.b32 %r0, [%r1]; bar.warp.sync -1;"
               "@%p0 mbarrier.arrive.shared.b64 _, [%s+512]; ret;"
               "WRITER: mbarrier.try_wait.parity.shared.b64 %p2, [%s+512], 0; @!%p2 bra WRITER;"
               "st.shared.b32 [%r1-128], 0;",
               "bar.warp.sync -1;", "race on shared memory");
}

TEST(SharedRaces, CrossACluster) {
  const std::string sync = "barrier.cluster.arrive; barrier.cluster.wait;";
  const std::string exchange = "mov.u32 %r2, %cluster_ctarank; xor.b32 %r2, %r2, 1;"
                               "mapa.shared::cluster.u32 %r3, %r1, %r2;"
                               "ld.shared::cluster.b32 %r0, [%r3];";
  const std::string body = "st.shared.b32 [%r1], %b;" + sync + exchange + " " + sync;
  const Harness::Grid grid{.blocks = 4, .cluster = 2};
  expectNeeded(body, " " + sync, "early exit", grid);
  EXPECT_THAT(reportOf("st.shared.b32 [%r1], %b;" + exchange + sync, grid),
              reports("race on shared memory"));
}

TEST(SharedRaces, AwaitARemoteStore) {
  const std::string sync = "barrier.cluster.arrive; barrier.cluster.wait;";
  const std::string wait =
      "WAIT: mbarrier.try_wait.parity.shared.b64 %p2, [%s+512], 0; @!%p2 bra WAIT;";
  const std::string read = "ld.shared.b32 %r0, [%r1];";
  const std::string send =
      "@%p0 mbarrier.init.shared.b64 [%s+512], 1;"
      "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+512], 256;" +
      sync +
      "mov.u32 %r2, %cluster_ctarank; xor.b32 %r2, %r2, 1;"
      "mapa.shared::cluster.u32 %r3, %r1, %r2; mapa.shared::cluster.u32 %r2, %s, %r2;"
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%r3], %t, [%r2+512];";
  const Harness::Grid grid{.blocks = 2, .threads = 64, .cluster = 2};
  EXPECT_EQ(reportOf(send + wait + read + sync, grid), "");
  // A cluster's barrier does not wait for bytes that are on their way.
  EXPECT_THAT(reportOf(send + sync + read + wait + sync, grid), reports("race on shared memory"));
}

TEST(GlobalRaces, WithinABlock) {
  const std::string race = "race on global memory";
  expectNeeded("st.global.b32 [%d2], %t; bar.sync 0; ld.global.b32 %r0, [%a2];", "bar.sync 0;",
               race);
  expectNeeded("st.global.b32 [%d2], %t; bar.sync 0; @%p0 st.global.b32 [%a2+200], 0;",
               "bar.sync 0;", race);
}

TEST(GlobalRaces, SpareOneScatter) {
  const std::string scatter =
      ".loc 1 4 5\nst.global.b32 [%a1], %t; st.global.b32 [%d1], %t; st.global.b32 [%a1], 1;";
  EXPECT_EQ(reportOf(scatter), "");
  EXPECT_THAT(reportOf(scatter, {.blocks = 2}), reports("race on global memory"));
}

TEST(GlobalRaces, AtomicsRaceOnlyWithPlainAccesses) {
  EXPECT_EQ(reportOf("red.global.add.u32 [%a2], 1;", {.blocks = 3}), "");
  EXPECT_THAT(reportOf("red.global.add.u32 [%d2], 1; ld.global.b32 %r0, [%d2];", {.blocks = 3}),
              reports("race on global memory"));
}

// The word holds the three bytes of a tensor, of which only the second is ever written.
TEST(ByteAtomics, TouchOnlyWhatTheyChange) {
  const auto swap = [](uint32_t desired) {
    Harness harness;
    const HostTensor &bytes = harness.output("bytes", DType::U8, {3});
    harness.pass(bytes);
    const std::string report =
        harness.run(fmt::format("st.global.b8 [%a0+1], 5; atom.global.cas.b32 %r0, [%a0], 0, 0x700;"
                                "atom.global.cas.b32 %r0, [%a0], %r0, {};",
                                desired),
                    {.threads = 1});
    return report.empty() ? std::to_string(bytes.at(1)) : report;
  };
  EXPECT_EQ(swap(0x900), "9");
  EXPECT_THAT(swap(0x501), reports("uninitialised value"));
  EXPECT_THAT(swap(0x1000500), reports("out of bounds"));
}

/// Each of four blocks has its thread 1 write a word, and the last to arrive reads them all.
std::string handOver(std::string_view arrive) {
  return fmt::format(
      "setp.eq.u32 %p1, %t, 1; mad.wide.u32 %d3, %b, 4, %a1;"
      "@%p1 st.global.b32 [%d3], %b; bar.sync 1; @!%p0 bra JOIN; {}"
      "st.shared.b32 [%s], %r2; JOIN: bar.sync 0; ld.shared.b32 %r2, [%s];"
      "setp.eq.u32 %p2, %r2, 3; @%p2 ld.global.v4.b32 {{%r3, %r4, %r5, %r6}}, [%a1];",
      arrive);
}

TEST(GlobalRaces, AreAvoidedByAHandOver) {
  const std::string race = "race on global memory";
  const Harness::Grid grid{.blocks = 4};
  const std::string ordered = handOver("atom.acq_rel.gpu.global.add.u32 %r2, [%a2], 1;");
  expectNeeded(ordered, ".acq_rel", race, grid);
  expectNeeded(ordered, "bar.sync 1;", race, grid);
  expectNeeded(ordered, ".acq_rel", race, {.blocks = 4, .cluster = 4});
  const std::string fenced =
      handOver("fence.acq_rel.gpu; atom.global.add.u32 %r2, [%a2], 1; membar.gl;");
  expectNeeded(fenced, "fence.acq_rel.gpu;", race, grid);
  expectNeeded(fenced, "membar.gl;", race, grid);
}

TEST(Deadlock, SaysWhoWaitsOnWhat) {
  EXPECT_EQ(reportOf("@%p0 mbarrier.init.shared.b64 [%s], 2; bar.sync 0;"
                     "setp.lt.u32 %p1, %t, 32; @%p1 bar.sync 3, 64;\n"
                     "W: mbarrier.try_wait.parity.shared.b64 %p2, [%s], 0; @!%p2 bra W;"),
            "PTX line 2: error: deadlock: no thread can go on\n"
            "PTX line 2: note: in block 0, threads 0-31 wait at `bar.sync` for barrier 3, where 32 "
            "of 64 threads have arrived\n"
            "PTX line 3: note: in block 0, threads 32-63 wait at "
            "`mbarrier.try_wait.parity.shared.b64` for phase 0 of the mbarrier at shared byte 0, "
            "which lacks 2 of 2 arrivals and 0 bytes");
}

TEST(Deadlock, OfADividedWarp) {
  EXPECT_THAT(reportOf("@%p0 bra OTHER; bar.sync 0; ret; OTHER: bar.sync 0;"), reports("deadlock"));
  EXPECT_EQ(reportOf("@%p0 bra OTHER; barrier.sync 0; ret; OTHER: barrier.sync 0;"), "");
  EXPECT_EQ(reportOf("setp.lt.u32 %p1, %t, 40; @%p1 ret; bar.sync 0;"), "");
}

TEST(Schedule, RunsEveryBlockOnceInASeededOrder) {
  const auto lastBlock = [](uint32_t seed, uint32_t blocks) {
    Harness harness(seed);
    const HostTensor &out = harness.output("out", DType::U64, {2}, false);
    harness.pass(out);
    EXPECT_EQ(harness.run("cvt.u64.u32 %d0, %b; red.global.add.u64 [%a0], %d0;"
                          "atom.global.exch.b64 %d1, [%a0+8], %d0;",
                          {.blocks = blocks, .threads = 1}),
              "");
    EXPECT_EQ(out.at(0), uint64_t{blocks} * (blocks - 1) / 2);
    return out.at(1);
  };
  EXPECT_EQ(lastBlock(0, 70000), lastBlock(0, 70000));
  const std::set<Bits> lasts = {lastBlock(1, 60), lastBlock(2, 60), lastBlock(3, 60)};
  EXPECT_GT(lasts.size(), 1);
}

} // namespace
} // namespace kiln::sim
