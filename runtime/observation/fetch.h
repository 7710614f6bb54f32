// Brings tensors to the host at one point of a call's stream, even if that is part of a graph.
#pragma once

#include "runtime/base/call.h"
#include "runtime/base/safetensors.h"

namespace kiln::observation {

/// `request` makes host tensors, and enqueues the copies that fill them. `use` is called when they
/// are filled: before this returns or, if the stream is capturing a graph, at each replay. It must
/// own all that it refers to, and must not throw or use a device.
void fetch(const Call &call, const std::function<void(NamedTensors &)> &request,
           std::function<void(const NamedTensors &)> use);

} // namespace kiln::observation
