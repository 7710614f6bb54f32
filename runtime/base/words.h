// The words that people write for a bool.
#pragma once

#include <algorithm>
#include <cctype>
#include <optional>
#include <string_view>

namespace kiln {

/// Whether `text` is `word`, which is in lower case, in any letter case.
inline bool isWord(std::string_view text, std::string_view word) {
  return std::ranges::equal(text, word, {}, [](unsigned char c) { return std::tolower(c); });
}

inline std::optional<bool> parseBool(std::string_view text) {
  for (const std::string_view word : {"true", "yes", "on", "1"})
    if (isWord(text, word))
      return true;
  for (const std::string_view word : {"false", "no", "off", "0"})
    if (isWord(text, word))
      return false;
  return std::nullopt;
}

} // namespace kiln
