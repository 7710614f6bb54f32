// Joins the two sides of a run-time condition into an `scf.if`, or into selects where both sides
// only compute scalars.
#pragma once

#include "frontend/elaborate/flow.h"

namespace kiln::frontend {

class Flow::Merger {
public:
  Merger(Flow &flow, Path then, Path otherwise)
      : flow(flow), e(flow.e), sides{{{std::move(then)}, {std::move(otherwise)}}} {}

  /// Emits the op, and sets the variables and the status to what they are after it.
  void run(Value condition);

private:
  struct Side {
    Path path;
    /// A value for each that some variable holds afterwards.
    SmallVector<Value> values;
  };

  Binding join(Variable &variable);
  Binding keep(size_t side, const Binding &live, const Binding &ignored);
  bool ignores(const Path &path, const Variable &variable, const Binding &binding) const;
  SmallVector<Value> emit(Value condition);

  Flow &flow;
  Emitter &e;
  std::array<Side, 2> sides;
};

} // namespace kiln::frontend
