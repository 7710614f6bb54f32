// What follows a dot: `x.shape`, `n.valid`, `T.max`.
#pragma once

#include "frontend/elaborate/emitter.h"

namespace kiln::frontend {

Object attribute(Emitter &e, const Object &object, StringRef name);

/// `len(object)`
Object length(Emitter &e, const Object &object);

} // namespace kiln::frontend
