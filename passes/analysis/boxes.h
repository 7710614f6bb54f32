// The parts of a tensor that are sure to be written, as boxes with polynomial edges.
//
// A box inside a loop depends on the loop's variable. Where the boxes of consecutive iterations
// touch, their union is again a box, and the variable is gone:
//
//   [64 * i, 64 * i + 64) for each i below ceil(N / 64)      ->      [0, N)
//
// Every step may lose elements, but never gains one.
#pragma once

#include "passes/analysis/polynomial.h"

namespace kiln::passes {

/// For each value of its variables that meets the conditions, the elements in all its intervals.
struct Box {
  /// The indices from `start` on that are below every stop.
  struct Interval {
    Polynomial start;
    std::vector<Polynomial> stops;
  };
  /// A variable, which takes the values from zero below `count`.
  struct Sweep {
    Symbol variable;
    Polynomial count;
    bool operator==(const Sweep &) const = default;
  };

  std::vector<Interval> axes;
  /// Innermost first. The variables of loops that are still open are not among them.
  std::vector<Sweep> sweeps;
  Conditions conditions;
};

/// The operations on the boxes of one tensor.
class Boxes {
public:
  Boxes(Symbols &symbols, mlir::ValueRange sizes) : symbols(symbols) {
    for (const mlir::Value size : sizes)
      extents.push_back(*symbols.of(size));
  }

  void addStop(Box &box, size_t axis, const Polynomial &stop) const;
  /// False if they cannot all hold.
  bool require(Box &box, const Conditions &conditions) const;

  /// Removes the sweeps that are sure to leave no gaps.
  void simplify(Box &box) const;
  /// The box without any sweeps, on the condition that they leave no gaps.
  std::optional<Box> close(Box box) const;
  /// Adds a box to a union, and joins those that lie side by side.
  void add(std::vector<Box> &boxes, Box box) const;
  std::optional<Box> intersect(const Box &a, const Box &b) const;
  /// What makes a box without sweeps the whole tensor.
  std::optional<Conditions> conditionsToFill(Box box) const;

private:
  bool isNeverNegative(const Polynomial &form) const { return symbols.rangeOf(form).low >= 0; }
  bool usesInAxes(const Box &box, Symbol symbol) const;
  bool uses(const Box &box, Symbol symbol) const;
  std::optional<Box> substitute(const Box &box, const std::map<Symbol, Polynomial> &values) const;
  bool step(Box &box, bool mayAssume) const;
  std::optional<Box> pickOne(const Box &box, const Box::Sweep &sweep) const;
  std::optional<Box> slide(Box box, const Box::Sweep &sweep, bool mayAssume) const;
  std::optional<Box> unflatten(const Box &box, const Box::Sweep &sweep) const;
  std::optional<Box> flatten(Box box, const Box::Sweep &low, size_t high) const;
  std::optional<Box> join(const Box &first, const Box &second) const;

  Symbols &symbols;
  std::vector<Polynomial> extents;
};

} // namespace kiln::passes
