// Tiles as the interpreter holds them, and the operations on them that are not elementwise. Each
// operation fills a result that already has its shape.
#pragma once

#include "runtime/base/numbers.h"

#include <functional>
#include <span>
#include <vector>

namespace kiln::interpreter {

using Shape = std::vector<int64_t>;

/// Elements in row-major order. A scalar has no axes and one element.
struct Tile {
  explicit Tile(Shape extents);

  Bits &scalar() { return elements[0]; }
  int64_t integer() const { return static_cast<int64_t>(elements[0]); }

  Shape shape;
  std::vector<Bits> elements;
};

Shape rowMajorStrides(const Shape &shape);

/// For each element of a tile, its position in another: `first + index . strides`.
using Positions = std::vector<uint32_t>;
Positions positionsOf(const Shape &shape, const Shape &strides, int64_t first = 0);

void pick(const Tile &source, const Positions &positions, Tile &result);
void concat(std::span<const Tile *const> sources, size_t axis, Tile &result);
void reduce(Opcode combiner, DType type, const Tile &source, size_t axis, Tile &result);
void scan(DType type, const Tile &source, size_t axis, Tile &result);
void take(const Tile &source, const Tile &index, size_t axis, Tile &result);
void sort(DType type, bool descending, const Tile &source, size_t axis, Tile &values,
          Tile &indices);
void histogram(const Tile &source, size_t axis, Tile &result);

/// A `tile.sweep`. If there are more sources than an item has elements, the last is the mask.
struct Sweep {
  size_t axis = 0;
  bool running = false, reverse = false;
  std::vector<const Tile *> sources, initial;
  std::vector<Tile *> results;
  /// The scalars of two items. `combine` leaves what it makes of them in the first.
  std::vector<Tile *> total, next;
  std::function<void()> combine;
};
void sweep(const Sweep &how);

struct DotTypes {
  DType lhs, rhs, result;
  /// The operands are first cut to ten bits of fraction.
  bool tf32 = false;
};
/// With `metadata`, the left operand is the values of a sparse matrix.
void dot(DotTypes types, const Tile &lhs, const Tile *metadata, const Tile &rhs,
         const Tile *accumulator, Tile &result);

} // namespace kiln::interpreter
