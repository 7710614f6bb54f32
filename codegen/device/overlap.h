// Programmatic dependent launch: where a launch waits for the one ahead, and admits the next.
#pragma once

#include "codegen/device/emitter.h"

namespace kiln::codegen {

/// Finds the ops that have to follow the launch ahead. It waits at once if nothing else is sure to,
/// or the next launch, which waits only for this one, could run beside the one ahead.
void placeWaits(Emitter &e, sched::LaunchOp launch);

/// Waits, if `op` is one of those.
void awaitLaunchAheadBefore(Emitter &e, mlir::Operation *op);

/// Whether a launch lets the next one start while the one ahead may still be running.
bool admitsBeforeWaiting(sched::LaunchOp launch);

/// A launch that overlaps may start once every block ahead of it has said so, or has ended. A
/// producer waits first, since it may not have had to yet.
void admitNextLaunch(Emitter &e, mlir::Operation *from);

} // namespace kiln::codegen
