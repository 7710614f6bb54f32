// `kiln bench` and `kiln compare`. Each throws `Error` for bad input, having changed no file, and
// also once it has reported a failed row or a regression.
#pragma once

#include "driver/bench/supervisor.h"
#include "driver/command/commands.h"

namespace kiln::command {

struct BenchOptions {
  /// Kernel files, drivers, folders of drivers, captures, and results of earlier runs.
  std::vector<std::string> paths;
  std::string kernel;
  /// Whose calls the kernel files run on.
  std::string capture;
  std::vector<std::string> definitions;
  std::vector<std::string> filters;
  bool list = false;
  bool quick = false;
  bool allPeers = false;
  bench::Method method{.warmUpMs = 100, .measureMs = 500};
  int seed = 0;
  double timeLimit = 120;
  std::string output;
  std::string trace;
};

struct CompareOptions {
  std::string before;
  std::string after;
  /// In percent.
  double threshold = 2.5;
  std::string output;
};

/// The files of `--out`, if it is given.
std::vector<std::filesystem::path> resultFiles(const BenchOptions &options);

void runBench(BenchOptions options);
void runCompare(const CompareOptions &options);

/// The job that checks and times one call of a kernel, unless the filters leave
/// it out. Mistakes in the options are refused here, before any job starts. The options must
/// outlive it.
std::optional<bench::Job> kernelJob(const KernelOptions &which, const BenchOptions &options);

/// The jobs of a driver, or of every `bench.py` under a folder. The options must outlive them.
std::vector<bench::Job> driverJobs(const std::filesystem::path &path, const BenchOptions &options);

} // namespace kiln::command
