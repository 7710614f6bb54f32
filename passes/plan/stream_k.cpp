#include "passes/plan/stream_k.h"

#include "passes/analysis/linear.h"
#include "passes/analysis/sums.h"
#include "passes/support/loops.h"

using namespace mlir;

namespace kiln::passes {
namespace {

using enum arith::CmpIPredicate;

bool holdsWords(Type type) {
  return isa<RankedTensorType>(type) && getElementTypeOrSelf(type).getIntOrFloatBitWidth() == 32;
}

Value scratchOfWords(Value rows, int64_t columns, Writer &host) {
  const Type word = host.getIntegerType(32, /*isSigned=*/false);
  return host.make<tile::ScratchOp>(tile::MemoryType::get(host.getContext(), 2, word),
                                    ValueRange{rows, host.index(columns)}, /*zeroed=*/false,
                                    nullptr);
}

/// A launch of its own clears them, since that can overlap its neighbours as a memset cannot.
Value clearedFlags(sched::LaunchOp launch, Value blocks, Writer &host) {
  constexpr int64_t warps = 4, rows = 256;
  const int64_t columns = sched::warpsAt(launch);
  const Value flags = scratchOfWords(blocks, columns, host);
  const Value count = host.make<tile::CeilDivOp>(blocks, host.index(rows));
  auto clearing =
      host.make<sched::LaunchOp>(count, host.index(1), warps, /*persistent=*/false,
                                 launch.getOverlap() || launch.getMayOverlap(), nullptr);
  const OpBuilder::InsertionGuard guard(host);
  host.createBlock(&clearing.getBodyRegion());
  const Value top = host.make<arith::MulIOp>(host.make<sched::BlockIndexOp>(), host.index(rows));
  const Type type = layout::withLayout(tile::tileType({rows, columns}, host.getI32Type()),
                                       layout::Layout::blocked({rows, columns}, 1, 1, warps));
  const Value zeros =
      host.make<tile::BroadcastOp>(type, host.constant(host.getI32Type(), 0), ArrayRef<int64_t>());
  host.make<tile::StoreOp>(
      zeros, flags,
      ArrayRef<tile::Subscript>{{top, blocks, 0}, {host.index(0), host.index(columns), 1}});
  return flags;
}

/// Has a loop run `count` of its `steps` steps, from step `first` on and round.
void rotate(scf::ForOp loop, Value first, Value count, Value steps) {
  Writer writer(loop);
  const Value start = loop.getLowerBound(), step = loop.getStep(), zero = writer.index(0);
  loop.setLowerBound(zero);
  loop.setUpperBound(count);
  loop.setStep(writer.index(1));
  writer.setInsertionPointToStart(loop.getBody());
  auto onward = writer.make<arith::AddIOp>(first, loop.getInductionVar());
  const Value wrapped = writer.make<arith::SubIOp>(onward, steps);
  // The bounds change nothing, but tell later passes that it fits 32 bits.
  const Value number = writer.make<arith::MinSIOp>(
      writer.make<arith::MaxSIOp>(
          writer.select(writer.compare(slt, onward, steps), onward, wrapped), zero),
      steps);
  const Value index = writer.make<arith::AddIOp>(start, writer.make<arith::MulIOp>(number, step));
  loop.getInductionVar().replaceAllUsesExcept(index, onward);
}

void resumeIf(Value condition, scf::ForOp loop, Value words, Value flags) {
  Writer writer(loop);
  auto branch = writer.make<scf::IfOp>(loop.getResultTypes(), condition, /*withElseRegion=*/true);
  writer.setInsertionPointToStart(branch.thenBlock());
  writer.make<scf::YieldOp>(
      writer.make<sched::ResumeOp>(loop.getResultTypes(), words, flags).getValues());
  writer.setInsertionPointToStart(branch.elseBlock());
  writer.make<scf::YieldOp>(loop.getInitArgs());
  loop.getInitArgsMutable().assign(branch.getResults());
}

/// Otherwise the program goes on to its epilogue.
void suspendIf(Value condition, scf::ForOp loop, Value words, Value flags) {
  Block *program = loop->getBlock();
  Writer writer(program->getTerminator());
  auto branch = writer.make<scf::IfOp>(condition, /*withElseRegion=*/true);
  branch.elseBlock()->getOperations().splice(branch.elseBlock()->begin(), program->getOperations(),
                                             std::next(loop->getIterator()), branch->getIterator());
  writer.setInsertionPointToStart(branch.thenBlock());
  writer.make<sched::SuspendOp>(loop.getResults(), words, flags);
}

} // namespace

scf::ForOp loopToStream(tile::GridOp grid, const Integers &integers) {
  const SmallVector<scf::ForOp> loops = collect<scf::ForOp>(grid);
  if (loops.size() != 1 || loops[0]->getParentOp() != grid)
    return nullptr;
  scf::ForOp loop = loops[0];
  auto isFixed = [&](Value bound) {
    return isKnownToHost(bound, grid) && integers[bound].low >= 0 && integers[bound].fitsInt32();
  };
  auto standsInTheWay = [&](Operation *op) {
    return (hasEffect(op) || isa<sched::StoreBlockOp, sched::GuardOp, scf::WhileOp>(op)) &&
           !loop->isBeforeInBlock(grid.getBody()->findAncestorOpInBlock(*op));
  };
  const bool suits = !collect<sched::DotOp>(loop).empty() && loop.getNumResults() > 0 &&
                     llvm::all_of(loop.getResultTypes(), holdsWords) &&
                     llvm::all_of(loop->getOperands().take_front(3), isFixed) &&
                     llvm::none_of(collect<Operation *>(grid), standsInTheWay) &&
                     runsInAnyOrder(loop, loop);
  return suits ? loop : nullptr;
}

void stream(scf::ForOp loop, bool alwaysRuns) {
  auto pieces = cast<scf::ForOp>(loop->getParentOp());
  auto launch = cast<sched::LaunchOp>(pieces->getParentOp());
  Writer host(launch);
  auto onHost = [&](Value bound) { return copyOutOf(launch, bound, host); };
  const Value start = onHost(loop.getLowerBound()), stop = onHost(loop.getUpperBound());
  const Value steps = countSteps(host, start, stop, onHost(loop.getStep()), /*moderate=*/true);
  const Value programs = launch.getBlocks(), blocks = host.make<tile::SmCountOp>();
  int64_t registers = 0;
  for (const Value sum : loop.getResults())
    registers += static_cast<int64_t>(
        llvm::alignTo(layout::layoutOf(sum).count(layout::Owner::Register), 4));
  const Value words =
      scratchOfWords(blocks, registers * sched::warpsAt(launch) * layout::warpSize, host);
  const Value flags = clearedFlags(launch, blocks, host);

  pieces.setUpperBound(Writer(pieces).make<sched::DealOp>(programs, steps, blocks));
  Writer writer(&pieces.getBody()->front());
  auto piece = writer.make<sched::PieceOp>(pieces.getInductionVar(), programs, steps, blocks);
  pieces.getInductionVar().replaceAllUsesExcept(piece.getNumber(), piece);
  writer.setInsertionPoint(loop);
  auto within = [&](Value value, int64_t least) -> Value {
    return writer.make<arith::MaxSIOp>(writer.make<arith::MinSIOp>(value, steps),
                                       writer.index(least));
  };
  const Value first = within(piece.getFirst(), 0), count = within(piece.getCount(), alwaysRuns);
  const Value isPart = writer.compare(slt, count, steps);
  auto isPartThat = [&](arith::CmpIPredicate starts) -> Value {
    return writer.make<arith::AndIOp>(isPart, writer.compare(starts, first, writer.index(0)));
  };
  const Value isHead = isPartThat(eq), isRest = isPartThat(ne);
  resumeIf(isRest, loop, words, flags);
  rotate(loop, first, count, steps);
  suspendIf(isHead, loop, words, flags);
}

} // namespace kiln::passes
