#include "frontend/elaborate/suggestions.h"

#include "frontend/parse/files.h"

#include <llvm/ADT/StringExtras.h>

namespace kiln::frontend {
namespace {

struct Counterpart {
  /// With spaces between them.
  StringRef names;
  StringRef advice;
};

constexpr auto counterparts = std::to_array<Counterpart>({
    {"np numpy math torch tl kiln jnp F", "functions need no prefix: write exp(x)"},
    {"float16 float32 float64 bfloat16 half double int8 int16 int32 int64 uint8 uint16 uint32 "
     "uint64",
     "types are spelled f32, bf16, i32, u8 and so on"},
    {"fp8 float8_e4m3fn float8_e5m2 float8_e8m0fnu float8e4nv float8e5",
     "the 8-bit floats are e4m3, e5m2 and e8m0"},
    {"constexpr", "a constant is a parameter declared as 'const'"},
    {"auto", "auto is only the default of a 'const' parameter"},
    {"tune", "tune(...) is only the default of a 'const' parameter"},
    {"program_id num_programs", "a program's indices are the variables of its grid loop"},
    {"static_range", "write unroll(range(...))"},
    {"static_assert device_assert", "write an assert statement"},
    {"static_print device_print", "write print(...)"},
    {"matmul mma mm bmm", "the matrix product is dot(a, b)"},
    {"outer", "write a[:, None] * b"},

    {"clamp", "write clip(x, low, high)"},
    {"rint nearbyint", "write round(x)"},
    {"fabs absolute", "write abs(x)"},
    {"pow power", "write x ** y"},
    {"square", "write x * x"},
    {"reciprocal", "write 1 / x"},
    {"ln", "write log(x)"},
    {"log10", "write log2(x) * 0.3010299956639812"},
    {"exp10", "write 10.0 ** x"},
    {"logaddexp", "write maximum(a, b) + log1p(exp(-abs(a - b)))"},
    {"logsigmoid log_sigmoid", "write -softplus(-x)"},
    {"erfc", "write 1 - erf(x)"},
    {"tan", "write sin(x) / cos(x)"},
    {"sinh", "write (expm1(x) - expm1(-x)) / 2"},
    {"cosh", "write (exp(x) + exp(-x)) / 2"},
    {"atan arctan", "write atan2(x, 1.0)"},
    {"arctan2", "write atan2(y, x)"},
    {"asin arcsin", "write atan2(x, sqrt((1 - x) * (1 + x)))"},
    {"acos arccos", "write atan2(sqrt((1 - x) * (1 + x)), x)"},
    {"atanh arctanh", "write (log1p(x) - log1p(-x)) / 2"},
    {"hypot", "write sqrt(x * x + y * y)"},
    {"lerp", "write a + t * (b - a)"},
    {"nan_to_num", "write where(isnan(x), 0, x)"},
    {"masked_fill select", "write where(condition, a, b)"},
    {"umulhi", "write mulhi(a, b)"},
    {"popc bit_count bitwise_count", "write popcount(x)"},
    {"next_power_of_2", "write next_pow2(x)"},
    {"cast astype to", "cast by calling the type, as in f32(x)"},

    {"amax", "write max(x, axis=...)"},
    {"amin", "write min(x, axis=...)"},
    {"nanmax", "write reduce(fmax, x, axis=...)"},
    {"nanmin", "write reduce(fmin, x, axis=...)"},
    {"xor_sum", "write reduce(lambda a, b: a ^ b, x, axis=...)"},
    {"associative_scan", "write scan(combine, x, axis=...)"},
    {"var", "write mean((x - mean(x)) ** 2)"},
    {"std", "write sqrt(mean((x - mean(x)) ** 2))"},
    {"softmax", "write exp(x - max(x)), and divide that by its sum"},
    {"logsumexp", "write max(x) + log(sum(exp(x - max(x))))"},
    {"argsort", "sort(x) gives the values and their indices"},
    {"gather take_along_axis", "write take(x, index, axis=...)"},
    {"bincount", "write histogram(x, bins)"},

    {"ones", "write full(T, 1, *shape)"},
    {"ones_like full_like", "write zeros_like(x) + value"},
    {"empty", "write zeros(T, *shape) for a tile, or scratch(T, *shape) for a tensor"},
    {"eye", "write f32(arange(n)[:, None] == arange(n))"},
    {"trans transpose", "write x.T, or permute(x, *axes)"},
    {"view ravel flatten squeeze", "write reshape(x, *shape)"},
    {"expand_dims unsqueeze", "add an axis with None, as in x[:, None]"},
    {"cat concatenate", "write concat((a, b), axis=...)"},
    {"join", "write stack((a, b), axis=-1)"},

    {"rand", "write uniform(seed, counter)"},
    {"randn", "write normal(seed, counter)"},
    {"dropout", "write where(dropout_mask(seed, counter, p), x / (1 - p), 0)"},
    {"atomic_exch", "write atomic_xchg(place, value)"},
    {"atomic_sub", "write atomic_add(place, -value)"},
});

} // namespace

std::string counterpartOf(StringRef name) {
  for (const Counterpart &row : counterparts)
    if (llvm::is_contained(llvm::split(row.names, ' '), name))
      return row.advice.str();
  for (const auto &[module, text] : standardLibrary())
    if (module != "prelude" && StringRef(text).contains(fmt::format("\ndef {}(", name)))
      return fmt::format("add 'from {} import {}'", module, name);
  return "";
}

std::string remedyForName(StringRef name, ArrayRef<StringRef> own, ArrayRef<StringRef> builtIn) {
  if (const std::string counterpart = counterpartOf(name); !counterpart.empty())
    return "; " + counterpart;
  // Functions have short and similar names. Two edits from one, as `asinh` is from `sin`, a name is
  // more likely another function than a slip of the hand.
  std::vector<StringRef> known(own);
  llvm::copy_if(builtIn, std::back_inserter(known), [&](StringRef other) {
    return name.edit_distance_insensitive(other, true, 3) <= 1 + (other.size() > 7) ||
           std::ranges::is_permutation(name, other);
  });
  const std::string guess = didYouMean(name, known);
  return guess.empty() ? "; assign it, import it, or make it a parameter" : guess;
}

} // namespace kiln::frontend
