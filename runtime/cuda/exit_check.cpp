#include "runtime/cuda/exit_check.h"

#include <cstdlib>
#include <set>
#include <unistd.h>

namespace kiln::cuda {
namespace {

struct Checks {
  std::mutex mutex;
  std::set<const ExitCheck *> all;
};

/// Never destroyed, since it is needed during the exit.
Checks &checks() {
  static auto *const instance = new Checks;
  return *instance;
}

} // namespace

ExitCheck::ExitCheck(Context context, Reports &reports, void *buffer)
    : context(context), reports(reports), buffer(buffer), process(getpid()) {
  const std::scoped_lock lock(checks().mutex);
  // Handlers run in reverse order, so this one runs before the driver shuts down.
  if (checks().all.empty())
    on_exit(checkAll, nullptr);
  checks().all.insert(this);
}

ExitCheck::~ExitCheck() {
  const std::scoped_lock lock(checks().mutex);
  checks().all.erase(this);
}

void ExitCheck::checkAll(int status, void *) {
  std::unique_lock lock(checks().mutex);
  const std::set<const ExitCheck *> all = checks().all;
  lock.unlock();
  bool failed = false;
  // A process that is failing anyway may be running away from a launch that never ends.
  for (const ExitCheck *check : all)
    failed |= check->showFailure(/*waits=*/status == 0);
  // In glibc, a nested `exit` runs the remaining handlers and sets the status.
  if (failed && status == 0)
    std::exit(1);
}

bool ExitCheck::showFailure(bool waits) const {
  if (process != getpid())
    return false;
  const ContextScope scope(context);
  // `cudaDeviceReset` unmaps the buffer.
  if (unsigned flags = 0; api().cuMemHostGetFlags(&flags, buffer) != CUDA_SUCCESS)
    return false;
  if (waits)
    api().cuCtxSynchronize();
  try {
    reports.raiseFailure();
    return false;
  } catch (const Error &error) {
    fmt::print(stderr, "{}\n", error.what());
    return true;
  }
}

} // namespace kiln::cuda
