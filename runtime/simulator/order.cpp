#include "runtime/simulator/order.h"

#include <algorithm>

namespace kiln::sim {

constexpr std::array clocks = {&Knowledge::seen, &Knowledge::sharedProxy, &Knowledge::globalProxy,
                               &Knowledge::device};

void Clock::raise(Agent first, LaneMask lanes, Time time) {
  times.resize(std::max<size_t>(times.size(), first + std::bit_width(lanes)));
  for (unsigned lane : EachLane{lanes})
    times[first + lane] = std::max(times[first + lane], time);
}

void Clock::join(const Clock &other) {
  const size_t count = other.times.size();
  times.resize(std::max(times.size(), count));
  for (size_t agent = 0; agent < count; ++agent)
    times[agent] = std::max(times[agent], other.times[agent]);
}

void Knowledge::join(const Knowledge &other) {
  for (const auto clock : clocks)
    (this->*clock).join(other.*clock);
}

void Knowledge::clear() {
  for (const auto clock : clocks)
    (this->*clock).clear();
}

void WarpOrder::reset(Agent firstAgent) {
  first = firstAgent;
  time = 1;
  shared.resize(1);
  shared[0].lanes = allLanes;
  shared[0].known.clear();
}

void WarpOrder::release(LaneMask lanes, Knowledge &channel) {
  for (const View &view : shared)
    if (view.lanes & lanes)
      channel.join(view.known);
  channel.seen.raise(first, lanes, time++);
}

void WarpOrder::acquire(LaneMask lanes, const Knowledge &channel) {
  update(lanes, [&](Knowledge &known) { known.join(channel); });
}

void WarpOrder::adopt(LaneMask lanes, const Knowledge &channel) {
  split(lanes);
  const auto inside = [&](const View &view) { return view.lanes & lanes; };
  const auto kept = std::ranges::find_if(shared, inside);
  kept->lanes = lanes;
  kept->known = channel;
  shared.erase(std::remove_if(kept + 1, shared.end(), inside), shared.end());
}

void WarpOrder::fence(LaneMask lanes, Clock Knowledge::*kind) {
  split(lanes);
  for (View &view : shared)
    if (view.lanes & lanes) {
      (view.known.*kind).join(view.known.seen);
      (view.known.*kind).raise(first, view.lanes, time);
    }
  ++time;
}

void WarpOrder::split(LaneMask lanes) {
  for (size_t i = 0, count = shared.size(); i < count; ++i)
    if ((shared[i].lanes & lanes) && (shared[i].lanes & ~lanes)) {
      shared.push_back({shared[i].lanes & lanes, shared[i].known});
      shared[i].lanes &= ~lanes;
    }
}

} // namespace kiln::sim
