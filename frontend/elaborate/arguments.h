// Matches the arguments of a call to parameters, by Python's rules.
#pragma once

#include "frontend/elaborate/emitter.h"

namespace kiln::frontend {

struct Arguments {
  std::vector<Object> positional;
  std::vector<std::pair<StringRef, Object>> named;
  /// The positional arguments as written, for the remedy of an error.
  SmallVector<StringRef> texts;
};

/// A parameter of a built-in function, a helper or a kernel.
struct Slot {
  StringRef name;
  bool optional = false, variadic = false, keywordOnly = false;
};

/// The argument for each slot: a tuple for a variadic one, and nothing for one left to its default.
std::vector<std::optional<Object>> match(Emitter &e, StringRef callee, ArrayRef<Slot> slots,
                                         const Arguments &arguments);

} // namespace kiln::frontend
