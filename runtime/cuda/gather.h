// The runtime's own kernel, which packs a strided tensor: the driver copies only simple layouts.
#pragma once

#include "runtime/base/device.h"

namespace kiln::cuda {

/// Does `Device::gather` by a launch. `device` should keep what it loads, as the launch may outlive
/// this call.
void launchGather(PtxDevice &device, std::byte *to, const Tensor &from, Stream stream);

} // namespace kiln::cuda
