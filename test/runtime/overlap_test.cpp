#include "runtime/call/overlap.h"
#include "test/runtime/helpers.h"

#include <random>

namespace kiln::testing {
namespace {

/// The address of every byte of every element, repeats included.
std::multiset<std::byte *> bytesIn(const Tensor &view) {
  std::multiset<std::byte *> bytes;
  for (int64_t i = 0; i < view.elements(); ++i) {
    int64_t offset = 0, rest = i;
    for (size_t axis = 0; axis < view.rank(); rest /= view.shape[axis++])
      offset += rest % view.shape[axis] * view.strides[axis];
    for (int byte = 0; byte < bytesOf(view.type); ++byte)
      bytes.insert(view.data + offset * bytesOf(view.type) + byte);
  }
  return bytes;
}

Tensor randomView(std::mt19937 &random) {
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  const DType type = std::array{DType::U8, DType::F16, DType::F32}[between(0, 2)];
  Dims shape, strides;
  for (int axis = between(0, 3); axis > 0; --axis) {
    shape.push_back(between(0, 20) ? between(1, 4) : 0);
    strides.push_back(between(-12, 12));
  }
  return viewAt(4096 + between(0, 12) * bytesOf(type), shape, strides, type);
}

TEST(Overlap, AgreesWithEnumeration) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 10000; ++trial) {
    const Tensor a = randomView(random), b = randomView(random);
    const auto first = bytesIn(a), second = bytesIn(b);
    ASSERT_EQ(overlap(a, b),
              std::ranges::any_of(first, [&](std::byte *byte) { return second.contains(byte); }))
        << trial;
    ASSERT_EQ(overlapsItself(a), std::ranges::adjacent_find(first) != first.end()) << trial;
  }
}

TEST(Overlap, SeparatesHugeInterleavedViews) {
  constexpr int64_t n = 100'000'000;
  const auto at = [](int64_t element, const Dims &shape, const Dims &strides) {
    return viewAt((uintptr_t{1} << 40) + 4 * element, shape, strides);
  };
  EXPECT_FALSE(overlap(at(0, {n, 64}, {128, 1}), at(64, {n, 64}, {128, 1})));
  EXPECT_TRUE(overlap(at(0, {n, 65}, {128, 1}), at(64, {n, 64}, {128, 1})));
  EXPECT_FALSE(overlap(at(0, {n, 64}, {128, 1}), at(64, {64, n}, {1, 128})));
  EXPECT_FALSE(overlap(at(0, {n}, {2}), at(1, {n}, {4})));
  EXPECT_FALSE(overlap(at(0, {n}, {4}), at(1, {n}, {6})));
  EXPECT_FALSE(overlap(at(0, {n, 8, 64}, {1536, 192, 1}), at(64, {n, 8, 64}, {1536, 192, 1})));
  EXPECT_FALSE(overlapsItself(at(0, {n, 3, 5000}, {1, 5000 * n, n})));
  EXPECT_TRUE(overlapsItself(at(0, {n, 3}, {1, n - 1})));
}

} // namespace
} // namespace kiln::testing
