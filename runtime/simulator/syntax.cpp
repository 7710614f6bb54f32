#include "runtime/simulator/syntax.h"

#include "runtime/base/error.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <optional>
#include <unordered_map>

namespace kiln::sim {
namespace {

bool isDigit(char c) { return c >= '0' && c <= '9'; }
bool isWord(char c) {
  return isDigit(c) || ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '_' || c == '$' || c == '%' ||
         c == '.';
}

template <class T, class... Base>
std::optional<T> readWhole(std::string_view text, Base... base) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

/// Splits the text into words (dots and `::` included), strings and single marks.
class Tokens {
public:
  explicit Tokens(std::string_view text) : text(text) { next(); }

  std::string_view peek() const { return token; }
  uint32_t line() const { return tokenLine; }
  bool atEnd() const { return token.empty(); }

  std::string_view next() {
    const std::string_view taken = token;
    skipBlanks();
    const size_t start = position;
    if (at("\"")) {
      for (++position; position < text.size() && !at("\"");)
        position += at("\\") ? 2 : 1;
      position = std::min(position + 1, text.size());
    }
    while (position < text.size() && (isWord(text[position]) || at("::")))
      position += text[position] == ':' ? 2 : 1;
    if (position == start && position < text.size())
      ++position;
    token = text.substr(start, position - start);
    return taken;
  }

  bool take(std::string_view wanted) {
    if (token != wanted)
      return false;
    next();
    return true;
  }

  void expect(std::string_view wanted) {
    if (!take(wanted))
      unexpected(fmt::format("`{}`", wanted));
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    fail("PTX line {}: error: expected {}, but found {}", tokenLine, wanted,
         atEnd() ? "the end of the text" : fmt::format("`{}`", token));
  }

  void skipLine(uint32_t skipped) {
    while (!atEnd() && tokenLine == skipped)
      next();
  }

  /// Skips a declaration, up to its `;` or the end of its braces.
  void skipDeclaration() {
    for (int depth = 0; !atEnd();) {
      const std::string_view taken = next();
      depth += (taken == "{") - (taken == "}");
      if (depth == 0 && (taken == ";" || taken == "}"))
        return;
    }
  }

private:
  bool at(std::string_view prefix) const { return text.substr(position).starts_with(prefix); }

  void skipBlanks() {
    while (position < text.size()) {
      size_t end = position + 1;
      if (at("//"))
        end = std::min(text.find('\n', position), text.size());
      else if (at("/*"))
        end = std::min(text.find("*/", position), text.size() - 2) + 2;
      else if (static_cast<unsigned char>(text[position]) > ' ')
        return;
      for (; position < end; ++position)
        tokenLine += text[position] == '\n';
    }
  }

  std::string_view text, token;
  size_t position = 0;
  uint32_t tokenLine = 1;
};

/// The text of a string token, whose escapes are a character or three octal digits.
std::string unquote(std::string_view token) {
  std::string text;
  for (size_t i = 1; i + 1 < token.size(); ++i) {
    const auto octal =
        token[i] == '\\' ? readWhole<uint8_t>(token.substr(++i, 3), 8) : std::nullopt;
    text += octal ? static_cast<char>(*octal) : token[i];
    i += octal ? 2 : 0;
  }
  return text;
}

/// The names that one pair of braces declares.
struct Scope {
  size_t parent = 0;
  /// The widths of registers, by name or, for `%r<8>`, by the name before the number.
  std::unordered_map<std::string_view, uint8_t> declared;
  /// Registers get their numbers when first used.
  std::unordered_map<std::string_view, uint32_t> registers;
  std::unordered_map<std::string_view, Operand> labels;
};

class Parser {
public:
  explicit Parser(std::string_view ptx) : tokens(ptx) {}

  ModuleSyntax parseModule() {
    ModuleSyntax module;
    while (!tokens.atEnd()) {
      const std::string_view word = tokens.peek();
      if (word == ".version" || word == ".target" || word == ".address_size")
        tokens.skipLine(tokens.line());
      else if (word == ".visible" || word == ".extern" || word == ".weak")
        tokens.next();
      else if (word == ".section" || word == ".func" || word == ".pragma")
        tokens.skipDeclaration();
      else if (word == ".file")
        parseFile(module);
      else if (tokens.take(".entry"))
        module.entries.push_back(parseEntry());
      else if (!parseVariableStatement(module.variables))
        tokens.unexpected("a directive");
    }
    return module;
  }

private:
  void parseFile(ModuleSyntax &module) {
    const uint32_t line = tokens.line();
    tokens.next();
    std::string &path = module.files[parseInteger()];
    // A directory may come before the name.
    while (tokens.peek().starts_with('"')) {
      const std::string part = unquote(tokens.next());
      path = path.empty() || part.starts_with('/') ? part : path + "/" + part;
    }
    tokens.skipLine(line);
  }

  Operand parseNumber() {
    const bool negative = tokens.take("-");
    std::string_view word = tokens.peek();
    if (word.ends_with('U'))
      word.remove_suffix(1);
    const char radix = word.size() > 2 && word[0] == '0' ? word[1] | 32 : 0;
    Operand number{Operand::Kind::Bits};
    std::optional<uint64_t> bits;
    if (radix == 'x' || radix == 'f' || radix == 'd' || radix == 'b') {
      bits = readWhole<uint64_t>(word.substr(2), radix == 'b' ? 2 : 16);
      number.kind = radix == 'd' ? Operand::Kind::Double : Operand::Kind::Bits;
    } else if (word.find('.') == word.npos) {
      bits = readWhole<uint64_t>(word, word.starts_with('0') ? 8 : 10);
    } else if (const auto real = readWhole<double>(word)) {
      bits = std::bit_cast<uint64_t>(*real);
      number.kind = Operand::Kind::Double;
    }
    if (!bits)
      tokens.unexpected("a number");
    tokens.next();
    const int sign = number.kind == Operand::Kind::Double ? 63 : radix == 'f' ? 31 : 0;
    number.value = !negative ? *bits : sign ? *bits ^ uint64_t{1} << sign : -*bits;
    return number;
  }

  uint64_t parseInteger() { return parseNumber().value; }

  /// The width of a type such as `.b32`, `.f16x2` or `.pred`.
  uint8_t parseWidth() {
    if (tokens.take(".pred"))
      return 1;
    const std::string_view word = tokens.peek();
    const size_t digits = std::min(word.find_first_of("12368"), word.size());
    const int bits = word.ends_with("16x2") ? 32 : readWhole<int>(word.substr(digits)).value_or(0);
    if (!word.starts_with('.') || (bits != 8 && bits != 16 && bits != 32 && bits != 64))
      tokens.unexpected("a type");
    tokens.next();
    return bits;
  }

  Variable parseVariable(Space space) {
    Variable variable{.space = space};
    if (tokens.take(".align"))
      variable.alignment = std::bit_ceil(parseInteger());
    const uint32_t elementBytes = (parseWidth() + 7) / 8;
    variable.alignment = std::max(variable.alignment, elementBytes);
    // What a pointer parameter points to.
    while (tokens.peek().starts_with('.'))
      if (tokens.next().ends_with(".align"))
        parseInteger();
    variable.name = tokens.next();
    variable.bytes = elementBytes;
    while (tokens.take("[")) {
      variable.bytes *= tokens.peek() == "]" ? 0 : parseInteger();
      tokens.expect("]");
    }
    if (tokens.take("=")) {
      const Operand values = parseOperand();
      for (const Operand &value : values.parts.empty() ? std::vector{values} : values.parts) {
        if (value.kind == Operand::Kind::Name)
          tokens.unexpected("an initialiser made of numbers");
        for (uint32_t byte = 0; byte < elementBytes; ++byte)
          variable.initial.push_back(value.value >> 8 * byte);
      }
      variable.bytes = std::max<uint32_t>(variable.bytes, variable.initial.size());
    }
    return variable;
  }

  bool parseVariableStatement(std::vector<Variable> &variables) {
    if (tokens.take(".global") || tokens.take(".const"))
      variables.push_back(parseVariable(Space::Global));
    else if (tokens.take(".shared"))
      variables.push_back(parseVariable(Space::Shared));
    else if (tokens.take(".local"))
      variables.push_back(parseVariable(Space::Local));
    else
      return false;
    tokens.expect(";");
    return true;
  }

  EntrySyntax parseEntry() {
    entry = {tokens.next()};
    if (tokens.take("(")) {
      for (; tokens.take(".param"); tokens.take(","))
        entry.variables.push_back(parseVariable(Space::Param));
      tokens.expect(")");
    }
    while (tokens.peek().starts_with('.')) {
      uint32_t &product = entry.directives[tokens.next()] = 1;
      for (; !tokens.atEnd() && isDigit(tokens.peek()[0]); tokens.take(","))
        product *= parseInteger();
    }
    tokens.expect("{");
    parseBody();
    return std::move(entry);
  }

  void parseBody() {
    scopes.assign(2, {});
    scope = 1;
    location = {};
    std::vector<size_t> statementScopes;
    while (scope != 0) {
      if (tokens.take("{")) {
        scopes.push_back({scope});
        scope = scopes.size() - 1;
      } else if (tokens.take("}")) {
        scope = scopes[scope].parent;
      } else if (tokens.peek().starts_with('.')) {
        parseBodyDirective();
      } else {
        parseStatement();
        statementScopes.resize(entry.statements.size(), scope);
      }
    }
    for (size_t i = 0; i < entry.statements.size(); ++i)
      for (Operand &operand : entry.statements[i].operands)
        resolveLabel(operand, statementScopes[i]);
    scopes.clear();
  }

  void parseBodyDirective() {
    const uint32_t line = tokens.line();
    if (tokens.take(".reg")) {
      const uint8_t bits = parseWidth();
      do {
        scopes[scope].declared[tokens.next()] = bits;
        if (tokens.take("<")) {
          parseInteger();
          tokens.expect(">");
        }
      } while (tokens.take(","));
      tokens.expect(";");
    } else if (tokens.take(".loc")) {
      const Location given{uint32_t(parseInteger()), uint32_t(parseInteger()),
                           uint32_t(parseInteger())};
      // Code merged from several lines has none, and is best known by the line before.
      location = given.line ? given : location;
      tokens.skipLine(line);
    } else if (tokens.peek() == ".pragma") {
      tokens.skipDeclaration();
    } else if (tokens.peek() == ".param") {
      fail("PTX line {}: error: unsupported instruction: `call`", line);
    } else if (!parseVariableStatement(entry.variables)) {
      tokens.unexpected("an instruction");
    }
  }

  /// An instruction or a label.
  void parseStatement() {
    Statement statement{.line = tokens.line(), .location = location};
    if (tokens.take("@"))
      statement.guard = parseOperand();
    if (tokens.atEnd() || !isWord(tokens.peek()[0]))
      tokens.unexpected("an instruction");
    statement.opcode = tokens.next();
    if (tokens.take(":")) {
      scopes[scope].labels[statement.opcode] =
          tokens.take(".branchtargets")
              ? Operand{.kind = Operand::Kind::List, .parts = parseOperands(";")}
              : Operand{.kind = Operand::Kind::Label, .value = entry.statements.size()};
      return;
    }
    statement.operands = parseOperands(";");
    entry.statements.push_back(std::move(statement));
  }

  std::vector<Operand> parseOperands(std::string_view closer) {
    std::vector<Operand> operands;
    if (tokens.take(closer))
      return operands;
    do {
      operands.push_back(parseOperand());
      if (tokens.take("|"))
        operands.back() = {.kind = Operand::Kind::List, .parts = {operands.back(), parseOperand()}};
    } while (tokens.take(","));
    tokens.expect(closer);
    return operands;
  }

  Operand parseOperand() {
    if (tokens.take("{"))
      return {.kind = Operand::Kind::List, .parts = parseOperands("}")};
    if (tokens.take("["))
      return parseAddress();
    if (tokens.take("_"))
      return {};
    const bool negated = tokens.take("!");
    const std::string_view word = tokens.peek();
    if (word.empty() || !isWord(word[0]) || isDigit(word[0]))
      return parseNumber();
    tokens.next();
    if (const auto number = findRegister(word))
      return {Operand::Kind::Register, negated, *number};
    return {Operand::Kind::Name, negated, tokens.take("+") ? parseInteger() : 0, word};
  }

  Operand parseAddress() {
    Operand address{.kind = Operand::Kind::Address, .parts = {parseOperand()}};
    if (tokens.take("+") || tokens.peek() == "-")
      address.value = parseInteger();
    if (tokens.take(","))
      address.parts.push_back(parseOperand());
    tokens.expect("]");
    return address;
  }

  std::optional<uint32_t> findRegister(std::string_view name) {
    const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (size_t at = scope; at != 0; at = scopes[at].parent) {
      Scope &candidate = scopes[at];
      if (const auto known = candidate.registers.find(name); known != candidate.registers.end())
        return known->second;
      for (const std::string_view key : {name, stem})
        if (const auto found = candidate.declared.find(key); found != candidate.declared.end()) {
          entry.registerBits.push_back(found->second);
          return candidate.registers[name] = entry.registerBits.size() - 1;
        }
    }
    return std::nullopt;
  }

  void resolveLabel(Operand &operand, size_t from) const {
    for (size_t at = from; at != 0 && operand.kind == Operand::Kind::Name; at = scopes[at].parent)
      if (const auto found = scopes[at].labels.find(operand.name);
          found != scopes[at].labels.end()) {
        operand = found->second;
        for (Operand &target : operand.parts)
          resolveLabel(target, from);
      }
  }

  Tokens tokens;
  EntrySyntax entry;
  /// Scope zero is the empty one outside any entry.
  std::vector<Scope> scopes;
  size_t scope = 0;
  Location location;
};

} // namespace

ModuleSyntax parse(std::string_view ptx) { return Parser(ptx).parseModule(); }

} // namespace kiln::sim
