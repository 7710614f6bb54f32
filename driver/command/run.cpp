#include "driver/command/workload.h"
#include "runtime/error.h"

namespace kiln::command {
namespace {

/// Reads the tensors of a file into the arguments.
NamedTensors readInputs(const std::string &file, Selection &selection) {
  NamedTensors tensors = readSafetensors(file);
  const auto &parameters = selection.signature.parameters;
  for (const auto &[name, tensor] : tensors) {
    const auto found = std::ranges::find(parameters, name, &Parameter::name);
    if (found == parameters.end() || !found->isTensor())
      fail("{} holds '{}', but {} has no tensor parameter of that name", file, name,
           selection.signature.name);
    selection.arguments[found - parameters.begin()] = tensor.view();
  }
  return tensors;
}

} // namespace

void run(const RunOptions &options) {
  Selection selection(options);
  Device &device = driver::openDevice(
      options.device ? *options.device : driver::defaultDeviceKind(), 0, options.target);
  NamedTensors tensors =
      options.input.empty() ? NamedTensors() : readInputs(options.input, selection);
  completeTensors(selection, tensors);

  const NamedTensors results = execute(selection, device);
  fmt::print("{} ran on {}\n", selection.signature.name, device.name());
  for (const auto &[name, tensor] : results)
    fmt::print("  {}: {}\n", name, describe(tensor.view()));
  std::fflush(stdout);
  if (options.check) {
    checkResults(selection, results, driver::openDevice(driver::DeviceKind::Interp),
                 "the interpreter");
    fmt::print("check passed: the results agree with the interpreter's\n");
  }
  if (!options.output.empty())
    writeSafetensors(options.output, results);
}

} // namespace kiln::command
