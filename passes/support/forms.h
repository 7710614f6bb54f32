// The forms that a kernel goes through. Each says what the passes after it may rely on, beside all
// that the earlier ones say. They are read off the IR itself, so they hold for edited files too.
#pragma once

#include "dialect/sched/sched.h"

namespace kiln::passes {

enum class Form : uint8_t {
  /// What the front end writes.
  Source,
  /// No sorts, prints or asserts. Ends the phase `normalize`.
  Normal,
  /// Every grid has its warps.
  Warps,
  /// Every dot has its unit.
  Units,
  /// Every tile of a program has a layout.
  Layouts,
  /// No op passes elements between warps, other than through a buffer.
  Exchanges,
  /// No grids. Ends the phase `plan`.
  Launches,
  /// No fetches or relays.
  Channels,
  /// Every channel joins roles. Ends the phase `schedule`.
  Roles,
  /// Every buffer and barrier has its place in shared memory. Ends the phase `memory`.
  Offsets,
  /// No guards: every op can be emitted. Ends the phase `finish`.
  Final,
};

std::optional<Form> formNamed(llvm::StringRef name);

/// Checks that a kernel has reached `from` and is not beyond `until`. Errors name `user`.
mlir::LogicalResult verifyForm(tile::KernelOp kernel, Form from, Form until, llvm::StringRef user);

} // namespace kiln::passes
