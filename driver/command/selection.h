// From a command line's file, kernel name and `-D` definitions to a kernel and its arguments.
#pragma once

#include "driver/command/commands.h"

namespace kiln::command {

struct Selection {
  /// The options must outlive it.
  explicit Selection(const KernelOptions &options);

  driver::Library library;
  Module &kernel;
  /// The kernel's, except that a tensor asked for by `-D NAME=True` is not optional.
  Signature signature;
  /// One for each position of the signature.
  std::vector<Argument> arguments;

private:
  void define(std::string_view name, std::string_view text);
};

} // namespace kiln::command
