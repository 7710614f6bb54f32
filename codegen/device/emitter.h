// Lowers the body of a `sched.launch` op by op. Each value becomes a list of registers:
//
//   a tile      its layout's registers        a tensor   its address, then its strides
//   a scalar    one register                  a buffer or a tensor map   its address
//   a channel   the variables of its cursor
#pragma once

#include "codegen/ptx/builder.h"
#include "passes/analysis/integers.h"
#include "passes/support/hardware.h"
#include "runtime/base/variant.h"

namespace kiln::codegen {

using layout::Layout;
using layout::Owner;
using layout::Point;

/// The threads that run the code being emitted: those of a role, or the whole block.
struct Team {
  Val lane, warp;
  /// How many warps it has, and how many of the block's come before its role's.
  int64_t warps = 0, firstWarp = 0;
  /// The named barrier of the whole team, and that of its first warpgroup's turn.
  int barrier = 0;
  int64_t firstTurn = 0;
  /// Only one thread is running.
  bool single = false;
  /// Where several teams run one role: how many, which this is, and where its buffers start.
  int64_t count = 1;
  Val number, offset;
};

class Emitter {
public:
  Emitter(Builder &builder, const Card &card, const passes::Integers &integers)
      : b(builder), card(card), integers(integers) {}

  static bool supports(mlir::Operation *op);
  /// Emits the ops of a block, and gives the registers of its terminator's operands.
  Vals emitBlock(mlir::Block &block, llvm::ArrayRef<Val> arguments = {});

  Vals operator[](mlir::Value value) const { return registers.at(value); }
  Val scalar(mlir::Value value) const { return registers.at(value).front(); }
  /// The registers in which values pass through control flow, where narrow elements share words.
  Vals flatten(mlir::ValueRange values);
  void define(mlir::Value value, llvm::ArrayRef<Val> vals) { registers[value] = Vals(vals); }
  /// Defines values from such registers.
  void defineAll(mlir::ValueRange values, llvm::ArrayRef<Val> vals);

  /// A scalar counts as a tile of one element, of which every thread has a replica.
  Layout layoutOf(mlir::Value value) const;
  mlir::Type elementOf(mlir::Value value);
  /// What this thread's lane and warp add to the positions of its elements along an axis.
  Val position(const Layout &layout, int64_t axis);
  /// Whether this thread is the first of those that hold the same elements.
  Val isFirstReplica(const Layout &layout);
  /// Whether each register holds an element of the tile rather than padding.
  Vals areElements(const Layout &layout, layout::Shape shape);
  /// The first lane's value, which tells ptxas that all lanes agree.
  Val fromFirstLane(Val value);
  /// The value in another lane, which `lane` names as the `mode` of `shfl.sync` reads it.
  Val shuffle(llvm::StringRef mode, Val value, Val lane);
  /// True in one lane of each warp, always the same.
  Val electLane();
  /// Runs `body` on one thread of the team.
  void once(llvm::function_ref<void()> body);
  /// As `sched.barrier`.
  void barrier(bool proxy);
  /// Waits until an mbarrier has completed the phase of this parity.
  void waitForPhase(Val barrier, Val parity);

  Builder &b;
  const Card &card;
  const passes::Integers &integers;
  Team team;
  /// The start of the block's shared memory, and the number of blocks in its cluster.
  Val shared, clusterSize;
  /// The variable with the parity of the next `sched.combine`.
  Val combinePhase;
  /// The ops before which to wait for the launch ahead, unless a condition is given and holds.
  llvm::DenseMap<mlir::Operation *, mlir::Value> waits;
  /// The condition of a `sched.run_ahead`, if there is one.
  Val runsAhead;
  /// The op before which the block waits for the others of its cluster to have started.
  mlir::Operation *firstToSend = nullptr;
  /// The registers that `mma.sync` leaves a thread. With few, ptxas is given less freedom.
  int64_t spare = passes::mostRegisters;
  bool isCrowded() const { return spare < 4 * passes::schedulingSlack; }
  /// The tensors that may change while the launch runs.
  llvm::DenseSet<mlir::Value> changing;
  /// For each loop with a `sched.skip`, how many steps it takes to its next iteration.
  llvm::DenseMap<mlir::Operation *, Val> strides;
  /// For each token, the registers of the operands that its dots are reading.
  llvm::DenseMap<mlir::Value, Vals> beingRead;
  /// The registers that the current block's wgmmas may read again in their loop's next iteration.
  Vals invariants;
  /// The elements that the windows of the current block have loaded, by their corner and offsets.
  using WindowKey = llvm::SmallVector<int64_t, 16>;
  std::map<WindowKey, std::map<Point, Val>> windows;

private:
  llvm::DenseMap<mlir::Value, Vals> registers;
};

// control.cpp
void emitLaunch(Emitter &e, sched::LaunchOp op);
void emit(Emitter &e, mlir::scf::IfOp op);
void emit(Emitter &e, mlir::scf::ForOp op);
void emit(Emitter &e, mlir::scf::WhileOp op);
void emit(Emitter &e, sched::BlockIndexOp op);
void emit(Emitter &e, sched::BlockCountOp op);
void emit(Emitter &e, sched::BarrierOp op);
void emit(Emitter &e, sched::FenceOp op);
void emit(Emitter &e, sched::LaneOp op);
void emit(Emitter &e, sched::WarpOp op);
void emit(Emitter &e, sched::TeamOp op);
void emit(Emitter &e, sched::SkipOp op);
void emit(Emitter &e, sched::TakeTurnOp op);
void emit(Emitter &e, sched::PassTurnOp op);

// registers.cpp
void emitElementwise(Emitter &e, mlir::Operation *op, Arithmetic arithmetic);
/// Whether the op rescales the rows of a dot's running sum, and has been emitted.
bool emitRescaling(Emitter &e, mlir::Operation *op);
void emit(Emitter &e, mlir::arith::ConstantOp op);
void emit(Emitter &e, sched::UndefinedOp op);
void emit(Emitter &e, tile::IotaOp op);
void emit(Emitter &e, tile::BroadcastOp op);
void emit(Emitter &e, tile::PermuteOp op);
void emit(Emitter &e, tile::ReshapeOp op);
void emit(Emitter &e, tile::SliceOp op);
void emit(Emitter &e, tile::ConcatOp op);
void emit(Emitter &e, sched::ExpOp op);

// overlap.cpp
void emit(Emitter &e, sched::RunAheadOp op);
void emit(Emitter &e, sched::AdmitOp op);

// programs.cpp
void emit(Emitter &e, sched::ProgramOp op);

// pieces.cpp
void emit(Emitter &e, sched::DealOp op);
void emit(Emitter &e, sched::PieceOp op);
void emit(Emitter &e, sched::SuspendOp op);
void emit(Emitter &e, sched::ResumeOp op);

// shuffles.cpp
void emit(Emitter &e, sched::ConvertOp op);

// nibbles.cpp
void emit(Emitter &e, tile::DecodeOp op);

// reductions.cpp
void emit(Emitter &e, tile::ReduceOp op);
void emit(Emitter &e, sched::FoldOp op);
void emit(Emitter &e, tile::ScanOp op);
void emit(Emitter &e, sched::ScanOp op);

// sweep.cpp
void emit(Emitter &e, tile::SweepOp op);

// global_memory.cpp
void emit(Emitter &e, tile::LoadOp op);
void emit(Emitter &e, tile::StoreOp op);
void emit(Emitter &e, tile::AtomicOp op);
void emit(Emitter &e, sched::CopyTileOp op);

// windows.cpp
/// False, having done nothing, unless a load is a window that gains from being loaded as one.
bool emitIfWindow(Emitter &e, tile::LoadOp op, llvm::StringRef instruction, Val fill);

// shared_memory.cpp
void emit(Emitter &e, sched::AllocOp op);
void emit(Emitter &e, sched::ViewOp op);
void emit(Emitter &e, sched::WriteOp op);
void emit(Emitter &e, sched::ReadOp op);
void emit(Emitter &e, sched::GatherOp op);
void emit(Emitter &e, sched::CountOp op);

// cluster.cpp
void setUpCombining(Emitter &e, sched::LaunchOp launch);
void emit(Emitter &e, sched::CombineOp op);

// channels.cpp
/// Leaves for a team the place that this one has reached in each channel; and takes up its own.
void handChannelsTo(Emitter &e, sched::LaunchOp launch, Val team, Val guard);
void takeChannelsOver(Emitter &e, sched::LaunchOp launch);
/// Keeps a producer, and so its block, until no other block has a slot left to release.
void awaitOtherBlocks(Emitter &e, sched::LaunchOp launch);
/// Whether a prefetch goes into its channel. If so, one thread runs `copy(buffer, barrier)`.
Val fillAhead(Emitter &e, sched::PrefetchOp op, llvm::function_ref<void(Val, Val)> copy);
/// Whether a prefetch has filled this acquired buffer. To be asked once each time.
Val wasFilledAhead(Emitter &e, mlir::Value buffer);
void emit(Emitter &e, sched::ChannelOp op);
void emit(Emitter &e, sched::AcquireOp op);
void emit(Emitter &e, sched::SendOp op);
void emit(Emitter &e, sched::ReceiveOp op);
void emit(Emitter &e, sched::ReleaseOp op);

// skewed_channels.cpp
/// False, having done nothing, unless the op is a skewed channel or one of its steps.
bool emitIfSkewed(Emitter &e, mlir::Operation *op);
void emit(Emitter &e, sched::CommitOp op);
void emit(Emitter &e, sched::AwaitOp op);

// tma.cpp
void emit(Emitter &e, sched::CopyOp op);
void emit(Emitter &e, sched::PrefetchOp op);
void emit(Emitter &e, sched::ClearOp op);
void emit(Emitter &e, sched::StoreBlockOp op);

// dots.cpp
void emit(Emitter &e, sched::DotOp op);
void emit(Emitter &e, sched::StepOp op);
void emit(Emitter &e, sched::AsTokenOp op);
void emit(Emitter &e, sched::WaitOp op);

} // namespace kiln::codegen
