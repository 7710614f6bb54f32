#include "driver/library/check.h"
#include "test/runtime/helpers.h"

namespace kiln::testing {
namespace {

NamedTensors resultOf(DType type, const std::array<double, 4> &values) {
  NamedTensors tensors;
  HostTensor &y = tensors.try_emplace("y", type, Dims{2, 2}).first->second;
  for (int i = 0; i < 4; ++i)
    y.set(i, fromDouble(values[i], type));
  return tensors;
}

std::string check(DType type, const std::array<double, 4> &actual,
                  const std::array<double, 4> &expected, DType input = DType::I8) {
  return errorOf([&] {
    driver::checkAgreement(resultOf(type, actual), resultOf(type, expected), {{type, input}});
  });
}

TEST(Check, AllowsRoundingAndNoiseAndNoMore) {
  EXPECT_EQ(check(DType::BF16, {1 + 0x1p-7, 1e-3, -0.0, 1}, {1, 0, 0, 1}), "");
  EXPECT_EQ(check(DType::BF16, {1, 0.1, 0.5, 1}, {1, 0, 0, 1}),
            "check failed: 2 of the 4 elements of 'y' differ: y[1, 0] is 0.5, but the interpreter "
            "gives 0.0");
  EXPECT_NE(check(DType::F32, {1.001, 1, 1, 1}, {1, 1, 1, 1}), "");
  EXPECT_EQ(check(DType::F32, {1.001, 1, 1, 1}, {1, 1, 1, 1}, DType::BF16), "");
  EXPECT_NE(check(DType::F64, {1e300, 0, 0, 0}, {2e300, 0, 0, 0}), "");
  EXPECT_NE(check(DType::F32, {1e-30, 0, 0, 0}, {0, 0, 0, 0}), "");
}

TEST(Check, IntegersAndSpecialValuesAreExact) {
  EXPECT_NE(check(DType::I64, {1e15 + 1, 0, 0, 0}, {1e15, 0, 0, 0}, DType::BF16), "");
  EXPECT_EQ(check(DType::F32, {NAN, INFINITY, 1, 1}, {-NAN, INFINITY, 1, 1}), "");
  EXPECT_NE(check(DType::F32, {NAN, 1, 1, 1}, {1, 1, 1, 1}), "");
  EXPECT_NE(check(DType::F32, {1, 1, 1, 1}, {NAN, 1, 1, 1}), "");
  EXPECT_NE(check(DType::F32, {INFINITY, 2, 1, 1}, {INFINITY, 1, 1, 1}), "");
}

} // namespace
} // namespace kiln::testing
