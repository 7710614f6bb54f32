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

/// What a `kiln.Kernel` keeps of a kernel that has been parsed.
Object makeHandle(const driver::Library &library, const std::string &name, Placement placement);
const Signature &signatureOf(PyObject *handle);

/// The base of `kiln.Kernel`, through which a call runs no Python code.
PyObject *makeLauncherClass();

/// `kiln._native.handle_of(kernel)`.
PyObject *handleOf(PyObject *, PyObject *kernel);

/// `kiln._native.tune(handle, arguments, keywords)`.
PyObject *tuneKernel(PyObject *, PyObject *given);

/// `kiln._native.prepare(handle, ordinal, values)`, where a range is `(first, last, step)`.
PyObject *prepareKernel(PyObject *, PyObject *given);

} // namespace kiln::python
