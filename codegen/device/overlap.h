// Programmatic dependent launch: where a launch waits for the one ahead, and admits the next.
#pragma once

#include "codegen/device/emitter.h"

namespace kiln::codegen {

/// Waits for the launch ahead, if the threads that run `op` could not go further without it.
void awaitLaunchAheadBefore(Emitter &e, mlir::Operation *op);

/// Waits for the launch ahead, if no op of `launch` is sure to. Otherwise it could end first, and
/// the next launch, which waits only for this one, would run beside the one ahead.
void awaitLaunchAheadIfIdle(Emitter &e, sched::LaunchOp launch);

/// Whether a launch lets the next one start while the one ahead may still be running.
bool admitsBeforeWaiting(sched::LaunchOp launch);

/// A launch that overlaps may start once every block ahead of it has said so, or has ended. One
/// that has run ahead waits first.
void admitNextLaunch(Emitter &e, mlir::Operation *from);

} // namespace kiln::codegen
