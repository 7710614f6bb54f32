// The names that every file sees, apart from those of library/prelude.tile.
#pragma once

#include "frontend/elaborate/arguments.h"
#include "frontend/elaborate/sweep.h"

namespace kiln::frontend {

struct Builtin {
  /// A call with its arguments matched to `parameters`; one that was left out is `None`.
  struct Call {
    StringRef name;
    SmallVector<Object> arguments;
    ArrayRef<StringRef> texts;
    /// Takes a function, or the name of one in the prelude.
    Invoke invoke;

    const Object &operator[](size_t i) const { return arguments[i]; }
  };

  StringRef name;
  /// As in `x *shape axis?`. A question mark makes one optional, and those after a star are given
  /// by keyword. A first one named `place` is a tensor's subscript that has not been read.
  StringRef parameters;
  Object (*run)(Emitter &e, const Call &call);

  bool takesPlace() const { return parameters.starts_with("place"); }
  Object call(Emitter &e, const Arguments &arguments, Invoke invoke) const;
};

const Builtin *findBuiltin(StringRef name);

/// A built-in function, an element type, `inf`, `nan` or `sm_count`.
std::optional<Object> lookupBuiltin(Emitter &e, StringRef name);
std::vector<StringRef> builtinNames();

} // namespace kiln::frontend
