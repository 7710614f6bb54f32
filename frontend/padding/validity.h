// Comparisons of indices whose outcome past the stop of a span is known.
#pragma once

#include "frontend/padding/presence.h"

namespace kiln::frontend {

/// Adds to the edges of `a op b` what follows from the bounds of the indices in it. `n < N` is the
/// span's validity, and a causal mask is false for absent keys, though they stay absent.
void noteComparison(Emitter &e, Opcode op, const Tile &a, const Tile &b, Padding &padding);

} // namespace kiln::frontend
