// How objects pass through `scf` ops. Tiles, spans and tuples of them are taken apart into SSA
// values and put together again; anything else has to be the same on every path.
#pragma once

#include "frontend/elaborate/emitter.h"

namespace kiln::frontend {

/// An object that has the types which both can take, if there are any. Its own values mean nothing.
std::optional<Object> commonForm(Emitter &e, const Object &a, const Object &b);
/// Gives an object's literals the types that they have in `form`.
Object adapt(Emitter &e, const Object &object, const Object &form);
/// Makes an object's literals scalars, which keep taking other types if they are left `untyped`.
Object materialize(Emitter &e, const Object &object, bool untyped);

/// The values that a path passes on for an object, with the masks that `form` has places for.
SmallVector<Value> valuesOf(Emitter &e, const Object &object, const Object &form);
/// `form` with the first of `values`, which are consumed, in place of its own.
Object withValues(Emitter &e, const Object &form, ArrayRef<Value> &values);
/// Something of this type, for a path on which it is never read.
Value placeholder(Emitter &e, mlir::Type type);

/// What to do about two objects with no common form.
std::string remedyForConflict(const Object &a, const Object &b);

} // namespace kiln::frontend
