// Keeps a call's reads apart from its writes: an input is read as it was before the call.
#pragma once

#include "runtime/base/call.h"

#include <vector>

namespace kiln {

/// Owns the copies of inputs, so it must last until the call's work is in the stream.
class Aliasing {
public:
  /// Refuses written tensors that share elements, and replaces each input that overlaps one by a
  /// copy, unless the two are the very same view.
  explicit Aliasing(Call &call);

  /// Copies those remaining inputs that `executable` cannot update in place. True if there was one.
  bool separateFor(const Executable &executable);

private:
  struct SharedView {
    uint8_t input;
    uint8_t written;
  };

  void resolve(size_t other, size_t written);
  void copyInput(size_t position);

  Call &call;
  InlineVector<SharedView, maxArguments> sharedViews;
  std::vector<DeviceMemory> copies;
};

} // namespace kiln
