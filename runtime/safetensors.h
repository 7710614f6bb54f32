// The safetensors format: an 8-byte length, a JSON header of that length, then row-major data.
#pragma once

#include "runtime/tensor.h"

#include <filesystem>
#include <iosfwd>
#include <map>

namespace kiln {

using NamedTensors = std::map<std::string, HostTensor>;

inline constexpr uint64_t maxSafetensorsHeader = 4 << 20;

/// Checks the whole header against the stream's length before allocating any tensor.
NamedTensors readSafetensors(std::istream &stream);
NamedTensors readSafetensors(const std::filesystem::path &path);

/// Replaces the file atomically.
void writeSafetensors(const std::filesystem::path &path, const NamedTensors &tensors);

} // namespace kiln
