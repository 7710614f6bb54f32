// What DLPack does not say of a PyTorch tensor, and what PyTorch has to hear of a kernel's writes.
//
// A launch asks about five things of each tensor, and through Python each would take a tenth of a
// microsecond. So they are put to functions that PyTorch's libraries export, found by name once
// PyTorch is loaded. Kiln is not built against it, and refuses a version that lacks one.
#pragma once

#include "python/native/object.h"
#include "runtime/base/tensor.h"

namespace kiln::python {

/// Slow, so ask once for each type. Fails for a subclass with a `__torch_dispatch__` of its own,
/// whose memory need not hold its values.
bool isTorchTensor(PyObject *object);

/// An uninitialised, contiguous `torch.Tensor`, on the CPU if `ordinal` is negative. Null if
/// PyTorch cannot make it so.
Object emptyTorchTensor(int ordinal, DType type, const Dims &shape);

/// Borrows from an object of a type for which `isTorchTensor` has held.
class TorchTensor {
public:
  explicit TorchTensor(PyObject *tensor);

  /// Fails unless `view`, from DLPack, holds the tensor's values, and no gradient would be lost.
  void vet(const Tensor &view) const;
  /// Raises the version counter, so that autograd refuses a value that it saved before the write.
  void noteWrite() const;

  /// Whether PyTorch is recording this thread's operations, and so would miss a direct call.
  static bool isTracing();

private:
  /// A `c10::TensorImpl *`, which is all that an `at::Tensor` holds.
  void *impl;
};

} // namespace kiln::python
