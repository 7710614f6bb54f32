// The tuner's record: a JSON file of winners that lies beside the kernels' source, to be committed
// with it.
#pragma once

#include "runtime/call/winners.h"

#include <filesystem>

namespace kiln::driver {

/// `matmul.tuned.json` for `matmul.tile`.
std::filesystem::path recordBeside(const std::filesystem::path &source);

/// One kernel's winners. None if there is no such file; a damaged one is an error.
std::vector<Winner> readWinners(const std::filesystem::path &record, const std::string &kernel);

/// Adds a winner, in place of any for the same kernel, device and bucket. Several processes may do
/// so at once.
void writeWinner(const std::filesystem::path &record, const std::string &kernel,
                 const Winner &winner);

} // namespace kiln::driver
