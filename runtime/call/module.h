// A callable kernel: a signature, and the variants that serve its calls.
#pragma once

#include "runtime/base/menu.h"
#include "runtime/call/winners.h"

#include <functional>
#include <memory>

namespace kiln {

/// Compiles a kernel for exactly this guard and device.
using Compile = std::function<std::unique_ptr<Executable>(const Guard &guard, Device &device)>;

/// Finds the variants among which the calls with this guard are to choose.
using Survey = std::function<Menu(const Guard &guard, Device &device)>;

/// A file that a kernel is compiled from, under a name with no folder.
struct SourceFile {
  std::string name;
  std::string text;
};

/// Threads may share a module. The devices that it has run on must outlive it. Making one reads
/// `KILN_LOG` and `KILN_CAPTURE`.
class Module {
public:
  /// Has a menu for each guard that a call presents, and compiles each of its choices when a call
  /// first makes it. With no `survey`, a menu has one choice. A capture keeps `sources`: the
  /// kernel's own file, then those that it imports.
  Module(Signature signature, Compile compile, std::vector<SourceFile> sources = {},
         Survey survey = {});
  /// Chooses from the first of `menus` whose guard holds, and runs the first such of `variants`.
  Module(Signature signature, std::vector<Variant> variants, Menus menus = {});
  ~Module();

  const Signature &signature() const;

  /// The one launch point. `arguments` are placed as `positionOf` says, and those at the end may
  /// be dropped. `allocate` makes the `Out` tensors that are left out. Returns once the work is in
  /// the stream. On a GPU, first raises any `assert` that an earlier call has failed.
  void call(std::span<const Argument> arguments, Device &device, Stream stream = nullptr,
            const AllocateOutput &allocate = {});

  /// Compiles what a call with these arguments, none of which overlap, would run.
  void prepare(std::span<const Argument> arguments, Device &device);

  /// Compiles one choice of a guard's menu.
  void prepare(const Guard &guard, size_t choice, Device &device);

  /// From now on, a call that sets no tuned constant takes those of its winner, if it has one.
  void addWinners(std::span<const Winner> winners);

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace kiln
