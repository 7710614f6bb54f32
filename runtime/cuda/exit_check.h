// Keeps a failed `assert` from being lost when no call or `synchronize` follows its launch.
#pragma once

#include "runtime/base/report.h"
#include "runtime/cuda/scopes.h"

#include <sys/types.h>

namespace kiln::cuda {

/// If the process exits while this lives, it waits for the GPU, shows any failed `assert` on
/// standard error, and makes an exit status of 0 into 1.
class ExitCheck {
public:
  /// `buffer` is the pinned memory of `reports`.
  ExitCheck(Context context, Reports &reports, void *buffer);
  ExitCheck(const ExitCheck &) = delete;
  ~ExitCheck();

private:
  static void checkAll(int status, void *);
  bool showFailure(bool waits) const;

  Context context;
  Reports &reports;
  void *buffer;
  /// A forked child inherits the check, but cannot use the GPU.
  pid_t process;
};

} // namespace kiln::cuda
