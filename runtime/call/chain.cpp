#include "runtime/call/chain.h"

namespace kiln {

thread_local Chain::End Chain::last;

void Chain::Writes::add(ByteRange bytes) {
  known &= ranges.size() < most;
  if (known)
    ranges.push_back(bytes);
}

Chain::Chain(PtxDevice &device, Stream stream) : device(device) {
  const CapturePoint point = device.capturePoint(stream);
  isCaptured = point.capture != 0;
  if (point.lastStep && point == last.point)
    unfinished = last.unfinished;
  else
    unfinished.known = false;
}

bool Chain::isSettled(ByteRange bytes) const {
  return unfinished.known && std::ranges::none_of(unfinished.ranges, [&](ByteRange written) {
           return written.intersects(bytes);
         });
}

void Chain::extend(const LaunchRequest &launch) {
  if (!launch.admitsEarly) {
    unfinished.known = true;
    unfinished.ranges.truncate(unfinished.ranges.begin());
  }
  unfinished.known &= own.known;
  for (const ByteRange bytes : own.ranges)
    unfinished.add(bytes);
  if (isCaptured)
    last = {device.capturePoint(launch.stream), unfinished};
}

} // namespace kiln
