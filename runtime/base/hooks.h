// What the runtime asks of the program that it is part of, such as Python's interpreter.
#pragma once

namespace kiln {

/// They are set before the first call of a kernel, and may be called from any thread.
struct Hooks {
  /// Called very often during long work on the CPU. What it throws ends the kernel's call.
  void (*checkInterrupt)() = [] {};
  /// Called when a GPU is out of memory, to have other libraries hand back what they only cache.
  void (*releaseCachedMemory)() = [] {};
};

extern Hooks hooks;

} // namespace kiln
