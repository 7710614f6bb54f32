#include "runtime/cuda/gather.h"

#include <fmt/format.h>

namespace kiln::cuda {
namespace {

constexpr int64_t threads = 256;

/// Each thread takes every so-many-th element, and peels its index apart from the last axis up.
constexpr std::string_view kernel = R"(.version 7.0
.target sm_80
.address_size 64
.visible .entry gather(.param .u64 to, .param .u64 from, .param .u64 count{parameters})
{{
  .reg .pred %done;
  .reg .b32 %block, %blocks, %thread;
  .reg .b64 %to, %from, %count, %i, %step, %rest, %digit, %extent, %stride, %address, %value;
  ld.param.u64 %to, [to];
  ld.param.u64 %from, [from];
  ld.param.u64 %count, [count];
  mov.u32 %block, %ctaid.x;
  mov.u32 %blocks, %nctaid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %i, %thread;
  mad.wide.u32 %i, %block, {threads}, %i;
  mul.wide.u32 %step, %blocks, {threads};
next:
  setp.ge.u64 %done, %i, %count;
  @%done ret;
  mov.b64 %rest, %i;
  mov.b64 %address, %from;{axes}
  ld.global.u{bits} %value, [%address];
  mad.lo.u64 %address, %i, {bytes}, %to;
  st.global.u{bits} [%address], %value;
  add.u64 %i, %i, %step;
  bra next;
}}
)";

constexpr std::string_view axisStep = R"(
  ld.param.u64 %extent, [extent{0}];
  ld.param.u64 %stride, [stride{0}];
  rem.u64 %digit, %rest, %extent;
  div.u64 %rest, %rest, %extent;
  mad.lo.u64 %address, %digit, %stride, %address;)";

std::string gatherPtx(size_t rank, int bytes) {
  std::string parameters, axes;
  for (size_t axis = 0; axis < rank; ++axis) {
    parameters += fmt::format(", .param .u64 extent{0}, .param .u64 stride{0}", axis);
    axes += fmt::format(axisStep, rank - 1 - axis);
  }
  return fmt::format(kernel, fmt::arg("parameters", parameters), fmt::arg("axes", axes),
                     fmt::arg("threads", threads), fmt::arg("bytes", bytes),
                     fmt::arg("bits", 8 * bytes));
}

} // namespace

void launchGather(PtxDevice &device, std::byte *to, const Tensor &from, Stream stream) {
  std::vector<int64_t> values = {reinterpret_cast<int64_t>(to),
                                 reinterpret_cast<int64_t>(from.data), from.elements()};
  for (size_t axis = 0; axis < from.rank(); ++axis)
    values.insert(values.end(), {from.shape[axis], from.strides[axis] * bytesOf(from.type)});
  std::vector<void *> addresses(values.size());
  std::ranges::transform(values, addresses.begin(), [](int64_t &value) { return &value; });

  const auto watch = device.watchCall();
  if (watch) {
    watch->add("input", from, false);
    watch->add("copy", Tensor::rowMajor(to, from.type, from.shape), true);
  }
  const auto program = device.load(gatherPtx(from.rank(), bytesOf(from.type)));
  const auto entry = program->entry("gather", threads, 0);
  const auto blocks =
      std::min<int64_t>((from.elements() + threads - 1) / threads, entry->residentBlocks(1));
  entry->launch({static_cast<uint32_t>(blocks), 1, addresses, stream, watch.get()});
}

} // namespace kiln::cuda
