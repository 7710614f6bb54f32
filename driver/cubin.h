#pragma once

#include "runtime/variant.h"

namespace kiln::driver {

/// Runs the toolkit's `ptxas`, which nothing else in Kiln needs.
std::string assembleCubin(std::string_view ptx, Target target);

} // namespace kiln::driver
