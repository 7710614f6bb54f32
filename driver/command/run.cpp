#include "driver/command/outputs.h"
#include "driver/command/workload.h"
#include "runtime/base/error.h"

namespace kiln::command {
void run(const RunOptions &options) {
  Selection selection(options);
  selection.refuseToOverwrite(options.output);
  refuseToOverwrite(options.output, options.input);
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
