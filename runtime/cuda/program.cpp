#include "runtime/cuda/program.h"

#include "runtime/base/error.h"

#include <bit>

namespace kiln::cuda {
namespace {

class GpuEntry final : public Entry {
public:
  GpuEntry(const Properties &properties, CUfunction function, uint32_t threads,
           uint32_t sharedBytes)
      : properties(properties), function(function), threads(threads), sharedBytes(sharedBytes) {}

  uint32_t residentBlocks(uint32_t cluster) override {
    if (cluster >= resident.size())
      fail("no GPU runs clusters of {} blocks", cluster);
    if (resident[cluster] == 0)
      resident[cluster] = queryResidentBlocks(cluster);
    return resident[cluster];
  }

  void launch(const LaunchRequest &request) override {
    const ContextScope scope(properties.context);
    Attributes attributes;
    const CUlaunchConfig config = configure(request, attributes);
    check(api().cuLaunchKernelEx(&config, function, request.arguments.data(), nullptr),
          "launch a kernel");
  }

private:
  using Attributes = std::array<CUlaunchAttribute, 2>;

  /// The result points to `attributes`.
  CUlaunchConfig configure(const LaunchRequest &request, Attributes &attributes) const {
    unsigned count = 0;
    // Cards before Hopper refuse the attribute, even for a cluster of one.
    if (request.cluster > 1) {
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      attributes[count++].value.clusterDim = {request.cluster, 1, 1};
    }
    if (request.overlap) {
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      attributes[count++].value.programmaticStreamSerializationAllowed = 1;
    }
    return {.gridDimX = request.blocks,
            .gridDimY = 1,
            .gridDimZ = 1,
            .blockDimX = threads,
            .blockDimY = 1,
            .blockDimZ = 1,
            .sharedMemBytes = sharedBytes,
            .hStream = static_cast<CUstream>(request.stream),
            .attrs = attributes.data(),
            .numAttrs = count};
  }

  uint32_t queryResidentBlocks(uint32_t cluster) const {
    const SetupScope scope(properties.context);
    int count = 0;
    if (cluster == 1) {
      check(api().cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &count, function, static_cast<int>(threads), sharedBytes),
            "find a kernel's occupancy");
    } else {
      Attributes attributes;
      const CUlaunchConfig config = configure({cluster * properties.smCount, cluster}, attributes);
      check(api().cuOccupancyMaxActiveClusters(&count, function, &config),
            "find a kernel's occupancy");
    }
    if (count == 0)
      fail("this GPU has no room for a cluster of {} blocks, each with {} threads and {} bytes of "
           "shared memory",
           cluster, threads, sharedBytes);
    return count * (cluster == 1 ? properties.smCount : cluster);
  }

  Properties properties;
  CUfunction function;
  uint32_t threads;
  uint32_t sharedBytes;
  /// By cluster size; zero until asked for.
  std::array<std::atomic<uint32_t>, 17> resident{};
};

class GpuProgram final : public Program {
public:
  GpuProgram(const Properties &properties, CUmodule module)
      : properties(properties), module(module) {}

  std::unique_ptr<Entry> entry(const std::string &name, uint32_t threads,
                               uint32_t sharedBytes) override {
    if (std::cmp_greater(sharedBytes, properties.sharedBytes))
      fail("{} needs {} bytes of shared memory, but this GPU gives a block {}; use smaller tiles "
           "or fewer stages",
           name, sharedBytes, properties.sharedBytes);
    const SetupScope scope(properties.context);
    CUfunction function = nullptr;
    // The driver copies a function to the GPU only when it is asked for.
    check(makingRoom([&] { return api().cuModuleGetFunction(&function, module, name.c_str()); }),
          "find a kernel's entry");
    // Entries with the same PTX share a function, so its limit is only ever raised.
    int limit = 0;
    constexpr auto attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    check(api().cuFuncGetAttribute(&limit, attribute, function), "inspect a kernel");
    if (std::cmp_greater(sharedBytes, limit))
      check(api().cuFuncSetAttribute(function, attribute, static_cast<int>(sharedBytes)),
            "reserve a kernel's shared memory");
    return std::make_unique<GpuEntry>(properties, function, threads, sharedBytes);
  }

private:
  Properties properties;
  CUmodule module;
};

} // namespace

CUmodule assemble(const Properties &properties, const std::string &ptx) {
  const SetupScope scope(properties.context);
  std::array<char, 8192> log{};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void *, 2> values = {log.data()};
  CUmodule module = nullptr;
  try {
    const auto load = [&] {
      values[1] = std::bit_cast<void *>(log.size() - 1); // The driver overwrites it.
      return api().cuModuleLoadDataEx(&module, ptx.c_str(), options.size(), options.data(),
                                      values.data());
    };
    check(makingRoom(load), "load a kernel's PTX");
  } catch (const Error &error) {
    fail("{}{}{}", error.what(), log.front() ? "\n" : "", log.data());
  }
  return module;
}

std::unique_ptr<Program> programOf(const Properties &properties, CUmodule module) {
  return std::make_unique<GpuProgram>(properties, module);
}

} // namespace kiln::cuda
