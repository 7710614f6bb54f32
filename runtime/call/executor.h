// Runs launch plans.
#pragma once

#include "runtime/base/call.h"

namespace kiln {

/// Loads a variant's PTX, and resolves every name in its plan, so that a call looks nothing up.
std::unique_ptr<Executable> loadVariant(const Signature &signature, const Variant &variant,
                                        PtxDevice &device);

} // namespace kiln
