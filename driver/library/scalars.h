// Scalar parameters that a call passes as tensors with no axes, so that the device reads them.
#pragma once

#include "driver/library/source.h"

#include <set>

namespace kiln::driver {

/// The kernel of `source`, which must outlive the result, with an input tensor in place of each of
/// these scalars. Each program loads the scalar, and repeats what host code computed from it.
std::unique_ptr<Source> withScalarsInMemory(const Source &source, std::string_view kernel,
                                            std::set<std::string> names);

} // namespace kiln::driver
