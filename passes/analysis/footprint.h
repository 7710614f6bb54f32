// How much shared memory a grid's programs are going to need, before it is planned.
#pragma once

#include "dialect/sched/sched.h"
#include "passes/support/obstacle.h"

namespace kiln::passes {

class Room {
public:
  /// Of a grid or a launch, which is to have `resident` blocks on a multiprocessor.
  explicit Room(mlir::Operation *scope, int64_t resident = 1);

  /// The bytes left beside all buffers, with two stages of each operand that a loop loads, or as
  /// many as hints ask for if those fit. May be negative.
  int64_t spare() const { return comfortable >= hinted ? comfortable - hinted : comfortable; }
  /// What a third stage of each fetch in a loop would take.
  int64_t stageBytes() const { return stage; }
  /// Channels never share bytes, so they need room for every operand at once, and for an exchange.
  Obstacle obstacleToChannels() const;
  /// What keeps a load from having a channel as well.
  Obstacle obstacleTo(tile::LoadOp load, sched::BufferType type) const;
  /// Counts a buffer, or the channel of a fetch, a relay or a load.
  void take(mlir::Operation *op, sched::BufferType type);

private:
  int64_t comfortable, least, stage = 0;
  /// What hints ask for beyond that.
  int64_t hinted = 0;
};

/// The bytes that count against the limit on one tile.
int64_t heldBytes(mlir::Type tile);

} // namespace kiln::passes
