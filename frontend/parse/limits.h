// The front end's limits. Each is far above real use, and refused as soon as it is passed.
#pragma once

#include <cstdint>

namespace kiln::frontend::limits {

/// Bytes of source, over a file and all it imports.
inline constexpr int64_t sourceBytes = 2 << 20;
/// Levels of brackets and blocks in the source, of imports, and of run-time control flow.
inline constexpr int64_t nesting = 200;
/// Calls that are being inlined at one time.
inline constexpr int64_t calls = 100;
/// Levels of expressions and blocks, summed over those calls.
inline constexpr int64_t inlinedNesting = 1000;
/// Operations in a kernel after inlining and unrolling.
inline constexpr int64_t operations = 250'000;
/// Expressions and statements evaluated to make them.
inline constexpr int64_t steps = 2'000'000;
/// Elements of a tile.
inline constexpr int64_t tileElements = 1 << 26;
/// Axes of a tile, a tensor or a grid.
inline constexpr int64_t rank = 8;
/// Items in a tuple, those of inner tuples included.
inline constexpr int64_t tupleItems = 4096;
/// Terms in the expression of one extent or default.
inline constexpr int64_t sizeTerms = 256;

} // namespace kiln::frontend::limits
