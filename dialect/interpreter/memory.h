// Tensors in memory, the bounded accesses to them, and the checks on those accesses.
#pragma once

#include "dialect/interpreter/history.h"
#include "dialect/interpreter/tiles.h"
#include "runtime/base/tensor.h"

#include <array>
#include <memory>
#include <optional>

namespace kiln::interpreter {

/// What has happened to each element of a written tensor. Pages appear when first touched.
class Shadow {
public:
  /// An access: when it happened, and the number of its op.
  struct Touch {
    Segment segment : 40 = 0;
    uint64_t site : 24 = 0;
  };
  /// The last store, and the earliest load and atomic that no later one is known to follow.
  struct Cell {
    Touch store, load, atomic;
    /// The segment that an `acq_rel` atomic on this element acquires.
    Segment released = 0;
  };

  Cell &operator[](int64_t element);

private:
  static constexpr int64_t pageSize = 64;
  using Page = std::array<Cell, pageSize>;

  std::unordered_map<int64_t, Page> pages;
  int64_t lastNumber = -1;
  Page *last = nullptr;
};

/// A tensor parameter or a scratch tensor.
struct Buffer {
  /// What messages call it.
  std::string name;
  Tensor view;
  /// Absent for an input, on which nothing can go wrong.
  std::unique_ptr<Shadow> shadow;
  std::optional<HostTensor> scratch;
};

/// A load, store or atomic, with the tiles that hold its operands.
struct Access {
  struct Subscript {
    /// The index of a point, the start of a span, or the indices of a gather.
    const Tile *index = nullptr;
    /// Spans only.
    const Tile *stop = nullptr;
    /// For each element of the tile: its place in the span, or its position in `index`.
    Positions positions;
  };
  Buffer *buffer = nullptr;
  std::vector<Subscript> subscripts;
  const Tile *mask = nullptr;
  /// From `Memory::addSite`.
  uint32_t site = 0;
};

/// Carries out the accesses of one call, and throws at the first that is a fault.
class Memory {
public:
  /// Numbers an op by its `file:line:column`.
  uint32_t addSite(std::string where);

  void beginGrid() { history.beginGrid(); }
  void beginProgram(const Shape &index);

  void load(const Access &access, Bits fill, Tile &result);
  void store(const Access &access, const Tile &value);
  /// Updates by `combiner`. Without one it stores `value`, where it finds `expected` if that is
  /// given.
  void atomic(const Access &access, std::optional<Opcode> combiner, bool acqRel, const Tile &value,
              const Tile *expected, Tile &old);

private:
  enum class Kind : uint8_t { Load, Store, Atomic };

  /// Where one element of a tile lies in its tensor: in memory, and in row-major order.
  struct Place {
    int64_t offset = 0, element = 0;
    bool inside = true;
  };

  void locate(const Access &access, size_t count);
  Shadow::Cell &record(const Access &access, Kind kind, int64_t element);
  [[noreturn]] void report(const Access &access, Kind kind, int64_t element,
                           const std::string &problem) const;

  std::vector<std::string> sites;
  History history;
  Shape program;
  std::vector<Place> places;
};

} // namespace kiln::interpreter
