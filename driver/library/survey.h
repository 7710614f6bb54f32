// Finds the variants that a kernel should have: the values of its `auto` constants, and its
// tactics.
//
// Each candidate is scheduled and estimated (passes/analysis/cost.h), which takes milliseconds and
// no GPU. The search starts from one, and keeps trying the neighbours of those that are best at
// some of a fixed sample of sizes. The menu is the few that together come nearest to the best at
// all of them.
#pragma once

#include "driver/library/source.h"
#include "runtime/base/menu.h"

namespace kiln::driver {

/// Through the disk cache. If no candidate can be scheduled, the menu has one choice, and compiling
/// that says why.
Menu survey(const Source &source, const Signature &signature, const Guard &guard, Target target);

/// The `count` best candidates for one call, whether or not they are on the menu; the best first.
Menu shortlist(const Source &source, const Signature &signature, const Guard &guard, Target target,
               std::span<const Bits> arguments, size_t count);

} // namespace kiln::driver
