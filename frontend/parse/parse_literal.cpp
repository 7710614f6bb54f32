// Numbers, strings and f-strings.
#include "frontend/parse/parser.h"

#include <llvm/ADT/APFloat.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/Error.h>
#include <llvm/Support/JSON.h>

namespace kiln::frontend {
namespace {

using Kind = Expression::Kind;

Number integerOf(const Token &token, StringRef digits) {
  unsigned radix = 10;
  if (digits.consume_front_insensitive("0x"))
    radix = 16;
  else if (digits.consume_front_insensitive("0o"))
    radix = 8;
  else if (digits.consume_front_insensitive("0b"))
    radix = 2;
  else if (digits.starts_with("0") && !digits.ltrim('0').empty() && llvm::isDigit(digits[1]))
    failAt(token.position, "an integer cannot start with 0; octal is written 0o17");
  if (digits.empty() ||
      llvm::any_of(digits, [&](char c) { return llvm::hexDigitValue(c) >= radix; }))
    failAt(token.position, "'{}' is not a number", token.text.take_front(40));
  Bits value = 0;
  if (digits.getAsInteger(radix, value))
    failAt(token.position, "this integer needs more than 64 bits; for a float, add '.0'");
  return Number::of(value, DType::U64);
}

Number realOf(const Token &token, StringRef digits) {
  constexpr size_t longest = 1000;
  llvm::APFloat value(0.0);
  if (digits.size() > longest || !llvm::isDigit(digits.rtrim('.').back()) ||
      llvm::errorToBool(
          value.convertFromString(digits, llvm::APFloat::rmNearestTiesToEven).takeError()))
    failAt(token.position, "'{}' is not a number", token.text.take_front(40));
  return Number::real(value.convertToDouble());
}

/// Moves one escape sequence, less its backslash, from `rest` to `text`.
void unescape(StringRef &rest, std::string &text, Position position) {
  constexpr StringRef letters = "abfnrtv\\'\"", meanings = "\a\b\f\n\r\t\v\\'\"";
  const char letter = rest.empty() ? ' ' : rest.front();
  if (letters.contains(letter))
    text += meanings[letters.find(letter)];
  if (letters.contains(letter) || letter == '\n') {
    rest = rest.drop_front();
    return;
  }
  const bool octal = letter >= '0' && letter <= '7';
  if (!octal && !StringRef("xuU").contains(letter)) {
    text += '\\';
    return;
  }
  const size_t width = octal ? 3 : size_t{2} << StringRef("xuU").find(letter);
  rest = rest.drop_front(octal ? 0 : 1);
  const StringRef digits = rest.take_front(width).take_while(
      [&](char c) { return llvm::hexDigitValue(c) < (octal ? 8U : 16U); });
  rest = rest.drop_front(digits.size());
  unsigned code = 0;
  std::array<char, UNI_MAX_UTF8_BYTES_PER_CODE_POINT> bytes{};
  char *end = bytes.data();
  if ((!octal && digits.size() != width) || digits.getAsInteger(octal ? 8 : 16, code) ||
      !llvm::ConvertCodePointToUTF8(code, end))
    failAt(position, "this string has an escape '\\{}' that names no character", letter);
  text.append(bytes.data(), end);
}

} // namespace

Expression Parser::number() {
  const Token &token = next();
  std::string digits = token.text.str();
  std::erase(digits, '_');
  const bool real = !token.text.starts_with_insensitive("0x") &&
                    token.text.find_first_of(".eE") != StringRef::npos;
  Expression result = node(Kind::Number, token);
  result.number = real ? realOf(token, digits) : integerOf(token, digits);
  return result;
}

Expression Parser::string() {
  const Token &first = peek();
  std::vector<Expression> pieces;
  while (peek().kind == Token::Kind::String)
    appendPieces(next(), pieces);
  if (pieces.size() > 1)
    return node(Kind::Format, first, std::move(pieces));
  Expression result = node(Kind::String, first);
  result.name = pieces[0].name;
  return result;
}

void Parser::appendPieces(const Token &token, std::vector<Expression> &pieces) {
  const StringRef prefix = token.text.take_while(llvm::isAlpha);
  const StringRef quoted = token.text.drop_front(prefix.size());
  const size_t quotes = quoted.starts_with(std::string(3, quoted.front())) ? 3 : 1;
  const bool raw = prefix.contains_insensitive('r'), formatted = prefix.contains_insensitive('f');

  std::string text;
  const auto flush = [&] {
    const std::string valid = llvm::json::isUTF8(text) ? text : llvm::json::fixUTF8(text);
    pieces.push_back(
        {.kind = Kind::String, .position = token.position, .name = strings.save(valid)});
    text.clear();
  };
  Position position = token.position;
  const char *counted = token.text.begin();
  for (StringRef rest = quoted.drop_front(quotes).drop_back(quotes); !rest.empty();) {
    const char c = rest.front();
    rest = rest.drop_front();
    if (c == '\\' && !raw) {
      unescape(rest, text, token.position);
    } else if (!formatted || (c != '{' && c != '}') || rest.consume_front(StringRef(&c, 1))) {
      text += c;
    } else {
      position.advance(StringRef(counted, rest.begin() - counted));
      counted = rest.begin();
      if (c == '}' || !rest.contains('}'))
        failAt(position, "this f-string has an unmatched '{0}'; write '{0}{0}' to print one", c);
      flush();
      appendField(rest.split('}').first, position, pieces);
      rest = rest.substr(rest.find('}') + 1);
    }
  }
  flush();
}

void Parser::appendField(StringRef field, Position position, std::vector<Expression> &pieces) {
  if (field.rtrim().ends_with("=")) {
    pieces.push_back({.kind = Kind::String, .position = position, .name = field});
    field = field.rtrim().drop_back();
  }
  Parser inner(tokenizeField(field, position), strings);
  inner.depth = depth;
  pieces.push_back(inner.expressions());
  if (inner.at(":"))
    failAt(inner.peek().position, "values print in one format; remove the ':' and what follows");
  if (inner.peek().kind != Token::Kind::End)
    inner.expected("'}'");
}

} // namespace kiln::frontend
