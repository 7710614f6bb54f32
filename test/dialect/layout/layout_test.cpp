// Properties of layouts, on seeded random shapes.
#include "dialect/layout/layout.h"

#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <random>
#include <set>

namespace kiln::layout {
namespace {

/// The threads, numbered through the warps, that hold each element; one entry for each register.
using Holders = std::map<Point, std::multiset<int64_t>>;

Holders holdersOf(const Layout &layout, Shape shape) {
  Holders holders;
  const size_t rank = shape.size();
  const auto lanes = layout.offsets(Owner::Lane, rank);
  const auto registers = layout.offsets(Owner::Register, rank);
  int64_t thread = 0;
  for (const Point &warp : layout.offsets(Owner::Warp, rank)) {
    for (const Point &lane : lanes) {
      for (Point position : registers) {
        bool inside = true;
        for (size_t axis = 0; axis < rank; ++axis) {
          position[axis] += warp[axis] + lane[axis];
          inside &= position[axis] < shape[axis];
        }
        if (inside)
          holders[position].insert(thread);
      }
      ++thread;
    }
  }
  return holders;
}

int64_t elementsOf(Shape shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

class RandomLayout : public testing::TestWithParam<int> {
protected:
  int64_t pick(std::initializer_list<int64_t> choices) {
    return choices.begin()[random() % choices.size()];
  }

  /// Either kind of layout, of a tile with at most 1200 elements.
  Layout make() {
    do {
      shape.resize(pick({1, 2, 2, 3}));
      for (int64_t &extent : shape)
        extent = even ? pick({1, 2, 4, 8, 16, 32, 64}) : pick({1, 2, 3, 5, 8, 12, 24, 33, 100});
    } while (elementsOf(shape) > 1200);
    if (shape.size() == 2 && pick({0, 1})) {
      const int64_t rows = pick({1, 2, 3}), columns = pick({1, 2});
      warps = rows * columns * pick({1, 2});
      return Layout::accumulator(shape, rows, columns, warps);
    }
    const int64_t inner = random() % shape.size();
    warps = pick({1, 2, 3, 4, 6});
    return Layout::blocked(shape, inner, std::gcd(pick({1, 2, 8}), shape[inner]), warps);
  }

  std::mt19937 random{static_cast<unsigned>(GetParam())};
  /// Odd extents are mostly padded, and padded layouts never reshape.
  bool even = GetParam() % 2;
  Point shape;
  int64_t warps = 0;
};

constexpr int rounds = 25;

TEST_P(RandomLayout, HoldsEveryElementEquallyOften) {
  for (int round = 0; round < rounds; ++round) {
    const Layout layout = make();
    ASSERT_EQ(layout.count(Owner::Lane), warpSize);
    ASSERT_EQ(layout.count(Owner::Warp), warps);
    const Holders holders = holdersOf(layout, shape);
    ASSERT_EQ(std::ssize(holders), elementsOf(shape));
    const size_t replicas = layout.count(Owner::Lane, noAxis) * layout.count(Owner::Warp, noAxis);
    ASSERT_EQ(layout.hasReplicas(), replicas > 1);
    for (const auto &[position, threads] : holders)
      ASSERT_EQ(threads.size(), replicas);
    const int64_t slots = layout.count(Owner::Register) * warpSize * warps / replicas;
    ASSERT_EQ(layout.isPadded(shape), slots > elementsOf(shape));
  }
}

TEST_P(RandomLayout, FindsEachRegisterByItsOffset) {
  for (int round = 0; round < rounds; ++round) {
    const Layout layout = make();
    int64_t reg = 0;
    for (const Point &offset : layout.offsets(Owner::Register, shape.size()))
      ASSERT_EQ(layout.registerAt(offset), reg++);
  }
}

// Dropping an axis leaves each element with every thread that held any of its line, padding too.
TEST_P(RandomLayout, SelectKeepsElementsInTheirThreads) {
  for (int round = 0; round < rounds; ++round) {
    const Layout layout = make();
    Point axes(shape.size()), padded;
    std::iota(axes.begin(), axes.end(), 0);
    for (const int64_t axis : axes)
      padded.push_back(layout.extent(axis));
    std::ranges::shuffle(axes, random);
    axes.resize(axes.size() - pick({0, 1}));
    const auto selected = [&](Shape whole) {
      Point part;
      for (const int64_t axis : axes)
        part.push_back(whole[axis]);
      return part;
    };
    Holders expected;
    for (const auto &[position, threads] : holdersOf(layout, padded))
      for (const int64_t thread : threads)
        if (auto &all = expected[selected(position)]; !all.contains(thread))
          all.insert(thread);
    ASSERT_EQ(holdersOf(layout.select(axes), selected(padded)), expected);
  }
}

TEST_P(RandomLayout, ReshapeKeepsElementsInTheirThreads) {
  int reshaped = 0;
  for (int round = 0; round < 4 * rounds; ++round) {
    const Layout layout = make();
    Point to = {elementsOf(shape)};
    for (int64_t splits = pick({0, 1, 2}); splits > 0; --splits) {
      const int64_t inner = divisorUpTo(to.back(), pick({2, 3, 6, 16, 50}));
      to.back() /= inner;
      to.push_back(inner);
    }
    const std::optional<Layout> result = layout.reshape(shape, to);
    if (!result)
      continue;
    ++reshaped;
    // Both maps are in row-major order.
    ASSERT_TRUE(std::ranges::equal(holdersOf(layout, shape), holdersOf(*result, to), {},
                                   &Holders::value_type::second, &Holders::value_type::second));
    ASSERT_FALSE(result->isPadded(to));
  }
  EXPECT_GT(reshaped, 0);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomLayout, testing::Range(0, 4));

} // namespace
} // namespace kiln::layout
