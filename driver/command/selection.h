// From a command line's file, kernel name and `-D` definitions to a kernel and its arguments.
#pragma once

#include "driver/command/commands.h"
#include "driver/library/ahead.h"
#include "runtime/observation/captured.h"

namespace kiln::command {

/// The options themselves; or, if their `capture` or their `file` is a capture, a copy for each of
/// its calls of the chosen kernels, whose `capture` is that call's record.
std::vector<KernelOptions> eachCallOf(KernelOptions options);

struct Selection {
  /// The options must outlive it, and their `capture`, if any, is that of one call.
  explicit Selection(const KernelOptions &options, bool takesRanges = false);

  /// The tensors that were given, and the integers that were defined or else have a default.
  explain::Values values() const;
  /// Fails if `output` is one of the files that the kernel comes from.
  void refuseToOverwrite(const std::filesystem::path &output) const;

  std::optional<observation::CapturedCall> captured;
  driver::Library library;
  Module &kernel;
  /// The kernel's, except that a tensor asked for by `-D NAME=True` is not optional.
  Signature signature;
  /// One for each position of the signature.
  std::vector<Argument> arguments;
  /// Those that `-D NAME=FIRST..LAST` gives, where the command takes any.
  std::vector<driver::Range> ranges;

private:
  void reopenTunedConstants();
  void define(std::string_view name, std::string_view text);
};

} // namespace kiln::command
