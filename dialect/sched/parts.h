// The layouts in which a slice or a concatenation only renames registers, because each thread
// already holds what it needs. A thread that has columns 8 to 15 of `x` has 4 to 7 of `x[:, ::2]`.
#pragma once

#include "dialect/sched/sched.h"

#include <optional>

namespace kiln::sched {

/// Such a layout for the result, given that of a source. Nothing if there is none, or for other
/// ops.
std::optional<layout::Layout> renamedLayout(mlir::Operation *op, const layout::Layout &source);

/// Such a layout for a part of a concatenation, given that of the result.
std::optional<layout::Layout> partLayout(mlir::OpOperand &part, const layout::Layout &whole);

/// Whether the tiles of a slice or of a concatenation have such layouts.
bool onlyRenames(mlir::Operation *op);

} // namespace kiln::sched
