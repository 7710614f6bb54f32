// How long a launch plan needs each of its scratch tensors.
#pragma once

#include "runtime/base/plan.h"

namespace kiln {

/// By step: for an `Allocate`, the last step at which its memory may still be needed. A loop that
/// uses scratch from before it needs that to its end. No tensor passes from one iteration of a loop
/// to the next, so scratch is also dead once the plan has branched back past its `Allocate`.
std::vector<size_t> lastUsesOfScratch(const plan::Plan &plan);

} // namespace kiln
