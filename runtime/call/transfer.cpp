#include "runtime/call/transfer.h"

#include "runtime/call/overlap.h"

namespace kiln {

std::vector<ByteRange> regionsOf(std::span<const Argument> arguments) {
  std::vector<ByteRange> ranges, regions;
  for (const Argument &argument : arguments)
    if (const auto *tensor = std::get_if<Tensor>(&argument); tensor && tensor->range().size() > 0)
      ranges.push_back(tensor->range());
  std::ranges::sort(ranges, {}, &ByteRange::begin);
  for (const ByteRange range : ranges) {
    if (regions.empty() || !regions.back().intersects(range))
      regions.push_back(range);
    regions.back().end = std::max(regions.back().end, range.end);
  }
  return regions;
}

size_t regionOf(const Tensor &tensor, std::span<const ByteRange> regions) {
  return std::ranges::upper_bound(regions, tensor.data, {}, &ByteRange::end) - regions.begin();
}

std::vector<DeviceMemory> upload(std::span<Argument> arguments, Device &device) {
  const std::vector<ByteRange> regions = regionsOf(arguments);
  std::vector<DeviceMemory> memory;
  for (const ByteRange region : regions) {
    const size_t skew = skewOf(region.begin);
    memory.push_back(allocateOn(device, skew + region.size()));
    device.copy(memory.back().get() + skew, region.begin, region.size(), nullptr);
  }
  for (Argument &argument : arguments) {
    if (auto *tensor = std::get_if<Tensor>(&argument); tensor && tensor->range().size() > 0) {
      const size_t index = regionOf(*tensor, regions);
      const std::byte *begin = regions[index].begin;
      tensor->data = memory[index].get() + skewOf(begin) + (tensor->data - begin);
    }
  }
  return memory;
}

void download(const HostTensor &to, const Tensor &from, Device &device, Stream stream) {
  const auto bytes = to.bytes();
  if (bytes.empty())
    return;
  if (isSameView(from, Tensor::rowMajor(from.data, from.type, from.shape)))
    return device.copy(bytes.data(), from.data, bytes.size(), stream);
  const DeviceMemory packed = allocateOn(device, bytes.size(), stream);
  device.gather(packed.get(), from, stream);
  device.copy(bytes.data(), packed.get(), bytes.size(), stream);
}

} // namespace kiln
