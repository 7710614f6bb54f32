#pragma once

#include "runtime/base/tensor.h"

namespace kiln::command {

/// Floats are uniform in [-1, 1], bools and 8-bit integers take any value, and wider integers,
/// which tend to be indices and lengths, lie in [0, 100). The same name gives the same values.
void fillRandomly(HostTensor &tensor, std::string_view name);

} // namespace kiln::command
