// The safetensors format: an 8-byte length, a JSON header of that length, then row-major data.
#pragma once

#include "runtime/base/tensor.h"

#include <filesystem>
#include <iosfwd>
#include <map>
#include <optional>

namespace kiln {

using NamedTensors = std::map<std::string, HostTensor>;
/// Of host memory.
using TensorViews = std::map<std::string, Tensor>;

TensorViews viewsOf(const NamedTensors &tensors);

inline constexpr uint64_t maxSafetensorsHeader = 4 << 20;

/// Checks the whole header against the stream's length before allocating any tensor.
NamedTensors readSafetensors(std::istream &stream);
NamedTensors readSafetensors(const std::filesystem::path &path);

/// Replaces the file atomically, as `replaceFile` does. The tensors must be row-major.
void writeSafetensors(const std::filesystem::path &path, const TensorViews &tensors,
                      std::optional<std::filesystem::perms> permissions = {});
inline void writeSafetensors(const std::filesystem::path &path, const NamedTensors &tensors) {
  writeSafetensors(path, viewsOf(tensors));
}

} // namespace kiln
