// Indices as polynomials in loop variables and in values that the host knows, such as
//
//   64 * i + floor(H / G) * g + min(N, 4096)
//
// Unlike a `Linear`, one may have run-time factors, and its arithmetic is exact: it stands for a
// value only where that cannot wrap.
#pragma once

#include "passes/analysis/integers.h"

#include <llvm/ADT/DynamicAPInt.h>
#include <llvm/ADT/MapVector.h>
#include <mlir/IR/Dominance.h>
#include <mlir/IR/IRMapping.h>

#include <deque>
#include <map>
#include <set>

namespace kiln::passes {

/// The number of a definition in `Symbols`.
enum class Symbol : uint32_t {};

struct Polynomial {
  Polynomial(int64_t constant = 0) : Polynomial(llvm::DynamicAPInt(constant)) {}
  Polynomial(const llvm::DynamicAPInt &constant) { add({}, constant); }
  Polynomial(Symbol symbol) { add({symbol}, llvm::DynamicAPInt(1)); }

  std::optional<llvm::DynamicAPInt> asConstant() const;
  std::optional<Symbol> asSymbol() const;
  /// The terms that have this symbol, divided by it.
  Polynomial factorOf(Symbol symbol) const;
  /// The quotient, if the divisor is one term that divides all of these.
  std::optional<Polynomial> over(const Polynomial &divisor) const;

  void add(std::vector<Symbol> symbols, const llvm::DynamicAPInt &factor);
  bool operator==(const Polynomial &) const = default;

  /// The factor, never zero, of each sorted product of symbols.
  std::map<std::vector<Symbol>, llvm::DynamicAPInt> terms;
};

Polynomial operator+(Polynomial a, const Polynomial &b);
Polynomial operator-(const Polynomial &a, const Polynomial &b);
Polynomial operator*(const Polynomial &a, const Polynomial &b);

/// Each of these polynomials is at least zero.
using Conditions = std::vector<Polynomial>;

/// Turns values into polynomials, and conditions on those into host code ahead of one op.
class Symbols {
public:
  enum class Kind : uint8_t { Host, Variable, Floor, Ceil, Min, Max };
  struct Range {
    llvm::DynamicAPInt low, high;
  };
  struct Definition {
    Kind kind;
    /// The operands. A variable is at least zero, and below `a`.
    Polynomial a, b;
    mlir::Value host;
    Range range;
    /// Itself, and all that its operands use.
    std::set<Symbol> uses;
  };

  Symbols(mlir::Operation *ahead, const Integers &integers, const mlir::DominanceInfo &dominance)
      : ahead(ahead), integers(integers), dominance(dominance) {}

  const Definition &operator[](Symbol symbol) const {
    return definitions[static_cast<size_t>(symbol)];
  }
  Symbol variableBelow(const Polynomial &count);
  Polynomial apply(Kind kind, const Polynomial &a, const Polynomial &b);

  void bind(mlir::Value value, const Polynomial &form) { forms[value] = form; }
  /// Of an `i64` scalar. Nothing if it depends on memory, or on a variable that is not bound.
  std::optional<Polynomial> of(mlir::Value value, int depth = 0);
  /// What makes sure that a bool has this value.
  std::optional<Conditions> conditionsFor(mlir::Value test, bool outcome, int depth = 0);
  /// Whether it stays within an `i64`, if need be by assuming that the host's values are modest.
  bool fits(const Polynomial &form);

  bool uses(const Polynomial &form, Symbol symbol) const;
  std::set<Symbol> usedBy(const Polynomial &form) const;
  Range rangeOf(const Polynomial &form) const;
  Polynomial substitute(const Polynomial &form, const std::map<Symbol, Polynomial> &values);

  /// Computes whether any of the alternatives holds, along with all that has been assumed. They
  /// have no variables. Null if none can be computed.
  mlir::Value emitAny(std::vector<Conditions> alternatives);

private:
  Symbol define(Definition definition);
  Range rangeOf(const std::vector<Symbol> &product, const llvm::DynamicAPInt &factor) const;
  Range rangeOf(const Definition &definition) const;
  void assume(mlir::Value host, int64_t low, int64_t high);
  bool isKnownToHost(mlir::Value value, int depth = 0);
  std::optional<Polynomial> expand(mlir::Operation *op, int depth);
  mlir::Value copyToHost(mlir::Value value, Writer &writer);
  mlir::Value emit(const Polynomial &form, Writer &writer);
  mlir::Value emit(Symbol symbol, Writer &writer);

  mlir::Operation *ahead;
  const Integers &integers;
  const mlir::DominanceInfo &dominance;
  /// Each comes after those that it uses.
  std::deque<Definition> definitions;
  llvm::DenseMap<mlir::Value, std::optional<Polynomial>> forms;
  llvm::DenseMap<mlir::Value, bool> knownToHost;
  /// What the host has to check of its values, for the polynomials to hold.
  llvm::MapVector<mlir::Value, Bounds> assumed;
  mlir::IRMapping copies;
  std::map<Symbol, mlir::Value> emitted;
};

} // namespace kiln::passes
