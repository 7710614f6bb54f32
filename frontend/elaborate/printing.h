// `print` and f-strings.
#pragma once

#include "frontend/elaborate/emitter.h"

namespace kiln::frontend {

/// The pieces of an f-string, joined: a string if all are constants, and else a `Text`.
Object interpolate(Emitter &e, std::vector<Object> pieces);

void print(Emitter &e, ArrayRef<Object> objects);

} // namespace kiln::frontend
