// Whether anything depends on what a load gives past the stop of a span.
//
//   %w = tile.load %weights[span 0 from %n + %H to 2 * %H, ...]       rows from %H - %n on are zero
//   %d = sched.dot %x, transposed %w                                  they make only those columns
//   tile.store %d, %y[..., span 1 from %n to %H]                      which are not stored
#pragma once

#include "passes/analysis/integers.h"

namespace kiln::passes {

/// Whether a kernel's results are the same whatever a load gives past its stop along a tensor axis.
/// Those positions are followed through elementwise ops, transposes, buffers, the axes of dots that
/// are not summed, and the values that loops carry. They must end in stores with the same stop.
bool isUnusedPastStop(tile::LoadOp load, int64_t axis, const Integers &integers);

} // namespace kiln::passes
