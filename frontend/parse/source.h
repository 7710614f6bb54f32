// Source text, places in it, and messages that point at them.
#pragma once

#include "runtime/base/error.h"

#include <fmt/ranges.h>
#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/StringRef.h>

#include <string>
#include <string_view>

template <>
struct fmt::formatter<llvm::StringRef> : fmt::formatter<std::string_view> {};

template <>
struct fmt::is_range<llvm::StringRef, char> : std::false_type {};

namespace kiln::frontend {

using llvm::ArrayRef;
using llvm::StringRef;

struct Source {
  /// Drops a byte order mark, and ends every line with `\n`.
  Source(std::string name, StringRef bytes);

  std::string name;
  std::string text;
};

/// Lines and columns start at 1, and a column counts characters, not bytes.
struct Position {
  const Source *source = nullptr;
  unsigned line = 0;
  unsigned column = 0;

  /// Moves past `text`.
  void advance(StringRef text);
};

/// `name:line:column: message`, then that line of `text`, if it has one, and a caret.
std::string pointAt(StringRef name, StringRef text, unsigned line, unsigned column,
                    StringRef message);

[[noreturn]] void raiseAt(Position position, StringRef message);

template <class... Args>
[[noreturn]] void failAt(Position position, fmt::format_string<Args...> format, Args &&...args) {
  raiseAt(position, fmt::format(format, std::forward<Args>(args)...));
}

/// `; did you mean 'x'?` for the candidate nearest to a misspelt name, or nothing if none is near.
std::string didYouMean(StringRef name, ArrayRef<StringRef> candidates);

/// `1 axis`, `2 axes`.
std::string counted(size_t count, StringRef one, StringRef many);

} // namespace kiln::frontend
