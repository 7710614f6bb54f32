// The subcommands of `kiln`. Each throws `Error` when it fails, having changed no file.
#pragma once

#include "driver/library.h"

namespace kiln::command {

/// Which kernel, and with what values.
struct KernelOptions {
  std::string file;
  /// May be empty if the file has one kernel.
  std::string kernel;
  /// Each is `NAME=VALUE`.
  std::vector<std::string> definitions;
  std::optional<Target> target;
};

struct BuildOptions : KernelOptions {
  driver::Stage stage = driver::Stage::Ptx;
  /// Empty for standard output.
  std::string output;
};

struct RunOptions : KernelOptions {
  std::optional<driver::DeviceKind> device;
  std::string input;
  std::string output;
  bool check = false;
};

void build(const BuildOptions &options);
void run(const RunOptions &options);
/// Takes no `output` and no `check`.
void tune(const RunOptions &options);

} // namespace kiln::command
