#include "runtime/observation/observer.h"

#include "runtime/base/menu.h"
#include "runtime/call/facts.h"
#include "runtime/observation/fetch.h"

#include <fmt/ranges.h>

#include <fmt/chrono.h>
#include <nvtx3/nvToolsExt.h>

namespace kiln::observation {
namespace {

using Kind = Parameter::Kind;

std::string formatNow() {
  using namespace std::chrono;
  const auto now = system_clock::now();
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(system_clock::to_time_t(now)),
                     duration_cast<milliseconds>(now.time_since_epoch()).count() % 1000);
}

std::string formatArgument(const Argument &argument) {
  if (const auto *tensor = std::get_if<Tensor>(&argument))
    return fmt::format("{}, strides [{}], at {}", describe(*tensor),
                       fmt::join(tensor->strides, ", "), fmt::ptr(tensor->data));
  if (const auto *text = std::get_if<std::string_view>(&argument))
    return fmt::format("{:?}", *text);
  return describe(argument);
}

std::string formatBound(const Call &call) {
  const Record record = recordOf(call);
  std::string lines;
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    const std::string &name = nameAt(call.signature, i);
    const auto scalar = record.scalars.find(name);
    const bool isOpen = i < call.signature.parameters.size() &&
                        call.signature.parameters[i].isAuto && call.arguments[i].index() == 0;
    lines += fmt::format("  {} = {}\n", name,
                         isOpen ? "auto"
                         : scalar == record.scalars.end()
                             ? formatArgument(call.arguments[i])
                             : formatScalar(scalar->second.bits, scalar->second.type));
  }
  return lines;
}

std::string formatGiven(const Signature &signature, std::span<const Argument> given) {
  const size_t positions = signature.parameters.size() + signature.sizes.size();
  std::string lines;
  for (size_t i = 0; i < std::min(given.size(), positions); ++i)
    if (!std::holds_alternative<std::monostate>(given[i]))
      lines += fmt::format("  {} = {}\n", nameAt(signature, i), formatArgument(given[i]));
  return lines;
}

std::string formatFacts(const TensorFacts &facts) {
  return fmt::format("{}{}{}{}",
                     facts.unitAxis < 0 ? "strided" : fmt::format("unit_axis {}", facts.unitAxis),
                     facts.aligned ? ", aligned" : "", facts.wholeVectors ? ", whole_vectors" : "",
                     facts.small ? ", small" : "");
}

} // namespace

std::unique_ptr<Observer> Observer::create(const Signature &signature,
                                           std::vector<SourceFile> sources) {
  const Settings settings = Settings::fromEnvironment();
  const bool captures = settings.captures(signature.name);
  if (settings.level == 0 && !settings.profiled && !captures)
    return nullptr;
  // NVTX sets itself up in its first call, which threads would otherwise race to make.
  static std::once_flag nvtxIsReady;
  std::call_once(nvtxIsReady, [] { nvtxInitialize(nullptr); });

  auto observer = std::make_unique<Observer>();
  observer->settings = settings;
  if (captures)
    observer->capture = std::make_shared<Capture>(settings, signature, std::move(sources));
  return observer;
}

Observation::Observation(Observer &observer, Call &call, std::span<const Argument> given)
    : observer(observer), call(call), given(given), log(observer.settings.logFile) {
  if (logs(Names))
    log.write(fmt::format("{} {} on {}{}", formatNow(), call.signature.name, call.device.name(),
                          call.stream ? fmt::format(", stream {}", call.stream) : ""));
  if (logs(Details))
    call.listener = this;
  nvtxRangePushA(call.signature.name.c_str());
}

Observation::~Observation() { nvtxRangePop(); }

void Observation::bound() {
  isBound = true;
  if (logs(Details))
    log.write(formatBound(call));
  if (observer.capture)
    captured = observer.capture->saveInputs(call);
  if (logs(Values))
    logValues("before", Kind::Out);
}

void Observation::choseVariant() {
  isRunning = true;
  if (!logs(Details))
    return;
  std::vector<std::string> parts;
  for (const auto &[name, facts] : call.chosen->facts)
    parts.push_back(fmt::format("{} ({})", name, formatFacts(facts)));
  std::map<std::string, Literal> chosen = call.chosen->instance.constants;
  for (const auto &[name, value] : guardOf(call.signature, call.arguments).instance.constants)
    chosen.erase(name);
  if (!chosen.empty() || call.chosen->tactics)
    parts.push_back("chose " + describe(chosen, call.chosen->tactics));
  log.write(fmt::format("  variant: {}", fmt::join(parts, ", ")));
}

void Observation::launching(const plan::Launch &launch, uint32_t blocks, uint32_t cluster) {
  log.write(fmt::format("  launch {}: grid {}, cluster {}, threads {}, shared bytes {}",
                        launch.entry, blocks, cluster, launch.threads, launch.sharedBytes));
}

void Observation::finished() {
  if (captured)
    observer.capture->saveResults(call, captured);
  if (logs(Values))
    logValues("after", Kind::In);
}

void Observation::failed(std::string_view reason) {
  if (!isBound && logs(Details))
    log.write(formatGiven(call.signature, given));
  if (logs(Names))
    log.write(fmt::format("  {}: {}", isRunning ? "failed" : "refused", reason));
}

void Observation::logValues(std::string_view when, Kind skipped) {
  std::vector<std::pair<std::string, Tensor>> tensors;
  const auto &parameters = call.signature.parameters;
  for (size_t i = 0; i < parameters.size(); ++i)
    if (const auto *tensor = std::get_if<Tensor>(&call.arguments[i]);
        tensor && parameters[i].kind != skipped)
      tensors.emplace_back(parameters[i].name, *tensor);

  const auto measure = [&](NamedTensors &partials) {
    for (const auto &[name, tensor] : tensors)
      observer.statistics.measure(
          partials.emplace(name, Statistics::makePartials(tensor)).first->second, tensor, call);
  };
  try {
    const bool inGraph = call.device.isCapturing(call.stream);
    fetch(call, measure,
          [log = log, tensors, when, inGraph, replays = 0](const NamedTensors &partials) mutable {
            const std::string replay = inGraph ? fmt::format(" replay {}", ++replays) : "";
            std::string lines;
            for (const auto &[name, tensor] : tensors)
              lines += fmt::format("  {} {}{}: {}\n", name, when, replay,
                                   formatStatistics(partials.at(name), tensor));
            log.write(lines);
          });
  } catch (const std::exception &error) {
    log.write(fmt::format("  no statistics {} the call: {}", when, error.what()));
  }
}

} // namespace kiln::observation
