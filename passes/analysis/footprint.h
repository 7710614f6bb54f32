// An early estimate of a grid's shared memory, for choices that trade it for speed.
#pragma once

#include "dialect/sched/sched.h"
#include "passes/obstacle.h"
#include "runtime/variant.h"

namespace kiln::passes {

/// What is left once every buffer that a loop refills has two stages. May be negative.
int64_t spareSharedBytes(tile::GridOp grid, Target target);

/// A channel holds its bytes throughout, where a buffer shares them with later ones. This is what
/// keeps all of a grid's buffers from becoming channels of one stage.
Obstacle obstacleToChannels(tile::GridOp grid, Target target);

} // namespace kiln::passes
