// Compares a device's results with a reference, such as the interpreter's.
//
// Integers and bools must be equal, and so must NaNs and infinities. A finite float may differ from
// the reference's `x` by `relative * |x| + noise * rms`, where `rms` is the root mean square of
// the reference's tensor: a sum's error follows the size of its terms, not of its result.
#pragma once

#include "runtime/base/safetensors.h"

namespace kiln::driver {

/// Fails, showing the worst element, unless each tensor of `actual` agrees with its namesake in
/// `expected`, which came from `reference`. The noise allowed is that of the coarsest of `types`,
/// the call's element types.
void checkAgreement(const NamedTensors &actual, const NamedTensors &expected,
                    std::span<const DType> types, std::string_view reference = "the interpreter");

} // namespace kiln::driver
