// Two hand-scheduled kernels that are right on real hardware, and faults planted in them.
#include "test/runtime/simulator/harness.h"

#include <cmath>
#include <fstream>
#include <sstream>

namespace kiln::sim {
namespace {

std::string readInput(const std::string &name) {
  std::ostringstream text;
  text << std::ifstream(KILN_TEST_DIR "/runtime/simulator/Inputs/" + name).rdbuf();
  return text.str();
}

std::vector<double> valuesOf(const HostTensor &tensor) {
  std::vector<double> values(tensor.view().elements());
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = valueAt(tensor, i);
  return values;
}

struct Gemm : Harness {
  Gemm(int64_t m, int64_t n, int64_t k, uint32_t seed)
      : Harness(seed), m(m), n(n), k(k), a(input("a", DType::BF16, {m, k}, scrambled)),
        b(input("b", DType::BF16, {n, k}, [](int64_t i) { return scrambled(i * i); })),
        c(output("c", DType::BF16, {m, n})) {
    passMap(a.view(), {64, 128}, 128);
    passMap(b.view(), {64, 128}, 128);
    passMap(c.view(), {64, 64}, 128);
    for (const int64_t size : {m, n, k})
      pass(size);
  }

  std::string launch(const std::string &ptx, uint32_t blocks) {
    return run(ptx, "gemm", {blocks, 384, 229440});
  }

  /// Among every seventh element.
  int wrongElements() const {
    const std::vector<double> left = valuesOf(a), right = valuesOf(b);
    int wrong = 0;
    for (int64_t i = 0; i < m * n; i += 7) {
      const double *row = &left[i / n * k], *column = &right[i % n * k];
      double sum = 0;
      for (int64_t j = 0; j < k; ++j)
        sum += row[j] * column[j];
      wrong += valueAt(c, i) != toDouble(fromDouble(sum, DType::BF16), DType::BF16);
    }
    return wrong;
  }

  int64_t m, n, k;
  HostTensor &a, &b, &c;
};

struct Attention : Harness {
  static constexpr int64_t depth = 128;

  Attention(int64_t heads, int64_t length, uint32_t seed)
      : Harness(seed), length(length), q(operand("q", heads, 1)), k(operand("k", heads, 3)),
        v(operand("v", heads, 5)), o(output("o", DType::BF16, {heads, length, depth})) {
    passMap(q.view(), {64, 128, 1}, 128);
    passMap(k.view(), {64, 176, 1}, 128);
    passMap(v.view(), {64, 176, 1}, 128);
    passMap(o.view(), {64, 64, 1}, 128);
    pass(heads);
    pass(length);
  }

  HostTensor &operand(const std::string &name, int64_t heads, int64_t salt) {
    return input(name, DType::BF16, {heads, length, depth},
                 [=](int64_t i) { return scrambled(i * i * salt) / 2; });
  }

  std::string launch(const std::string &ptx, uint32_t blocks) {
    return run(ptx, "attn", {blocks, 384, 229504});
  }

  /// Over every eleventh row.
  double largestError() const {
    const std::vector<double> queries = valuesOf(q), keys = valuesOf(k), values = valuesOf(v);
    double largest = 0;
    for (int64_t row = 0; row < o.view().elements() / depth; row += 11) {
      std::array<double, depth> sums{};
      double total = 0;
      for (int64_t key = row / length * length, end = key + length; key < end; ++key) {
        double score = 0;
        for (int64_t i = 0; i < depth; ++i)
          score += queries[row * depth + i] * keys[key * depth + i];
        const double weight = std::exp(score / std::sqrt(depth));
        total += weight;
        for (int64_t i = 0; i < depth; ++i)
          sums[i] += weight * values[key * depth + i];
      }
      for (int64_t i = 0; i < depth; ++i) {
        const double error = std::abs(valueAt(o, row * depth + i) - sums[i] / total);
        largest = std::max(largest, std::isnan(error) ? INFINITY : error);
      }
    }
    return largest;
  }

  int64_t length;
  HostTensor &q, &k, &v, &o;
};

TEST(Hopper, GemmIsRight) {
  uint32_t seed = 0;
  for (const auto [m, n, k, blocks] :
       {std::array{512, 512, 512, 4}, {300, 520, 328, 2}, {1, 8, 8, 4}, {257, 264, 136, 6}}) {
    Gemm gemm(m, n, k, seed++);
    ASSERT_EQ(gemm.launch(readInput("gemm.ptx"), blocks), "");
    EXPECT_EQ(gemm.wrongElements(), 0) << m << " x " << n << " x " << k;
  }
}

TEST(Hopper, AttentionIsRight) {
  uint32_t seed = 0;
  for (const auto [heads, length, blocks] : {std::array{1, 600, 2}, {3, 200, 4}, {2, 5, 1}}) {
    Attention attention(heads, length, seed++);
    ASSERT_EQ(attention.launch(readInput("attention.ptx"), blocks), "");
    EXPECT_LT(attention.largestError(), 0.01) << heads << " x " << length;
  }
}

// Ordinary stores carry no swizzle that could be compared, so only the result shows this one.
TEST(Hopper, UnswizzledStagingGivesWrongResults) {
  Gemm gemm(64, 64, 64, 0);
  ASSERT_EQ(gemm.launch(replaced(readInput("gemm.ptx"), "%r52, %r1, 7;", "%r52, %r1, 0;"), 2), "");
  EXPECT_GT(gemm.wrongElements(), 100);
}

struct Planted {
  std::string name;
  std::string file;
  std::string from;
  std::string to;
  /// A regular expression, since a wrong protocol may show in several ways.
  std::string kinds;

  friend std::ostream &operator<<(std::ostream &out, const Planted &fault) {
    return out << fault.name;
  }
};

const std::string anyRace = "race on shared memory|slot refilled while still read";

const std::vector<Planted> planted = {
    {"NoBarrierAfterInit", "gemm.ptx", "barrier.cluster.arrive;\n\tbarrier.cluster.wait;\n\tadd",
     "add", "race on shared memory|uninitialised value"},
    {"NoBarrierBeforeExit", "gemm.ptx", "barrier.cluster.arrive;\n\tbarrier.cluster.wait;\n\tret",
     "ret", "early exit"},
    {"NoBarrierBeforeStore", "gemm.ptx",
     "bar.sync %r4, 128;\n\t// end inline asm\n\tadd.s32 \t%r114", "add.s32 %r114",
     "race on shared memory"},
    {"NoBarrierBeforeStaging", "gemm.ptx",
     "bar.sync %r4, 128;\n\t// end inline asm\n\t// begin inline asm\n\tcvt.rn.bf16x2.f32 %r138",
     "cvt.rn.bf16x2.f32 %r138", "race on shared memory"},
    {"NoProxyFence", "gemm.ptx", "fence.proxy.async.shared::cta;", "", "missing proxy fence"},
    {"ProxyFenceOfGlobalMemory", "gemm.ptx", "fence.proxy.async.shared::cta;",
     "fence.proxy.async.global;", "missing proxy fence"},
    {"StoreWaitTooLoose", "gemm.ptx", "wait_group.read 1;", "wait_group.read 2;",
     "race on shared memory"},
    {"NoStoreWaitAtExit", "gemm.ptx", "cp.async.bulk.wait_group.read 0;", "", "early exit"},
    {"NoFinalWgmmaWait", "gemm.ptx", "wgmma.wait_group.sync.aligned 0;", "",
     "register touched in flight"},
    {"NoWgmmaCommit", "gemm.ptx", "wgmma.commit_group.sync.aligned;", "",
     "slot refilled while still read"},
    {"NoWgmmaFence", "gemm.ptx", "wgmma.fence.sync.aligned;", "", "missing wgmma fence"},
    {"WgmmaWaitTooLoose", "gemm.ptx", "wgmma.wait_group.sync.aligned \t1;",
     "wgmma.wait_group.sync.aligned 2;", "slot refilled while still read"},
    {"ReleaseOfTheSlotInUse", "gemm.ptx", "%r87, %r377, 3;", "%r87, %r378, 3;",
     "slot refilled while still read|deadlock"},
    {"NoWaitForData", "gemm.ptx",
     "W: mbarrier.try_wait.parity.shared::cta.b64 p, [%r76], %r381; @!p bra W;", "", anyRace},
    {"ConsumerInWrongPhase", "gemm.ptx", "%r381, %r247;", "%r381, 1;", anyRace + "|deadlock"},
    {"PhaseNeverFlips", "gemm.ptx", "%r90, 1, 0, %p10;", "%r90, 0, 0, %p10;",
     anyRace + "|deadlock"},
    {"ProducerInWrongPhase", "gemm.ptx", "%r188, %r246, 1;", "%r188, %r246, 0;", "deadlock"},
    {"ReleaseIgnoresThePeer", "gemm.ptx", "], 4;", "], 2;",
     "slot refilled while still read|misused instruction"},
    {"TooManyArrivalsExpected", "gemm.ptx", "], 4;", "], 5;", "deadlock"},
    {"TooManyBytesExpected", "gemm.ptx", "[%r189], 49152;", "[%r189], 49168;", "deadlock"},
    {"NoMulticast", "gemm.ptx", "[%r189], 3;", "[%r189], 1;", "deadlock"},
    {"WrongSwizzle", "gemm.ptx", "%rd14, 4611686293305360384;", "%rd14, 9223372311732748288;",
     "wrong swizzle"},
    {"AccumulatorsNeverCleared", "gemm.ptx", "%p7, 1, 1", "1, 1, 1", "uninitialised value"},
    {"StagingNotWritten", "gemm.ptx",
     "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%r102], {%r98,%r99,%r100,%r101};", "",
     "uninitialised value"},
    {"BothBlocksStoreOneTile", "gemm.ptx", "%r40, %r5, 7;", "%r40, 0, 7;", "race on global memory"},
    {"StagingPastTheEnd", "gemm.ptx", "%r48, 204800;", "%r48, 237568;", "out of bounds"},
    {"MisalignedSlot", "gemm.ptx", "%r175, 16384;", "%r175, 16400;", "misaligned access"},
    {"TooManyRegisters", "gemm.ptx", "u32 \t232;", "u32 248;", "deadlock"},
    {"SoftmaxBeforeItsWait", "attention.ptx", "wgmma.wait_group.sync.aligned 1;", "",
     "register touched in flight"},
    {"ValuesReleasedEarly", "attention.ptx", "wgmma.wait_group.sync.aligned 1;",
     "@%p51 mbarrier.arrive.shared::cta.b64 _, [%r715+16]; wgmma.wait_group.sync.aligned 1;",
     "slot refilled while still read|deadlock"},
    {"NoWaitForValues", "attention.ptx",
     "W: mbarrier.try_wait.parity.shared::cta.b64 p, [%r715], %r716; @!p bra W;", "", anyRace},
    {"PingPongNeverStarts", "attention.ptx", "@%p3 bar.arrive 3, 256;", "", "deadlock"},
    {"NoBlockBarrier", "attention.ptx", "bar.sync \t0;", "",
     "race on shared memory|uninitialised value"},
};

using PlantedFault = testing::TestWithParam<Planted>;

TEST_P(PlantedFault, IsCaught) {
  const Planted &fault = GetParam();
  const std::string ptx = replaced(readInput(fault.file), fault.from, fault.to);
  for (uint32_t seed = 0; seed < 2; ++seed) {
    const std::string report = fault.file == "gemm.ptx" ? Gemm(136, 264, 384, seed).launch(ptx, 2)
                                                        : Attention(1, 720, seed).launch(ptx, 1);
    EXPECT_THAT(report, testing::ContainsRegex("^PTX line [0-9]+: error: (" + fault.kinds + "): "));
  }
}

INSTANTIATE_TEST_SUITE_P(Hopper, PlantedFault, testing::ValuesIn(planted),
                         testing::PrintToStringParamName());

} // namespace
} // namespace kiln::sim
