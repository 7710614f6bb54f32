// Proves what a launch that starts early may do before it has waited for the one ahead.
//
// For that, every launch that can still be running has to be known. Those of the same call are.
// Those of earlier calls are known while a graph is captured, if the graph's last step is still the
// last launch that this thread made.
#pragma once

#include "runtime/base/device.h"

namespace kiln {

/// One call's place among the launches of its stream.
class Chain {
public:
  /// Comes just before the call's first launch.
  Chain(PtxDevice &device, Stream stream, bool hasScratch);

  /// Has to be told of each of the call's tensors, before anything is asked.
  void add(ByteRange bytes, bool written) { own.add({bytes, written}); }

  /// Whether no launch that may still be running writes the bytes of this tensor. Its scratch does
  /// not matter, since that memory can become a tensor's only by being written again.
  bool isSettled(ByteRange bytes) const { return !unfinished.meets({bytes, false}); }

  /// Whether the call shares no memory with such a launch, but for what both only read.
  bool isIndependent() const;

  /// Whether the next launch may admit its successor before it waits. Only a wait forgets launches,
  /// and ends what is unknown.
  bool allowsLead() const { return unfinished.known && unfinished.launches < mostUnfinished; }

  /// Follows each launch.
  void extend(const LaunchRequest &launch);

  /// Keeps this thread's next call from being independent of its last, so that a timer which
  /// repeats a call on other tensors still measures one call after another.
  static void separateCalls();

private:
  static constexpr size_t mostUnfinished = 3;

  struct Access {
    ByteRange bytes;
    bool written;
  };
  struct Accesses {
    static constexpr size_t most = 48;
    void add(Access access);
    bool meets(Access access) const;

    /// If not, they may be any.
    bool known = true;
    bool hasScratch = false;
    size_t launches = 0;
    InlineVector<Access, most> all;
  };
  /// What a thread's last call left, for its next.
  struct End {
    CapturePoint point;
    Accesses unfinished;
  };
  static thread_local End last;

  PtxDevice &device;
  bool isCaptured;
  Accesses own, unfinished;
};

} // namespace kiln
