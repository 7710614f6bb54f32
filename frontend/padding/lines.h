// Leaves absent positions out of the operations that combine elements along an axis.
#pragma once

#include "frontend/padding/presence.h"

namespace kiln::frontend {

/// `x` with the identity of `Add`, `Max` or `Min` where it is absent along `axis`.
Tile withIdentity(Emitter &e, Opcode op, const Tile &x, int64_t axis);
/// The edges of a reduction, scan or sort of such a tile, apart from those along its axis.
Padding afterLines(Emitter &e, Opcode op, const Tile &x, int64_t axis);
/// Whether the positions that are present along `axis` come before those that are not.
bool hasPresentFirst(const Tile &x, int64_t axis);

/// `x` made absent, and zero, from the stop of a span along its last axis. The caller vouches that
/// it is finite there, so a dot whose other factor is zero there takes `x` as it was.
Tile cut(Emitter &e, const Tile &x, const Span &span);

/// Makes every term of a dot zero in which a factor is absent. The axes are those summed over.
void zeroAbsentTerms(Emitter &e, Tile &a, int64_t axisOfA, Tile &b, int64_t axisOfB);
/// The edges that a product gets from one of its factors, on that factor's axes.
Padding afterProduct(Emitter &e, const Tile &factor, int64_t axis, DType result);

} // namespace kiln::frontend
