// Which variants the calls in some ranges of sizes need, so that all can be compiled beforehand.
#pragma once

#include "driver/library/library.h"
#include "runtime/c/exported.h"

namespace kiln::driver {

/// The values that one size, integer scalar or constant takes.
struct Range {
  size_t position = 0;
  int64_t first = 0, last = 0, step = 1;
};

struct Needed {
  /// Its `auto` constants are open.
  Guard guard;
  Menu menu;
  std::vector<size_t> choices;
};

/// For row-major tensors at aligned addresses. A size that has neither a value nor a range may be
/// anything, but for leaving rows aligned. `signature` says which optional tensors are given.
std::vector<Needed> neededFor(const Library &library, const Signature &signature,
                              std::span<const Argument> given, std::span<const Range> ranges,
                              Target target, int64_t multiprocessors);

/// Compiles and loads those, on all cores, and says how many they are.
size_t prepare(const Library &library, const Signature &signature,
               std::span<const Argument> arguments, std::span<const Range> ranges, Device &device);

/// Compiles them for `kiln build --emit c`, with one more for any strides, alignment and extents.
Exported compileForExport(const Library &library, const Signature &signature,
                          std::span<const Argument> arguments, std::span<const Range> ranges,
                          Target target);

} // namespace kiln::driver
