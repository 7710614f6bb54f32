// What a kernel takes, as declared in its source and before any constant is bound.
#pragma once

#include "runtime/base/numbers.h"

#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

namespace kiln {

/// The value of a constant or of a type parameter, or the default of a scalar.
using Literal = std::variant<bool, int64_t, double, DType, std::string>;

/// An `i64` expression: a number, the name of a size or of an integer parameter, or an operation
/// on `operands`.
struct SizeExpr {
  std::variant<int64_t, std::string, Opcode> head;
  std::vector<SizeExpr> operands;
};

struct Parameter {
  enum class Kind : uint8_t { In, Out, InOut, Scalar, Constant, Type };

  std::string name;
  Kind kind = Kind::In;
  /// For tensors and scalars: the element type, or the name of a type parameter.
  std::variant<DType, std::string> element;
  std::vector<SizeExpr> shape;
  /// A tensor that defaults to `None`.
  bool optional = false;
  std::optional<Literal> defaultValue;
  /// A default that depends on sizes or other parameters, such as `next_pow2(N)`.
  std::optional<SizeExpr> computedDefault;
  /// The arguments of `tune(...)`. The first is also `defaultValue`.
  std::vector<Literal> candidates;
  /// The default is `auto`.
  bool isAuto = false;

  bool isTensor() const { return kind <= Kind::InOut; }
  bool isTunable() const { return isAuto || !candidates.empty(); }
};

struct Signature {
  std::string name;
  std::vector<Parameter> parameters;
  /// The names in shapes that are not parameters, in order of first appearance.
  std::vector<std::string> sizes;
};

/// The choices that turn a kernel's source into one `tile.kernel`.
struct Instance {
  /// A value for every constant and type parameter, but that an `auto` one may be left open. Those
  /// of a kernel that this one calls are named `KERNEL.CALL.NAME`.
  std::map<std::string, Literal> constants;
  /// The optional tensors that were not given.
  std::set<std::string> absent;
  /// What the constants that are open stand as.
  int64_t standIn = 64;

  bool operator==(const Instance &) const = default;
};

} // namespace kiln
