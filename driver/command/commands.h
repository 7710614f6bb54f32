// The subcommands of `kiln`. Each throws `Error` when it fails, having changed no file.
#pragma once

#include "driver/library/library.h"

namespace kiln::command {

/// Which kernel, and with what values.
struct KernelOptions {
  std::string file;
  /// May be empty if the file has one kernel.
  std::string kernel;
  /// Each is `NAME=VALUE`.
  std::vector<std::string> definitions;
  std::optional<Target> target;
  /// A capture to take the arguments from. If `file` is empty, it gives the source too.
  std::string capture;
  /// Leaves open the `tune(...)` constants, instead of taking those of the captured call.
  bool retune = false;
};

struct BuildOptions : KernelOptions {
  driver::Stage stage = driver::Stage::Ptx;
  /// Empty for standard output.
  std::string output;
  /// Takes the place of the kernel's name in that of a C function.
  std::optional<std::string> name;
};

struct ExplainOptions : KernelOptions {
  /// A file of tensors, for the loops and branches that depend on them.
  std::string input;
  bool json = false;
  /// A line, and perhaps a column, whose tile is to be drawn instead.
  std::vector<unsigned> layout;
  std::string output;
};

struct RunOptions : KernelOptions {
  std::optional<driver::DeviceKind> device;
  std::string input;
  std::string output;
  bool check = false;
};

struct ReplayOptions {
  std::string path;
  std::optional<driver::DeviceKind> device;
  std::optional<Target> target;
  bool exact = false;
};

/// The folder that holds this command's `bin`, `include` and `lib`.
std::filesystem::path installationPrefix();

void build(const BuildOptions &options);
void explainKernel(const ExplainOptions &options);
void run(const RunOptions &options);
void replay(const ReplayOptions &options);
/// Takes no `output` and no `check`.
void tune(const RunOptions &options);

} // namespace kiln::command
