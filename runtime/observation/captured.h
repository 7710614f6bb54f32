// Reads a capture back, as arguments that a kernel can be called with.
#pragma once

#include "runtime/base/safetensors.h"
#include "runtime/observation/record.h"

namespace kiln::observation {

/// Whether a folder is that of `KILN_CAPTURE`, or one kernel's within it.
bool isCapture(const std::filesystem::path &folder);

/// The record files of such a folder, kernel by kernel in the order of the calls. A record file
/// stands for itself. Fails if there is no call.
std::vector<std::filesystem::path> listCaptured(const std::filesystem::path &path);

/// One call, with its tensors in host memory.
class CapturedCall {
public:
  explicit CapturedCall(const std::filesystem::path &recordFile);

  const Record &record() const { return recorded; }
  /// The kernel's file.
  std::filesystem::path source() const;
  /// The tensors as they were before the call, in row-major order.
  const NamedTensors &inputs() const { return before; }
  /// The written tensors after the call; nothing if it did not finish.
  std::optional<NamedTensors> readResults() const;

  /// One for each position. Tensors have the strides, alignment and overlap that they had, and
  /// view this object's memory, as do strings.
  std::vector<Argument> argumentsFor(const Signature &signature) const;

private:
  std::filesystem::path resolve(const std::string &path) const;
  void readInputs();
  void layOut();

  std::filesystem::path file;
  Record recorded;
  NamedTensors before;
  std::map<size_t, HostTensor> regions;
  TensorViews views;
};

} // namespace kiln::observation
