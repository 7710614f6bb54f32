// The rules of element types, and the conversion of objects to what an operation needs of them.
// In each function, `what` names the object for an error.
#pragma once

#include "frontend/elaborate/emitter.h"

namespace kiln::frontend {

/// The type that a literal takes when it meets no other.
DType defaultType(Number number);
bool fits(Number number, DType type);
/// The type that mixed operands widen to.
DType commonType(Emitter &e, ArrayRef<Object> operands);

/// A number in its default type, or the indices of a span.
Tile toTile(Emitter &e, const Object &object);
/// An explicit cast.
Tile castTo(Emitter &e, const Object &object, DType type);
/// An implicit one, for which a literal has to fit and a float may not become an integer.
Tile convert(Emitter &e, const Object &object, DType type);
Tile bitcast(Emitter &e, const Object &object, DType type);

/// Python's truth of a scalar or of any constant, as an `i1`.
Value toCondition(Emitter &e, const Object &object);
/// An integer scalar, as an `i64`.
Value toIndex(Emitter &e, const Object &object, StringRef what);
/// Integers of any shape, as `i64`.
Tile toIndices(Emitter &e, const Object &object, StringRef what);
Tile toMask(Emitter &e, const Object &object, StringRef what);

int64_t toConstant(Emitter &e, const Object &object, StringRef what);
/// A constant integer from 1 to `most`, or `None`.
std::optional<int64_t> toHint(Emitter &e, const Object &object, StringRef what, int64_t most);
/// A constant truth value, where `None` is false.
bool toFlag(Emitter &e, const Object &object, StringRef what);
DType toType(Emitter &e, const Object &object, StringRef what);
/// The position of a string among `choices`, where `None` is the first.
size_t toChoice(Emitter &e, const Object &object, StringRef what, ArrayRef<StringRef> choices);

/// The items of `*items`, which may instead have been passed as one tuple.
ArrayRef<Object> spread(const Object &items);

} // namespace kiln::frontend
