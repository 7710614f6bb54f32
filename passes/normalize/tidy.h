// The rewrites that keep a kernel in its normal form while other passes change it.
#pragma once

#include <mlir/IR/PatternMatch.h>

namespace kiln::passes {

/// Folds, applies `patterns`, computes on scalars what is the same for all elements, and merges
/// equal ops.
void tidy(mlir::Operation *scope, mlir::RewritePatternSet patterns);
void tidy(mlir::Operation *scope);

} // namespace kiln::passes
