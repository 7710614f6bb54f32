// The syntax tree. Chains such as `a + b - c` are flat, so its depth is the source's nesting.
#pragma once

#include "frontend/parse/source.h"
#include "runtime/base/numbers.h"

#include <llvm/ADT/SetVector.h>

#include <bit>
#include <memory>
#include <optional>
#include <vector>

namespace kiln::frontend {

/// A literal, a `const`, or what is computed from them. It takes the type of what it meets, and
/// until then is held as a `Bool`, an `F64`, an `I64`, or a `U64` if it is too large for that.
struct Number {
  DType type = DType::I64;
  Bits bits = 0;

  static Number boolean(bool value) { return {DType::Bool, value ? 1U : 0U}; }
  static Number integer(int64_t value) { return {DType::I64, static_cast<Bits>(value)}; }
  static Number real(double value) { return {DType::F64, std::bit_cast<Bits>(value)}; }
  /// The value of a scalar of any type.
  static Number of(Bits bits, DType type) {
    if (isFloat(type))
      return real(toDouble(bits, type));
    const int64_t value = toInteger(bits, type);
    return type == DType::Bool || (isUnsigned(type) && value < 0) ? Number{type, bits}
                                                                  : integer(value);
  }
  bool operator==(const Number &) const = default;
};

struct Function;

struct Operator {
  StringRef spelling;
  Position position;
};

struct Expression {
  enum class Kind : uint8_t {
    Name,          ///< `name`
    Number,        ///< `number`
    String,        ///< The text `name`.
    None,          ///< Also a part of a slice that was left out.
    Ellipsis,      ///< `...`
    Format,        ///< An f-string, whose operands are its pieces.
    Tuple,         ///< A tuple or a list.
    Comprehension, ///< `[operands[0] for operands[1] in operands[2] if operands[3]]`
    Unary,         ///< `name operands[0]`
    Binary,        ///< Operands with `operators` between them, from left to right.
    Comparison,    ///< Likewise.
    Logical,       ///< Operands joined by `name`, which is `and` or `or`.
    Conditional,   ///< `operands[0] if operands[1] else operands[2]`
    Lambda,        ///< `function`
    Call,          ///< `operands[0](operands[1], ...)`
    Keyword,       ///< The argument `name=operands[0]`.
    Starred,       ///< `*operands[0]`
    Attribute,     ///< `operands[0].name`
    Subscript,     ///< `operands[0][operands[1]]`
    Slice,         ///< `operands[0]:operands[1]:operands[2]`
  };

  Kind kind = Kind::None;
  /// Where a caret should point.
  Position position;
  /// The whole expression as written.
  StringRef text;
  StringRef name;
  Number number;
  std::vector<Expression> operands;
  std::vector<Operator> operators;
  std::shared_ptr<const Function> function;
};

using Names = llvm::SetVector<StringRef>;

struct Statement {
  enum class Kind : uint8_t {
    Evaluate, ///< `operands[0]`
    Assign,   ///< `operands[0] = operands[1] = ...`
    Update,   ///< `operands[0] += operands[1]`, where `name` is `+`.
    If,       ///< `if operands[0]: body else: otherwise`
    While,    ///< `while operands[0]: body`
    For,      ///< `for operands[0] in operands[1]: body`
    Break,
    Continue,
    Pass,
    Return, ///< `return operands[0]`
    Assert, ///< `assert operands[0], operands[1]`
    Define, ///< `function`
    Import, ///< `from name import operands[0] as operands[1], operands[2] as ...`
  };

  Kind kind = Kind::Pass;
  Position position;
  StringRef name;
  std::vector<Expression> operands;
  std::vector<Statement> body, otherwise;
  /// For a loop, the variables that it may assign.
  std::vector<StringRef> assigned;
  std::shared_ptr<const Function> function;
};

/// A parameter of a function.
struct Formal {
  StringRef name;
  /// `*name`, which takes the remaining positional arguments.
  bool variadic = false;
  bool keywordOnly = false;
  Position position;
  std::optional<Expression> annotation, defaultValue;
};

struct Function {
  StringRef name;
  Position position;
  bool isKernel = false;
  std::vector<Formal> formals;
  std::vector<Statement> body;
  /// The variables that it assigns, which as in Python hide those of the same name outside it.
  Names locals;
};

} // namespace kiln::frontend
