// A kernel as a Python function.
#pragma once

#include "driver/library/library.h"
#include "python/native/object.h"

namespace kiln::python {

/// What `kiln.load` was asked for. With no device, a kernel runs where its tensors are.
struct Placement {
  std::optional<driver::DeviceKind> device;
  std::optional<Target> target;
};

Object makeKernel(const driver::Library &library, const std::string &name, Placement placement);

/// Of what `makeKernel` made.
const Signature &signatureOf(PyObject *function);

/// `kiln._native.tune(kernel, *arguments, **keywords)`.
PyObject *tuneKernel(PyObject *, PyObject *const *values, Py_ssize_t count, PyObject *keywords);

/// `kiln._native.prepare(kernel, ordinal, values)`, where a range is `(first, last, step)`.
PyObject *prepareKernel(PyObject *, PyObject *arguments);

} // namespace kiln::python
