// Statements that compute a new value from those at hand.
#pragma once

#include "test/fuzz/generator/draft.h"

namespace kiln::fuzz {

// Each writes one random statement of its kind, or nothing if the operands it picks will not do.
void writeElementwise(Draft &draft);
void writeAlongAxis(Draft &draft);
void writeReshaping(Draft &draft);
void writeDot(Draft &draft);

/// An exact `f32` product of this shape.
Value smallProduct(Draft &draft, const Shape &shape);

} // namespace kiln::fuzz
