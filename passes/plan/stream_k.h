// Stream-K: deals the steps of a persistent launch's last waves evenly, so that no block is idle
// while others run a last wave that is not full.
//
//   block 0:  | whole programs | head of B |     A     |
//   block 1:  | whole programs | head of C | rest of B |      time ->
//   block 2:  | whole programs |     D     | rest of C |
//
// The last full wave and what is left after it are laid end to end, and cut into equal lengths.
// A block runs the head of a program first, and suspends its sum to a scratch tensor. The next
// block resumes that sum last, long after, and runs the epilogue. So a sum has at most two pieces,
// nothing has to be added up, and results repeat bit for bit. Blocks wait only for lower-numbered
// ones, which the card starts first.
//
// Blocks share operands in L2 only while they are at the same step. The heads start together and
// the rests end together. A whole program in between starts at the step that the others have
// reached, and wraps round. So a program must have one loop, which
//  1. has dots, only adds to tiles of 32-bit elements, and skips no iteration;
//  2. has the same bounds in every program, below 2^31;
//  3. has no effect, and nor has anything before it.
#pragma once

#include "passes/analysis/integers.h"

namespace kiln::passes {

/// The loop of a grid that can be dealt out, or null.
mlir::scf::ForOp loopToStream(tile::GridOp grid, const Integers &integers);

/// Rewrites the persistent launch that such a grid has become.
void stream(mlir::scf::ForOp loop, bool alwaysRuns);

} // namespace kiln::passes
