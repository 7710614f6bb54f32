// A recursive-descent parser for the subset of Python that Kiln accepts.
#pragma once

#include "frontend/parse/ast.h"
#include "frontend/parse/lexer.h"

#include <llvm/Support/SaveAndRestore.h>
#include <llvm/Support/StringSaver.h>

namespace kiln::frontend {

class Parser {
public:
  /// The tree refers to the tokens' source, and to `strings` for the values of string literals.
  Parser(std::vector<Token> tokens, llvm::StringSaver &strings)
      : tokens(std::move(tokens)), strings(strings) {}

  std::vector<Statement> file();

private:
  // Tokens: parser.cpp
  const Token &peek(size_t ahead = 0) const;
  const Token &next();
  bool at(StringRef spelling) const;
  bool accept(StringRef spelling);
  bool accept(Token::Kind kind);
  void expect(StringRef spelling);
  const Token &expectName(StringRef what);
  [[noreturn]] void expected(StringRef what) const;
  void deepen();
  /// Counts one level of nesting for as long as the result lives.
  llvm::SaveAndRestore<int64_t> nest();

  // Statements: parser.cpp
  void line(std::vector<Statement> &into);
  void simpleStatements(std::vector<Statement> &into);
  std::vector<Statement> block();
  Statement simpleStatement();
  Statement assignment();
  Statement import();
  Statement conditional();
  Statement loop();
  Statement definition();
  std::vector<Formal> formals(StringRef closer);
  void declare(const Expression &target);

  // Expressions: parse_expression.cpp
  /// A node that spans from the token `first` to the last one read.
  Expression node(Expression::Kind kind, const Token &first, std::vector<Expression> operands = {});
  Expression commaSeparated(Expression (Parser::*item)());
  Expression expressions() { return commaSeparated(&Parser::starred); }
  Expression targets() { return commaSeparated(&Parser::postfix); }
  Expression starred();
  Expression expression();
  Expression lambda();
  Expression logical(StringRef word);
  Expression inversion();
  Expression comparison();
  Expression binary(size_t level);
  Expression unary();
  Expression postfix();
  std::vector<Expression> arguments();
  Expression slice();
  Expression atom();
  Expression bracketed(StringRef closer);
  Expression comprehension(const Token &first, Expression item);

  // Literals: parse_literal.cpp
  Expression number();
  Expression string();
  void appendPieces(const Token &token, std::vector<Expression> &pieces);
  void appendField(StringRef field, Position position, std::vector<Expression> &pieces);

  std::vector<Token> tokens;
  size_t cursor = 0;
  llvm::StringSaver &strings;
  int64_t depth = 0;
  bool inFunction = false, inLoop = false;
  /// The variables that the innermost loop or function has assigned so far.
  Names assigned;
};

/// Moves its arguments into a vector, where a braced list would copy whole trees.
template <class... Rest>
std::vector<Expression> listOf(Expression first, Rest... rest) {
  std::vector<Expression> list;
  list.push_back(std::move(first));
  (list.push_back(std::move(rest)), ...);
  return list;
}

} // namespace kiln::frontend
