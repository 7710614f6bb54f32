// Proves that a launch which starts early may read a tensor before it has waited.
//
// It may if every launch that can still be running is known, and none of them writes the tensor.
// The launches of one call are known. Those of earlier calls are known while a graph is captured,
// if the graph's last step is still the last launch that this thread made.
//
// Scratch needs no record. Its memory can become an input only by being written again.
#pragma once

#include "runtime/base/device.h"

namespace kiln {

/// One call's place among the launches of its stream.
class Chain {
public:
  /// Comes just before the call's first launch.
  Chain(PtxDevice &device, Stream stream);

  /// Says that the call's launches may write these bytes.
  void writes(ByteRange bytes) { own.add(bytes); }

  /// Whether the next launch will find these bytes as they are once all before it has ended.
  bool isSettled(ByteRange bytes) const;

  /// Follows each launch.
  void extend(const LaunchRequest &launch);

private:
  struct Writes {
    static constexpr size_t most = 32;
    void add(ByteRange bytes);

    /// If not, anything may be written.
    bool known = true;
    InlineVector<ByteRange, most> ranges;
  };
  /// What a thread's last call left, for its next.
  struct End {
    CapturePoint point;
    Writes unfinished;
  };
  static thread_local End last;

  PtxDevice &device;
  bool isCaptured;
  Writes own, unfinished;
};

} // namespace kiln
