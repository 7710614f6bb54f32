// Which host addresses a call may touch, and what has happened to those it may write.
#pragma once

#include "runtime/base/device.h"
#include "runtime/simulator/history.h"

#include <unordered_map>

namespace kiln::sim {

/// The bytes of one tensor: runs of `run` bytes, repeated along `axes`.
struct Region {
  struct Axis {
    uint64_t extent;
    uint64_t stride;
    /// The bytes from the start of one step along the axis to the end of its last run.
    uint64_t reach;
  };

  Region(std::string name, const Tensor &tensor, bool writable);

  bool contains(uint64_t address, unsigned size) const {
    return address - begin < span && containsOffset(0, address - begin, size);
  }
  /// As in `element 12 of c`, counting in memory from the element whose indices are zero.
  std::string describe(uint64_t address) const;

  std::string name;
  Tensor tensor;
  bool writable;
  uint64_t begin;
  uint64_t span;

private:
  bool containsOffset(size_t axis, uint64_t offset, unsigned size) const;

  uint64_t run;
  /// The longest stride first.
  std::vector<Axis> axes;
};

class GlobalMemory final : public MemoryWatch {
public:
  struct Granule {
    History history;
    ByteMask written = 0;
    /// By the launches that may still be running as this one starts.
    ByteMask writtenAhead = 0, readAhead = 0;
  };

  void add(const std::string &name, const Tensor &tensor, bool writable) override;
  void remove(const std::byte *data) override;

  /// The tensor that holds these bytes, a writable one for choice, or null.
  const Region *find(uint64_t address, unsigned size) const;
  /// Where an address lies in relation to the nearest tensor.
  std::string describeStray(uint64_t address) const;

  Granule &granuleAt(uint64_t address);
  /// Makes the accesses of a launch that has ended those of the launch ahead. They replace those
  /// of the launches before it if it `outlastsEarlier`, and otherwise join them.
  void endLaunch(bool outlastsEarlier);
  /// Whether work from before the call, which may write any tensor, may still be running.
  bool followsUnknownWork() const { return unknownWork; }

private:
  static constexpr unsigned pageBytes = 1024;
  using Page = std::array<Granule, pageBytes / granuleBytes>;

  std::vector<Region> regions;
  std::unordered_map<uint64_t, Page> pages;
  uint64_t lastPageNumber = 0;
  Page *lastPage = nullptr;
  bool unknownWork = true;
};

} // namespace kiln::sim
