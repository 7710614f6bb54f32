// The many ways to write a loop over an axis, and a subscript along one.
#pragma once

#include "test/fuzz/generator/draft.h"

namespace kiln::fuzz {

/// A loop over the spans of `inner`, or over some of them: up to `stop`, if that is given.
void writeInnerLoop(Draft &draft, const Axis &inner, const std::function<void()> &body,
                    std::string stop = {});

/// The indices of a span, as a span or as a tile.
std::string runOf(Draft &draft, const Axis &axis);

/// A mask on those indices that repeats the axis's bound, or comes near it.
std::string boundOf(Draft &draft, const Axis &axis);

} // namespace kiln::fuzz
