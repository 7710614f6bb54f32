// The timer and the report of driver/bench, for kiln.bench. See kiln/_native.pyi.
#pragma once

#include "python/native/object.h"

namespace kiln::python {

PyObject *beginReport(PyObject *, PyObject *arguments);
PyObject *separateCalls(PyObject *, PyObject *);
PyObject *setsFor(PyObject *, PyObject *arguments);
PyObject *addCase(PyObject *, PyObject *arguments);
PyObject *sendReport(PyObject *, PyObject *arguments);
PyObject *endReport(PyObject *, PyObject *capsule);

} // namespace kiln::python
