// What follows a dot: `x.shape`, `n.valid`, `T.max`.
#pragma once

#include "frontend/elaborate/emitter.h"

namespace kiln::frontend {

/// `isFunction` says, for an error, whether a built-in function has that name.
Object attribute(Emitter &e, const Object &object, StringRef name, bool isFunction);

/// `len(object)`
Object length(Emitter &e, const Object &object);

} // namespace kiln::frontend
