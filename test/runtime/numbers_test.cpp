#include "runtime/base/numbers.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

namespace kiln {
namespace {

using enum DType;
using enum Opcode;

constexpr double infinity = INFINITY;

Bits integer(int64_t value, DType type) { return evaluate({Cast, I64, type}, value); }

int64_t onIntegers(Opcode op, DType type, int64_t a, int64_t b = 0) {
  return toInteger(evaluate({op, type, type}, integer(a, type), integer(b, type)), type);
}

double onFloats(Opcode op, DType type, double a, double b = 0, double c = 0) {
  return toDouble(
      evaluate({op, type, type}, fromDouble(a, type), fromDouble(b, type), fromDouble(c, type)),
      type);
}

double rounded(double value, DType type) { return toDouble(fromDouble(value, type), type); }

/// A narrow float format, described apart from the code under test.
struct Format {
  DType type;
  int exponentBits, mantissaBits;
  double largest;

  Bits sign() const { return Bits{1} << (exponentBits + mantissaBits); }

  /// The value of a magnitude, as if the format had neither infinities nor NaNs.
  double valueOf(Bits magnitude) const {
    const int exponent = static_cast<int>(magnitude >> mantissaBits);
    const int bias = (1 << (exponentBits - 1)) - 1;
    const double fraction = std::ldexp(magnitude % (Bits{1} << mantissaBits), -mantissaBits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias)
                         : std::ldexp(1 + fraction, exponent - bias);
  }
};

const Format formats[] = {
    {F16, 5, 10, 65504}, {BF16, 8, 7, 0x1.fep127}, {E4M3, 4, 3, 448}, {E5M2, 5, 2, 57344}};

TEST(NarrowFloats, DecodeEveryPattern) {
  for (const Format &format : formats) {
    for (Bits bits = 0; bits < format.sign(); ++bits) {
      const double value = toDouble(bits, format.type);
      const double negated = toDouble(bits | format.sign(), format.type);
      const bool finite = format.valueOf(bits) <= format.largest;
      if (finite || bits % (Bits{1} << format.mantissaBits) == 0) {
        ASSERT_EQ(value, finite ? format.valueOf(bits) : infinity) << bits;
        ASSERT_EQ(std::bit_cast<Bits>(negated), std::bit_cast<Bits>(-value)) << bits;
      } else {
        ASSERT_TRUE(std::isnan(value) && std::isnan(negated)) << bits;
      }
    }
  }
}

TEST(NarrowFloats, RoundToNearestEvenBetweenEveryTwoNeighbours) {
  for (const Format &format : formats) {
    for (Bits low = 0; format.valueOf(low) <= format.largest; ++low) {
      const bool saturates = isFp8(format.type) && format.valueOf(low) == format.largest;
      const Bits high = saturates ? low : low + 1;
      const double middle = (format.valueOf(low) + format.valueOf(low + 1)) / 2;
      for (const auto &[value, expected] : {std::pair{format.valueOf(low), low},
                                            {std::nextafter(middle, 0), low},
                                            {middle, low % 2 ? high : low},
                                            {std::nextafter(middle, infinity), high}}) {
        ASSERT_EQ(fromDouble(value, format.type), expected) << value;
        ASSERT_EQ(fromDouble(-value, format.type), expected | format.sign()) << value;
      }
    }
  }
}

TEST(NarrowFloats, OverflowUnderflowAndNaN) {
  for (const Format &format : formats) {
    for (const double huge : {2 * format.largest, 1e300, infinity})
      EXPECT_EQ(rounded(-huge, format.type), isFp8(format.type) ? -format.largest : -infinity);
    EXPECT_EQ(fromDouble(-5e-324, format.type), format.sign());
    EXPECT_EQ(fromDouble(-NAN, format.type), format.sign() - 1);
  }
}

TEST(Casts, EveryF16GoesToTheNearestFp8) {
  for (const Format &format : {formats[2], formats[3]}) {
    Bits nearest = 0;
    for (Bits half = 0; half <= 0x7c00; ++half) {
      const double middle = (format.valueOf(nearest) + format.valueOf(nearest + 1)) / 2;
      const double value = formats[0].valueOf(half);
      if (format.valueOf(nearest) < format.largest &&
          (value > middle || (value == middle && nearest % 2)))
        ++nearest;
      ASSERT_EQ(evaluate({Cast, F16, format.type}, half), nearest) << half;
      ASSERT_EQ(evaluate({Cast, F16, format.type}, half | 0x8000), nearest | 0x80) << half;
    }
    for (Bits nan = 0x7c01; nan < 0x8000; ++nan)
      ASSERT_EQ(evaluate({Cast, F16, format.type}, nan), 0x7fU);
  }
}

TEST(Casts, RoundOnce) {
  EXPECT_EQ(toDouble(evaluate({Cast, F32, E4M3}, fromDouble(1.0625001, F32)), E4M3), 1.125);
  EXPECT_EQ(rounded(1 + 0x1p-8 + 0x1p-40, BF16), 1 + 0x1p-7);
  const Bits aboveTie = (Bits{1} << 62) + (Bits{1} << 38) + 1;
  EXPECT_EQ(toDouble(evaluate({Cast, I64, F32}, aboveTie), F32), 0x1p62 + 0x1p39);
  EXPECT_EQ(toDouble(evaluate({Cast, I64, F32}, -aboveTie), F32), -0x1p62 - 0x1p39);
  EXPECT_EQ(toDouble(evaluate({Cast, I64, F32}, aboveTie - 1), F32), 0x1p62);
  EXPECT_EQ(toDouble(evaluate({Cast, U64, F32}, ~Bits{0}), F32), 0x1p64);
  EXPECT_EQ(evaluate({Cast, E5M2, E5M2}, 0x7c), 0x7cU);
}

TEST(Casts, ToIntegersTruncateAndSaturate) {
  EXPECT_EQ(toInteger(fromDouble(-2.9, I8), I8), -2);
  EXPECT_EQ(toInteger(fromDouble(-129, I8), I8), -128);
  EXPECT_EQ(toInteger(fromDouble(128, I8), I8), 127);
  EXPECT_EQ(toInteger(fromDouble(0x1p63, I64), I64), INT64_MAX);
  EXPECT_EQ(toInteger(fromDouble(-infinity, I64), I64), INT64_MIN);
  EXPECT_EQ(fromDouble(0x1p63, U64), Bits{1} << 63);
  EXPECT_EQ(fromDouble(infinity, U64), UINT64_MAX);
  EXPECT_EQ(fromDouble(-1, U32), 0U);
  EXPECT_EQ(fromDouble(NAN, I32), 0U);
  EXPECT_EQ(fromDouble(NAN, Bool), 1U);
  EXPECT_EQ(evaluate({Cast, I16, Bool}, 256), 1U);
  EXPECT_EQ(evaluate({Cast, I8, U32}, 0xff), 0xffffffffU);
}

TEST(Integers, DivisionFloors) {
  EXPECT_EQ(onIntegers(FloorDiv, I64, 1, -2), -1);
  EXPECT_EQ(onIntegers(Mod, I64, -7, 3), 2);
  EXPECT_EQ(onIntegers(CeilDiv, I64, 7, -3), -2);
  EXPECT_EQ(onIntegers(FloorDiv, I64, INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(onIntegers(CeilDiv, I64, INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(onIntegers(Mod, I64, INT64_MIN, -1), 0);
  EXPECT_EQ(evaluate({CeilDiv, U64, U64}, UINT64_MAX, 2), Bits{1} << 63);
}

TEST(Integers, EveryPairOfBytes) {
  for (const DType type : {I8, U8}) {
    for (Bits x = 0; x < 256; ++x) {
      for (Bits y = 0; y < 256; ++y) {
        const double a = toDouble(x, type), b = toDouble(y, type);
        const double shift = b < 0 || b > 8 ? 8 : b;
        for (const auto &[op, exact] : {std::pair{Add, a + b},
                                        {Sub, a - b},
                                        {Mul, a * b},
                                        {FloorDiv, y ? std::floor(a / b) : 0},
                                        {CeilDiv, y ? std::ceil(a / b) : 0},
                                        {Mod, y ? a - b * std::floor(a / b) : 0},
                                        {Min, std::fmin(a, b)},
                                        {Max, std::fmax(a, b)},
                                        {Shl, a * std::exp2(shift)},
                                        {Shr, std::floor(a / std::exp2(shift))},
                                        {Neg, -a},
                                        {Abs, std::abs(a)},
                                        {NextPow2, a < 2 ? 1 : std::exp2(std::ceil(std::log2(a)))}})
          ASSERT_EQ(evaluate({op, type, type}, x, y), static_cast<Bits>(std::lround(exact) & 0xff))
              << a << ", " << b << ": opcode " << static_cast<int>(op);
        ASSERT_EQ(evaluate({Lt, type, Bool}, x, y), a < b);
      }
    }
  }
}

TEST(Integers, WideShiftsAndPowers) {
  EXPECT_EQ(onIntegers(Shl, I64, 1, 63), INT64_MIN);
  EXPECT_EQ(onIntegers(Shl, I64, 1, 64), 0);
  EXPECT_EQ(onIntegers(Shr, I64, -5, 64), -1);
  EXPECT_EQ(onIntegers(Shr, U64, -5, 64), 0);
  EXPECT_EQ(onIntegers(Shr, U64, -5, 63), 1);
  EXPECT_EQ(onIntegers(NextPow2, I64, INT64_MAX), INT64_MIN);
  EXPECT_EQ(onIntegers(NextPow2, U64, -1), 0);
}

TEST(Floats, DivisionIsPythons) {
  EXPECT_EQ(onFloats(Mod, F64, -7.5, 2), 0.5);
  EXPECT_EQ(onFloats(Mod, F64, 7.5, -2), -0.5);
  EXPECT_TRUE(std::signbit(onFloats(Mod, F32, 4, -2)));
  EXPECT_TRUE(std::isnan(onFloats(Mod, F32, 4, 0)));
  EXPECT_EQ(onFloats(FloorDiv, F64, -7.5, 2), -4);
  EXPECT_EQ(onFloats(FloorDiv, F64, 1, 0.1), 9);
}

TEST(Floats, NaNAndSignedZero) {
  for (const DType type : {F16, BF16, F32, F64}) {
    for (const Opcode op : {Min, Max}) {
      EXPECT_TRUE(std::isnan(onFloats(op, type, NAN, 1)));
      EXPECT_TRUE(std::isnan(onFloats(op, type, 1, NAN)));
      EXPECT_EQ(std::signbit(onFloats(op, type, 0.0, -0.0)), op == Min);
      EXPECT_EQ(std::signbit(onFloats(op, type, -0.0, 0.0)), op == Min);
    }
    const Bits nan = fromDouble(NAN, type);
    for (const Opcode op : {Eq, Ne, Lt, Le, Gt, Ge})
      EXPECT_EQ(evaluate({op, type, Bool}, nan, nan), op == Ne);
  }
}

TEST(Floats, FmaRoundsOnce) {
  // The product lies halfway between two neighbours, and only the tiny addend decides.
  EXPECT_EQ(onFloats(Fma, BF16, 7, 37, -0x1p-100), 258);
  EXPECT_EQ(onFloats(Fma, BF16, 7, 37, 0x1p-100), 260);
  EXPECT_EQ(onFloats(Fma, F32, 4097, 4097, 0x1p-100), 4097.0 * 4097 + 1);
  std::mt19937 random(1);
  for (int i = 0; i < 100000; ++i) {
    const uint32_t a = random(), b = random(), c = random();
    const float expected =
        std::fma(std::bit_cast<float>(a), std::bit_cast<float>(b), std::bit_cast<float>(c));
    if (!std::isnan(expected))
      ASSERT_EQ(evaluate({Fma, F32, F32}, a, b, c), std::bit_cast<uint32_t>(expected));
  }
}

TEST(Floats, Exp2FlushesWhatIsSubnormalInF32) {
  EXPECT_EQ(onFloats(Exp2, F32, -126), 0x1p-126);
  EXPECT_EQ(onFloats(Exp2, F32, -126.5), 0);
  EXPECT_EQ(onFloats(Exp2, F16, -24), 0x1p-24);
  EXPECT_EQ(onFloats(Exp2, F64, -130), 0x1p-130);
}

TEST(EvaluateEach, AgreesWithEvaluate) {
  std::mt19937_64 random(1);
  for (const DType type : {I64, F32, BF16}) {
    std::vector<Bits> a(64), b(64), results(64);
    for (size_t i = 0; i < a.size(); ++i) {
      a[i] = fromDouble(static_cast<double>(random() % 200) - 100, type);
      b[i] = fromDouble(static_cast<double>(random() % 20) + 1, type);
    }
    for (const Arithmetic op : {Arithmetic{Add, type, type},
                                {Mod, type, type},
                                {Max, type, type},
                                {Le, type, Bool},
                                {Cast, type, F16}}) {
      evaluateEach(op, a.data(), b.data(), a.data(), results);
      for (size_t i = 0; i < a.size(); ++i)
        ASSERT_EQ(results[i], evaluate(op, a[i], b[i]));
    }
  }
}

} // namespace
} // namespace kiln
