// Makes a failing program smaller.
#pragma once

#include <functional>
#include <string>

namespace kiln::fuzz {

/// Drops lines and blocks, and lifts blocks out of their `if`, for as long as the result
/// `stillFails`. With `shortenChains` it also replaces a definition by one of its operands, which
/// can void the program's error bounds.
std::string shrink(const std::string &source, bool shortenChains,
                   const std::function<bool(const std::string &)> &stillFails);

} // namespace kiln::fuzz
