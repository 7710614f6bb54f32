// Moves tensors of any layout between the host and a device.
#pragma once

#include "runtime/base/call.h"

#include <vector>

namespace kiln {

/// The separate stretches of memory that the tensors among `arguments` lie in, in rising order.
/// Tensors whose ranges intersect share one. Empty tensors lie in none.
std::vector<ByteRange> regionsOf(std::span<const Argument> arguments);

/// The index of the region that holds a tensor that is not empty.
size_t regionOf(const Tensor &tensor, std::span<const ByteRange> regions);

/// How far an address is past a boundary at which an allocation could start.
inline size_t skewOf(const std::byte *address) {
  return reinterpret_cast<uintptr_t>(address) % 256;
}

/// Points each host tensor at a copy on the device, made in the default stream, that has the same
/// strides, alignment and overlap with the others. Returns the memory of the copies.
std::vector<DeviceMemory> upload(std::span<Argument> arguments, Device &device);

/// Copies a device's tensor, in stream order, into a host tensor of its type and shape.
void download(const HostTensor &to, const Tensor &from, Device &device, Stream stream = nullptr);

} // namespace kiln
