#include "frontend/parse/lexer.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <array>

namespace kiln::frontend {
namespace {

using enum Token::Kind;

constexpr auto keywords = std::to_array<StringRef>(
    {"False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
     "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
     "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
     "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield"});

/// Longer symbols come before their prefixes.
constexpr auto longSymbols = std::to_array<StringRef>(
    {"**=", "//=", "<<=", ">>=", "...", "**", "//", "<<", ">>", "<=", ">=", "==",
     "!=",  "->",  ":=",  "+=",  "-=",  "*=", "/=", "%=", "&=", "|=", "^=", "@="});
constexpr StringRef shortSymbols = "+-*/%&|^~@<>=.,:;()[]{}";
constexpr StringRef openers = "([{", closers = ")]}";

bool isNameCharacter(char c) { return llvm::isAlnum(c) || c == '_'; }
bool isQuote(char c) { return c == '"' || c == '\''; }

/// An indentation, measured with tabs as 8 columns and as 1. If the two measures order a pair of
/// lines differently, their meaning depends on the editor.
struct Indentation {
  explicit Indentation(StringRef margin = "") {
    for (const char c : margin.substr(margin.rfind('\f') + 1)) {
      wide = c == '\t' ? wide / 8 * 8 + 8 : wide + 1;
      ++narrow;
    }
  }
  size_t wide = 0, narrow = 0;
};

class Lexer {
public:
  Lexer(StringRef text, Position position, bool hasLines, StringRef margin = "")
      : rest(text), position(position), hasLines(hasLines), levels{Indentation(margin)} {}

  std::vector<Token> run() {
    while (true) {
      const StringRef margin = skip(rest.find_first_not_of(" \t\f"));
      if (rest.starts_with("#"))
        skip(rest.find('\n'));
      if (rest.empty())
        return finish();
      if (rest.starts_with("\\\n")) {
        skip(2);
      } else if (rest.starts_with("\n")) {
        endLine();
        skip(1);
      } else {
        if (hasLines && !inLine)
          indent(Indentation(margin));
        inLine = true;
        token();
      }
    }
  }

private:
  StringRef skip(size_t length) {
    const StringRef text = rest.take_front(length);
    position.advance(text);
    rest = rest.drop_front(text.size());
    return text;
  }

  void emit(Token::Kind kind, size_t length) {
    const Position start = position;
    tokens.push_back({kind, skip(length), start});
  }

  void endLine() {
    if (!hasLines || !inLine || !brackets.empty())
      return;
    emit(Newline, 0);
    inLine = false;
  }

  std::vector<Token> finish() {
    if (!brackets.empty())
      failAt(brackets.back().position, "this '{}' is never closed", brackets.back().text);
    endLine();
    indent(levels.front());
    emit(End, 0);
    return std::move(tokens);
  }

  void indent(Indentation next) {
    if (next.wide > levels.back().wide && next.narrow > levels.back().narrow) {
      levels.push_back(next);
      emit(Indent, 0);
    }
    for (; levels.size() > 1 && next.wide < levels.back().wide; levels.pop_back())
      emit(Dedent, 0);
    if (next.wide == levels.back().wide && next.narrow == levels.back().narrow)
      return;
    const auto hasTabs = [](Indentation level) { return level.wide != level.narrow; };
    failAt(position, "this indentation matches no enclosing block{}",
           hasTabs(next) || llvm::any_of(levels, hasTabs) ? "; do not mix tabs and spaces" : "");
  }

  void token() {
    const char first = rest.front();
    if (llvm::isDigit(first) || (first == '.' && rest.size() > 1 && llvm::isDigit(rest[1])))
      return number();
    const StringRef word = rest.take_while(isNameCharacter);
    const bool prefix = word.size() <= 2 && word.find_first_not_of("fFrR") == StringRef::npos;
    if (prefix && word.size() < rest.size() && isQuote(rest[word.size()]))
      return string(word.size());
    if (word.empty())
      return symbol();
    emit(llvm::is_contained(keywords, word) ? Keyword : Name, word.size());
  }

  void number() {
    const bool hex = rest.starts_with_insensitive("0x");
    size_t length = 1;
    for (; length < rest.size(); ++length) {
      const char c = rest[length];
      const bool sign = (c == '+' || c == '-') && !hex && llvm::toLower(rest[length - 1]) == 'e';
      if (!isNameCharacter(c) && c != '.' && !sign)
        break;
    }
    emit(Number, length);
  }

  void string(size_t prefix) {
    const std::string triple(3, rest[prefix]);
    const StringRef quote = rest.substr(prefix, rest.substr(prefix).starts_with(triple) ? 3 : 1);
    for (size_t i = prefix + quote.size(); i < rest.size(); i += rest[i] == '\\' ? 2 : 1) {
      if (rest.substr(i).starts_with(quote))
        return emit(String, i + quote.size());
      if (rest[i] == '\n' && quote.size() == 1)
        break;
    }
    failAt(position, "this string is never closed");
  }

  void symbol() {
    for (const StringRef symbol : longSymbols)
      if (rest.starts_with(symbol))
        return emit(Symbol, symbol.size());
    const char c = rest.front();
    if (!shortSymbols.contains(c))
      refuseCharacter();
    emit(Symbol, 1);
    if (openers.contains(c))
      brackets.push_back(tokens.back());
    else if (closers.contains(c))
      close(tokens.back());
  }

  void close(const Token &closer) {
    if (brackets.empty())
      failAt(closer.position, "this '{}' closes nothing", closer.text);
    const Token opener = brackets.back();
    if (openers.find(opener.text) != closers.find(closer.text))
      failAt(closer.position, "this '{}' does not match the '{}' on line {}", closer.text,
             opener.text, opener.position.line);
    brackets.pop_back();
  }

  [[noreturn]] void refuseCharacter() const {
    if (rest.take_front(4).contains('\0'))
      failAt(position, "this is not UTF-8 text; save the file as UTF-8");
    if (llvm::isPrint(rest.front()))
      failAt(position, "unexpected '{}'{}", rest.front(),
             rest.front() == '!' ? "; negate with 'not', or with '~' on a tile" : "");
    failAt(position, "only printable ASCII may stand outside comments and strings; retype this "
                     "character");
  }

  StringRef rest;
  Position position;
  bool hasLines;
  /// The current logical line has a token.
  bool inLine = false;
  std::vector<Token> tokens, brackets;
  std::vector<Indentation> levels;
};

} // namespace

std::vector<Token> tokenize(const Source &source) {
  return Lexer(source.text, {&source, 1, 1}, /*hasLines=*/true).run();
}

std::vector<Token> tokenizeExcerpt(StringRef text, Position position) {
  const StringRef margin = text.take_front(text.find_first_not_of(" \t\f"));
  return Lexer(text, position, /*hasLines=*/true, margin).run();
}

std::vector<Token> tokenizeField(StringRef text, Position position) {
  return Lexer(text, position, /*hasLines=*/false).run();
}

} // namespace kiln::frontend
