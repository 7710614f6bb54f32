// Tensors, and the statements that load, store and update them. Every access is bounded, so any
// subscript is legal. What takes care is that no two programs, and no two elements of one scatter,
// write the same place.
#pragma once

#include "test/fuzz/generator/draft.h"

namespace kiln::fuzz {

/// A new tensor parameter with a random view, which holds whole numbers up to `bound`, or anything
/// without one. `plainChance` is the percentage of views that are row-major and aligned.
Buffer &newTensor(Draft &draft, Buffer::Role role, DType type, const std::vector<Size> &extents,
                  std::optional<int64_t> bound = smallBound, int plainChance = 60);

/// An extent for a tensor that is cut into `steps` tiles: whole, or with the last one ragged.
int64_t extentFor(Draft &draft, int64_t width, int64_t steps);

/// A load of this shape from a new input. A `wild` one may give anything, NaN included.
Value loadNew(Draft &draft, const Shape &shape, DType type, bool wild = false);
/// A load of any shape.
Value loadFrom(Draft &draft, Buffer &buffer);
/// Stores a value to a new tensor, where the comparison will see it.
void storeNew(Draft &draft, const Value &value);

// Statements.
void writeLoad(Draft &draft);
/// Loads and stores again what this program has stored or will store.
void writeReuse(Draft &draft);
void writeAtomic(Draft &draft);

} // namespace kiln::fuzz
