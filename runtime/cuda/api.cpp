#include "runtime/cuda/api.h"

#include "runtime/base/error.h"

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

[[noreturn]] void failWithoutGpu(std::string_view reason) {
  fail("no GPU to run on: {}; the devices sim and interp need none", reason);
}

template <class Function>
void resolve(void *library, const char *name, Function &function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (!function)
    failWithoutGpu(fmt::format("the NVIDIA driver is too old, as it lacks {}", name));
}

Api load() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library)
    failWithoutGpu("the NVIDIA driver (libcuda.so.1) is not installed");
  Api driver;
#define KILN_QUOTE(name) #name
#define KILN_RESOLVE(name) resolve(library, KILN_QUOTE(name), driver.name);
  KILN_CUDA_FUNCTIONS(KILN_RESOLVE)
#undef KILN_RESOLVE
#undef KILN_QUOTE
  if (const CUresult result = driver.cuInit(0); result != CUDA_SUCCESS)
    failWithoutGpu("the NVIDIA driver reports: " + describe(driver, result));
  return driver;
}

} // namespace

const Api &api() {
  static const Api driver = load();
  return driver;
}

bool isAvailable() {
  try {
    api();
    return true;
  } catch (const Error &) {
    return false;
  }
}

void check(CUresult result, const char *action) {
  if (result != CUDA_SUCCESS)
    fail("could not {}: {}", action, describe(api(), result));
}

} // namespace kiln::cuda
