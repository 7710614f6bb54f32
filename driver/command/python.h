// What the command has Python do.
#pragma once

#include "driver/library/library.h"

namespace kiln::command {

/// Replaces this process by a Python that can import this build's package.
[[noreturn]] void becomePython(std::vector<std::string> words);

/// The kernels of a file. Python imports one that ends in `.py`, and hands over its kernels.
driver::Library loadLibrary(const std::filesystem::path &path);

} // namespace kiln::command
