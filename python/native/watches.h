// Whether the variables that a kernel was gathered from still hold the same values. Every call
// asks.
#pragma once

#include "python/native/object.h"

namespace kiln::python {

/// Takes a tuple of the watches that kiln/_gather.py describes.
bool areUnchanged(PyObject *watches);

} // namespace kiln::python
