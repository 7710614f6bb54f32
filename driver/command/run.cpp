#include "driver/command/check.h"
#include "driver/command/random.h"
#include "driver/command/selection.h"
#include "runtime/binder.h"
#include "runtime/error.h"

#include <utility>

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

/// Makes the tensors that were not given: random if they are read, else zero.
void completeTensors(Selection &selection, NamedTensors &tensors) {
  const auto make = [&](size_t position, DType type, const Dims &shape) {
    const Parameter &parameter = selection.signature.parameters[position];
    HostTensor &tensor = tensors.try_emplace(parameter.name, type, shape).first->second;
    Tensor view = tensor.view();
    view.fresh = parameter.kind == Parameter::Kind::Out;
    if (!view.fresh)
      fillRandomly(tensor, parameter.name);
    selection.arguments[position] = view;
    return view;
  };
  const std::vector<Argument> given = selection.arguments;
  Arguments bound;
  Binder(selection.signature).bind(given, make, bound);
}

/// Runs on copies of the arguments, and returns the tensors that are written.
NamedTensors execute(const Selection &selection, Device &device) {
  std::vector<Argument> arguments = selection.arguments;
  std::vector<DeviceMemory> memory;
  for (Argument &argument : arguments) {
    if (auto *tensor = std::get_if<Tensor>(&argument)) {
      const size_t bytes = tensor->range().size();
      std::byte *copy = memory.emplace_back(allocateOn(device, bytes)).get();
      device.copy(copy, std::exchange(tensor->data, copy), bytes, nullptr);
    }
  }
  selection.kernel.call(arguments, device);
  device.synchronize();

  NamedTensors results;
  const auto &parameters = selection.signature.parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto *tensor = std::get_if<Tensor>(&arguments[i]);
    if (!tensor || parameters[i].kind == Parameter::Kind::In)
      continue;
    const auto bytes =
        results.try_emplace(parameters[i].name, tensor->type, tensor->shape).first->second.bytes();
    device.copy(bytes.data(), tensor->data, bytes.size(), nullptr);
  }
  device.waitFor(nullptr);
  return results;
}

void checkResults(const Selection &selection, const NamedTensors &results) {
  Device &interpreter = driver::openDevice(driver::DeviceKind::Interp);
  interpreter.reports().redirectPrints([](const std::string &) {});
  std::vector<DType> types;
  for (const Argument &argument : selection.arguments)
    if (const auto *tensor = std::get_if<Tensor>(&argument))
      types.push_back(tensor->type);
  checkAgreement(results, execute(selection, interpreter), types);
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
    checkResults(selection, results);
    fmt::print("check passed: the results agree with the interpreter's\n");
  }
  if (!options.output.empty())
    writeSafetensors(options.output, results);
}

} // namespace kiln::command
