// Grids, and the statements and control flow of their programs.
#pragma once

#include "test/fuzz/generator/draft.h"

namespace kiln::fuzz {

/// Writes a grid loop over these axes, with random hints that ask for at least `leastWarps`. What
/// its programs write is readable afterwards.
void writeGrid(Draft &draft, const std::vector<Axis> &axes, const std::function<void()> &program,
               int64_t leastWarps = 1);

/// Makes readable what the programs of a grid have written.
void endGrid(Draft &draft);

/// Makes the variable of a grid or loop known to the statements inside.
void enter(Draft &draft, const Axis &axis);

/// Writes a block in a program, and stores whatever values it leaves unused.
void writeBlock(Draft &draft, const std::string &header, const std::function<void()> &contents);

/// Writes this many random statements, counting those in nested blocks.
void writeStatements(Draft &draft, int64_t statements);

} // namespace kiln::fuzz
