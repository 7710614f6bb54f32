// Python's arrays as Kiln's tensors, through DLPack.
//
// A type with `__dlpack_c_exchange_api__`, such as PyTorch's, hands over its tensors, its current
// stream and its allocator with no Python code run. Other arrays go through `__dlpack__`, with
// help from kiln/_values.py.
#pragma once

#include "python/native/torch.h"
#include "runtime/base/device.h"

#include <dlpack/dlpack.h>

namespace kiln::python {

/// Where an array's memory is: the ordinal of a GPU, or `onHost`.
using Place = int;
inline constexpr Place onHost = -1;

/// `cpu`, or as in `cuda:0`.
std::string describePlace(Place place);

struct Array {
  Tensor tensor;
  Place place = onHost;
  bool readOnly = false;
  /// What is written to it would be lost.
  bool isCopy = false;
  /// What `__dlpack__` returned, which keeps the memory alive.
  Object capsule;
  std::optional<TorchTensor> torch;
};

/// Calls a function of kiln/_values.py. `format` is as for `Py_BuildValue`.
template <class... Args>
Object callHelper(const char *name, const char *format, Args... args) {
  static PyObject *helpers = nullptr;
  if (!helpers)
    helpers = own(PyImport_ImportModule("kiln._values")).release();
  return own(PyObject_CallMethod(helpers, name, format, args...));
}

/// A type that has DLPack's exchange functions.
struct Exchange {
  const DLPackExchangeAPI &functions;
  bool isTorch;
  /// It is `torch.Tensor` or `Parameter`, and no subclass that its outputs should have too.
  bool isPlainTorch;
};

/// That of the object's type, or null.
const Exchange *exchangeOf(PyObject *object);

Array importExchanged(PyObject *object, const Exchange &exchange);
/// Through `__dlpack__`, made ready for work in `stream`.
Array importExported(PyObject *object, Stream stream);

/// What `__dlpack__` does not tell of an array's library.
struct Habits {
  /// The stream that it now works in, if that can be known.
  std::optional<Stream> stream;
  bool immutable = false;
};
Habits habitsOf(PyObject *object);

Stream currentStream(const Exchange &exchange, Place place);

/// An uninitialised array of the same kind as `model`, which is at `place`.
Object allocateLike(PyObject *model, Place place, DType type, const Dims &shape);

} // namespace kiln::python
