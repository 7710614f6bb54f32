// Python's answers to the runtime's hooks.
#pragma once

namespace kiln::python {

/// Lets Ctrl-C stop a kernel on the CPU, and a GPU take memory from PyTorch's and CuPy's caches.
void installHooks();

} // namespace kiln::python
