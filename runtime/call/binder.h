// Checks a call's arguments against a signature, and works out those that were left out.
//
// A name takes its value from the caller, else from a shape that it appears in, else from its
// default; but a run-time scalar prefers a plain default to a shape. With `x: f32[B + 1, D]`,
// `D: const = 64` and an argument of shape [5, 32], B is 4 and D is 32.
//
// A tensor whose first extent is the size `...` may have any number of axes in that place, and is
// bound with them merged into one.
#pragma once

#include "runtime/base/formula.h"

namespace kiln {

/// Copies an input that is not empty into row-major order.
using PackInput = std::function<Tensor(const Tensor &)>;

bool hasLeadingAxes(const Parameter &parameter);

class Binder {
public:
  /// The signature must outlive the binder.
  explicit Binder(const Signature &signature);

  /// Fails unless every tensor that is read and not optional is given.
  void requireInputs(std::span<const Argument> given) const;

  /// Fills the empty `bound` as `Call::arguments` describes. `allocate` is asked for each tensor
  /// that is neither given nor optional, and for an optional `Out` that is given as `true`. `pack`
  /// is asked for an input whose leading axes no one stride can step through; without it, such a
  /// tensor is bound as its copy would be, and cannot be read.
  void bind(std::span<const Argument> given, const AllocateOutput &allocate, Arguments &bound,
            const PackInput &pack = {}) const;

  /// The guard of a call on row-major tensors that are aligned and small, unless the given sizes
  /// rule that out. Only constants and types need values.
  Guard assume(std::span<const Argument> given) const;

private:
  /// A parameter or a size, with its names resolved.
  struct Symbol {
    /// Null for a size.
    const Parameter *parameter = nullptr;
    /// The position of the parameter that is its element type.
    std::optional<size_t> typeParameter;
    std::vector<Formula> shape;
    Argument defaultValue;
    std::optional<Formula> computedDefault;
    /// A formula names it, so it must be an integer.
    bool isCounted = false;
    bool hasLeadingAxes = false;
    /// The positions of the tensors and scalars whose type or shape names it.
    std::vector<size_t> users;

    bool is(Parameter::Kind kind) const { return parameter && parameter->kind == kind; }
    bool isTensor() const { return parameter && parameter->isTensor(); }
    bool isAuto() const { return parameter && parameter->isAuto; }
    /// A scalar of type `bool`, or a constant whose default is one.
    bool isBool() const {
      return is(Parameter::Kind::Scalar)
                 ? parameter->element == decltype(Parameter::element)(DType::Bool)
                 : std::holds_alternative<bool>(defaultValue);
    }
  };
  class Binding;

  void resolve(size_t position);

  const Signature &signature;
  std::vector<Symbol> symbols;
};

} // namespace kiln
