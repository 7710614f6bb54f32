#include "driver/command/workload.h"

#include "driver/command/random.h"
#include "driver/library/check.h"
#include "runtime/base/error.h"
#include "runtime/call/binder.h"
#include "runtime/call/transfer.h"

namespace kiln::command {

Arguments bindShapes(const Selection &selection) {
  // Binding looks at addresses, but never through them.
  alignas(256) static std::byte nowhere;
  const auto pretend = [](size_t, DType type, const Dims &shape) {
    return Tensor::rowMajor(&nowhere, type, shape);
  };
  Arguments bound;
  Binder(selection.signature).bind(selection.arguments, pretend, bound);
  return bound;
}

double bytesNeeded(const Selection &selection) {
  double bytes = 0;
  for (const Argument &argument : bindShapes(selection))
    if (const auto *tensor = std::get_if<Tensor>(&argument))
      bytes += bytesOf(tensor->type, tensor->shape);
  return bytes;
}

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

void completeTensors(Selection &selection, NamedTensors &tensors, int seed) {
  const auto make = [&](size_t position, DType type, const Dims &shape) {
    const Parameter &parameter = selection.signature.parameters[position];
    HostTensor &tensor = tensors.try_emplace(parameter.name, type, shape).first->second;
    if (parameter.kind != Parameter::Kind::Out)
      fillRandomly(tensor, seed ? parameter.name + std::to_string(seed) : parameter.name);
    selection.arguments[position] = tensor.view();
    return tensor.view();
  };
  const std::vector<Argument> given = selection.arguments;
  Arguments bound;
  Binder(selection.signature).bind(given, make, bound);
}

DeviceArguments::DeviceArguments(const Selection &selection, Device &device)
    : arguments(selection.arguments), memory(upload(arguments, device)) {}

NamedTensors execute(const Selection &selection, Device &device) {
  const DeviceArguments arguments(selection, device);
  selection.kernel.call(arguments.view(), device);
  device.synchronize();

  NamedTensors results;
  const auto &parameters = selection.signature.parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto *tensor = std::get_if<Tensor>(&arguments.view()[i]);
    if (!tensor || parameters[i].kind == Parameter::Kind::In)
      continue;
    download(results.try_emplace(parameters[i].name, tensor->type, tensor->shape).first->second,
             *tensor, device);
  }
  device.waitFor(nullptr);
  return results;
}

void checkResults(const Selection &selection, const NamedTensors &results, Device &reference,
                  std::string_view name) {
  reference.reports().redirectPrints([](const std::string &) {});
  std::vector<DType> types;
  for (const Argument &argument : selection.arguments)
    if (const auto *tensor = std::get_if<Tensor>(&argument))
      types.push_back(tensor->type);
  driver::checkAgreement(results, execute(selection, reference), types, name);
}

} // namespace kiln::command
