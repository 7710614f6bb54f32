// What is known of integer scalars while elaborating: enough to find the extent of `i : i + 16`,
// and to prove that a span is whole.
#pragma once

#include "frontend/elaborate/object.h"

#include <llvm/ADT/DenseMap.h>

namespace kiln::frontend {

class Bounds {
public:
  /// A constant plus multiples of values.
  struct Sum {
    int64_t constant = 0;
    SmallVector<std::pair<Value, int64_t>, 2> terms;
    bool overflowed = false;

    Sum plus(const Sum &other, int64_t factor = 1) const;
  };

  void noteArithmetic(Value result, Arithmetic arithmetic, ArrayRef<Value> operands);
  /// `value` is one of `start`, `start + step`, ... below `stop`. The step is positive.
  void noteRange(Value value, Value start, Value stop, int64_t step);
  /// `condition` holds from here to the end of the kernel.
  void noteAssertion(Value condition);

  /// `a - b`, if that is the same whatever their values.
  std::optional<int64_t> difference(Value a, Value b) const;
  /// Whether the `size` indices from `start` provably lie below `stop`.
  bool reaches(Value start, int64_t size, Value stop) const;
  Sum sumOf(Value value) const;
  bool isNonNegative(Sum sum) const;

private:
  std::optional<Sum> lowerBound(Value value, int64_t factor) const;
  bool isMultiple(const Sum &sum, int64_t divisor) const;

  llvm::DenseMap<Value, Sum> sums;
  /// The least and the greatest that a loop's variable can be.
  llvm::DenseMap<Value, std::pair<Sum, Sum>> ranges;
  llvm::DenseMap<Value, int64_t> divisors;
};

} // namespace kiln::frontend
