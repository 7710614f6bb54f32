#include "python/native/hooks.h"

#include "python/native/arrays.h"
#include "runtime/base/hooks.h"

#include <ctime>
#include <unistd.h>
#include <utility>

namespace kiln::python {
namespace {

/// Runs Python's signal handlers about fifteen times a second, since taking the GIL from a busy
/// thread costs 5 ms. Only the main thread runs them.
void checkSignals() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  const int64_t period = now.tv_sec << 4 | now.tv_nsec >> 26;
  static thread_local int64_t lastPeriod = 0;
  if (std::exchange(lastPeriod, period) == period || gettid() != getpid())
    return;
  const WithGil held;
  if (PyErr_CheckSignals() != 0)
    throw Interrupted();
}

void releaseCachedMemory() {
  const WithGil held;
  callHelper("release_cached_memory", "()");
}

} // namespace

void installHooks() { hooks = {checkSignals, releaseCachedMemory}; }

} // namespace kiln::python
