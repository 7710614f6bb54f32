// The integer expressions of a signature, with names resolved to argument positions.
#pragma once

#include "runtime/base/call.h"

#include <bitset>

namespace kiln {

/// The integers that are known so far, by position.
class Integers {
public:
  Integers() {} // NOLINT(modernize-use-equals-default): leaves `values` untouched

  std::optional<int64_t> operator[](size_t position) const {
    return known[position] ? std::optional(values[position]) : std::nullopt;
  }
  void set(size_t position, int64_t value) {
    known[position] = true;
    values[position] = value;
  }

private:
  std::bitset<maxArguments> known;
  std::array<int64_t, maxArguments> values;
};

class Formula {
public:
  Formula(const SizeExpr &expression, const Signature &signature);

  /// Nothing if a name in it is unknown.
  std::optional<int64_t> evaluate(const Integers &integers) const;

  struct Solution {
    size_t position;
    int64_t value;
  };
  /// The value that its one unknown name must have if the formula is to equal `result`. Only sums,
  /// differences and products are undone, and a quotient is rounded, so the caller checks it.
  std::optional<Solution> solve(int64_t result, const Integers &integers) const;

  /// The positions that it names, in ascending order.
  std::set<size_t> positions() const;
  std::string text(const Signature &signature) const;
  bool isName() const { return std::holds_alternative<size_t>(head); }

private:
  /// A number, a position or an operation.
  std::variant<int64_t, size_t, Opcode> head;
  std::vector<Formula> operands;
};

} // namespace kiln
