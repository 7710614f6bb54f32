// The files that commands write, and those that they must leave alone.
#pragma once

#include <filesystem>
#include <string_view>

namespace kiln::command {

/// Whether a path is empty or `-`.
bool isStandardOutput(const std::filesystem::path &path);

void writeOutput(const std::filesystem::path &path, std::string_view text);

/// Writes each text to the file of its name in a folder, which is made if need be.
void writeFiles(const std::filesystem::path &folder,
                std::initializer_list<std::pair<std::string_view, std::string>> files);

/// Fails if the two are one file, however they are spelled or linked.
void refuseToOverwrite(const std::filesystem::path &output, const std::filesystem::path &input);

/// Fails if `output` is a file with contents that do not start with `signature`, as all that this
/// command writes there does.
void refuseToOverwriteForeign(const std::filesystem::path &output, std::string_view signature);

} // namespace kiln::command
