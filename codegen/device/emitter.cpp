#include "codegen/device/emitter.h"

#include "codegen/device/overlap.h"
#include "codegen/ptx/vectors.h"
#include "dialect/tile/scalar.h"
#include "passes/analysis/registers.h"
#include "passes/support/rewriting.h"

#include <fmt/format.h>
#include <llvm/ADT/TypeSwitch.h>
#include <llvm/Support/SaveAndRestore.h>

using namespace mlir;

namespace kiln::codegen {
namespace {

/// Calls `use` with each lane and warp digit and this thread's value of it.
void forThreadDigits(const Team &team, const Layout &layout, int64_t axis,
                     function_ref<void(const layout::Digit &, Val)> use) {
  for (const Owner owner : {Owner::Lane, Owner::Warp}) {
    int64_t below = 1;
    for (const layout::Digit &digit : layout.digits(owner)) {
      if (digit.axis == axis)
        use(digit, (owner == Owner::Lane ? team.lane : team.warp) / below % digit.size);
      below *= digit.size;
    }
  }
}

using Word = SmallVector<int64_t, 4>;

/// The registers of a tile that were loaded as, or will be used as, each 32-bit word. None if its
/// elements are not narrow or not neighbours. Taking a word apart would wait for its load.
SmallVector<Word> wordsOf(const Layout &layout, Value value) {
  auto tile = dyn_cast<RankedTensorType>(value.getType());
  if (!tile || !llvm::is_contained({8U, 16U}, tile.getElementTypeBitWidth()))
    return {};
  const int64_t together = 32 / tile.getElementTypeBitWidth();
  int64_t axis = tile.getRank() - 1;
  while (axis >= 0 && layout.vector(axis) < together)
    --axis;
  SmallVector<Word> words;
  for (Point offset : layout.offsets(Owner::Register, tile.getRank()))
    if (axis >= 0 && offset[axis] % together == 0)
      for (Word &word = words.emplace_back(); std::ssize(word) < together; ++offset[axis])
        word.push_back(layout.registerAt(offset));
  return words;
}

/// Calls `use` with an op as its own type, if it has an `emit` of its own.
template <class Use>
bool dispatch(Operation *op, Use use) {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case<scf::IfOp, scf::ForOp, scf::WhileOp, arith::ConstantOp, tile::IotaOp, tile::BroadcastOp,
            tile::PermuteOp, tile::ReshapeOp, tile::ReduceOp, tile::ScanOp, tile::LoadOp,
            tile::StoreOp, tile::AtomicOp, sched::BlockIndexOp, sched::BlockCountOp,
            sched::ProgramOp, sched::BarrierOp, sched::FenceOp, sched::LaneOp, sched::SkipOp,
            sched::TakeTurnOp, sched::PassTurnOp, sched::SendOp, sched::CopyTileOp,
            sched::PrefetchOp, sched::RunAheadOp, sched::AdmitOp, sched::ClearOp,
            sched::UndefinedOp, sched::FoldOp, sched::ScanOp, sched::AllocOp, sched::ViewOp,
            sched::WriteOp, sched::ReadOp, sched::GatherOp, sched::CountOp, sched::ChannelOp,
            sched::AcquireOp, sched::CopyOp, sched::ReceiveOp, sched::ReleaseOp,
            sched::StoreBlockOp, sched::DotOp, sched::WaitOp, tile::DecodeOp, tile::SliceOp,
            tile::ConcatOp, sched::ExpOp, sched::AsTokenOp, sched::CombineOp, sched::WarpOp,
            sched::TeamOp, tile::SweepOp, sched::CommitOp, sched::AwaitOp, sched::StepOp,
            sched::ConvertOp, sched::DealOp, sched::PieceOp, sched::SuspendOp, sched::ResumeOp>(
          [&](auto typed) {
            use(typed);
            return true;
          })
      .Default(false);
}

/// Whether an op ends the second of two long runs of ops that each make a part of one tile. ptxas
/// would otherwise interleave as many runs as it thinks the registers hold, which is too many.
bool endsPairOfLongChunks(Operation *op) {
  constexpr int longRun = 96;
  const auto use = llvm::find_if(
      op->getUses(), [](OpOperand &any) { return isa<tile::ConcatOp>(any.getOwner()); });
  if (use == op->use_end() || op->getNumResults() != 1)
    return false;
  Operation *whole = use->getOwner();
  const unsigned part = use->getOperandNumber();
  if (part % 2 == 0 || part + 1 == whole->getNumOperands())
    return false;
  Operation *before = whole->getOperand(part - 1).getDefiningOp();
  return before && before->getBlock() == op->getBlock() && before->isBeforeInBlock(op) &&
         (llvm::hasNItemsOrMore(before->getIterator(), op->getIterator(), longRun) ||
          std::any_of(before->getIterator(), op->getIterator(),
                      [](Operation &link) { return passes::isLongFunction(&link); }));
}

/// Has what follows from one `pow`, such as the rest of its chunk, computed before the next begins.
/// That would otherwise be put off until all their branches have passed, and its inputs kept.
void finishBeforePower(Emitter &e, Operation *power) {
  Vals results;
  for (Operation *op = power->getPrevNode(); op; op = op->getPrevNode()) {
    if (passes::isPower(op) && !results.empty())
      return e.b.keepOrder(results);
    if (op->hasTrait<OpTrait::Elementwise>() && !tile::shapeOf(op->getResult(0)).empty() &&
        getElementTypeOrSelf(op->getResult(0)).isFloat() &&
        llvm::any_of(op->getUsers(), [&](Operation *user) {
          return user->getBlock() == op->getBlock() && power->isBeforeInBlock(user);
        }))
      results.append(e[op->getResult(0)]);
  }
}

bool holdsDots(Operation *op) {
  return llvm::any_of(passes::collect<Operation *>(op), llvm::IsaPred<sched::DotOp, sched::StepOp>);
}

/// Reads the thread's number anew, so that the addresses which follow from it are worked out again
/// and not kept in registers from earlier.
void forgetPlace(Emitter &e) {
  const Val thread = e.b.threadAnew();
  e.team.lane = thread % layout::warpSize;
  // ptxas can keep a role's warp in a uniform register, but still keeps what follows from it in
  // others. Only a thread with few to spare is better off working that out again.
  if (!e.card.roles || e.spare < passes::schedulingSlack)
    e.team.warp = (thread / layout::warpSize - e.team.firstWarp) % e.team.warps;
}

/// ptxas 13.0 may hand out registers that a loop's next iteration needs, if only wgmmas read them.
/// So they are also stored, in a branch that is never taken: grids have one dimension.
void keepAlive(Emitter &e, ArrayRef<Val> words) {
  if (words.empty())
    return;
  Builder &b = e.b;
  b.when(b.purePtx("mov.u32 $, %nctaid.y;", b.i32) > 1, [&] {
    for (const Val word : words)
      b.ptx("st.volatile.shared.b32 [$], $;", {e.shared, word});
  });
}

} // namespace

Vals Emitter::emitBlock(Block &block, ArrayRef<Val> arguments) {
  const llvm::SaveAndRestore outerWindows(windows, {});
  const llvm::SaveAndRestore outerTeam(team);
  const llvm::SaveAndRestore outerInvariants(invariants, {});
  // A producer leaves its consumers no addresses of copies to work out, so it costs them less.
  if (spare < passes::schedulingSlack / (card.roles ? 1 : 2) &&
      isa<scf::ForOp>(block.getParentOp()) && holdsDots(block.getParentOp()))
    forgetPlace(*this);
  defineAll(block.getArguments(), arguments);
  for (Operation &op : block) {
    if (op.hasTrait<OpTrait::IsTerminator>()) {
      keepAlive(*this, invariants);
      return flatten(op.getOperands());
    }
    if (isa<sched::RoleOp>(op))
      break;
    b.at(op.getLoc());
    awaitLaunchAheadBefore(*this, &op);
    if (passes::isPower(&op))
      finishBeforePower(*this, &op);
    if (!emitIfSkewed(*this, &op) && !dispatch(&op, [&](auto typed) { emit(*this, typed); }) &&
        !emitRescaling(*this, &op))
      emitElementwise(*this, &op, *tile::arithmeticOf(&op));
    if (op.getNumRegions() &&
        (spare < passes::mostRegisters ? holdsDots(&op) : passes::walksLongRow(&op)))
      forgetPlace(*this);
    if (endsPairOfLongChunks(&op))
      b.keepOrder((*this)[op.getResult(0)]);
  }
  return {};
}

bool Emitter::supports(Operation *op) {
  return dispatch(op, [](auto) {}) || tile::arithmeticOf(op) ||
         isa<sched::RoleOp, scf::YieldOp, scf::ConditionOp, tile::YieldOp>(op);
}

Vals Emitter::flatten(ValueRange values) {
  Vals all;
  for (const Value value : values) {
    const Vals &own = registers.at(value);
    const SmallVector<Word> words = wordsOf(layoutOf(value), value);
    for (const Word &word : words)
      all.push_back(pack(llvm::map_to_vector(word, [&](int64_t r) { return own[r]; }))[0]);
    if (words.empty())
      all.append(own);
  }
  return all;
}

void Emitter::defineAll(ValueRange values, ArrayRef<Val> vals) {
  for (const Value value : values) {
    Vals own(layoutOf(value).count(Owner::Register));
    const SmallVector<Word> words = wordsOf(layoutOf(value), value);
    for (const Word &word : words)
      for (auto [r, element] :
           llvm::zip(word, unpack(vals.consume_front(), elementOf(value), word.size())))
        own[r] = element;
    if (words.empty())
      for (Val &element : own)
        element = vals.consume_front();
    define(value, own);
  }
}

Layout Emitter::layoutOf(Value value) const {
  return isa<RankedTensorType, sched::TokenType>(value.getType()) ? sched::tileLayout(value)
                                                                  : Layout::replicated(team.warps);
}

Type Emitter::elementOf(Value value) {
  return b.typeOf(tile::dtypeOf(sched::tileOf(value.getType())));
}

Val Emitter::position(const Layout &layout, int64_t axis) {
  Val sum = b.int32(0);
  forThreadDigits(team, layout, axis,
                  [&](const layout::Digit &digit, Val value) { sum = sum + value * digit.stride; });
  return sum;
}

Val Emitter::isFirstReplica(const Layout &layout) {
  Val first = b.boolean(true);
  forThreadDigits(team, layout, layout::noAxis,
                  [&](const layout::Digit &, Val value) { first = first & (value == 0); });
  return first;
}

Vals Emitter::areElements(const Layout &layout, layout::Shape shape) {
  const SmallVector<Point> offsets = layout.offsets(Owner::Register, shape.size());
  Vals inside(offsets.size(), b.boolean(true));
  for (const int64_t axis : llvm::seq(std::ssize(shape))) {
    const int64_t reach = layout.threadReach(axis);
    Val first;
    for (auto [flag, offset] : llvm::zip(inside, offsets)) {
      if (offset[axis] + reach < shape[axis])
        continue;
      first = first.isSet() ? first : position(layout, axis);
      flag = flag & (first < shape[axis] - offset[axis]);
    }
  }
  return inside;
}

void Emitter::once(function_ref<void()> body) {
  if (team.single)
    return body();
  const Team all = team;
  b.when(team.warp == 0, [&] {
    b.when(electLane(), [&] {
      team.single = true;
      team.lane = team.warp = b.int32(0);
      body();
    });
  });
  team = all;
}

void Emitter::barrier(bool proxy) {
  if (proxy)
    b.ptx("fence.proxy.async.shared::cta;");
  if (team.count > 1)
    b.ptx(fmt::format("bar.sync $, {};", team.warps * layout::warpSize),
          {team.number + team.barrier});
  else
    b.ptx(fmt::format("bar.sync {}, {};", team.barrier, team.warps * layout::warpSize));
}

void Emitter::waitForPhase(Val barrier, Val parity) {
  // Given a time to wait, in nanoseconds, a thread sleeps until the phase ends. A producer then
  // leaves its scheduler to the consumers, which poll, so as to go on at once.
  b.ptx(fmt::format(
            "{{ .reg .pred done; wait: mbarrier.try_wait.parity.shared::cta.b64 done, [$], ${}; "
            "@!done bra wait; }}",
            team.single ? ", 10000000" : ""),
        {barrier, parity});
}

Val Emitter::fromFirstLane(Val value) {
  return b.ptx("shfl.sync.idx.b32 $, $, 0, 31, -1;", {b.result(b.i32), value})[0];
}

Val Emitter::shuffle(StringRef mode, Val value, Val lane) {
  const Type own = b.integer(value.width());
  const Val bits = b.cast(Cast::Bits, value, own);
  const std::string text =
      fmt::format("shfl.sync.{}.b32 $, $, $, {}, -1;", mode.str(), mode == "up" ? 0 : 31);
  auto word = [&](Val part) {
    return b.resize(b.ptx(text, {b.result(b.i32), b.resize(part, b.i32), lane})[0], own);
  };
  Val other = word(bits);
  if (value.width() == 64)
    other = other | word(bits >> 32) << 32;
  return b.cast(Cast::Bits, other, value.type());
}

Val Emitter::electLane() { return b.ptx("elect.sync _|$, 0xffffffff;", b.result(b.i1))[0]; }

} // namespace kiln::codegen
