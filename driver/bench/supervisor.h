// Runs a driver's cases in a process of its own, so that none of them can take the others with it.
//
// The process writes reports to a channel, one on a line: the first before any case, and then one
// with each finished case. Each names the cases that remain. If the process dies or overstays, the
// first of those gets a failed row, and a new process carries on after it. One that ends with
// status 0 while cases remain asks for that fresh start without blame, as it must after a fault on
// the GPU.
#pragma once

#include "driver/bench/report.h"

namespace kiln::bench {

struct Job {
  /// The family and the name for a failure that comes before the first report.
  std::string family;
  std::string name;
  /// Runs in a forked process: it passes over `skip` cases, and reports the rest to the file
  /// descriptor. The process that supervises must not have used CUDA.
  std::function<void(size_t skip, int channel)> work;
};

/// Hands `show` each report as it comes, and one for each failure. `timeLimit` is in seconds, and
/// starts anew with each report.
void supervise(const Job &job, double timeLimit, const std::function<void(Report)> &show);

/// For `Job::work`.
void send(const Report &report, int channel);

} // namespace kiln::bench
