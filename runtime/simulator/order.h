// Happens-before, by vector clocks.
//
// An agent is anything that touches memory in an order of its own: a thread, a thread's queue of
// asynchronous copies, a warpgroup's tensor core, or the copies that an mbarrier counts. Each
// access is stamped with its agent's time, and happens before a thread once the thread's clock has
// reached that time for that agent.
#pragma once

#include "runtime/simulator/lanes.h"

#include <vector>

namespace kiln::sim {

using Agent = uint32_t;
using Time = uint32_t;

/// Reaches time 1 for a thread that has run an atomic, and then for one that has acquired by it.
inline constexpr Agent sawAtomic = 0;
inline constexpr Agent handedOver = 1;
/// Reaches time 1 for a thread that is ordered after a `griddepcontrol.wait`.
inline constexpr Agent launchAhead = 2;
inline constexpr Agent firstThread = 3;

/// The time of a write that nobody can have waited for yet.
inline constexpr Time inFlight = ~Time{0};

class Clock {
public:
  Time operator[](Agent agent) const { return agent < times.size() ? times[agent] : 0; }
  bool empty() const { return times.empty(); }

  /// Raises the agents `first + lane` to at least `time`.
  void raise(Agent first, LaneMask lanes, Time time);
  void join(const Clock &other);
  void clear() { times.clear(); }

private:
  std::vector<Time> times;
};

/// What happens before some point, and how much of that a fence of each kind has covered.
struct Knowledge {
  Clock seen;
  Clock sharedProxy;
  Clock globalProxy;
  Clock device;

  void join(const Knowledge &other);
  void clear();
};

/// The knowledge of a warp's threads. Lanes share one copy until one of them learns more.
class WarpOrder {
public:
  struct View {
    LaneMask lanes;
    Knowledge known;
  };

  /// `first` is the agent of lane 0.
  void reset(Agent first);

  Agent agent() const { return first; }
  Time now() const { return time; }
  const std::vector<View> &views() const { return shared; }

  /// Adds to `channel` what the lanes know and all they have done.
  void release(LaneMask lanes, Knowledge &channel);
  void acquire(LaneMask lanes, const Knowledge &channel);
  /// Acquires from a channel that the lanes have just released to.
  void adopt(LaneMask lanes, const Knowledge &channel);
  /// Marks all that the lanes know and have done as covered by a fence.
  void fence(LaneMask lanes, Clock Knowledge::*kind);

  /// Calls `change` on the knowledge of these lanes and no others.
  template <class Change>
  void update(LaneMask lanes, Change change) {
    split(lanes);
    for (View &view : shared)
      if (view.lanes & lanes)
        change(view.known);
  }

private:
  void split(LaneMask lanes);

  Agent first = 0;
  Time time = 1;
  std::vector<View> shared;
};

} // namespace kiln::sim
