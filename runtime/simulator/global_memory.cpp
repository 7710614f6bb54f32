#include "runtime/simulator/global_memory.h"

#include <fmt/format.h>

#include <algorithm>

namespace kiln::sim {

Region::Region(std::string name, const Tensor &tensor, bool writable)
    : name(std::move(name)), tensor(tensor), writable(writable),
      begin(reinterpret_cast<uint64_t>(tensor.range().begin)), span(tensor.range().size()),
      run(bytesOf(tensor.type)) {
  std::vector<Axis> sorted;
  for (size_t axis = 0; axis < tensor.rank(); ++axis)
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != 0)
      sorted.push_back({uint64_t(tensor.shape[axis]), std::abs(tensor.strides[axis]) * run});
  std::ranges::sort(sorted, {}, &Axis::stride);
  uint64_t reach = run;
  for (const Axis &axis : sorted) {
    const bool leavesNoGap = axes.empty() && axis.stride <= run;
    if (!leavesNoGap)
      axes.insert(axes.begin(), {axis.extent, axis.stride, reach});
    reach += (axis.extent - 1) * axis.stride;
    run = leavesNoGap ? reach : run;
  }
}

bool Region::containsOffset(size_t axis, uint64_t offset, unsigned size) const {
  if (axis == axes.size())
    return offset + size <= run;
  // More than one step can reach the offset only where steps interleave.
  const auto [extent, stride, reach] = axes[axis];
  for (auto step = static_cast<int64_t>(std::min(offset / stride, extent - 1));
       step >= 0 && offset - step * stride < reach; --step)
    if (containsOffset(axis + 1, offset - step * stride, size))
      return true;
  return false;
}

std::string Region::describe(uint64_t address) const {
  const auto offset = static_cast<int64_t>(address - reinterpret_cast<uint64_t>(tensor.data));
  return fmt::format("element {} of `{}`",
                     offset >> std::countr_zero<unsigned>(bytesOf(tensor.type)), name);
}

void GlobalMemory::add(const std::string &name, const Tensor &tensor, bool writable) {
  regions.emplace(writable ? regions.begin() : regions.end(), name, tensor, writable);
}

void GlobalMemory::remove(const std::byte *data) {
  const auto region = std::ranges::find(regions, data, [](Region &r) { return r.tensor.data; });
  const auto isInside = [&](uint64_t address) { return address - region->begin < region->span; };
  for (auto entry = pages.begin(); entry != pages.end();) {
    const uint64_t start = entry->first * pageBytes;
    for (size_t i = 0; i < entry->second.size(); ++i)
      if (isInside(start + i * granuleBytes))
        entry->second[i] = {};
    const bool isUnused = isInside(start) && isInside(start + pageBytes - 1);
    entry = isUnused ? pages.erase(entry) : std::next(entry);
  }
  lastPage = nullptr;
  regions.erase(region);
}

const Region *GlobalMemory::find(uint64_t address, unsigned size) const {
  for (const Region &region : regions)
    if (region.contains(address, size))
      return &region;
  return nullptr;
}

std::string GlobalMemory::describeStray(uint64_t address) const {
  const auto distance = [&](const Region &region) {
    return std::max(address, region.begin) - std::min(address, region.begin + region.span);
  };
  const auto nearest = std::ranges::min_element(regions, {}, distance);
  if (nearest == regions.end() || distance(*nearest) > uint64_t{1} << 36)
    return fmt::format("address {:#x}, which is near no tensor", address);
  return fmt::format("what would be {}, which is {}", nearest->describe(address),
                     describe(nearest->tensor.type, nearest->tensor.shape));
}

GlobalMemory::Granule &GlobalMemory::granuleAt(uint64_t address) {
  if (!lastPage || address / pageBytes != lastPageNumber) {
    lastPageNumber = address / pageBytes;
    lastPage = &pages[lastPageNumber];
  }
  return (*lastPage)[address % pageBytes / granuleBytes];
}

void GlobalMemory::endLaunch(bool outlastsEarlier) {
  unknownWork &= !outlastsEarlier;
  for (auto &[number, page] : pages) {
    for (Granule &granule : page) {
      if (outlastsEarlier)
        granule.writtenAhead = granule.readAhead = 0;
      for (const Access &access : granule.history)
        (access.kind.writes ? granule.writtenAhead : granule.readAhead) |= access.bytes;
      granule.history.clear();
    }
  }
}

} // namespace kiln::sim
