// A callable kernel: a signature, and the variants that serve its calls.
#pragma once

#include "runtime/call/winners.h"

#include <functional>
#include <memory>

namespace kiln {

/// Compiles a kernel for exactly this guard and device.
using Compile = std::function<std::unique_ptr<Executable>(const Guard &guard, Device &device)>;

/// A file that a kernel is compiled from, under a name with no folder.
struct SourceFile {
  std::string name;
  std::string text;
};

/// Threads may share a module. The devices that it has run on must outlive it. Making one reads
/// `KILN_LOG` and `KILN_CAPTURE`.
class Module {
public:
  /// Compiles a variant for each guard that a call presents. A capture keeps `sources`: the
  /// kernel's own file, then those that it imports.
  Module(Signature signature, Compile compile, std::vector<SourceFile> sources = {});
  /// Runs the first of `variants` whose guard holds.
  Module(Signature signature, std::vector<Variant> variants);
  ~Module();

  const Signature &signature() const;

  /// The one launch point. `arguments` are placed as `positionOf` says, and those at the end may
  /// be dropped. `allocate` makes the `Out` tensors that are left out. Returns once the work is in
  /// the stream. On a GPU, first raises any `assert` that an earlier call has failed.
  void call(std::span<const Argument> arguments, Device &device, Stream stream = nullptr,
            const AllocateOutput &allocate = {});

  /// Compiles what a call with these arguments, none of which overlap, would run.
  void prepare(std::span<const Argument> arguments, Device &device);

  /// From now on, a call that sets no tuned constant takes those of its winner, if it has one.
  void addWinners(std::span<const Winner> winners);

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace kiln
