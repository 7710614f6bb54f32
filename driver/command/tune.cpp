// `kiln tune`: runs the tuner on the command's tensors, and shows its ranking.
#include "driver/command/workload.h"
#include "driver/library/record.h"
#include "driver/library/tuner.h"
#include "runtime/base/error.h"

#include <fmt/ranges.h>

namespace kiln::command {
namespace {

std::string describe(const Settings &constants) {
  std::vector<std::string> words;
  for (const auto &[name, value] : constants)
    words.push_back(name + "=" + kiln::describe(argumentOf(value)));
  return fmt::to_string(fmt::join(words, " "));
}

std::string outcomeOf(const driver::Trial &trial) {
  if (!trial.failure.empty())
    return "dropped: " + trial.failure.substr(0, trial.failure.find('\n'));
  return trial.seconds > 0 ? fmt::format("{:9.2f} us", 1e6 * trial.seconds) : "ok";
}

void tuneCall(const KernelOptions &call, const RunOptions &options) {
  Selection selection(call);
  const driver::DeviceKind kind = options.device ? *options.device : driver::defaultDeviceKind();
  Device &device = driver::openDevice(kind, 0, options.target);
  NamedTensors tensors =
      options.input.empty() ? NamedTensors() : readInputs(options.input, selection);
  completeTensors(selection, tensors);
  device.reports().redirectPrints([](const std::string &) {});

  const bool timed = kind == driver::DeviceKind::Gpu;
  const std::string &name = selection.signature.name;
  const std::vector<driver::Trial> trials =
      driver::tune(selection.library, name, DeviceArguments(selection, device).view(), device,
                   timed ? std::optional(0) : std::nullopt);
  fmt::print("{} on {}{}\n", name, device.name(),
             call.capture.empty() ? "" : ", for " + call.capture);
  size_t width = 0;
  for (const driver::Trial &trial : trials)
    width = std::max(width, describe(trial.constants).size());
  for (const driver::Trial &trial : trials)
    fmt::print("  {:{}}  {}\n", describe(trial.constants), width, outcomeOf(trial));
  if (timed)
    fmt::print(
        "the first is kept in {}\n",
        driver::recordBeside(call.file.empty() ? selection.captured->source().string() : call.file)
            .string());
  else
    fmt::print("only a GPU times kernels, so no winner is kept\n");
}

} // namespace

void tune(const RunOptions &options) {
  // Captured calls that differ only in their tensors' values would compete for one winner.
  std::set<std::tuple<std::string, std::map<std::string, int64_t>, std::map<std::string, Literal>>>
      seen;
  for (KernelOptions &call : eachCallOf(options)) {
    if (!call.capture.empty()) {
      const observation::Record record = observation::readRecord(call.capture);
      if (!seen.emplace(record.kernel, record.sizes, record.constants).second)
        continue;
    }
    call.retune = true;
    tuneCall(call, options);
  }
}

} // namespace kiln::command
