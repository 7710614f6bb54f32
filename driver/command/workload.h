// The tensors that a command runs a kernel on: made on the host, copied to a device, and checked.
#pragma once

#include "driver/command/selection.h"
#include "runtime/base/safetensors.h"

namespace kiln::command {

/// The call's arguments, in which the tensors that were not given have a shape but no elements.
/// Fails as a call would, but allocates nothing.
Arguments bindShapes(const Selection &selection);

/// The size of all the call's tensors together.
double bytesNeeded(const Selection &selection);

/// Reads the tensors of a file into the arguments.
NamedTensors readInputs(const std::string &file, Selection &selection);

/// Makes the tensors that were not given, in `tensors`: random if they are read, else zero.
void completeTensors(Selection &selection, NamedTensors &tensors, int seed = 0);

/// A selection's arguments, with private copies of its tensors on a device. The copies are made
/// and released in the default stream.
class DeviceArguments {
public:
  DeviceArguments(const Selection &selection, Device &device);

  std::span<const Argument> view() const { return arguments; }

private:
  std::vector<Argument> arguments;
  std::vector<DeviceMemory> memory;
};

/// Runs once on copies of the arguments, and returns the tensors that are written.
NamedTensors execute(const Selection &selection, Device &device);

/// Fails unless `results` agree with those on `reference`, which the message calls `name`.
void checkResults(const Selection &selection, const NamedTensors &results, Device &reference,
                  std::string_view name);

} // namespace kiln::command
