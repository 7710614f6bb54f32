// The 32 lanes of a warp, and the registers that hold a value for each.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace kiln::sim {

inline constexpr unsigned warpSize = 32;

using LaneMask = uint32_t;
inline constexpr LaneMask allLanes = ~LaneMask{0};

constexpr LaneMask laneBit(unsigned lane) { return LaneMask{1} << lane; }
constexpr unsigned firstLane(LaneMask lanes) { return std::countr_zero(lanes); }
constexpr uint64_t lowBits(unsigned count) {
  return count < 64 ? (uint64_t{1} << count) - 1 : ~uint64_t{0};
}
constexpr int64_t signExtend(uint64_t value, unsigned bits) {
  return static_cast<int64_t>(value << (64 - bits)) >> (64 - bits);
}

/// The lanes of a mask, in order, for a range-based `for`.
struct EachLane {
  LaneMask rest;

  EachLane begin() const { return *this; }
  EachLane end() const { return {0}; }
  unsigned operator*() const { return firstLane(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const EachLane &) const = default;
};

using Row = std::array<uint64_t, warpSize>;

/// One bit for each byte of a value that derives from something never written.
using Taint = uint8_t;
inline constexpr Taint wholeTaint = 0xff;

/// What memory and registers hold before they are written.
inline constexpr uint64_t garbage = 0xcdcdcdcdcdcdcdcd;

/// Values are zero-extended from the register's width, and taint stays within it.
struct Register {
  Row values;
  /// Meaningful in the lanes of `tainted` alone.
  std::array<Taint, warpSize> taints;
  LaneMask tainted;
  uint8_t bits;

  Taint taintOf(unsigned lane) const { return tainted & laneBit(lane) ? taints[lane] : 0; }

  void setTaint(unsigned lane, Taint taint) {
    taints[lane] = taint & lowBits((bits + 7) / 8);
    tainted = taints[lane] ? tainted | laneBit(lane) : tainted & ~laneBit(lane);
  }

  void set(unsigned lane, uint64_t value, Taint taint = 0) {
    values[lane] = value & lowBits(bits);
    setTaint(lane, taint);
  }

  void fill(LaneMask lanes, uint64_t value) {
    for (unsigned lane : EachLane{lanes})
      values[lane] = value & lowBits(bits);
    tainted &= ~lanes;
  }

  LaneMask nonzero() const {
    LaneMask lanes = 0;
    for (unsigned lane = 0; lane < warpSize; ++lane)
      lanes |= LaneMask{values[lane] != 0} << lane;
    return lanes;
  }
};

/// Calls `visit(value, lanes)` once for each distinct value, with the lanes that hold it.
template <class Visit>
void forEachValue(const Row &row, LaneMask lanes, Visit visit) {
  constexpr unsigned slots = 128;
  std::array<uint8_t, slots> table{};
  std::array<LaneMask, warpSize> groups;
  LaneMask leaders = 0;
  for (unsigned lane : EachLane{lanes}) {
    unsigned slot = row[lane] * 0x9e3779b97f4a7c15 >> 57;
    while (table[slot] && row[table[slot] - 1] != row[lane])
      slot = (slot + 1) % slots;
    if (!table[slot]) {
      table[slot] = lane + 1;
      groups[lane] = 0;
      leaders |= laneBit(lane);
    }
    groups[table[slot] - 1] |= laneBit(lane);
  }
  for (unsigned lane : EachLane{leaders})
    visit(row[lane], groups[lane]);
}

} // namespace kiln::sim
