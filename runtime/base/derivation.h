// What `Binder` finds at a call, as expressions and ahead of any call: for a tracing compiler
// whose shapes are symbols, and to tell which sizes a caller has to give.
//
// With `x: f32[B + 1, D]` given, B is `x.0 - 1` and D is `x.1`, where the name `x.0` stands for the
// first extent of `x`.
#pragma once

#include "runtime/base/signature.h"

namespace kiln {

class Derivation {
public:
  /// `given` names the tensors, parameters and sizes that the caller passes.
  Derivation(const Signature &signature, const std::set<std::string> &given);

  /// The expression in terms of what is given; nothing if that does not determine it.
  std::optional<SizeExpr> expand(const SizeExpr &expression) const;

private:
  bool solve(const SizeExpr &extent, SizeExpr result);
  void solveExtents();
  bool applyDefault(const Parameter &parameter);
  bool describesOnlyAbsent(const std::string &name) const;

  const Signature &signature;
  std::set<std::string> given;
  std::map<std::string, SizeExpr> known;
};

/// Whether the name occurs in the expression.
bool mentions(const SizeExpr &expression, const std::string &name);

} // namespace kiln
