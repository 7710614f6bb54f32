// What follows a dot: `x.shape`, `n.valid`, `T.max`.
#pragma once

#include "dialect/syntax/emitter.h"

namespace kiln::syntax {

Object attribute(Emitter &e, const Object &object, StringRef name);

/// `len(object)`
Object length(Emitter &e, const Object &object);

} // namespace kiln::syntax
