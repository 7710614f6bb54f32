// The least and the greatest value of each `i64` scalar. Loops and spans use plain arithmetic where
// these show that it cannot wrap, which is the form that the passes analyse best.
#pragma once

#include "frontend/elaborate/object.h"

#include <llvm/ADT/DenseMap.h>

namespace kiln::frontend {

struct Interval {
  /// Wide enough for the exact sum or product of two `i64`.
  __int128 low = INT64_MIN, high = INT64_MAX;

  bool fits() const { return low >= INT64_MIN && high <= INT64_MAX; }
  Interval operator+(Interval other) const { return {low + other.low, high + other.high}; }
  Interval operator-(Interval other) const { return {low - other.high, high - other.low}; }
};

class Intervals {
public:
  Interval operator[](Value value) const;
  /// Adds to what is known of a value. An interval that does not fit says nothing, since the value
  /// may have wrapped.
  void note(Value value, Interval interval);
  void noteArithmetic(Value result, Arithmetic arithmetic, ArrayRef<Value> operands);

private:
  llvm::DenseMap<Value, Interval> known;
};

} // namespace kiln::frontend
