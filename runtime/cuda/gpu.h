// NVIDIA GPUs as devices.
#pragma once

#include "runtime/base/device.h"

#include <optional>

namespace kiln::cuda {

/// The GPU with this ordinal, in its primary context. That of GPU 0 becomes current in a thread
/// that has none. The target defaults to the best that the card runs.
std::unique_ptr<PtxDevice> openGpu(int ordinal, std::optional<Target> target = {});

/// What keeps Kiln from using GPU 0, if anything does. It makes no context.
std::optional<std::string> whyNoGpu();

} // namespace kiln::cuda
