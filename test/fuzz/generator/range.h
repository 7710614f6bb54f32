// What is known of a value whatever the device, so that the generator can tell when results must
// agree exactly and otherwise how closely.
//
// A multiple of 1/4 up to 100, times a whole number up to 8, is a multiple of 1/4 up to 800. That
// takes 12 bits, so in `f32` it is exact, fused with a later addition or not. In `bf16` it is not,
// and gets an error bound.
#pragma once

#include "runtime/base/dtype.h"

#include <cmath>
#include <optional>

namespace kiln::fuzz {

struct Range {
  /// The greatest magnitude. Infinite for a value that may be anything, NaN included.
  double bound = INFINITY;
  /// A power of two that divides the value, if there is no error.
  double grain = 1;
  /// How far any device may be from the real number.
  double error = 0;

  bool isWild() const { return std::isinf(bound); }
  /// Every device has the same value, so it may decide comparisons, indices and control flow.
  bool isExact() const { return error == 0; }
  bool isWholeUpTo(double limit) const { return isExact() && grain >= 1 && bound <= limit; }
};

/// The bound of the whole numbers that tensors start with and that wild values are tamed to. Every
/// type holds them.
inline constexpr int smallBound = 8;

// Operations on real numbers.
Range either(Range a, Range b);
Range operator+(Range a, Range b);
Range operator*(Range a, Range b);
Range sumOf(Range term, double count);

/// The greatest whole number up to which sums in a float type are exact, on tensor cores too.
double exactUpTo(DType type);

/// A real result once it is computed in a type. Nothing if it could overflow, or if its error would
/// leave little to check.
std::optional<Range> computedIn(DType type, Range real);

/// A value after a cast. Nothing if devices could then differ without bound.
std::optional<Range> convertedTo(DType type, Range value);

} // namespace kiln::fuzz
