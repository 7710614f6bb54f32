// The tensor cores are measured with fixed PTX, so that the ceiling owes nothing to the compiler
// whose kernels are held against it.
#include "driver/bench/roofline.h"

#include "driver/bench/card.h"
#include "driver/explain/rates.h"
#include "runtime/base/error.h"

#include <fmt/ranges.h>

namespace kiln::bench {
namespace {

constexpr uint32_t threads = 256;
constexpr int steps = 256;
constexpr int productsPerStep = 16;
constexpr int accumulators = 128;

/// Fills shared memory with random bf16 values, since zeros would draw less power and so run at a
/// higher clock, then repeats `products`. The 40 KiB hold a 64 x 64 tile and a 256 x 64 one.
constexpr std::string_view kernel = R"(.version 8.0
.target {target}
.address_size 64
.visible .entry multiply(.param .u64 sink) .reqntid {threads} {{
  .shared .align 1024 .b8 tiles[40960];
  .reg .f32 %sum<{accumulators}>;
  .reg .b32 %base, %offset, %address, %bits, %high, %step, %operand<4>;
  .reg .b64 %tile, %a, %b, %sink;
  .reg .pred %more, %keep;
  mov.u32 %base, tiles;
  mov.u32 %offset, %tid.x;
  shl.b32 %offset, %offset, 2;
FILL:
  mul.lo.u32 %bits, %offset, 0x9e3779b1;
  shr.u32 %high, %bits, 15;
  xor.b32 %bits, %bits, %high;
  mul.lo.u32 %bits, %bits, 0x85ebca6b;
  and.b32 %bits, %bits, 0x81ff81ff;
  or.b32 %bits, %bits, 0x3e003e00;
  add.u32 %address, %base, %offset;
  st.shared.b32 [%address], %bits;
  add.u32 %offset, %offset, {fillStep};
  setp.lt.u32 %more, %offset, 40960;
  @%more bra FILL;
  {prepare}
  mov.u32 %step, 0;
STEP:
  .pragma "nounroll";
  {products}
  add.u32 %step, %step, 1;
  setp.lt.u32 %more, %step, {steps};
  @%more bra STEP;
  {total}
  ld.param.u64 %sink, [sink];
  st.global.f32 [%sink], %sum0;
  ret;
}})";

/// The part of the kernel that depends on the target.
struct Products {
  std::string_view target;
  std::string prepare;
  std::string step;
  double flopsPerBlockAndStep = 0;
};

std::string sums(int first, int count) {
  std::vector<std::string> names;
  for (int i = first; i < first + count; ++i)
    names.push_back(fmt::format("%sum{}", i));
  return fmt::format("{{{}}}", fmt::join(names, ", "));
}

/// Each of two warpgroups covers the other's waits.
Products hopperProducts() {
  Products products{"sm_90a", R"(fence.proxy.async;
  bar.sync 0;
  shr.u32 %base, %base, 4;
  cvt.u64.u32 %tile, %base;
  or.b64 %tile, %tile, 0x4000004000010000;)",
                    "setp.ne.u32 %keep, %step, 0;\nwgmma.fence.sync.aligned;\n",
                    threads / 128.0 * productsPerStep * 2 * 64 * 256 * 16};
  // Descriptors count in 16 bytes: a step along K is 2, and the second tile starts at 512.
  for (int i = 0; i < productsPerStep; ++i)
    products.step += fmt::format(R"(add.u64 %a, %tile, {};
  add.u64 %b, %a, 512;
  wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {}, %a, %b, %keep, 1, 1, 0, 0;
)",
                                 2 * (i % 4), sums(0, accumulators));
  products.step += "wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;";
  return products;
}

Products ampereProducts() {
  Products products{"sm_80", "", "", threads / 32.0 * (accumulators / 4.0) * 2 * 16 * 8 * 16};
  for (int i = 0; i < 4; ++i)
    products.prepare += fmt::format("ld.shared.b32 %operand{}, [%address + -{}];\n", i, 1024 * i);
  for (int i = 0; i < accumulators; ++i)
    products.prepare += fmt::format("mov.f32 %sum{0}, {0}.0;\n", i);
  for (int i = 0; i < accumulators; i += 4)
    products.step += fmt::format("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {0}, "
                                 "{{%operand0, %operand1, %operand2, %operand3}}, "
                                 "{{%operand0, %operand1}}, {0};\n",
                                 sums(i, 4));
  return products;
}

Products productsFor(Target target) {
  return cardOf(target).wgmma ? hopperProducts() : ampereProducts();
}

double secondsPerCall(const std::function<void()> &enqueue) {
  std::array candidates = {Candidate{.record = recordCalls([&](int) { enqueue(); })}};
  timeInTurn(candidates, 1, {.warmUpMs = 10, .measureMs = 30}, *makeEventClock(nullptr));
  if (!candidates[0].failure.empty())
    fail("cannot measure the card's roofline: {}", candidates[0].failure);
  return summarize(candidates[0].samples).median;
}

} // namespace

double Roofline::secondsFor(double flops, std::string_view arithmetic, double bytes) const {
  const double ratio =
      model && !arithmetic.empty() ? explain::rateOf(*model, arithmetic) / model->rate16 : 1;
  return std::max(flops / (ratio * flopsPerSecond), bytes / bytesPerSecond);
}

void checkArithmetic(std::string_view name) {
  if (!name.empty() && explain::rateOf(cards.front(), name) == 0)
    fail("a case's arithmetic is an element type, tf32 or sparse, but got '{}'", name);
}

std::string tensorCorePtx(Target target) {
  Products products = productsFor(target);
  // Storing the total keeps the assembler from dropping any product.
  std::string total;
  for (int i = 1; i < accumulators; ++i)
    total += fmt::format("add.f32 %sum0, %sum0, %sum{};\n", i);
  using fmt::arg;
  return fmt::format(kernel, arg("target", products.target), arg("threads", threads),
                     arg("accumulators", accumulators), arg("fillStep", 4 * threads),
                     arg("prepare", products.prepare), arg("products", products.step),
                     arg("steps", steps), arg("total", total));
}

Roofline measureRoofline(PtxDevice &gpu) {
  constexpr size_t half = size_t{1} << 29;
  DeviceMemory memory = allocateOn(gpu, 2 * half);
  std::byte *address = memory.get();
  double copy = secondsPerCall([&] { gpu.copy(address, address + half, half, nullptr); });

  std::unique_ptr<Program> program = gpu.load(tensorCorePtx(gpu.target()));
  std::unique_ptr<Entry> entry = program->entry("multiply", threads, 0);
  uint32_t blocks = entry->residentBlocks(1);
  std::array<void *, 1> arguments = {static_cast<void *>(&address)};
  double multiply = secondsPerCall([&] { entry->launch({blocks, 1, arguments}); });
  return {productsFor(gpu.target()).flopsPerBlockAndStep * blocks * steps / multiply,
          2 * half / copy, &cardOf(gpu.target())};
}

} // namespace kiln::bench
