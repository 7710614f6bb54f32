// Signatures in few words, and a device that records what it is asked to do.
#pragma once

#include "runtime/base/error.h"
#include "runtime/call/module.h"

#include <fmt/ranges.h>

#include <gmock/gmock.h>

namespace kiln::testing {

using Kind = Parameter::Kind;

inline SizeExpr named(const char *name) { return {std::string(name)}; }
inline SizeExpr number(int64_t value) { return {value}; }
inline SizeExpr apply(Opcode op, SizeExpr a, SizeExpr b) {
  return {op, {std::move(a), std::move(b)}};
}

inline Parameter tensor(const char *name, Kind kind, std::vector<SizeExpr> shape,
                        std::variant<DType, std::string> element = DType::F32) {
  return {name, kind, std::move(element), std::move(shape)};
}

inline Parameter constant(const char *name, std::optional<Literal> value = {}) {
  return {.name = name, .kind = Kind::Constant, .defaultValue = std::move(value)};
}

/// A view at a made-up address, for tests that touch no element.
inline Tensor viewAt(uintptr_t address, const Dims &shape, std::optional<Dims> strides = {},
                     DType type = DType::F32) {
  Tensor view = Tensor::rowMajor(std::bit_cast<void *>(address), type, shape);
  view.strides = strides.value_or(view.strides);
  return view;
}

/// The text of the `Error` that `action` throws; empty if it throws none.
std::string errorOf(const auto &action) {
  try {
    action();
  } catch (const Error &error) {
    return error.what();
  }
  return "";
}

inline void call(Module &module, Device &device, const std::vector<Argument> &arguments,
                 Stream stream = nullptr) {
  module.call(arguments, device, stream);
}

/// Logs one line for each request. A launch runs `onLaunch`, if there is one, instead.
class RecordingDevice final : public PtxDevice {
public:
  std::string name() const override { return "recorder"; }
  int smCount() const override { return 6; }
  bool isSynchronous() const override { return false; }
  Target target() const override { return Target::Sm90a; }

  std::byte *allocate(size_t bytes, Stream stream) override {
    log.push_back(fmt::format("allocate {}", bytes));
    return Device::allocate(bytes, stream);
  }
  void release(std::byte *memory, Stream stream) noexcept override {
    log.emplace_back("release");
    Device::release(memory, stream);
  }
  void zero(std::byte *, size_t bytes, Stream) override {
    log.push_back(fmt::format("zero {}", bytes));
  }
  bool isCapturing(Stream) override { return capturing; }
  CapturePoint capturePoint(Stream) override { return point; }
  void waitFor(Stream) override { log.emplace_back("wait"); }
  std::unique_ptr<Program> load(const std::string &) override {
    return std::make_unique<Loaded>(*this, "");
  }
  /// A map holds only its address.
  void encode(const MapLayout &layout, TensorMap &map) override {
    std::memcpy(&map, static_cast<const void *>(&layout.address), sizeof layout.address);
    log.push_back(fmt::format("encode [{}] [{}] [{}]", fmt::join(layout.extents, " "),
                              fmt::join(layout.strides, " "), fmt::join(layout.box, " ")));
  }

  std::vector<std::string> log;
  std::function<void(const LaunchRequest &)> onLaunch;
  bool capturing = false;
  CapturePoint point;

private:
  struct Loaded final : Program, Entry {
    Loaded(RecordingDevice &device, std::string name) : device(device), name(std::move(name)) {}

    std::unique_ptr<Entry> entry(const std::string &chosen, uint32_t, uint32_t) override {
      return std::make_unique<Loaded>(device, chosen);
    }
    uint32_t residentBlocks(uint32_t) override { return device.smCount(); }
    void launch(const LaunchRequest &request) override {
      if (device.onLaunch)
        return device.onLaunch(request);
      device.log.push_back(fmt::format("launch {} {}/{}", name, request.blocks, request.cluster));
    }

    RecordingDevice &device;
    std::string name;
  };
};

template <class T>
T argumentAt(const LaunchRequest &request, size_t index) {
  return *static_cast<T *>(request.arguments[index]);
}

} // namespace kiln::testing
