// Grids without dots that move much data: in long loops, or in tiles that fill the registers.
#pragma once

#include "test/fuzz/generator/draft.h"

namespace kiln::fuzz {

/// A loop of many iterations that sums what it loads, or updates it in place.
void writeStream(Draft &draft);
/// A chain of elementwise operations that keeps several large tiles alive.
void writeLongChain(Draft &draft);

/// A row that is too long for one block, with reductions, scans and stores along it.
void writeLongRow(Draft &draft);
/// A call of a product whose tiles are `auto`.
void writeAutoProduct(Draft &draft);

} // namespace kiln::fuzz
