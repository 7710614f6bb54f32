// Exponentials of scaled and shifted scores, as in a softmax: one multiply-add and one power of two
// for each element, whatever the spelling, and finite however large the scores are.
//
// A product that fuses with the subtraction in `exp(x * c - top)` is not rounded as it was in
// `top`, so the greatest element differs from itself by up to half an ulp of `top`. Once that is
// over 128, the exponential overflows. So such a product fuses in one of two guarded ways, or else
// is rounded first:
//  - Where the maximum of each row is at hand, rows of huge scores change their slope to the
//    nearest power of two, by which products are exact. That needs no branch.
//  - Otherwise `sched.exp` tests the offsets, and computes as written if any is large.
#pragma once

#include "passes/analysis/tolerance.h"

namespace kiln::passes {

/// Rounds the products in the last sum or difference that leads to an exponent.
void roundProducts(mlir::Value exponent, int depth = 4);

/// What takes the place of an `exp`, `exp2` or `2 **` of a shifted `f32` tile, or null.
mlir::Value fuseShifted(mlir::Operation *op, const Tolerances &tolerances);

} // namespace kiln::passes
