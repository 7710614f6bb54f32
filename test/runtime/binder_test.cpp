#include "runtime/call/binder.h"
#include "runtime/call/facts.h"
#include "test/runtime/helpers.h"

namespace kiln::testing {
namespace {

using namespace std::string_view_literals;

Tensor f32(const Dims &shape) { return viewAt(4096, shape); }

/// The bound arguments as text, or the error.
std::string bindAsText(const Signature &signature, const std::vector<Argument> &given) {
  const Binder binder(signature);
  Arguments bound;
  const auto allocate = [](size_t, DType type, const Dims &shape) {
    return viewAt(4096, shape, {}, type);
  };
  std::string text = errorOf([&] {
    binder.requireInputs(given);
    binder.bind(given, allocate, bound);
  });
  if (!text.empty())
    return text;
  for (size_t i = 0; i < bound.size(); ++i)
    text += fmt::format("{}{}={}", i ? " " : "", nameAt(signature, i), describe(bound[i]));
  return text;
}

const Signature matmul = {"matmul",
                          {tensor("a", Kind::In, {named("M"), named("K")}, "T"),
                           tensor("b", Kind::In, {named("N"), named("K")}, "T"),
                           tensor("c", Kind::Out, {named("M"), named("N")}, "T"),
                           {"T", Kind::Type},
                           constant("BM", int64_t{128})},
                          {"M", "K", "N"}};

TEST(Binder, TakesSizesAndTypesFromInputsAndAllocatesOutputs) {
  EXPECT_EQ(bindAsText(matmul, {f32({2, 0}), f32({5, 0})}),
            "a=f32[2, 0] b=f32[5, 0] c=f32[2, 5] T=f32 BM=128 M=2 K=0 N=5");
}

TEST(Binder, NamesBothSidesOfADisagreement) {
  EXPECT_EQ(bindAsText(matmul, {f32({2, 3}), f32({5, 4})}),
            "matmul: axis 1 of 'b' is 4, but K is 3 from axis 1 of 'a'");
  EXPECT_EQ(bindAsText(matmul, {f32({2, 3}), viewAt(64, {5, 3}, {}, DType::F16)}),
            "matmul: 'b' must hold f32, but got f16[5, 3]; T is f32 from 'a'");
  EXPECT_EQ(bindAsText(matmul, {f32({2, 3}), f32({5, 3}), {}, {}, {}, int64_t{7}}),
            "matmul: axis 0 of 'a' is 2, but M is 7 as given");
}

TEST(Binder, RefusesArgumentsOfTheWrongKind) {
  const Tensor a = f32({2, 3});
  EXPECT_EQ(bindAsText(matmul, {a}), "matmul: the tensor 'b' is missing");
  EXPECT_EQ(bindAsText(matmul, {a, f32({3})}),
            "matmul: 'b' must be a tensor of rank 2, but got f32[3]");
  EXPECT_EQ(bindAsText(matmul, {a, 1.0}), "matmul: 'b' must be a tensor of rank 2, but got 1.0");
  EXPECT_EQ(bindAsText(matmul, {a, a, {}, "f32"sv}),
            "matmul: 'T' must be an element type, but got \"f32\"");
  EXPECT_EQ(bindAsText(matmul, {a, a, {}, {}, a}),
            "matmul: 'BM' must be a bool, an i64, a float, a type or a string, but got f32[2, 3]");
  EXPECT_EQ(bindAsText(matmul, {a, a, {}, {}, {}, int64_t{-1}}),
            "matmul: 'M' must be an integer from 0 up, but got -1");
  EXPECT_EQ(bindAsText(matmul, {a, viewAt(2, {2, 3})}),
            "matmul: 'b' is at address 0x2, where no f32 can be");
  EXPECT_EQ(bindAsText(matmul, std::vector<Argument>(9, a)),
            "matmul: takes at most 8 arguments, but got 9");
  EXPECT_EQ(bindAsText(matmul, {f32({int64_t{1} << 40, 0}), f32({int64_t{1} << 40, 0})}),
            "f32[1099511627776, 1099511627776] is too large for any memory");
}

TEST(Binder, SolvesSumsAndProducts) {
  const auto solve = [](SizeExpr extent, int64_t actual) {
    return bindAsText({"k", {tensor("x", Kind::In, {std::move(extent)})}, {"B"}}, {f32({actual})});
  };
  EXPECT_EQ(solve(apply(Opcode::Add, named("B"), number(1)), 5), "x=f32[5] B=4");
  EXPECT_EQ(solve(apply(Opcode::Sub, named("B"), number(1)), 5), "x=f32[5] B=6");
  EXPECT_EQ(solve(apply(Opcode::Sub, number(9), named("B")), 5), "x=f32[5] B=4");
  EXPECT_EQ(solve(apply(Opcode::Mul, number(2), apply(Opcode::Add, named("B"), number(1))), 6),
            "x=f32[6] B=2");
  EXPECT_EQ(solve(apply(Opcode::Add, named("B"), number(1)), 0),
            "k: axis 0 of 'x' is 0, which (B + 1) cannot be");
  EXPECT_EQ(solve(apply(Opcode::Mul, number(2), named("B")), 7),
            "k: axis 0 of 'x' is 7, which (2 * B) cannot be");
  EXPECT_EQ(solve(apply(Opcode::FloorDiv, named("B"), number(2)), 7),
            "k: nothing determines B; give it as in B=VALUE");
}

TEST(Binder, ChecksAnExpressionOnceALaterTensorDeterminesIt) {
  const Signature packed = {
      "k",
      {tensor("w", Kind::In, {apply(Opcode::FloorDiv, named("K"), number(2))}),
       tensor("x", Kind::In, {named("K"), number(3)})},
      {"K"}};
  EXPECT_EQ(bindAsText(packed, {f32({4}), f32({9, 3})}), "w=f32[4] x=f32[9, 3] K=9");
  EXPECT_EQ(bindAsText(packed, {f32({5}), f32({9, 3})}),
            "k: axis 0 of 'w' is 5, but (K // 2) is 4, where K is 9 from axis 0 of 'x'");
  EXPECT_EQ(bindAsText(packed, {f32({4}), f32({9, 2})}),
            "k: axis 1 of 'x' is 2, but it is declared as 3");
}

TEST(Binder, TakesAConstantFromTheCallerThenAShapeThenItsDefault) {
  const Signature direct = {"k", {tensor("x", Kind::In, {named("D")}), constant("D", int64_t{64})}};
  EXPECT_EQ(bindAsText(direct, {f32({32})}), "x=f32[32] D=32");
  EXPECT_EQ(bindAsText(direct, {f32({32}), int64_t{16}}),
            "k: axis 0 of 'x' is 32, but D is 16 as given");
  EXPECT_EQ(bindAsText(direct, {f32({32}), 32.0}),
            "k: 'D' must be an integer that fits an i64, but got 32.0");

  const Signature product = {"k",
                             {tensor("x", Kind::In, {apply(Opcode::Mul, named("G"), named("D"))}),
                              constant("D", int64_t{64})},
                             {"G"}};
  EXPECT_EQ(bindAsText(product, {f32({128})}), "x=f32[128] D=64 G=2");
}

TEST(Binder, ComputesDefaultsInAnyOrder) {
  Signature rows = {
      "k", {tensor("x", Kind::In, {named("N")}), constant("Half"), constant("BN")}, {"N"}};
  rows.parameters[1].computedDefault = apply(Opcode::FloorDiv, named("BN"), number(2));
  rows.parameters[2].computedDefault = SizeExpr{Opcode::NextPow2, {named("N")}};
  EXPECT_EQ(bindAsText(rows, {f32({100})}), "x=f32[100] Half=64 BN=128 N=100");
  EXPECT_EQ(bindAsText(rows, {f32({100}), {}, int64_t{8}}), "x=f32[100] Half=4 BN=8 N=100");
  EXPECT_EQ(errorOf([&] { Binder(rows).assume({}); }),
            "k: nothing determines N; give it as in N=VALUE");
}

TEST(Binder, NeedsNothingThatOnlyAnAbsentTensorWouldGive) {
  Signature biased = {"k", {tensor("bias", Kind::In, {named("P")}, "T"), {"T", Kind::Type}}, {"P"}};
  biased.parameters[0].optional = true;
  EXPECT_EQ(bindAsText(biased, {}), "bias=None T=f32 P=0");
  EXPECT_THAT(Binder(biased).assume({}).instance.absent, ::testing::ElementsAre("bias"));
}

TEST(Binder, RangeChecksScalars) {
  const auto bitsOf = [](DType type, Argument value) {
    return bindAsText({"k", {{"s", Kind::Scalar, type}}}, {value});
  };
  EXPECT_EQ(bitsOf(DType::I8, int64_t{-128}), "s=128");
  EXPECT_EQ(bitsOf(DType::U64, ~uint64_t{0}), "s=18446744073709551615");
  EXPECT_EQ(bitsOf(DType::F16, int64_t{1}), "s=15360");
  EXPECT_EQ(bitsOf(DType::F16, double{INFINITY}), "s=31744");
  EXPECT_EQ(bitsOf(DType::Bool, true), "s=1");
  EXPECT_EQ(bitsOf(DType::I8, int64_t{128}), "k: 's' has type i8, which cannot hold 128");
  EXPECT_EQ(bitsOf(DType::I32, {}), "k: nothing determines s; give it as in s=VALUE");
  const std::pair<DType, Argument> misfits[] = {
      {DType::U64, int64_t{-1}}, {DType::I64, ~uint64_t{0}}, {DType::I32, 1.0},
      {DType::F16, 1e5},         {DType::E4M3, 500.0},       {DType::Bool, int64_t{2}},
      {DType::F32, "one"sv}};
  for (const auto &[type, value] : misfits)
    EXPECT_THAT(bitsOf(type, value), ::testing::HasSubstr("cannot hold"));
}

TEST(Binder, RefusesSignaturesPastItsLimits) {
  EXPECT_EQ(errorOf([] { Binder({"k", std::vector(129, constant("c"))}); }),
            "k: has 129 parameters and sizes, but the limit is 128");
  EXPECT_EQ(errorOf([] { Binder({"k", {tensor("x", Kind::In, std::vector(9, number(1)))}}); }),
            "k: 'x' has 9 axes, but the limit is 8");
}

TEST(Binder, AssumesTheBestThatTheGivenSizesAllow) {
  const auto factsOfA = [](Argument m, Argument k) {
    return Binder(matmul)
        .assume(std::vector<Argument>{{}, {}, {}, DType::BF16, {}, m, k})
        .facts.at("a");
  };
  EXPECT_EQ(factsOfA({}, {}), (TensorFacts{1, true, true, true}));
  EXPECT_EQ(factsOfA({}, int64_t{511}), (TensorFacts{1, false, false, true}));
  EXPECT_EQ(factsOfA(int64_t{1} << 31, {}), (TensorFacts{1, true, true, false}));
}

TEST(Facts, FollowStridesAndAlignment) {
  const std::pair<Tensor, TensorFacts> cases[] = {
      {viewAt(256, {8, 16}), {1, true, true, true}},
      {viewAt(260, {8, 16}), {1, false, false, true}},
      {viewAt(256, {8, 15}), {1, false, false, true}},
      {viewAt(256, {8, 15}, Dims{16, 1}), {1, true, false, true}},
      {viewAt(256, {16, 8}, Dims{1, 16}), {0, true, true, true}},
      {viewAt(256, {8, 16}, Dims{0, 1}), {1, true, true, true}},
      {viewAt(256, {8, 16}, Dims{-16, 1}), {1, false, false, true}},
      {viewAt(256, {8, 16}, Dims{32, 2}), {-1, false, false, true}},
      {viewAt(256, {1, 16}, Dims{7, 1}), {1, true, true, true}},
      {viewAt(256, {8, 1}, Dims{4, 9}), {1, true, false, true}},
      {viewAt(256, {0, 16}, Dims{3, 5}), {1, false, false, true}},
      {viewAt(256, {}), {-1, false, false, true}},
      {viewAt(256, {3300000000}), {0, true, true, false}},
      {viewAt(256, {2, 16}, Dims{(int64_t{1} << 31) + 16, 1}), {1, true, true, false}},
      {viewAt(256, {2, 16}, Dims{int64_t{1} << 38, 1}), {1, false, false, false}}};
  for (auto [view, expected] : cases) {
    SCOPED_TRACE(fmt::format("{} strides {}", describe(view), fmt::join(view.strides, " ")));
    EXPECT_EQ(establishFacts(view), expected);
    for (int axis = 0; axis < std::ssize(view.strides); ++axis)
      EXPECT_TRUE(axis == expected.unitAxis ? view.strides[axis] == 1
                                            : !expected.aligned || view.strides[axis] % 4 == 0);
  }
}

} // namespace
} // namespace kiln::testing
