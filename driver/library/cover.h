// The sizes at which candidates are compared, and the choice of a few that serve them all.
#pragma once

#include "runtime/base/numbers.h"
#include "runtime/base/signature.h"

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"

namespace kiln::driver {

/// Always the same few hundred values for a kernel's sizes and scalars, by position. They are
/// spread evenly over the orders of magnitude, and kept to those at which a call takes a usual
/// time.
std::vector<std::vector<Bits>>
sampleSizes(const Signature &signature,
            llvm::function_ref<double(const std::vector<Bits> &)> seconds);

/// For each candidate, its seconds at each sample.
using Times = std::vector<llvm::SmallVector<double, 0>>;
using Indices = llvm::SmallVector<size_t, 0>;

/// At most `limit` candidates, of which the best is nearly as good at each sample as the best of
/// all. Those that matter most come first.
Indices cover(const Times &times, size_t limit);

} // namespace kiln::driver
