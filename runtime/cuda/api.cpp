#include "runtime/cuda/api.h"

#include <dlfcn.h>

namespace kiln::cuda {
namespace {

std::string describe(const Api &driver, CUresult result) {
  const char *name = nullptr, *text = nullptr;
  driver.cuGetErrorName(result, &name);
  driver.cuGetErrorString(result, &text);
  return name && text ? fmt::format("{} ({})", text, name)
                      : fmt::format("CUDA error {}", static_cast<int>(result));
}

/// The assemblers of CUDA 12.8 and 12.9 crash on some of Kiln's PTX, and serialise wgmmas in more.
/// The driver's own assembler runs inside the caller's process.
constexpr int leastVersion = 13000;

template <class Function>
void resolve(void *library, const char *name, Function &function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (!function)
    throw NoGpu(fmt::format("the NVIDIA driver lacks {}", name));
}

Api load() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library)
    throw NoGpu("the NVIDIA driver (libcuda.so.1) is not installed");
  Api driver;
  // This comes first, as an older driver also lacks some of the functions.
  resolve(library, "cuDriverGetVersion", driver.cuDriverGetVersion);
  int version = 0;
  driver.cuDriverGetVersion(&version);
  if (version < leastVersion)
    throw NoGpu(fmt::format("the NVIDIA driver supports CUDA {}.{}, but Kiln needs CUDA 13.0 "
                            "(driver R580) or later",
                            version / 1000, version % 1000 / 10));
#define KILN_QUOTE(name) #name
#define KILN_RESOLVE(name) resolve(library, KILN_QUOTE(name), driver.name);
  KILN_CUDA_FUNCTIONS(KILN_RESOLVE)
#undef KILN_RESOLVE
#undef KILN_QUOTE
  if (const CUresult result = driver.cuInit(0); result != CUDA_SUCCESS)
    throw NoGpu("the NVIDIA driver reports: " + describe(driver, result));
  return driver;
}

} // namespace

NoGpu::NoGpu(std::string reason)
    : Error(fmt::format("no GPU to run on: {}; the devices sim and interp need none", reason)),
      reason(std::move(reason)) {}

const Api &api() {
  static const Api driver = load();
  return driver;
}

void check(CUresult result, const char *action) {
  if (result != CUDA_SUCCESS)
    fail("could not {}: {}", action, describe(api(), result));
}

} // namespace kiln::cuda
