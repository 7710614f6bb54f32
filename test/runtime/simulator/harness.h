// Runs PTX text on the simulator, through the device interface alone.
#pragma once

#include "runtime/base/error.h"
#include "runtime/simulator/simulator.h"

#include <gmock/gmock.h>

#include <deque>
#include <functional>

namespace kiln::sim {

class Harness {
public:
  explicit Harness(uint32_t seed = 0)
      : device(makeSimulator(Target::Sm90a, {.seed = seed})), watch(device->watchCall()) {}

  /// A tensor that may be read, whose element `i` is `value(i)`.
  HostTensor &input(const std::string &name, DType type, const Dims &shape,
                    const std::function<double(int64_t)> &value) {
    HostTensor &tensor = tensors.emplace_back(type, shape);
    for (int64_t i = 0, count = tensor.view().elements(); i < count; ++i)
      tensor.set(i, fromDouble(value(i), type));
    watch->add(name, tensor.view(), false);
    return tensor;
  }

  /// A tensor that may be written, and holds zeros unless it is `fresh`.
  HostTensor &output(const std::string &name, DType type, const Dims &shape, bool fresh = true) {
    HostTensor &tensor = tensors.emplace_back(type, shape);
    Tensor view = tensor.view();
    view.fresh = fresh;
    watch->add(name, view, true);
    return tensor;
  }

  void pass(uint64_t value) { arguments.push_back(&scalars.emplace_back(value)); }
  void pass(const HostTensor &tensor) { pass(reinterpret_cast<uint64_t>(tensor.view().data)); }

  /// The box is given innermost first.
  void passMap(const Tensor &tensor, InlineVector<uint32_t, 5> box, uint32_t swizzle) {
    MapLayout layout{.type = tensor.type, .address = tensor.data, .box = box, .swizzle = swizzle};
    for (size_t axis = tensor.rank(); axis-- > 0;) {
      layout.extents.push_back(tensor.shape[axis]);
      if (axis + 1 < tensor.rank())
        layout.strides.push_back(tensor.strides[axis] * bytesOf(tensor.type));
    }
    passMap(layout);
  }

  void passMap(const MapLayout &layout) {
    device->encode(layout, maps.emplace_back());
    arguments.push_back(&maps.back());
  }

  struct Grid {
    uint32_t blocks = 1;
    uint32_t threads = 32;
    uint32_t sharedBytes = 1024;
    uint32_t cluster = 1;
    bool overlap = false;
  };

  /// The text of the fault, or nothing.
  std::string run(const std::string &ptx, const std::string &entry, Grid grid) {
    try {
      const auto program = device->load(ptx);
      program->entry(entry, grid.threads, grid.sharedBytes)
          ->launch({grid.blocks, grid.cluster, arguments, nullptr, watch.get(), grid.overlap,
                    /*admitsEarly=*/true});
    } catch (const Error &error) {
      return error.what();
    }
    return "";
  }

  /// Runs statements that find their arguments' addresses in `%a0`, `%a1` and so on, the thread's
  /// and block's numbers in `%t` and `%b`, and the address of shared memory in `%s`.
  std::string run(std::string_view body, Grid grid) {
    std::string parameters, loads;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const bool isMap = std::ranges::any_of(maps, [&](auto &map) { return &map == arguments[i]; });
      parameters += isMap ? fmt::format(".param .align 64 .b8 p{}[128],", i)
                          : fmt::format(".param .u64 p{},", i);
      loads += isMap ? fmt::format("cvta.param.u64 %a{0}, p{0};", i)
                     : fmt::format("ld.param.u64 %a{0}, [p{0}];", i);
    }
    return run(fmt::format(".extern .shared .align 1024 .b8 smem[]; .entry test({}) {{"
                           ".reg .pred %p<9>; .reg .b16 %h<9>; .reg .b32 %r<99>, %t, %b, %s;"
                           ".reg .b64 %d<9>, %a<9>; {} mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x;"
                           "mov.u32 %s, smem; {}\n}}",
                           parameters, loads, body),
               "test", grid);
  }

  std::unique_ptr<PtxDevice> device;
  std::unique_ptr<MemoryWatch> watch;

private:
  std::deque<HostTensor> tensors;
  std::deque<uint64_t> scalars;
  std::deque<TensorMap> maps;
  std::vector<void *> arguments;
};

/// A whole number from -4 to 4, so that short sums of products are exact in every type.
inline double scrambled(int64_t index) {
  return static_cast<double>((index * 0x9e3779b97f4a7c15 >> 40) % 9) - 4;
}

inline double valueAt(const HostTensor &tensor, int64_t index) {
  return toDouble(tensor.at(index), tensor.view().type);
}

inline auto reports(std::string_view kind) {
  return testing::HasSubstr(fmt::format(": error: {}: ", kind));
}

/// The text with every `from` replaced; there must be one.
inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  EXPECT_THAT(text, testing::HasSubstr(std::string(from)));
  for (size_t at = 0; (at = text.find(from, at)) != text.npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

} // namespace kiln::sim
