// `reduce` and `scan`, whose combiner is a function of the user's.
#pragma once

#include "frontend/elaborate/conversions.h"

namespace kiln::frontend {

/// Inlines a call of a function.
using Invoke = llvm::function_ref<Object(const Object &function, std::vector<Object> arguments)>;

/// The arguments of either. `x`, `initial` and `identity` are each one value, or tuples of a
/// length.
struct Sweep {
  StringRef name;
  Object combine, x, axis, initial, identity;
};

Object reduceBy(Emitter &e, Invoke invoke, const Sweep &sweep, bool keepAxes);
Object scanBy(Emitter &e, Invoke invoke, const Sweep &sweep, bool reverse);

} // namespace kiln::frontend
