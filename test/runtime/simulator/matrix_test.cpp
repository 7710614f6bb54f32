// Tensor-core instructions. The host lays out fragments and shared memory as the PTX manual says.
#include "test/runtime/simulator/harness.h"

#include <fmt/ranges.h>

#include <cmath>

namespace kiln::sim {
namespace {

/// `{%r10, %r11, ...}`
std::string registers(int first, int count) {
  std::vector<std::string> names;
  for (int i = 0; i < count; ++i)
    names.push_back(fmt::format("%r{}", first + i));
  return fmt::format("{{{}}}", fmt::join(names, ", "));
}

/// Writes four registers to the thread's 16 bytes of the tensor `%a0`.
std::string storeFour(int first, int offset = 0) {
  return fmt::format("mad.wide.u32 %d0, %t, 16, %a0; st.global.v4.b32 [%d0+{}], {};", offset,
                     registers(first, 4));
}

TEST(Ldmatrix, AndStmatrixMoveFragments) {
  for (const bool loadTransposes : {false, true})
    for (const bool storeTransposes : {false, true}) {
      Harness harness;
      const HostTensor &out = harness.output("out", DType::U16, {256});
      harness.pass(out);
      // Register `i` of lane `l` starts with the elements 2l and 2l + 1 of matrix `i`.
      ASSERT_EQ(
          harness.run(
              fmt::format("mad.lo.u32 %r10, %t, 0x20002, 0x10000; add.u32 %r11, %r10, 0x400040;"
                          "add.u32 %r12, %r11, 0x400040; add.u32 %r13, %r12, 0x400040;"
                          "mad.lo.u32 %r1, %t, 16, %s;"
                          "stmatrix.sync.aligned.m8n8.x4{}.shared.b16 [%r1], {}; bar.sync 0;"
                          "ldmatrix.sync.aligned.m8n8.x2{}.shared.b16 {{%r20, %r21}}, [%r1];"
                          "ld.shared.v2.b32 {{%r22, %r23}}, [%r1]; {}",
                          storeTransposes ? ".trans" : "", registers(10, 4),
                          loadTransposes ? ".trans" : "", storeFour(20)),
              {}),
          "");
      const auto element = [](int index, bool flip) {
        return flip ? index / 64 * 64 + index % 8 * 8 + index % 64 / 8 : index;
      };
      for (int lane = 0; lane < 32; ++lane)
        for (int i = 0; i < 4; ++i) {
          ASSERT_EQ(out.at(8 * lane + i),
                    element(i / 2 * 64 + 2 * lane + i % 2, loadTransposes != storeTransposes));
          ASSERT_EQ(out.at(8 * lane + 4 + i), element(8 * lane + i, storeTransposes));
        }
    }
}

struct Elements {
  DType type;
  std::string name;
  bool sparse = false;
  int selector = 0;

  int bytes() const { return bytesOf(type); }
  int depth() const { return 32 / bytes(); }
  int depthOfB() const { return sparse ? 2 * depth() : depth(); }
  DType result() const { return isFloat(type) ? DType::F32 : DType::I32; }
  std::string resultName() const { return isFloat(type) ? "f32" : "s32"; }

  double a(int row, int k) const { return fit(scrambled(row * 37 + k * k)); }
  double b(int column, int k) const { return fit(scrambled(column * column + k * 41)); }
  double fit(double value) const { return isUnsigned(type) ? 200 + value : value; }

  /// Element `index` of A's fragments, which are 16 bytes a thread.
  double fragmentOfA(int index) const {
    const int perRegister = 4 / bytes(), reg = index / perRegister % 4;
    const int thread = index / perRegister / 4;
    return a(thread / 32 * 16 + thread % 32 / 4 + reg % 2 * 8,
             reg / 2 * depth() / 2 + thread % 4 * perRegister + index % perRegister);
  }

  /// The `k` of the element `j` of a row of a sparse A. All twelve legal pairs occur.
  static int place(int row, int j) {
    const int pair = (row * row + 5 * row + j / 2 * 7 + row / 8) % 12;
    return j / 2 * 4 + (j % 2 ? pair + 1 + pair / 4 : pair) % 4;
  }

  /// Bit `b` of a thread's metadata belongs to one element of the dense A, as drawn in the manual.
  uint32_t metadata(int thread) const {
    if (bytes() == 2 && thread % 4 / 2 != selector)
      return 0;
    uint32_t word = 0;
    for (int bit = 0; bit < 32; bit += 2) {
      const int row =
          thread / 32 * 16 + thread % 32 / 4 + 8 * (bytes() == 2 ? bit / 16 : thread % 2);
      const int k = bytes() == 2 ? thread % 2 * 16 + bit % 16 : thread % 4 / 2 * 32 + bit;
      word |= static_cast<uint32_t>(place(row, k / 2) % 4) << bit;
    }
    return word;
  }

  /// Checks accumulators that were stored four registers at a time.
  void expectProduct(const HostTensor &out, int threads) const {
    for (int i = 0; i < out.view().elements(); ++i) {
      const int thread = i / 4 % threads, row = thread / 32 * 16 + thread % 32 / 4 + i % 4 / 2 * 8;
      const int column = i / 4 / threads * 8 + thread % 4 * 2 + i % 2;
      double sum = 0;
      for (int k = 0; k < depth(); ++k)
        sum += a(row, k) * b(column, sparse ? place(row, k) : k);
      ASSERT_EQ(valueAt(out, i), sum) << name << " at " << row << ", " << column;
    }
  }
};

const std::vector<Elements> allElements = {
    {DType::F16, "f16"},   {DType::BF16, "bf16"}, {DType::F32, "tf32"}, {DType::E4M3, "e4m3"},
    {DType::E5M2, "e5m2"}, {DType::I8, "s8"},     {DType::U8, "u8"}};

TEST(Mma, MultipliesEveryType) {
  for (const Elements &e : allElements) {
    Harness harness;
    const HostTensor &out = harness.output("out", e.result(), {128});
    harness.pass(out);
    harness.pass(
        harness.input("a", e.type, {16 * e.depth()}, [&](int i) { return e.fragmentOfA(i); }));
    harness.pass(harness.input("b", e.type, {8, e.depth()},
                               [&](int i) { return e.b(i / e.depth(), i % e.depth()); }));
    ASSERT_EQ(
        harness.run(
            fmt::format("mad.wide.u32 %d1, %t, 16, %a1; ld.global.v4.b32 {0}, [%d1];"
                        "and.b32 %r1, %t, 28; add.u32 %r1, %r1, %t; mad.wide.u32 %d2, %r1, 4, %a2;"
                        "ld.global.b32 %r2, [%d2]; ld.global.b32 %r3, [%d2+16];"
                        "mma.sync.aligned.m16n8k{1}.row.col.{2}.{3}.{3}.{2} {4}, {0}, {{%r2, %r3}},"
                        "{{0, 0, 0, 0}}; {5}",
                        registers(10, 4), e.depth(), e.resultName(), e.name, registers(20, 4),
                        storeFour(20)),
            {}),
        "");
    e.expectProduct(out, 32);
  }
}

// Rows 8 to 15 of A, and all but the first column of B, are never written.
TEST(Mma, TaintsOnlyTheRowsAndColumnsOfPadding) {
  const auto reportOf = [](int thread, int reg) {
    Harness harness;
    harness.pass(harness.output("out", DType::F32, {1}));
    return harness.run(
        fmt::format("setp.lt.u32 %p0, %t, 4; @%p0 mov.b32 %r2, 0;"
                    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {}, {{0, %r9, 0, %r9}},"
                    "{{%r2, %r2}}, {{0, 0, 0, 0}}; setp.eq.u32 %p1, %t, {};"
                    "@%p1 st.global.b32 [%a0], %r{};",
                    registers(20, 4), thread, 20 + reg),
        {});
  };
  EXPECT_EQ(reportOf(28, 0), "");
  EXPECT_THAT(reportOf(28, 1), reports("uninitialised value"));
  EXPECT_THAT(reportOf(28, 2), reports("uninitialised value"));
  EXPECT_THAT(reportOf(29, 0), reports("uninitialised value"));
}

/// A 64-line operand in 8192 bytes of shared memory, built from atoms of 8 rows.
struct SharedLayout {
  int swizzle;
  bool transposed;

  int rowBytes() const { return swizzle ? swizzle : 16; }
  int atomBytes() const { return 8 * rowBytes(); }

  /// Atoms follow each other along the rows' axis first.
  int offset(int line, int k, int bytes) const {
    const int row = transposed ? k : line, byte = (transposed ? line : k) * bytes;
    const int plain =
        byte / rowBytes() * atomsDown() * atomBytes() + row * rowBytes() + byte % rowBytes();
    return plain ^ (plain / 128 % (rowBytes() / 16) * 16);
  }
  int atomsDown() const { return transposed ? 4 : 8; }

  uint64_t descriptor(int address) const {
    uint64_t leading = atomsDown() * atomBytes(), stride = atomBytes();
    if (transposed && !swizzle)
      std::swap(leading, stride);
    const uint64_t mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : swizzle == 32 ? 3 : 0;
    return address >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | mode << 62;
  }
};

void expectWgmma(const Elements &e, SharedLayout layout, bool inRegisters) {
  Harness harness;
  const HostTensor &out = harness.output("out", e.result(), {64 * 64});
  HostTensor &image =
      harness.input("image", e.type, {16384 / e.bytes()}, [](int64_t) { return 0; });
  for (int line = 0; line < 64; ++line)
    for (int k = 0; k < e.depthOfB(); ++k) {
      const int offset = layout.offset(line, k, e.bytes());
      image.set(offset / e.bytes(), fromDouble(e.a(line, k), e.type));
      image.set((8192 + offset) / e.bytes(), fromDouble(e.b(line, k), e.type));
    }
  harness.pass(out);
  harness.pass(image);
  harness.pass(
      harness.input("a", e.type, {64 * e.depth()}, [&](int i) { return e.fragmentOfA(i); }));
  harness.pass(harness.input("metadata", DType::U32, {128}, [&](int i) { return e.metadata(i); }));

  std::string options = isFloat(e.type) ? ", -1, -1" : "";
  for (int i = inRegisters; i < 2 && e.bytes() == 2; ++i)
    options += layout.transposed ? ", 1" : ", 0";
  std::string body = fmt::format(
      "mad.wide.u32 %d1, %t, 16, %a1; mad.lo.u32 %r1, %t, 16, %s; mad.wide.u32 %d2, %t, 16, %a2;"
      "ld.global.v4.b32 {}, [%d2]; mad.wide.u32 %d3, %t, 4, %a3; ld.global.b32 %r3, [%d3];",
      registers(10, 4));
  for (int offset = 0; offset < 16384; offset += 2048)
    body += fmt::format("cp.async.cg.shared.global [%r1+{0}], [%d1+{0}], 16;", offset);
  body +=
      fmt::format("cp.async.wait_all; fence.proxy.async; bar.sync 0; wgmma.fence.sync.aligned;"
                  "wgmma.mma_async{7}.sync.aligned.m64n64k{0}.{1}.{2}.{2} {3}, {4}, {5}, {8}0{6};"
                  "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
                  e.depthOfB(), e.resultName(), e.name, registers(20, 32),
                  inRegisters ? registers(10, 4) : std::to_string(layout.descriptor(1024)),
                  layout.descriptor(1024 + 8192), options, e.sparse ? ".sp" : "",
                  e.sparse ? fmt::format("%r3, {}, ", e.selector) : "");
  for (int i = 0; i < 8; ++i)
    body += storeFour(20 + 4 * i, 2048 * i);
  ASSERT_EQ(harness.run(body, {.threads = 128, .sharedBytes = 16384}), "");
  e.expectProduct(out, 128);
}

TEST(Wgmma, MultipliesEveryType) {
  for (const Elements &e : allElements)
    for (const bool inRegisters : {false, true})
      expectWgmma(e, {128, false}, inRegisters);
}

TEST(Wgmma, ReadsEveryLayout) {
  for (const int swizzle : {0, 32, 64, 128})
    for (const bool transposed : {false, true}) {
      SCOPED_TRACE(fmt::format("swizzle {}, transposed {}", swizzle, transposed));
      expectWgmma(allElements[0], {swizzle, transposed}, false);
    }
}

TEST(SparseWgmma, MultipliesEveryTypeByEitherSelector) {
  for (const Elements &e : allElements)
    for (int selector = 0; selector < e.bytes() && e.bytes() < 4; ++selector)
      for (const bool inRegisters : {false, true})
        expectWgmma({e.type, e.name, true, selector}, {128, false}, inRegisters);
}

TEST(SparseWgmma, ReadsEveryLayout) {
  for (const int swizzle : {0, 32, 64, 128})
    for (const bool transposed : {false, true}) {
      SCOPED_TRACE(fmt::format("swizzle {}, transposed {}", swizzle, transposed));
      if (swizzle != 32 || transposed)
        expectWgmma({DType::F16, "f16", true}, {swizzle, transposed}, false);
    }
}

TEST(SparseWgmma, ReportsWhatTheManualLeavesUndefined) {
  const auto reportOf = [](std::string_view rest) {
    return Harness().run(
        fmt::format("wgmma.fence.sync.aligned;"
                    "wgmma.mma_async.sp.sync.aligned.m64n8k32.f32.f16.f16 {}, {}, {}, 0, 1, 1, 0;"
                    "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
                    registers(20, 4), registers(10, 4), rest),
        {.threads = 128});
  };
  EXPECT_EQ(reportOf("0x80040, 0x1b4e4e4e, 1"), "");
  for (const char *rest : {"0x80040, 0x44444440, 0", "0x80040, 0x54444444, 1",
                           "0x80040, 0x444a4444, 0", "0xc000000000080040, 0x44444444, 0"})
    EXPECT_THAT(reportOf(rest), reports("misused instruction")) << rest;
  EXPECT_THAT(reportOf("0x80040, %r3, 0"), reports("uninitialised value"));
  EXPECT_THAT(reportOf("0x80040, 0x44444444, 2"), reports("unsupported instruction"));
}

std::string reportAround(std::string_view before, std::string_view during) {
  return Harness().run(
      fmt::format("wgmma.fence.sync.aligned; {}"
                  "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {}, {}, 0x80040, 0, 1, 1, 0;"
                  "wgmma.commit_group.sync.aligned; {} wgmma.wait_group.sync.aligned 0;"
                  "add.f32 %r2, %r20, %r30; mov.b32 %r10, 0;",
                  before, registers(20, 4), registers(10, 4), during),
      {.threads = 128});
}

TEST(Wgmma, GuardsItsRegisters) {
  EXPECT_EQ(reportAround("", "add.u32 %r1, %r10, 1; mov.b32 %r30, %r20;"), "");
  for (const char *during : {"add.f32 %r1, %r20, %r20;", "mov.b32 %r21, 0;", "mov.b32 %r11, 0;",
                             "mov.b32 %r30, %r20; neg.f32 %r1, %r30;"})
    EXPECT_THAT(reportAround("", during), reports("register touched in flight")) << during;
  EXPECT_THAT(reportAround("neg.f32 %r20, 1.0;", ""), reports("missing wgmma fence"));
}

} // namespace
} // namespace kiln::sim
