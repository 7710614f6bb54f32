// Python's tokens, with indentation made explicit.
#pragma once

#include "frontend/parse/source.h"

#include <vector>

namespace kiln::frontend {

struct Token {
  enum class Kind : uint8_t { Name, Keyword, Symbol, Number, String, Newline, Indent, Dedent, End };

  Kind kind = Kind::End;
  /// As written; a string keeps its prefix and quotes.
  StringRef text;
  Position position;
};

/// The tokens of a whole file. The last is `End`.
std::vector<Token> tokenize(const Source &source);

/// The tokens of some lines of a file, which may all be indented.
std::vector<Token> tokenizeExcerpt(StringRef text, Position position);

/// The tokens of an expression inside an f-string.
std::vector<Token> tokenizeField(StringRef text, Position position);

} // namespace kiln::frontend
