// What atomics and reducing copies compute.
#pragma once

#include "runtime/simulator/decoder.h"

namespace kiln::sim {

enum class Update : uint8_t { Add, Min, Max, And, Or, Xor, Exchange, Cas, Inc, Dec };

Update takeUpdate(Decoder &decoder);

/// The new bits of an element. `replacement` is that of `Cas`. Sums of `f32` in global memory
/// flush subnormal numbers.
uint64_t updated(Update update, Type type, bool isGlobal, uint64_t old, uint64_t operand,
                 uint64_t replacement = 0);

} // namespace kiln::sim
