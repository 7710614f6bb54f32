// How many registers a thread needs, from the liveness of its tiles. Every choice that depends on
// registers asks this model; `scripts/registers.py` holds it against ptxas.
//
// A tile takes as many as the thread has distinct elements of it, so a broadcast takes few. An
// index tile that is linear takes none, nor does one that an op or two make from broadcasts. ptxas
// interleaves a run of elementwise ops, element by element, so what is made and used up within such
// a run is not counted, except by `after`.
//
// That is what a thread needs, and decides what fits. Given room, ptxas takes more: that is what
// the model expects (`expected_registers.cpp`), and decides how many blocks a multiprocessor holds.
#pragma once

#include "dialect/sched/sched.h"

namespace kiln::passes {

class Registers {
public:
  /// Of what runs inside `scope`. Tiles that have no layout yet are spread over `warps`.
  explicit Registers(mlir::Operation *scope, int64_t warps = 1);

  /// The most at any point of the scope, with those for addresses and counters.
  int64_t needed() const { return neededIn(scope); }
  /// What ptxas is likely to take, up to the limit of a scope that has layouts; or what is needed,
  /// if that is over the limit.
  int64_t expected() const;
  /// The count where every tile of floats is kept until its last use, as ptxas prefers. In detail,
  /// it also counts each scalar, and packs masks loosely.
  Registers keepingFloats(bool inDetail = false) const;
  /// The most that are needed inside one op that has regions.
  int64_t neededIn(mlir::Operation *op) const;
  /// Those of the tiles that are live just before an op, and just after it.
  int64_t before(mlir::Operation *op) const { return points.lookup(op).before; }
  int64_t after(mlir::Operation *op) const { return points.lookup(op).after; }
  /// Those of one value.
  int64_t of(mlir::Value value) const { return sizes.lookup(value).registers; }
  /// Where the most are needed, the largest tile of the source line that holds most. May be null.
  mlir::Value largest() const;

private:
  struct Size {
    int64_t registers = 0;
    /// One bit for each axis along which its elements may differ.
    unsigned varying = 0;
    /// How many ops make it anew from much smaller tiles, as ptxas will; zero if it is kept.
    int remade = 0;
    /// Its registers if it is kept all the same.
    int64_t kept = 0;
  };
  struct Point {
    int64_t before = 0, after = 0, inside = 0;
  };
  class Live;

  void measure(mlir::Value value, int64_t warps);
  void walkScope();
  int64_t walkRegions(mlir::Operation *op, Live &live);
  int64_t walkBackwards(mlir::Block &block, Live &live);
  int64_t count(const Live &live, int64_t extra = 0);

  mlir::Operation *scope;
  int64_t untiled;
  llvm::DenseMap<mlir::Value, Size> sizes;
  llvm::DenseMap<mlir::Operation *, Point> points;
  bool relaxed = false;
  int64_t peak = 0;
  llvm::SmallVector<mlir::Value> atPeak;
};

/// The registers that each thread of a block of so many warps can have.
int64_t registerLimit(int64_t warps, int64_t resident = 1);

/// The same for the threads that run an op, counting on a producer's if there is going to be one.
int64_t registerLimit(mlir::Operation *op);

/// Whether an op holds loads with a set depth, as keep-rereads gives long rows on a card without
/// clusters. Those take all the registers that there are.
bool walksLongRow(mlir::Operation *op);

/// Whether ptxas is told how many blocks of a launch without roles share a multiprocessor. Left to
/// itself, it spills to make room for one more: even where the channels leave no shared memory for
/// that, or long rows would push each other out of the caches, and by a register or two in `pow`.
bool fixesResidentBlocks(sched::LaunchOp launch);

/// Whether a tile goes to shared memory without passing through the registers of its program.
bool isOnlyCopied(mlir::Value tile);

/// Whether an op is an exact function, which takes a long chain of instructions for each element.
bool isLongFunction(mlir::Operation *op);

/// Whether an op is `pow` on a tile: the longest of them, at about a hundred instructions.
bool isPower(mlir::Operation *op);

/// Whether an op's code has a branch for rare operands, which all its results have to cross.
bool branches(mlir::Operation *op);

} // namespace kiln::passes
