// The edges of variables where run-time paths meet, and around loops.
//
// An edge that is known outside the branch or the loop stays a recipe. Any other is passed on as a
// mask beside its tile, unless the variable is an *accumulator*: one that a loop updates from a
// different span in each iteration. That is whole, and an absent position leaves it as it was.
#pragma once

#include "frontend/padding/presence.h"

namespace kiln::frontend {

/// `form` with the edges of a variable that is `a` on one path and `b` on the other.
Object withJoinedEdges(Emitter &e, const Object &form, const Object &a, const Object &b);
/// `object` with the edges of `form`.
Object withEdgesOf(Emitter &e, const Object &object, const Object &form);
/// The guards and masks that `form` passes on, as they are for `x`.
SmallVector<Value> passedValues(Emitter &e, const Tile &x, const Tile &form);
/// Gives the edges that are passed on the first of `values`, which are consumed.
void receiveValues(Padding &padding, ArrayRef<Value> &values);

/// The edges that a loop assumes for a variable, which grow until its body agrees with them.
struct Assumption {
  Object form;
  bool accumulates = false;

  /// Takes in that a variable that was `initial` before the loop, and `entry` at the top of the
  /// body, is `last` at its end. True if the body has to be elaborated again.
  bool revise(Emitter &e, const Object &initial, const Object &entry, const Object &last);
};

/// `initial` marked as an accumulator, if two iterations of an unrolled loop show it to be one.
std::optional<Object> asAccumulator(Emitter &e, const Object &initial, const Object &first,
                                    const Object &later);
/// What an accumulator becomes when it is assigned `value`.
Object accumulate(Emitter &e, const Object &old, const Object &value);

} // namespace kiln::frontend
