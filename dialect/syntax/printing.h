// `print` and f-strings.
#pragma once

#include "dialect/syntax/emitter.h"

namespace kiln::syntax {

/// The pieces of an f-string, joined: a string if all are constants, and else a `Text`.
Object interpolate(Emitter &e, std::vector<Object> pieces);

void print(Emitter &e, ArrayRef<Object> objects);

} // namespace kiln::syntax
