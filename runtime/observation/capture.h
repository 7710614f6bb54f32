// Saves the calls of one kernel in the folder of `KILN_CAPTURE`. record.h describes the files.
//
// A call's line of the index is written after the files that it needs, so every line can be
// replayed whenever the process dies. Whatever goes wrong ends this kernel's capture with a
// warning.
#pragma once

#include "runtime/base/safetensors.h"
#include "runtime/call/module.h"
#include "runtime/observation/record.h"
#include "runtime/observation/settings.h"

#include <atomic>

namespace kiln::observation {

/// Threads may share one. Graphs that hold its calls keep it alive.
class Capture : public std::enable_shared_from_this<Capture> {
public:
  /// One call between its two halves.
  struct Pending;

  Capture(Settings chosen, Signature declared, std::vector<SourceFile> sources);

  /// Saves the call as it is before it runs. Null if it is not captured.
  std::shared_ptr<Pending> saveInputs(const Call &call) noexcept;
  void saveResults(const Call &call, const std::shared_ptr<Pending> &pending) noexcept;

private:
  /// Returns the call's new UUID.
  std::string writeCall(const Pending &pending, const NamedTensors &tensors) const;
  /// Records where each tensor is stored, and adds to `own` those that no earlier file holds.
  /// Returns the notes by which later calls will find them.
  std::map<std::filesystem::path, Stored> assignFiles(Record &record, const NamedTensors &tensors,
                                                      TensorViews &own) const;
  /// Returns `Record::source`.
  std::string writeSources() const;

  [[noreturn]] void failForBytes() const;
  void endOnFailure(const std::function<void()> &action) noexcept;
  /// The same, but does nothing once the capture has ended.
  void attempt(const std::function<void()> &action) noexcept;

  /// From the capture's folder.
  std::string pathOf(const std::string &uuid, std::string_view suffix) const;

  Settings settings;
  Signature signature;
  std::vector<SourceFile> sources;
  std::filesystem::path root;
  std::string folder;
  std::atomic<bool> ended = false;
  std::atomic<uint64_t> callsInGraphs = 0;
  std::atomic<bool> graphsAreFull = false;
};

} // namespace kiln::observation
