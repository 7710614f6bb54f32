// Reading and replacing whole files.
#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <span>
#include <string_view>

namespace kiln {

/// The absolute path that an environment variable names; empty if it is unset or empty. Fails if
/// it is a word for a bool, such as `off` or `0`, which was hardly meant as a path.
std::filesystem::path pathInVariable(const char *variable);

/// Opens a regular file for binary reading, or fails saying why not.
std::ifstream openFile(const std::filesystem::path &path);

std::string readFile(const std::filesystem::path &path, size_t maxBytes = SIZE_MAX);

/// Makes the pieces, end to end, the file's contents. Readers see the old contents or the new, and
/// a failure leaves the old. Permissions and symbolic links are kept; a device or pipe is simply
/// written to. A new file gets `permissions`, if they are given.
void replaceFile(const std::filesystem::path &path, std::span<const std::string_view> pieces,
                 std::optional<std::filesystem::perms> permissions = {});

struct NewContents {
  std::filesystem::path path;
  std::span<const std::string_view> pieces;
  std::optional<std::filesystem::perms> permissions;
};

/// As `replaceFile`, for files that belong together: none is replaced until all are written.
void replaceFiles(std::initializer_list<NewContents> files);

/// Removes from a folder the temporary files that killed processes left while replacing a file.
void removeStaleTemporaries(const std::filesystem::path &folder);

} // namespace kiln
