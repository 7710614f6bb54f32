// The compiler as a library: from source text to kernels that can be called. Failures are thrown
// as `Error`, whose text holds the rendered diagnostics.
#pragma once

#include "driver/explain/explanation.h"
#include "runtime/call/module.h"

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace kiln::driver {

enum class DeviceKind : uint8_t { Gpu, Sim, Interp };

/// A form of a kernel on its way to the GPU.
enum class Stage : uint8_t { Tile, Sched, Llvm, Ptx, Cubin, C };

// From and to the names that users type: `sim`, `sm_90a`, `ptx`.
DeviceKind parseDeviceKind(std::string_view name);
Target parseTarget(std::string_view name);
Stage parseStage(std::string_view name);
std::string_view nameOf(Target target);

/// `Gpu` where there is one that Kiln can use. Otherwise `Sim`, and standard error says why.
DeviceKind defaultDeviceKind();

/// The same arguments always give the same device, which lasts as long as the process. The target
/// defaults to the card's on `Gpu`, and to `sm_90a` on `Sim`.
Device &openDevice(DeviceKind kind, int ordinal = 0, std::optional<Target> target = {});

/// What is compiled for on a device. The interpreter takes its `auto` constants from the default.
Target targetOf(const Device &device);

/// `Device::synchronize` on every device that has been opened.
void synchronize();

/// The name and text of each module of the standard library.
std::vector<std::pair<std::string_view, std::string_view>> standardLibrary();

/// The kernels of one source file. Copies share them, and threads may share a library.
class Library {
public:
  /// Reads a `.tile` file, or a `.mlir` file in the `tile` or `sched` dialect.
  static Library load(const std::filesystem::path &path);
  /// The same, from text. `path` names it in messages; it imports from the standard library alone.
  static Library compile(std::string text, const std::filesystem::path &path = "<source>");
  /// From what python/kiln/_gather.py gives. The tuner's record is beside `path`, if that exists.
  static Library gathered(std::string text, const std::filesystem::path &path);

  /// The library whose kernel takes these arguments. That is this one, unless they hold a tensor
  /// in the place of a scalar.
  Library taking(std::string_view name, std::span<const Argument> arguments) const;

  /// What it was read from: its file, the files that this imports, and the tuner's record.
  std::vector<std::filesystem::path> files() const;

  /// In source order.
  std::vector<std::string> kernelNames() const;

  /// Compiles as its calls need, through the disk cache, and has the winners of the tuner's record.
  /// It lasts as long as the library.
  Module &kernel(std::string_view name) const;

  /// Makes a kernel's later calls use a winner, and adds it to the record beside the library's
  /// file, if it came from one.
  void keep(std::string_view kernel, const Winner &winner) const;

  /// The variants among which the calls with a guard choose, and the best few for one call.
  Menu menu(std::string_view kernel, const Guard &guard, Target target) const;
  Menu shortlist(std::string_view kernel, const Guard &guard, Target target,
                 std::span<const Bits> sizes, size_t count) const;
  /// The guard of the variant that a call with these `sizesOf` runs on the target's own card.
  Guard choose(std::string_view kernel, const Guard &guard, Target target,
               std::span<const Bits> sizes) const;

  Variant variant(std::string_view kernel, const Guard &guard, Target target) const;
  /// One variant of a kernel at one stage before `C`: text, or the bytes of a cubin.
  std::string emit(std::string_view kernel, const Guard &guard, Target target, Stage stage) const;

  // What `kiln explain` shows; see driver/explain/explain.h.
  explain::Explanation explain(std::string_view kernel, const Guard &guard, Target target,
                               const explain::Values &values) const;
  std::string drawLayout(std::string_view kernel, const Guard &guard, Target target, unsigned line,
                         unsigned column) const;

private:
  struct State;
  explicit Library(std::shared_ptr<State> state) : state(std::move(state)) {}
  std::shared_ptr<State> state;
};

} // namespace kiln::driver
