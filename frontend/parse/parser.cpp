// The parser's cursor, and statements.
#include "frontend/parse/parser.h"

#include "frontend/parse/limits.h"

#include <llvm/ADT/StringSwitch.h>

namespace kiln::frontend {
namespace {

using enum Statement::Kind;

/// What to write in place of a Python statement that Kiln leaves out.
StringRef replacementFor(StringRef keyword) {
  return llvm::StringSwitch<StringRef>(keyword)
      .Case("import", "; write 'from name import f', and nothing for Kiln's own names")
      .Case("raise", "; write 'assert condition, \"message\"'")
      .Cases({"global", "nonlocal"}, "; return the new value instead")
      .Cases({"class", "try", "with", "del", "async", "yield"}, "")
      .Default({});
}

void checkTopLevel(const Statement &statement) {
  const bool runs =
      statement.kind == For || statement.kind == While ||
      (statement.kind == Evaluate && statement.operands[0].kind != Expression::Kind::String);
  if (runs)
    failAt(statement.position, "the top level of a file holds imports, constants and functions; "
                               "move this into a @kernel");
}

} // namespace

const Token &Parser::peek(size_t ahead) const {
  return tokens[std::min(cursor + ahead, tokens.size() - 1)];
}

const Token &Parser::next() {
  const Token &token = peek();
  cursor = std::min(cursor + 1, tokens.size() - 1);
  return token;
}

bool Parser::at(StringRef spelling) const { return peek().text == spelling; }

bool Parser::accept(StringRef spelling) {
  const bool found = at(spelling);
  cursor += found ? 1 : 0;
  return found;
}

bool Parser::accept(Token::Kind kind) {
  const bool found = peek().kind == kind;
  if (found)
    next();
  return found;
}

void Parser::expect(StringRef spelling) {
  if (!accept(spelling))
    expected(fmt::format("'{}'", spelling));
}

const Token &Parser::expectName(StringRef what) {
  if (peek().kind != Token::Kind::Name)
    expected(what);
  return next();
}

void Parser::expected(StringRef what) const {
  const Token &token = peek();
  if (token.kind == Token::Kind::Indent)
    failAt(token.position, "this line is indented, but the one before it opens no block");
  if (token.text.empty())
    failAt(token.position, "expected {}, but the line ends", what);
  failAt(token.position, "expected {}, but found '{}'{}", what,
         token.text.split('\n').first.take_front(40),
         at("=") && what == "':'" ? "; compare with '=='" : "");
}

void Parser::deepen() {
  if (++depth > limits::nesting)
    failAt(peek().position, "this nests more than {} levels deep; give its parts names",
           limits::nesting);
}

llvm::SaveAndRestore<int64_t> Parser::nest() {
  deepen();
  --depth;
  return {depth, depth + 1};
}

std::vector<Statement> Parser::file() {
  std::vector<Statement> statements;
  while (peek().kind != Token::Kind::End)
    line(statements);
  return statements;
}

void Parser::line(std::vector<Statement> &into) {
  if (at("if"))
    into.push_back(conditional());
  else if (at("for") || at("while"))
    into.push_back(loop());
  else if (at("def") || at("@"))
    into.push_back(definition());
  else
    return simpleStatements(into);
  if (!inFunction)
    checkTopLevel(into.back());
}

void Parser::simpleStatements(std::vector<Statement> &into) {
  do {
    into.push_back(simpleStatement());
    if (!inFunction && !inLoop)
      checkTopLevel(into.back());
  } while (accept(";") && peek().kind != Token::Kind::Newline);
  if (!accept(Token::Kind::Newline))
    expected("the end of the line");
}

std::vector<Statement> Parser::block() {
  const auto level = nest();
  expect(":");
  std::vector<Statement> statements;
  if (!accept(Token::Kind::Newline)) {
    simpleStatements(statements);
    return statements;
  }
  if (!accept(Token::Kind::Indent))
    failAt(peek().position, "expected an indented block; an empty one is written 'pass'");
  while (!accept(Token::Kind::Dedent))
    line(statements);
  return statements;
}

Statement Parser::simpleStatement() {
  const Token &first = peek();
  Statement statement{.position = first.position};
  if (const StringRef remedy = replacementFor(first.text); remedy.data())
    failAt(first.position, "Kiln has no '{}' statement{}", first.text, remedy);
  if (at("from"))
    return import();
  if (accept("break") || accept("continue")) {
    if (!inLoop)
      failAt(first.position, "'{}' is outside any loop", first.text);
    statement.kind = first.text == "break" ? Break : Continue;
  } else if (accept("return")) {
    if (!inFunction)
      failAt(first.position, "'return' is outside any function");
    statement.kind = Return;
    const bool bare = at(";") || peek().kind == Token::Kind::Newline;
    statement.operands = listOf(bare ? node(Expression::Kind::None, first) : expressions());
  } else if (accept("assert")) {
    statement.kind = Assert;
    statement.operands = listOf(expression());
    if (accept(","))
      statement.operands.push_back(expression());
  } else if (!accept("pass")) {
    return assignment();
  }
  return statement;
}

Statement Parser::assignment() {
  Statement statement{.kind = Evaluate, .position = peek().position};
  statement.operands = listOf(expressions());
  if (at(":") && statement.operands[0].kind == Expression::Kind::Name)
    failAt(peek().position, "only parameters are annotated; give a value its type with a cast, "
                            "as in 'x = f32(0)'");
  if (peek().kind == Token::Kind::Symbol && peek().text.ends_with("=") && !at("=") && !at(":=")) {
    if (statement.operands[0].kind == Expression::Kind::Tuple)
      failAt(peek().position, "'{}' updates one variable, not several", peek().text);
    declare(statement.operands[0]);
    statement.kind = Update;
    statement.position = peek().position;
    statement.name = next().text.drop_back();
    statement.operands.push_back(expressions());
    return statement;
  }
  while (accept("=")) {
    declare(statement.operands.back());
    statement.kind = Assign;
    statement.operands.push_back(expressions());
  }
  return statement;
}

void Parser::declare(const Expression &target) {
  if (target.kind == Expression::Kind::Name)
    assigned.insert(target.name);
  else if (target.kind == Expression::Kind::Tuple)
    for (const Expression &item : target.operands)
      declare(item);
  else if (target.kind != Expression::Kind::Subscript)
    failAt(target.position, "only a name, a subscript or a tuple of them can be assigned");
}

Statement Parser::import() {
  if (depth > 0)
    failAt(peek().position, "an import belongs at the top level of the file");
  expect("from");
  const Token &module = expectName("the name of a file beside this one, without '.tile'");
  Statement statement{.kind = Import, .position = module.position, .name = module.text};
  expect("import");
  const bool bracket = accept("(");
  do {
    const Token &name = expectName("a name to import");
    const Token &alias = accept("as") ? expectName("a name") : name;
    for (const Token &token : {name, alias})
      statement.operands.push_back(
          {Expression::Kind::Name, token.position, token.text, token.text});
  } while (accept(",") && !at(")"));
  if (bracket)
    expect(")");
  return statement;
}

Statement Parser::conditional() {
  Statement statement{.kind = If, .position = next().position};
  statement.operands = listOf(expression());
  statement.body = block();
  if (at("elif")) {
    const auto level = nest();
    statement.otherwise.push_back(conditional());
  } else if (accept("else")) {
    statement.otherwise = block();
  }
  return statement;
}

Statement Parser::loop() {
  Statement statement{.kind = at("for") ? For : While, .position = next().position};
  Names outer = std::exchange(assigned, {});
  if (statement.kind == For) {
    statement.operands = listOf(targets());
    declare(statement.operands[0]);
    expect("in");
  }
  statement.operands.push_back(statement.kind == For ? expressions() : expression());
  const llvm::SaveAndRestore looping(inLoop, true);
  statement.body = block();
  if (at("else"))
    failAt(peek().position, "a loop has no 'else' in Kiln; set a flag before the 'break'");
  statement.assigned.assign(assigned.begin(), assigned.end());
  assigned = std::move(outer);
  assigned.insert_range(statement.assigned);
  return statement;
}

Statement Parser::definition() {
  auto function = std::make_shared<Function>();
  if (const Position decorator = peek().position; accept("@")) {
    if (!accept("kernel") || !accept(Token::Kind::Newline))
      failAt(decorator, "the only decorator is a plain '@kernel'; a helper needs none");
    if (depth > 0)
      failAt(decorator, "a kernel belongs at the top level of the file");
    function->isKernel = true;
  }
  expect("def");
  function->position = peek().position;
  function->name = expectName("the function's name").text;
  expect("(");
  function->formals = formals(")");
  if (accept("->"))
    expression();

  Names outer = std::exchange(assigned, {});
  const llvm::SaveAndRestore inside(inFunction, true), looping(inLoop, false);
  function->body = block();
  function->locals = std::exchange(assigned, std::move(outer));
  assigned.insert(function->name);
  return {.kind = Define, .position = function->position, .function = function};
}

std::vector<Formal> Parser::formals(StringRef closer) {
  std::vector<Formal> list;
  Names seen;
  bool starSeen = false;
  while (!accept(closer)) {
    Formal formal{.keywordOnly = starSeen};
    formal.variadic = !starSeen && accept("*");
    starSeen |= formal.variadic;
    if (formal.variadic && accept(","))
      continue;
    formal.position = peek().position;
    formal.name = expectName("a parameter's name").text;
    if (!seen.insert(formal.name))
      failAt(formal.position, "there are two parameters named '{}'", formal.name);
    if (closer != ":" && accept(":"))
      formal.annotation = expression();
    if (!formal.variadic && accept("="))
      formal.defaultValue = expression();
    list.push_back(std::move(formal));
    if (!accept(",") && !at(closer))
      expected(fmt::format("',' or '{}'", closer));
  }
  return list;
}

} // namespace kiln::frontend
