// Loads, stores and atomics, and the tensors that they work on. Optional arguments may be `None`.
#pragma once

#include "frontend/elaborate/conversions.h"

namespace kiln::frontend {

Tile load(Emitter &e, const Place &place, const Object &fill = {}, const Object &mask = {});
void store(Emitter &e, const Place &place, const Object &value, const Object &mask = {});
/// `place += ...` and the like, which leave an element as it is where the new value is absent.
void updateInPlace(Emitter &e, const Place &place, llvm::function_ref<Object(const Tile &)> change);

struct AtomicUpdate {
  tile::AtomicKind kind{};
  Object value, mask, order, expected;
};
Tile atomic(Emitter &e, const Place &place, const AtomicUpdate &update);

Tensor scratch(Emitter &e, DType type, ArrayRef<Value> extents, bool zeroed, StringRef name);

} // namespace kiln::frontend
