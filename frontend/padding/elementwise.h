// How edges pass through elementwise operations, and how absent positions are left out of others.
#pragma once

#include "frontend/padding/presence.h"

namespace kiln::frontend {

/// The one value of all the elements of a tile, if that is a constant.
std::optional<Bits> splatOf(Value value);
/// What a tile holds past an edge, which need not be one of its own.
Contents contentsAt(const Tile &x, const Edge &edge);
/// Adds an edge, or merges it with one that coincides.
void addEdge(Emitter &e, Padding &padding, const Edge &edge);

/// `x` with `value` past these edges of its own. That takes a select unless it is there already.
Tile filled(Emitter &e, const Tile &x, const Padding &edges, Bits value,
            Contents::Doubt tolerated = Contents::Doubt::None);
/// `x` with the elements of `other` past these edges of its own.
Tile replaced(Emitter &e, const Tile &x, const Padding &edges, const Tile &other);
/// What `Add`, `Max` or `Min` leaves any element unchanged by.
Bits identityOf(Opcode op, DType type);

/// An elementwise op whose result is absent where an operand is, with two exceptions. A test of a
/// span's validity gives values to the positions that it picks out. And where different spans meet
/// in a sum, a maximum or a minimum, the operand that is absent is left out.
Tile elementwise(Emitter &e, Arithmetic arithmetic, ArrayRef<Tile> given);

} // namespace kiln::frontend
