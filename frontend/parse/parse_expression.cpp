// Expressions, one function for each of Python's levels of precedence, loosest first.
#include "frontend/parse/parser.h"

#include <array>

namespace kiln::frontend {
namespace {

using Kind = Expression::Kind;

constexpr std::array<std::array<StringRef, 5>, 6> binaryLevels = {
    {{"|"}, {"^"}, {"&"}, {"<<", ">>"}, {"+", "-"}, {"*", "/", "//", "%", "@"}}};
constexpr auto comparisons = std::to_array<StringRef>({"<", "<=", ">", ">=", "==", "!=", "in"});

/// Whether a token that follows a comma ends the list.
bool endsList(const Token &token) {
  constexpr auto enders = std::to_array<StringRef>({"", ")", "]", "=", ";", "in"});
  return llvm::is_contained(enders, token.text);
}

} // namespace

Expression Parser::node(Kind kind, const Token &first, std::vector<Expression> operands) {
  const char *end = std::max(first.text.begin(), tokens[cursor - 1].text.end());
  return {.kind = kind,
          .position = first.position,
          .text = StringRef(first.text.begin(), end - first.text.begin()),
          .operands = std::move(operands)};
}

Expression Parser::commaSeparated(Expression (Parser::*item)()) {
  const Token &first = peek();
  std::vector<Expression> items = listOf((this->*item)());
  if (!at(",") && items[0].kind != Kind::Starred)
    return std::move(items[0]);
  while (accept(",") && !endsList(peek()))
    items.push_back((this->*item)());
  return node(Kind::Tuple, first, std::move(items));
}

Expression Parser::starred() {
  const Token &first = peek();
  return accept("*") ? node(Kind::Starred, first, listOf(expression())) : expression();
}

Expression Parser::expression() {
  const auto level = nest();
  if (at("lambda"))
    return lambda();
  const Token &first = peek();
  Expression value = logical("or");
  const Position keyword = peek().position;
  if (!accept("if"))
    return value;
  Expression condition = logical("or");
  expect("else");
  Expression result =
      node(Kind::Conditional, first, listOf(std::move(value), std::move(condition), expression()));
  result.position = keyword;
  return result;
}

Expression Parser::lambda() {
  const Token &first = next();
  auto function = std::make_shared<Function>(first.text, first.position);
  function->formals = formals(":");
  function->body.push_back({.kind = Statement::Kind::Return,
                            .position = first.position,
                            .operands = listOf(expression())});
  Expression result = node(Kind::Lambda, first);
  result.function = function;
  return result;
}

Expression Parser::logical(StringRef word) {
  const Token &first = peek();
  std::vector<Expression> operands;
  do
    operands.push_back(word == "or" ? logical("and") : inversion());
  while (accept(word));
  if (operands.size() == 1)
    return std::move(operands[0]);
  Expression result = node(Kind::Logical, first, std::move(operands));
  result.name = word;
  return result;
}

Expression Parser::inversion() {
  const Token &first = peek();
  if (!accept("not"))
    return comparison();
  const auto level = nest();
  Expression result = node(Kind::Unary, first, listOf(inversion()));
  result.name = first.text;
  return result;
}

Expression Parser::comparison() {
  const Token &first = peek();
  std::vector<Expression> operands = listOf(binary(0));
  std::vector<Operator> operators;
  while (true) {
    Operator op{peek().text, peek().position};
    if (accept("is")) {
      op.spelling = accept("not") ? "is not" : "is";
    } else if (accept("not")) {
      expect("in");
      op.spelling = "not in";
    } else if (!llvm::is_contained(comparisons, op.spelling) || !accept(op.spelling)) {
      break;
    }
    operators.push_back(op);
    operands.push_back(binary(0));
  }
  if (operators.empty())
    return std::move(operands[0]);
  Expression result = node(Kind::Comparison, first, std::move(operands));
  result.operators = std::move(operators);
  return result;
}

Expression Parser::binary(size_t level) {
  if (level == binaryLevels.size())
    return unary();
  const auto atOperator = [&] {
    return !peek().text.empty() && llvm::is_contained(binaryLevels[level], peek().text);
  };
  const Token &first = peek();
  Expression left = binary(level + 1);
  if (!atOperator())
    return left;
  std::vector<Expression> operands = listOf(std::move(left));
  std::vector<Operator> operators;
  while (atOperator()) {
    const Token &op = next();
    operators.push_back({op.text, op.position});
    operands.push_back(binary(level + 1));
  }
  Expression result = node(Kind::Binary, first, std::move(operands));
  result.operators = std::move(operators);
  return result;
}

Expression Parser::unary() {
  const Token &first = peek();
  if (accept("-") || accept("+") || accept("~")) {
    const auto level = nest();
    Expression result = node(Kind::Unary, first, listOf(unary()));
    result.name = first.text;
    return result;
  }
  Expression base = postfix();
  const Token &op = peek();
  if (!accept("**"))
    return base;
  const auto level = nest();
  Expression result = node(Kind::Binary, first, listOf(std::move(base), unary()));
  result.operators = {{op.text, op.position}};
  return result;
}

Expression Parser::postfix() {
  const llvm::SaveAndRestore level(depth);
  const Token &first = peek();
  for (Expression value = atom();; deepen()) {
    if (accept("(")) {
      std::vector<Expression> operands = arguments();
      operands.insert(operands.begin(), std::move(value));
      value = node(Kind::Call, first, std::move(operands));
    } else if (accept("[")) {
      Expression index = commaSeparated(&Parser::slice);
      expect("]");
      value = node(Kind::Subscript, first, listOf(std::move(value), std::move(index)));
    } else if (accept(".")) {
      const Token &name = expectName("an attribute's name");
      value = node(Kind::Attribute, first, listOf(std::move(value)));
      value.name = name.text;
      value.position = name.position;
    } else {
      return value;
    }
  }
}

std::vector<Expression> Parser::arguments() {
  std::vector<Expression> list;
  while (!accept(")")) {
    const Token &first = peek();
    if (first.kind == Token::Kind::Name && peek(1).text == "=") {
      cursor += 2;
      list.push_back(node(Kind::Keyword, first, listOf(expression())));
      list.back().name = first.text;
    } else if (!list.empty() && list.back().kind == Kind::Keyword) {
      failAt(first.position, "a positional argument cannot follow a keyword argument");
    } else {
      Expression argument = starred();
      list.push_back(at("for") ? comprehension(first, std::move(argument)) : std::move(argument));
    }
    if (!accept(",") && !at(")"))
      expected("',' or ')'");
  }
  return list;
}

Expression Parser::slice() {
  const Token &first = peek();
  if (at("*"))
    return starred();
  const auto part = [&] {
    return at(":") || at(",") || at("]") ? node(Kind::None, first) : expression();
  };
  Expression start = at(":") ? part() : expression();
  if (!accept(":"))
    return start;
  Expression stop = part();
  Expression step = accept(":") ? part() : node(Kind::None, first);
  return node(Kind::Slice, first, listOf(std::move(start), std::move(stop), std::move(step)));
}

Expression Parser::atom() {
  const Token &first = peek();
  if (first.kind == Token::Kind::Number)
    return number();
  if (first.kind == Token::Kind::String)
    return string();
  if (at("(") || at("["))
    return bracketed(at("(") ? ")" : "]");
  if (at("{"))
    failAt(first.position, "Kiln has no dicts or sets; use a tuple");
  if (accept("None") || accept("..."))
    return node(first.text == "None" ? Kind::None : Kind::Ellipsis, first);
  if (accept("True") || accept("False")) {
    Expression result = node(Kind::Number, first);
    result.number = Number::boolean(first.text == "True");
    return result;
  }
  Expression result = node(Kind::Name, expectName("an expression"));
  result.name = first.text;
  return result;
}

Expression Parser::bracketed(StringRef closer) {
  const Token &first = next();
  std::vector<Expression> items;
  while (!accept(closer)) {
    items.push_back(starred());
    if (items.size() == 1 && at("for")) {
      Expression result = comprehension(first, std::move(items[0]));
      expect(closer);
      return result;
    }
    if (items.size() == 1 && items[0].kind != Kind::Starred && accept(")"))
      return std::move(items[0]);
    if (!accept(",") && !at(closer))
      expected(fmt::format("',' or '{}'", closer));
  }
  return node(Kind::Tuple, first, std::move(items));
}

Expression Parser::comprehension(const Token &first, Expression item) {
  const auto level = nest();
  if (item.kind == Kind::Starred)
    failAt(item.position, "a comprehension cannot unpack its items");
  expect("for");
  std::vector<Expression> operands = listOf(std::move(item), targets());
  // Its variables are its own, so the enclosing function does not hear of them.
  Names outer = std::exchange(assigned, {});
  declare(operands[1]);
  assigned = std::move(outer);
  expect("in");
  operands.push_back(logical("or"));
  if (accept("if"))
    operands.push_back(logical("or"));
  return node(Kind::Comprehension, first, std::move(operands));
}

} // namespace kiln::frontend
