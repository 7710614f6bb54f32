// A kernel's signature as Python values. The functions are declared in kiln/_native.pyi.
#pragma once

#include "python/native/object.h"
#include "runtime/base/signature.h"

namespace kiln::python {

/// A type becomes its name.
Object objectOf(const Literal &literal);

PyObject *parametersOf(PyObject *, PyObject *kernel);
PyObject *shapesOf(PyObject *, PyObject *arguments);

} // namespace kiln::python
