#include "runtime/call/chain.h"

namespace kiln {

thread_local Chain::End Chain::last;

void Chain::Accesses::add(Access access) {
  known &= all.size() < most;
  if (known)
    all.push_back(access);
}

bool Chain::Accesses::meets(Access access) const {
  return !known || std::ranges::any_of(all, [&](const Access &other) {
    return (access.written || other.written) && access.bytes.intersects(other.bytes);
  });
}

Chain::Chain(PtxDevice &device, Stream stream, bool hasScratch) : device(device) {
  const CapturePoint point = device.capturePoint(stream);
  isCaptured = point.capture != 0;
  own.hasScratch = hasScratch;
  if (point.lastStep && point == last.point)
    unfinished = last.unfinished;
  else
    unfinished.known = false;
}

bool Chain::isIndependent() const {
  return own.known && unfinished.known && !own.hasScratch && !unfinished.hasScratch &&
         std::ranges::none_of(own.all, [&](const Access &one) { return unfinished.meets(one); });
}

void Chain::separateCalls() {
  // Scratch rules out independence, and leaves tensors settled.
  last.unfinished.hasScratch = true;
}

void Chain::extend(const LaunchRequest &launch) {
  if (!launch.admitsEarly) {
    unfinished.known = true;
    unfinished.hasScratch = false;
    unfinished.launches = 0;
    unfinished.all.truncate(unfinished.all.begin());
  }
  ++unfinished.launches;
  unfinished.known &= own.known;
  unfinished.hasScratch |= own.hasScratch;
  for (const Access &access : own.all)
    unfinished.add(access);
  if (isCaptured)
    last = {device.capturePoint(launch.stream), unfinished};
}

} // namespace kiln
