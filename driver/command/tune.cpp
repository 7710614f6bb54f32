// `kiln tune`: runs the tuner on the command's tensors, and shows its ranking.
#include "driver/command/workload.h"
#include "driver/record.h"
#include "driver/tuner.h"

#include <fmt/format.h>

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

} // namespace

void tune(const RunOptions &options) {
  Selection selection(options);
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
  fmt::print("{} on {}\n", name, device.name());
  size_t width = 0;
  for (const driver::Trial &trial : trials)
    width = std::max(width, describe(trial.constants).size());
  for (const driver::Trial &trial : trials)
    fmt::print("  {:{}}  {}\n", describe(trial.constants), width, outcomeOf(trial));
  if (timed)
    fmt::print("the first is kept in {}\n", driver::recordBeside(options.file).string());
  else
    fmt::print("only a GPU times kernels, so no winner is kept\n");
}

} // namespace kiln::command
