#include "dialect/interpreter/tiles.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace kiln::interpreter {
namespace {

int64_t product(std::span<const int64_t> extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

/// One run of a tile's elements along an axis. Tiles that differ only along that axis have the same
/// lines.
struct Line {
  int64_t outer, inner, stride;

  template <class T>
  auto &at(T &tile, int64_t length, int64_t i) const {
    return tile.elements[(outer * length + i) * stride + inner];
  }
};

template <class Visit>
void forEachLine(const Tile &tile, size_t axis, Visit visit) {
  const std::span<const int64_t> shape = tile.shape;
  const int64_t outers = product(shape.first(axis)), stride = product(shape.subspan(axis + 1));
  for (int64_t outer = 0; outer < outers; ++outer)
    for (int64_t inner = 0; inner < stride; ++inner)
      visit(Line{outer, inner, stride});
}

/// Combines elements one by one. Floats are combined as `f64` and rounded at the end, so that the
/// result favours no order.
class Total {
public:
  Total(Opcode combiner, DType type, Bits first)
      : type(type), wide(isFloat(type) ? DType::F64 : type), combiner(combiner),
        total(widen(first)) {}

  void add(Bits element) { total = evaluate({combiner, wide, wide}, total, widen(element)); }
  Bits value() const { return evaluate({Opcode::Cast, wide, type}, total); }

private:
  Bits widen(Bits element) const { return evaluate({Opcode::Cast, type, wide}, element); }

  DType type, wide;
  Opcode combiner;
  Bits total;
};

bool ranksBelow(Bits a, Bits b, DType type) {
  if (isFloat(type) && std::isnan(toDouble(b, type)))
    return !std::isnan(toDouble(a, type));
  return evaluate({Opcode::Lt, type, DType::Bool}, a, b) != 0;
}

/// `c += a @ b`, a few rows of `b` at a time so that the innermost loop vectorises well.
template <class T>
void multiplyAdd(const T *a, const T *b, T *__restrict c, int64_t rows, int64_t inner,
                 int64_t columns) {
  for (int64_t i = 0; i < rows; ++i, a += inner, c += columns) {
    int64_t k = 0;
    for (; k + 4 <= inner; k += 4)
      for (int64_t j = 0; j < columns; ++j)
        c[j] += a[k] * b[k * columns + j] + a[k + 1] * b[(k + 1) * columns + j] +
                a[k + 2] * b[(k + 2) * columns + j] + a[k + 3] * b[(k + 3) * columns + j];
    for (; k < inner; ++k)
      for (int64_t j = 0; j < columns; ++j)
        c[j] += a[k] * b[k * columns + j];
  }
}

/// Which of a sparse matrix's columns holds its stored value `j` of row `i`.
int64_t columnOf(const Tile &metadata, int64_t i, int64_t j) {
  const Bits nibble = metadata.elements[i * metadata.shape[1] + j / 4] >> (j / 2 % 2 * 4);
  const Bits first = nibble & 3, second = nibble >> 2 & 3;
  return j / 2 * 4 + static_cast<int64_t>(j % 2 == 0 ? first : second ^ (second == first));
}

/// `c += a @ b`, where `a` is only the stored values.
template <class T>
void multiplyAddSparse(const T *a, const Tile &metadata, const T *b, T *__restrict c,
                       int64_t columns) {
  for (int64_t i = 0; i < metadata.shape[0]; ++i, c += columns) {
    for (int64_t j = 0; j < 4 * metadata.shape[1]; ++j, ++a) {
      const T *row = b + columnOf(metadata, i, j) * columns;
      for (int64_t n = 0; n < columns; ++n)
        c[n] += *a * row[n];
    }
  }
}

/// A dot computed in `T`, which `read` and `write` convert from and to bits.
template <class T>
void dotIn(DotTypes types, const Tile &lhs, const Tile *metadata, const Tile &rhs,
           const Tile *accumulator, Tile &result, auto read, auto write) {
  auto numbersOf = [&](const Tile &tile, DType type) {
    std::vector<T> numbers(tile.elements.size());
    std::ranges::transform(tile.elements, numbers.begin(),
                           [&](Bits bits) { return static_cast<T>(read(bits, type)); });
    return numbers;
  };
  std::vector<T> sums =
      accumulator ? numbersOf(*accumulator, types.result) : std::vector<T>(result.elements.size());
  const std::vector<T> a = numbersOf(lhs, types.lhs), b = numbersOf(rhs, types.rhs);
  if (metadata)
    multiplyAddSparse(a.data(), *metadata, b.data(), sums.data(), rhs.shape[1]);
  else
    multiplyAdd(a.data(), b.data(), sums.data(), lhs.shape[0], lhs.shape[1], rhs.shape[1]);
  std::ranges::transform(sums, result.elements.begin(), write);
}

} // namespace

Tile::Tile(Shape extents) : shape(std::move(extents)), elements(product(shape)) {}

Shape rowMajorStrides(const Shape &shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return strides;
}

Positions positionsOf(const Shape &shape, const Shape &strides, int64_t first) {
  Positions positions{static_cast<uint32_t>(first)};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Positions longer;
    longer.reserve(positions.size() * shape[axis]);
    for (const uint32_t position : positions)
      for (int64_t i = 0; i < shape[axis]; ++i)
        longer.push_back(static_cast<uint32_t>(position + i * strides[axis]));
    positions = std::move(longer);
  }
  return positions;
}

void pick(const Tile &source, const Positions &positions, Tile &result) {
  std::ranges::transform(positions, result.elements.begin(),
                         [&](uint32_t position) { return source.elements[position]; });
}

void concat(std::span<const Tile *const> sources, size_t axis, Tile &result) {
  forEachLine(result, axis, [&](Line line) {
    int64_t next = 0;
    for (const Tile *source : sources)
      for (int64_t i = 0; i < source->shape[axis]; ++i)
        line.at(result, result.shape[axis], next++) = line.at(*source, source->shape[axis], i);
  });
}

void reduce(Opcode combiner, DType type, const Tile &source, size_t axis, Tile &result) {
  const int64_t length = source.shape[axis];
  forEachLine(source, axis, [&](Line line) {
    Total total(combiner, type, line.at(source, length, 0));
    for (int64_t i = 1; i < length; ++i)
      total.add(line.at(source, length, i));
    line.at(result, 1, 0) = total.value();
  });
}

void scan(DType type, const Tile &source, size_t axis, Tile &result) {
  const int64_t length = source.shape[axis];
  forEachLine(source, axis, [&](Line line) {
    Total total(Opcode::Add, type, line.at(source, length, 0));
    line.at(result, length, 0) = total.value();
    for (int64_t i = 1; i < length; ++i) {
      total.add(line.at(source, length, i));
      line.at(result, length, i) = total.value();
    }
  });
}

void sweep(const Sweep &how) {
  const int64_t length = how.sources[0]->shape[how.axis];
  const size_t width = how.total.size();
  const Tile *mask = how.sources.size() > width ? how.sources.back() : nullptr;
  forEachLine(*how.sources[0], how.axis, [&](Line line) {
    bool any = !how.initial.empty();
    for (size_t part = 0; part < width; ++part)
      how.total[part]->scalar() = any ? line.at(*how.initial[part], 1, 0) : 0;
    for (int64_t step = 0; step < length; ++step) {
      const int64_t i = how.reverse ? length - 1 - step : step;
      if (!mask || line.at(*mask, length, i)) {
        for (size_t part = 0; part < width; ++part)
          (any ? how.next : how.total)[part]->scalar() = line.at(*how.sources[part], length, i);
        if (std::exchange(any, true))
          how.combine();
      }
      for (size_t part = 0; part < how.results.size(); ++part)
        line.at(*how.results[part], how.running ? length : 1, how.running ? i : 0) =
            part < width ? how.total[part]->scalar() : any;
    }
  });
}

void take(const Tile &source, const Tile &index, size_t axis, Tile &result) {
  const int64_t length = source.shape[axis], count = index.shape[axis];
  forEachLine(source, axis, [&](Line line) {
    for (int64_t i = 0; i < count; ++i) {
      const auto from = static_cast<int64_t>(line.at(index, count, i));
      line.at(result, count, i) = from >= 0 && from < length ? line.at(source, length, from) : 0;
    }
  });
}

void sort(DType type, bool descending, const Tile &source, size_t axis, Tile &values,
          Tile &indices) {
  const int64_t length = source.shape[axis], kept = values.shape[axis];
  std::vector<int64_t> order(length);
  forEachLine(source, axis, [&](Line line) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, [&](int64_t i, int64_t j) {
      Bits a = line.at(source, length, i), b = line.at(source, length, j);
      if (descending)
        std::swap(a, b);
      return ranksBelow(a, b, type) || (i < j && !ranksBelow(b, a, type));
    });
    for (int64_t i = 0; i < kept; ++i) {
      line.at(values, kept, i) = line.at(source, length, order[i]);
      line.at(indices, kept, i) = order[i];
    }
  });
}

void histogram(const Tile &source, size_t axis, Tile &result) {
  const int64_t length = source.shape[axis], bins = result.shape[axis];
  std::ranges::fill(result.elements, 0);
  forEachLine(source, axis, [&](Line line) {
    for (int64_t i = 0; i < length; ++i)
      if (const auto bin = static_cast<int64_t>(line.at(source, length, i)); bin >= 0 && bin < bins)
        ++line.at(result, bins, bin);
  });
}

void dot(DotTypes types, const Tile &lhs, const Tile *metadata, const Tile &rhs,
         const Tile *accumulator, Tile &result) {
  auto operand = [&](Bits bits, DType type) {
    return toDouble(types.tf32 ? bits & ~Bits{0x1fff} : bits, type);
  };
  if (isFloat(types.result))
    dotIn<double>(types, lhs, metadata, rhs, accumulator, result, operand,
                  [&](double sum) { return fromDouble(sum, types.result); });
  else
    dotIn<uint32_t>(types, lhs, metadata, rhs, accumulator, result, toInteger,
                    [](uint32_t sum) { return Bits{sum}; });
}

} // namespace kiln::interpreter
