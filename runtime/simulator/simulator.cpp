#include "runtime/simulator/simulator.h"

#include "runtime/simulator/features.h"
#include "runtime/simulator/machine.h"
#include "runtime/simulator/tensor_map.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

namespace kiln::sim {
namespace {

uint32_t fromVariable(const char *name, uint32_t otherwise, uint32_t least, uint32_t most) {
  const char *set = std::getenv(name);
  const std::string_view text = set ? set : "";
  if (text.empty())
    return otherwise;
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || value < least || value > most)
    fail("{} must be a whole number from {} to {}, but is `{}`", name, least, most, text);
  return value;
}

/// A module's `.global` and `.const` variables, which programs may only read.
struct Constants {
  GlobalMemory memory;
  std::map<std::string_view, uint64_t> addresses;
  std::vector<HostTensor> storage;

  void add(const std::vector<Variable> &variables) {
    for (const Variable &variable : variables) {
      if (variable.space != Space::Global)
        continue;
      const Tensor &tensor = storage.emplace_back(DType::U8, Dims{variable.bytes}).view();
      std::ranges::copy(variable.initial, reinterpret_cast<uint8_t *>(tensor.data));
      memory.add(std::string(variable.name), tensor, false);
      addresses[variable.name] = reinterpret_cast<uint64_t>(tensor.data);
    }
  }
};

class SimulatedEntry final : public Entry {
public:
  SimulatedEntry(Kernel kernel, const GlobalMemory &constants, Target target, Options options,
                 uint32_t threads, uint32_t sharedBytes)
      : kernel(std::move(kernel)), constants(constants), target(target), options(options),
        threads(threads), sharedBytes(sharedBytes) {
    checkResources();
  }

  uint32_t residentBlocks(uint32_t cluster) override {
    return std::max(options.smCount / cluster, 1U) * cluster;
  }

  void launch(const LaunchRequest &request) override {
    const uint32_t cluster = kernel.directive(".reqnctapercluster", request.cluster);
    const auto largest = static_cast<uint32_t>(cardOf(target).clusterBlocks);
    if (cluster == 0 || cluster > largest || request.blocks == 0 || request.blocks % cluster)
      fail("cannot launch `{}` as {} blocks in clusters of {}", kernel.syntax.name, request.blocks,
           cluster);
    if (request.overlap && !cardOf(target).dependentLaunch)
      fail("cannot launch `{}` early: {} has no programmatic dependent launch", kernel.syntax.name,
           cardOf(target).name);
    GlobalMemory nothing;
    std::seed_seq seed{options.seed};
    Launch launch{kernel,
                  request.blocks,
                  cluster,
                  threads,
                  sharedBytes,
                  pack(request.arguments),
                  request.watch ? static_cast<GlobalMemory &>(*request.watch) : nothing,
                  constants,
                  std::minstd_rand(seed),
                  request.overlap};
    run(launch);
    if (request.overlap && !request.admitsEarly && !launch.waitedFirst)
      fail(
          "`{}` lets the next launch start before it has waited for the one ahead, though its plan "
          "says otherwise",
          kernel.syntax.name);
  }

private:
  void checkResources() const {
    const uint32_t mostThreads = std::min(kernel.directive(".maxntid", 1024), 1024U);
    if (threads == 0 || threads > mostThreads || threads != kernel.directive(".reqntid", threads))
      fail("`{}` cannot run with {} threads a block", kernel.syntax.name, threads);
    const uint64_t needed = uint64_t{sharedBytes} + kernel.dynamicShared - sharedStart;
    const auto most = static_cast<uint64_t>(cardOf(target).sharedBytes);
    if (needed > most)
      fail("`{}` needs {} bytes of shared memory, but a block has {}", kernel.syntax.name, needed,
           most);
  }

  std::vector<uint8_t> pack(std::span<void *> arguments) const {
    if (arguments.size() != kernel.parameters.size())
      fail("`{}` takes {} parameters, but was given {}", kernel.syntax.name,
           kernel.parameters.size(), arguments.size());
    std::vector<uint8_t> bytes(kernel.parameterBytes);
    for (size_t i = 0; i < arguments.size(); ++i)
      std::memcpy(&bytes[kernel.parameters[i].offset], arguments[i], kernel.parameters[i].bytes);
    return bytes;
  }

  Kernel kernel;
  const GlobalMemory &constants;
  Target target;
  Options options;
  uint32_t threads;
  uint32_t sharedBytes;
};

class SimulatedProgram final : public Program {
public:
  SimulatedProgram(std::string ptx, Target target, Options options)
      : text(std::move(ptx)), module(parse(text)), target(target), options(options) {
    constants.add(module.variables);
    for (const EntrySyntax &entry : module.entries)
      constants.add(entry.variables);
  }

  std::unique_ptr<Entry> entry(const std::string &name, uint32_t threads,
                               uint32_t sharedBytes) override {
    const auto found = std::ranges::find(module.entries, name, &EntrySyntax::name);
    if (found == module.entries.end())
      fail("the PTX has no entry `{}`", name);
    checkFeatures(module, *found, cardOf(target));
    return std::make_unique<SimulatedEntry>(decode(module, *found, constants.addresses),
                                            constants.memory, target, options, threads,
                                            sharedBytes);
  }

private:
  std::string text;
  ModuleSyntax module;
  Constants constants;
  Target target;
  Options options;
};

class Simulator final : public PtxDevice {
public:
  Simulator(Target target, Options options) : simulated(target), options(options) {}

  std::string name() const override { return fmt::format("sim ({})", cardOf(simulated).name); }
  int smCount() const override { return static_cast<int>(options.smCount); }
  Target target() const override { return simulated; }

  std::unique_ptr<Program> load(const std::string &ptx) override {
    return std::make_unique<SimulatedProgram>(ptx, simulated, options);
  }
  void encode(const MapLayout &layout, TensorMap &map) override { TiledMap::encode(layout, map); }
  std::unique_ptr<MemoryWatch> watchCall() override { return std::make_unique<GlobalMemory>(); }

private:
  Target simulated;
  Options options;
};

} // namespace

Options Options::fromEnvironment() {
  const Options defaults;
  return {fromVariable("KILN_SIM_SEED", defaults.seed, 0, UINT32_MAX),
          fromVariable("KILN_SIM_SMS", defaults.smCount, 1, 1024)};
}

std::unique_ptr<PtxDevice> makeSimulator(Target target, const Options &options) {
  return std::make_unique<Simulator>(target, options);
}

} // namespace kiln::sim
