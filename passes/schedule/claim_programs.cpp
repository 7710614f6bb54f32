// Lets the blocks of an uneven grid claim programs as they become free, instead of taking every
// n-th. The producer, which runs ahead, draws the numbers and sends them to the consumers.
//
//   scf.for %p = block_index to %n step block_count {       scf.while (%p = block_index) %p < %n {
//     ...                                             ->      ...
//   }                                                         %p = block_count + tile.atomic add 1
//                                                             sched.send %p, %numbers
//
// Clearing the counter takes microseconds, so a grid whose programs all start at once has none.
#include "passes/analysis/accesses.h"
#include "passes/support/pass.h"
#include "passes/support/rewriting.h"

using namespace mlir;

namespace kiln::passes {
namespace {

/// Replaces a program loop by one whose next number comes from `next`.
void replaceLoop(scf::ForOp loop, function_ref<Value(Writer &)> next) {
  Writer writer(loop);
  const Value first = loop.getLowerBound();
  auto repeat = writer.make<scf::WhileOp>(first.getType(), first);
  Block *test = writer.createBlock(&repeat.getBefore(), {}, first.getType(), writer.getLoc());
  writer.make<scf::ConditionOp>(
      writer.compare(arith::CmpIPredicate::slt, test->getArgument(0), loop.getUpperBound()),
      test->getArguments());
  repeat.getAfter().takeBody(loop.getRegion());
  writer.setInsertionPoint(repeat.getYieldOp());
  repeat.getYieldOp()->setOperands(next(writer));
  loop.erase();
}

void claim(sched::LaunchOp launch, ArrayRef<sched::ProgramOp> programs) {
  Writer host(launch);
  const Value atOnce = host.make<arith::MulIOp>(
      host.make<tile::SmCountOp>(), host.index(static_cast<int64_t>(launch.getResident())));
  const Value claims = host.compare(arith::CmpIPredicate::sgt, launch.getBlocks(), atOnce);
  const Value drawn = host.make<tile::ScratchOp>(
      tile::MemoryType::get(host.getContext(), 1, host.getI64Type()),
      host.select(claims, host.index(1), host.index(0)), /*zeroed=*/true, nullptr);
  host.setInsertionPointToStart(launch.getBody());
  const auto slot = sched::BufferType::holding({1}, host.getI64Type(), 0);
  const Value numbers = host.make<sched::ChannelOp>(
      host.getType<sched::ChannelType>(slot), /*stages=*/1, false, false, false, nullptr, nullptr);
  for (const sched::ProgramOp program : programs) {
    auto loop = cast<scf::ForOp>(program->getParentOp());
    const bool draws = loop->getParentOfType<sched::RoleOp>().getSingle();
    const Value blocks = loop.getStep(), current = loop.getInductionVar();
    replaceLoop(loop, [&](Writer &writer) {
      Value number;
      if (draws) {
        const Value ticket = writer.make<tile::AtomicOp>(tile::AtomicKind::Add, writer.index(1),
                                                         drawn, tile::Subscript{writer.index(0)});
        number = writer.make<arith::AddIOp>(blocks, writer.select(claims, ticket, current));
        writer.make<sched::SendOp>(number, numbers);
      } else {
        number =
            writer.read(writer.make<sched::ReceiveOp>(numbers).getResult(0), writer.getI64Type());
        writer.make<sched::ReleaseOp>(numbers, 0);
      }
      return number;
    });
  }
}

} // namespace

#define GEN_PASS_DEF_CLAIMPROGRAMS
#include "passes/passes.h.inc"

struct ClaimPrograms : impl::ClaimProgramsBase<ClaimPrograms> {
  LogicalResult run(KernelOp kernel) override {
    for (const sched::LaunchOp launch : collect<sched::LaunchOp>(kernel)) {
      SmallVector<sched::ProgramOp> programs = collect<sched::ProgramOp>(launch);
      llvm::erase_if(programs, [](sched::ProgramOp program) {
        return !program->getParentOfType<sched::RoleOp>();
      });
      if (programs.size() == 2 &&
          llvm::all_of(programs,
                       [](sched::ProgramOp program) {
                         return program.getUneven() && isa<scf::ForOp>(program->getParentOp());
                       }) &&
          !ruledOut(launch, "balancing of uneven programs",
                    programs.back()->getParentOfType<sched::RoleOp>().getSingle()
                        ? nullptr
                        : "some operands come by cp.async"))
        claim(launch, programs);
    }
    return success();
  }
};

} // namespace kiln::passes
