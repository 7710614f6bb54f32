// Grids that loop over matrix products, in the shapes that the compiler turns into pipelines.
// Random statements would all but never make one.
#pragma once

#include "test/fuzz/generator/draft.h"

namespace kiln::fuzz {

/// A sum of products of loaded tiles, with an epilogue.
void writeMatmul(Draft &draft);
/// The same where one operand, and the result, are boxes of several spans.
void writeBoxProduct(Draft &draft);
/// Two products in a loop, the first feeding the second.
void writeAttention(Draft &draft);

} // namespace kiln::fuzz
