// What the front end knows of the positions of a tile that lie past the stop of a span.
//
// Such positions are *absent*, yet the IR computes on them like any others. So each tile lists its
// *edges*: where a span stops, and what is known to sit past it. An operation that must leave
// absent positions out selects its identity there, unless that is what they hold already:
//
//   v = x[n]             absent past n's stop, holding 0
//   sum(v * v)           still 0, so the sum needs nothing
//   sum(exp(v))          1, so it sums select(n.valid, exp(v), 0)
#pragma once

#include "runtime/base/numbers.h"

#include <llvm/ADT/SmallVector.h>
#include <mlir/IR/Value.h>

#include <memory>
#include <vector>

namespace kiln::frontend {

struct Presence;

/// What the elements past an edge hold.
struct Contents {
  /// How far the knowledge can be trusted, from most to least.
  enum class Doubt : uint8_t {
    None,
    /// Not where another axis is absent too: a causal mask hides absent keys from present queries.
    Corner,
    /// Not if a factor that the whole line shares is infinite, which spoils the line anyway.
    Factor,
  };

  /// Each element is one of these. Empty if nothing so exact is known.
  llvm::SmallVector<Bits, 2> values;
  Doubt doubt = Doubt::None;
  /// Without `values`: the elements are finite.
  bool finite = false;
  /// The tile is a sum to which the absent term added zero, so these hold the other terms.
  bool partialSum = false;

  /// Of elements that come from either.
  Contents operator|(const Contents &other) const;
  /// Whether every element is `value`, where the two zeros of a float are alike.
  bool isAll(Bits value, DType type, Doubt tolerated = Doubt::None) const;
  bool isFinite(DType type) const;
  bool operator==(const Contents &) const = default;
};

struct Edge {
  /// What the positions past the edge are. Where two operands disagree, the earlier role wins.
  enum class Role : uint8_t {
    Absent,
    /// Present: `fill=` or `where` has given them a value, or there are none.
    Given,
    /// Present, in the result of a comparison such as `arange(128) < N`.
    Tested,
    /// Present, as the zeros outside a tensor that a span with no stop reads.
    Margin,
    /// As `Skipped`, but with more arithmetic after the sum, which an accumulator must not keep.
    Stale,
    /// Present, in a sum of an accumulator and a term that was absent there.
    Skipped,
    /// No edge at all, but the mark of an axis along which several spans have been accumulated.
    Total,
  };

  std::shared_ptr<const Presence> presence;
  /// The axis of the tile for each axis of the presence.
  llvm::SmallVector<int64_t, 2> axes;
  Role role = Role::Absent;
  Contents contents;
  /// If not null, the positions are absent only while this scalar holds.
  mlir::Value guard;
  /// In the form of a variable where paths meet: they pass on the guard if there is one, and else
  /// the mask, as they do the tile.
  bool passed = false;

  bool isAbsent() const { return role == Role::Absent; }
  /// Whether it is the stop of a span, with or without values past it.
  bool isStop() const { return role <= Role::Given; }
  bool along(int64_t axis) const;
  bool crosses(const Edge &other) const;
  bool hasAxesOf(const Edge &other) const;
  /// Whether the same positions lie past both.
  bool coincides(const Edge &other) const;
};

/// A position is absent if it is past any edge of that role.
using Padding = std::vector<Edge>;

/// The edge of `padding` that coincides with `edge`, or null.
const Edge *findEdge(const Padding &padding, const Edge &edge);

} // namespace kiln::frontend
