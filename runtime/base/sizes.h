// The limit on a kernel's sizes, which each call checks and the compiler relies on.
#pragma once

#include <cstdint>

namespace kiln {

/// Leaves room in an `i64` for the last tile of an axis to reach past its end.
constexpr int64_t largestSize = int64_t{1} << 62;

} // namespace kiln
