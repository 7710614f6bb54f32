// What a call's arguments let generated code assume.
#pragma once

#include "runtime/base/call.h"

namespace kiln {

/// The strongest facts of a tensor, after giving each stride that cannot matter the value that
/// serves them best.
TensorFacts establishFacts(Tensor &tensor);

/// Whether code that assumes `assumed` may run on a tensor of which `actual` holds.
bool satisfies(const TensorFacts &actual, const TensorFacts &assumed);

/// Whether a variant with the guard `assumed` may run a call whose exact guard is `actual`.
bool satisfies(const Guard &actual, const Guard &assumed);

/// For the argument of a constant or a type parameter.
Literal literalOf(const Argument &argument);

/// The integers among arguments, by position, for a menu to choose by. A size that has no value
/// stands as a large one.
std::vector<Bits> sizesOf(std::span<const Argument> arguments);

/// The exact guard of bound arguments. It leaves open the `auto` constants that have no value.
Guard guardOf(const Signature &signature, std::span<const Argument> arguments);

} // namespace kiln
