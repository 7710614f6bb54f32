// Logs and captures the calls of a module. Nothing that goes wrong here fails a call.
#pragma once

#include "runtime/observation/capture.h"
#include "runtime/observation/log.h"
#include "runtime/observation/statistics.h"

namespace kiln::observation {

/// What the calls of one module share.
struct Observer {
  /// Null if the environment asks nothing of this kernel.
  static std::unique_ptr<Observer> create(const Signature &signature,
                                          std::vector<SourceFile> sources);

  Settings settings;
  /// Null if the kernel is not captured.
  std::shared_ptr<Capture> capture;
  Statistics statistics;
};

/// Follows one call through its steps, inside an NVTX range. All that a step has to say is written
/// by the time it returns, so it survives a crash in the next.
class Observation final : public LaunchListener {
public:
  Observation(Observer &observer, Call &call, std::span<const Argument> given);
  Observation(const Observation &) = delete;
  ~Observation();

  void bound();
  void choseVariant();
  void launching(const plan::Launch &launch, uint32_t blocks, uint32_t cluster) override;
  void finished();
  void failed(std::string_view reason);

private:
  bool logs(LogLevel level) const { return observer.settings.level >= level; }
  /// Of the tensors that are not of the kind `skipped`.
  void logValues(std::string_view when, Parameter::Kind skipped);

  Observer &observer;
  Call &call;
  std::span<const Argument> given;
  CallLog log;
  bool isBound = false;
  bool isRunning = false;
  std::shared_ptr<Capture::Pending> captured;
};

} // namespace kiln::observation
