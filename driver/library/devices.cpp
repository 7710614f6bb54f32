// The devices of the process.
#include "driver/library/library.h"
#include "runtime/cuda/gpu.h"
#include "runtime/simulator/simulator.h"

#include <fmt/format.h>

namespace kiln::driver {
namespace {

/// The host's memory. Kernels reach it as IR, through the interpreter.
class Interpreter final : public Device {
public:
  std::string name() const override { return "interp"; }
  /// As the simulator's, so that results that depend on `sm_count` can be compared.
  int smCount() const override { return count; }

private:
  int count = sim::makeSimulator(defaultTarget)->smCount();
};

struct Registry {
  std::mutex mutex;
  std::map<std::tuple<DeviceKind, int, std::optional<Target>>, std::unique_ptr<Device>> devices;
};

/// Never destroyed, so that kernels may be called and released at any point of the process's exit.
Registry &registry() {
  static auto *const instance = new Registry;
  return *instance;
}

std::unique_ptr<Device> makeDevice(DeviceKind kind, int ordinal, std::optional<Target> target) {
  if (kind == DeviceKind::Gpu)
    return cuda::openGpu(ordinal, target);
  if (kind == DeviceKind::Sim)
    return sim::makeSimulator(target.value_or(defaultTarget));
  return std::make_unique<Interpreter>();
}

} // namespace

DeviceKind defaultDeviceKind() {
  static const std::optional<std::string> obstacle = [] {
    std::optional<std::string> reason = cuda::whyNoGpu();
    if (reason)
      fmt::print(stderr, "kiln: running on the simulator, because {}\n", *reason);
    return reason;
  }();
  return obstacle ? DeviceKind::Sim : DeviceKind::Gpu;
}

Device &openDevice(DeviceKind kind, int ordinal, std::optional<Target> target) {
  const std::scoped_lock lock(registry().mutex);
  auto &devices = registry().devices;
  const std::tuple key(kind, ordinal, target);
  if (!devices.contains(key))
    devices.emplace(key, makeDevice(kind, ordinal, target));
  return *devices.at(key);
}

void synchronize() {
  std::vector<Device *> opened;
  {
    const std::scoped_lock lock(registry().mutex);
    for (const auto &[key, device] : registry().devices)
      opened.push_back(device.get());
  }
  for (Device *device : opened)
    device->synchronize();
}

} // namespace kiln::driver
