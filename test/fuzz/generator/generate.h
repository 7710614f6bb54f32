#pragma once

#include <cstdint>
#include <string>

namespace kiln::fuzz {

/// A random legal program: a `.tile` file with the kernel `fuzz`, whose comments describe its
/// arguments and how far its results may differ between devices.
std::string generate(uint64_t seed);

} // namespace kiln::fuzz
