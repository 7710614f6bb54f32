// Matrix products by wgmma, and the waits for them.
#include "codegen/ptx/vectors.h"
#include "codegen/units/dots.h"
#include "dialect/sched/layout_rules.h"
#include "dialect/tile/scalar.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/slice.h"
#include "passes/analysis/tensor_cores.h"
#include "passes/analysis/twins.h"
#include "passes/support/hardware.h"

#include <fmt/format.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

using namespace mlir;

namespace kiln::codegen {
namespace {

/// Whether a dot reads a buffer in many steps, and just as an earlier one in its block does.
bool isReadAgain(sched::DotOp dot, Value buffer) {
  constexpr int64_t manySteps = 16, stepBytes = 32;
  if (dot.countTerms() * dot.getRhs().getType().getElementBytes() < manySteps * stepBytes)
    return false;
  for (Operation *op = dot->getPrevNode(); op; op = op->getPrevNode())
    if (auto earlier = dyn_cast<sched::DotOp>(op)) {
      const Value read = buffer == dot.getRhs() ? Value(earlier.getRhs()) : Value(earlier.getLhs());
      if (read.getType() == buffer.getType() && earlier.getFirstColumn() == dot.getFirstColumn() &&
          sched::underlying(read) == sched::underlying(buffer))
        return true;
    }
  return false;
}

/// Describes to wgmma the part of a buffer that a warpgroup reads.
class Descriptor {
public:
  /// The warpgroup's part is the `share`-th run of `length` along the axis that is not summed.
  Descriptor(Emitter &e, sched::DotOp dot, Value buffer, int64_t sumAxis, Val share, int64_t length)
      : type(cast<sched::BufferType>(buffer.getType())), sumAxis(sumAxis) {
    const int64_t swizzle = type.getSwizzle();
    // The two strides step from panel to panel and from eight rows to the next. Only where there
    // is no swizzle and the rows are summed over do they change places.
    int64_t leading = type.getRows() * swizzle, stride = 8 * swizzle;
    if (swizzle == 16 && type.getInner() != sumAxis)
      std::swap(leading, stride);
    const int64_t mode = swizzle == 16 ? 0 : 8 - llvm::Log2_64(swizzle);
    const Val address = (e.scalar(buffer) + share * offsetOf(length, 0)) & 0x3ffff;
    low = address >> 4 | (leading >> 4 & 0x3fff) << 16;
    // ptxas would keep every step's descriptor from the one dot to the other, and spill for that.
    if (isReadAgain(dot, buffer))
      low = e.fromFirstLane(low);
    high = e.b.int32((stride >> 4 & 0x3fff) | mode << 30);
  }

  /// The halves are joined last, since a step carries nothing into the high one.
  Val at(int64_t outer, int64_t k) const {
    Builder &b = *low.builder;
    return b.purePtx("mov.b64 $, {$, $};", b.i64, {low + (offsetOf(outer, k) >> 4), high});
  }

private:
  int64_t offsetOf(int64_t outer, int64_t k) const {
    return sumAxis == 1 ? type.getOffset({outer, k}) : type.getOffset({k, outer});
  }

  sched::BufferType type;
  int64_t sumAxis;
  Val low, high;
};

/// Makes registers pass through an instruction, so that nothing that touches them moves across it.
Vals tieTo(Builder &b, const std::string &text, ArrayRef<Val> values) {
  return b.ptx(text, updated(values));
}

/// What the instructions take from registers beside their sums, in the order of their issue.
Vals wordsOf(Emitter &e, sched::DotOp op, int64_t step) {
  const Layout layout = sched::productLayout(op);
  std::optional<Fragments> left;
  if (isa<RankedTensorType>(op.getLhs().getType()))
    left = heldFragments(e, op);
  Vals words;
  for (int64_t k = 0; k < op.countTerms(); k += step) {
    for (int64_t row = 0; row < layout.extent(0); row += rowStep(layout)) {
      if (left)
        words.append(left->words(row, k, 2));
      if (op.getMetadata())
        words.push_back(metadataAt(e, op.getMetadata(), row, k));
    }
  }
  return words;
}

/// The most columns of one instruction. ptxas wants its operands to fit the registers that a block
/// starts with, whatever a role claims later.
int64_t widestWgmma(sched::DotOp op, int64_t columns) {
  auto launch = op->getParentOfType<sched::LaunchOp>();
  const int64_t threads =
      layout::warpSize * static_cast<int64_t>(launch.getWarps() * launch.getResident());
  return columns / 2 + passes::besideTiles < passes::registerFileBytes / 4 / threads
             ? columns
             : passes::stripColumns;
}

std::string wgmmaText(sched::DotOp op, int64_t columns, int64_t k, int64_t step) {
  const DType type = operandType(op, op.getRhs());
  std::string text = fmt::format("wgmma.mma_async{}.sync.aligned.m64n{}k{}.{}.{}.{} $, $, $",
                                 op.getMetadata() ? ".sp" : "", columns, step,
                                 ptxName(tile::dtypeOf(op.getTile())),
                                 operandName(operandType(op, op.getLhs())), operandName(type));
  if (op.getMetadata())
    text += fmt::format(", $, {}", k / step % 2);
  text += !isFloat(type) ? ", $" : op.getNegated() ? ", $, -1, 1" : ", $, 1, 1";
  if (auto left = dyn_cast<sched::BufferType>(op.getLhs().getType()); left && bytesOf(type) == 2)
    text += fmt::format(", {}", 1 - left.getInner());
  if (bytesOf(type) == 2)
    text += fmt::format(", {}", op.getRhs().getType().getInner());
  return text + ";";
}

/// Moves each op without effects down to the first op with effects that needs it.
void sinkArithmetic(Block *block) {
  const auto ops = llvm::to_vector(llvm::make_pointer_range(*block));
  DenseMap<Operation *, size_t> neededAt;
  for (const size_t index : llvm::reverse(llvm::seq(ops.size()))) {
    Operation *op = ops[index];
    size_t first = op->use_empty() || !isMemoryEffectFree(op) ? index : ops.size();
    for (Operation *user : op->getUsers())
      first = std::min(first, neededAt.at(user));
    neededAt[op] = first;
  }
  for (Operation *op : ops)
    if (Operation *place = ops[neededAt.at(op)]; place != op)
      op->moveBefore(place);
}

/// The registers of the last tile of exponentials before a wait. Where there is none, those of the
/// last tile that is computed before the wait and used after it.
Vals slowestBefore(Emitter &e, sched::WaitOp wait) {
  Vals last;
  for (Operation *op = wait->getPrevNode(); op && !isa<sched::WaitOp>(op); op = op->getPrevNode()) {
    if (!op->hasTrait<OpTrait::Elementwise>() || tile::shapeOf(op->getResult(0)).size() != 2 ||
        passes::isRepeated(op->getResult(0)) || e[op->getResult(0)].size() < 16)
      continue;
    if (isa<tile::Exp2Op>(op))
      return e[op->getResult(0)];
    if (last.empty() && llvm::any_of(op->getUsers(), [&](Operation *user) {
          return user->getBlock() == wait->getBlock() && wait->isBeforeInBlock(user);
        }))
      last = e[op->getResult(0)];
  }
  return last;
}

/// Moves the instructions that make some values, and those that follow from them, from before `pin`
/// to the end of its block.
void delayArithmetic(Operation *pin, ArrayRef<Val> late) {
  SmallVector<Operation *> run;
  for (Operation *op = pin->getPrevNode();
       op && (isMemoryEffectFree(op) || isa<LLVM::CallIntrinsicOp, LLVM::CallOp>(op));
       op = op->getPrevNode())
    run.push_back(op);
  DenseSet<Value> following;
  for (const Val value : late)
    following.insert(value.value);
  auto follows = [&](ValueRange values) {
    return llvm::any_of(values, [&](Value value) { return following.contains(value); });
  };
  for (Operation *op : llvm::reverse(run))
    if (follows(op->getOperands()))
      following.insert_range(op->getResults());
  SetVector<Operation *> delayed;
  for (Operation *op : run)
    if (follows(op->getResults()) &&
        llvm::all_of(op->getUsers(), [&](Operation *user) { return delayed.contains(user); }))
      delayed.insert(op);
  for (Operation *op : llvm::reverse(delayed))
    op->moveBefore(pin->getBlock(), pin->getBlock()->end());
}

/// Finds the operands whose registers are surely all written anew between two runs of a dot in a
/// loop. Slices and joins only rename registers, and LLVM or ptxas may do arithmetic just once.
class Renewals {
public:
  explicit Renewals(sched::DotOp dot)
      : dot(dot), loop(dot->getParentOfType<LoopLikeOpInterface>()) {}

  bool mayBeReadAgain(Value operand) {
    return loop && operand && isa<RankedTensorType>(operand.getType()) && !isRenewed(operand);
  }

private:
  bool isRenewed(Value value) {
    Region *region = value.getParentRegion();
    if (!loop->isAncestor(region->getParentOp()) || stale.contains(value))
      return false;
    if (fresh.contains(value))
      return true;
    // Meeting a value again means that a loop carries it round. In the dot's own loop it may then
    // survive an iteration. An inner loop only hands on what entered it, so assume the best there.
    if (!asked.insert(value).second)
      return region->getParentOfType<LoopLikeOpInterface>() != loop;
    const bool renewed = comesAnew(value);
    asked.erase(value);
    // Values found fresh so far may have assumed that this one is.
    if (!renewed)
      fresh.clear();
    (renewed ? fresh : stale).insert(value);
    return renewed;
  }

  static bool isConstant(Value tile) {
    auto slice = tile.getDefiningOp<tile::SliceOp>();
    return slice ? isConstant(slice.getSource())
                 : passes::constantReal(tile) || passes::constantInteger(tile);
  }

  bool comesAnew(Value value) {
    auto renewed = [&](Value source) { return isRenewed(source); };
    Operation *op = value.getDefiningOp();
    if (isa_and_present<tile::ConcatOp>(op))
      return llvm::all_of(op->getOperands(), renewed);
    // LLVM may decide a mask register by register. ptxas makes constants anew as it needs them.
    if (auto select = dyn_cast_if_present<arith::SelectOp>(op);
        select && !isRenewed(select.getCondition()))
      return llvm::any_of(op->getOperands(), renewed) &&
             llvm::all_of(op->getOperands().drop_front(),
                          [&](Value side) { return isConstant(side) || isRenewed(side); });
    if (op && !isa<scf::IfOp, scf::ForOp, scf::WhileOp>(op))
      return isa<sched::DotOp>(op) || !isMemoryEffectFree(op) ||
             llvm::any_of(op->getOperands(), renewed);
    // Neither the way into the loop follows a run of the dot, nor a branch that goes round it.
    SmallVector<Value> sources;
    for (OpOperand *source : passes::incoming(value))
      if (Operation *from = source->getOwner();
          from != loop &&
          !(op && op->isAncestor(dot) && !from->getBlock()->findAncestorOpInBlock(*dot)))
        sources.push_back(source->get());
    return !sources.empty() && llvm::all_of(sources, renewed);
  }

  Operation *dot, *loop;
  DenseSet<Value> asked, fresh, stale;
};

class Wgmma {
public:
  Wgmma(Emitter &e, sched::DotOp op)
      : e(e), b(e.b), op(op), layout(sched::productLayout(op)), columns(columnsPerWarp(layout)),
        terms(op.countTerms()), sparsity(op.getMetadata() ? 2 : 1),
        step(sparsity * 32 / op.getRhs().getType().getElementBytes()),
        firstColumn(static_cast<int64_t>(op.getFirstColumn())),
        firstTerm(op.getTerms() ? 0 : sched::shapeOf(op.getRhs())[0] - terms),
        right(e, op, op.getRhs(), 0, firstAlong(1) / columns, columns) {
    if (isa<sched::BufferType>(op.getLhs().getType()))
      left.emplace(e, op, op.getLhs(), 1, firstAlong(0) / 64, 64);
  }

  /// Leaves the sums in flight.
  Vals start() {
    const int64_t pieces = static_cast<int64_t>(op.getPieces()), length = terms / pieces;
    // ptxas would start each chunk's dot before the arithmetic on the one before has freed its
    // registers.
    if (firstColumn != 0)
      b.keepOrder();
    const Vals all = wordsOf(e, op, step);
    if (Renewals renewals(op);
        renewals.mayBeReadAgain(op.getLhs()) || renewals.mayBeReadAgain(op.getMetadata()))
      llvm::append_range(e.invariants, all);
    Vals sums = accumulatorOf(e, op), reading = e.beingRead.lookup(op.getAccumulator());
    Val adds = op.getAccumulate() ? e.scalar(op.getAccumulate()) : b.boolean(!sums.empty());
    for (const int64_t piece : llvm::seq(pieces)) {
      // After the first piece, the sums are in flight.
      const size_t idle = piece == 0 ? sums.size() : 0, count = all.size() / pieces;
      Vals tied(ArrayRef(sums).take_front(idle));
      llvm::append_range(tied, ArrayRef(all).slice(piece * count, count));
      tied = tieTo(b, "wgmma.fence.sync.aligned;", tied);
      llvm::copy(ArrayRef(tied).take_front(idle), sums.begin());
      sums.resize(layout.count(Owner::Register), b.undefined(e.elementOf(op)));
      ArrayRef<Val> words = ArrayRef(tied).drop_front(idle);
      llvm::append_range(reading, words);
      for (int64_t k = piece * length; k < (piece + 1) * length; k += step, adds = b.boolean(true))
        for (int64_t row = 0; row < layout.extent(0); row += rowStep(layout))
          addToRows(sums, row, k, words, adds);
      b.ptx("wgmma.commit_group.sync.aligned;");
    }
    e.beingRead[op] = reading;
    if (pieces > 1)
      sinkArithmetic(b.ir.getInsertionBlock());
    return sums;
  }

  /// The same for twins, of which this dot is the first. Gives the sums of one after another.
  Vals startTwins(ArrayRef<sched::DotOp> twins) {
    Vals sums;
    for (const sched::DotOp twin : twins)
      sums.append(accumulatorOf(e, twin));
    sums = tieTo(b, "wgmma.fence.sync.aligned;", sums);
    Val adds = op.getAccumulate() ? e.scalar(op.getAccumulate()) : b.boolean(true);
    for (int64_t k = 0; k < terms; k += step, adds = b.boolean(true)) {
      for (int64_t row = 0; row < layout.extent(0); row += rowStep(layout)) {
        SmallVector<int64_t> block;
        int64_t before = 0;
        for (const sched::DotOp twin : twins) {
          const Layout own = sched::productLayout(twin);
          for (const int64_t r : blockAt(own, row, 0, columnsPerWarp(own)))
            block.push_back(before + r);
          before += own.count(Owner::Register);
        }
        const Vals added =
            b.ptx(wgmmaText(op, passes::columnsOf(twins), k, step),
                  {updated(llvm::map_to_vector(block, [&](int64_t r) { return sums[r]; })),
                   left->at(row, k), right.at(0, k), adds});
        for (auto [r, sum] : llvm::zip(block, added))
          sums[r] = sum;
      }
    }
    b.ptx("wgmma.commit_group.sync.aligned;");
    return sums;
  }

  /// Finishes one strip of partial sums after another, and adds each to the accumulator.
  Vals promote() {
    Vals sums = startOf(e, op);
    for (int64_t k = 0; k < terms; k += passes::fp8Terms) {
      for (int64_t row = 0; row < layout.extent(0); row += rowStep(layout)) {
        for (int64_t column = 0; column < columns; column += passes::stripColumns) {
          const int64_t width = std::min(passes::stripColumns, columns - column);
          b.keepOrder();
          for (auto [r, part] :
               llvm::zip(blockAt(layout, row, column, width), partialSums(row, column, width, k)))
            sums[r] = b.binary(Binary::FAdd, sums[r], part);
          sums = tieTo(b, "", sums);
        }
      }
    }
    return sums;
  }

private:
  Val firstAlong(int64_t axis) { return e.position(Layout(layout.digits(Owner::Warp)), axis); }

  /// One step of 64 rows, which takes what it needs off the front of `words`.
  void addToRows(Vals &sums, int64_t row, int64_t k, ArrayRef<Val> &words, Val adds) {
    const Operand rows = left ? Operand(left->at(row, k / sparsity)) : list(words.take_front(4));
    words = words.drop_front(left ? 0 : 4);
    const Val metadata = op.getMetadata() ? words.consume_front() : Val();
    const int64_t widest = widestWgmma(op, columns);
    for (int64_t column = 0; column < columns; column += widest) {
      const int64_t width = std::min(widest, columns - column);
      const SmallVector<int64_t> block = blockAt(layout, row, column, width);
      SmallVector<Operand> operands = {
          updated(llvm::map_to_vector(block, [&](int64_t r) { return sums[r]; })), rows,
          right.at(firstColumn + column, firstTerm + k)};
      if (metadata.isSet())
        operands.emplace_back(metadata);
      operands.emplace_back(adds);
      for (auto [r, sum] : llvm::zip(block, b.ptx(wgmmaText(op, width, k, step), operands)))
        sums[r] = sum;
    }
  }

  Vals partialSums(int64_t row, int64_t column, int64_t width, int64_t first) {
    Vals sums(width / 2, b.undefined(b.f32));
    b.ptx("wgmma.fence.sync.aligned;");
    for (int64_t k = first; left && k < std::min(terms, first + passes::fp8Terms); k += step)
      sums = b.ptx(wgmmaText(op, width, k, step),
                   {updated(sums), left->at(row, k), right.at(firstColumn + column, k),
                    b.boolean(k > first)});
    b.ptx("wgmma.commit_group.sync.aligned;");
    return tieTo(b, "wgmma.wait_group.sync.aligned 0;", sums);
  }

  Emitter &e;
  Builder &b;
  sched::DotOp op;
  const Layout layout;
  /// A warpgroup's columns, the terms of each sum, and those of one instruction.
  const int64_t columns, terms, sparsity, step;
  const int64_t firstColumn, firstTerm;
  const Descriptor right;
  std::optional<Descriptor> left;
};

/// Whether the dots that a wait leaves running may include some of a loop that it is not part of.
bool mayCountDotsOf(sched::WaitOp wait, Operation *loop) {
  if (wait->getParentOp() == loop)
    return false;
  uint64_t own = 0;
  for (Operation *op = wait->getPrevNode(); op && !op->isAncestor(loop); op = op->getPrevNode())
    own += isa<sched::DotOp>(op) && isa<sched::TokenType>(op->getResult(0).getType());
  return own < wait.getPending();
}

/// A loop's twins, if they are to be one instruction: they run on past their iteration, start their
/// sums alike, and no wait but the loop's own has to count them. Otherwise none.
SmallVector<sched::DotOp> twinsIn(Operation *loop) {
  SmallVector<sched::DotOp> twins = passes::twinsIn(loop);
  if (twins.empty() || llvm::any_of(twins, [&](sched::DotOp twin) {
        return !isa<sched::TokenType>(twin.getType()) ||
               twin.getAccumulate() != twins.front().getAccumulate();
      }))
    return {};
  const int64_t columns = passes::columnsOf(twins);
  const bool counted =
      llvm::any_of(passes::collect<sched::WaitOp>(loop->getParentOfType<sched::LaunchOp>()),
                   [&](sched::WaitOp wait) { return mayCountDotsOf(wait, loop); });
  if (counted || widestWgmma(twins.front(), columns) != columns)
    return {};
  return twins;
}

} // namespace

Vals emitWgmma(Emitter &e, sched::DotOp op) {
  // The last of the twins issues the instructions of all.
  if (const SmallVector<sched::DotOp> twins = twinsIn(op->getParentOp()); !twins.empty()) {
    if (op != twins.back())
      return accumulatorOf(e, op);
    const Vals sums = Wgmma(e, twins.front()).startTwins(twins);
    ArrayRef<Val> rest = sums;
    for (sched::DotOp elder : llvm::drop_end(twins)) {
      const size_t own = e[elder].size();
      e.define(elder, rest.take_front(own));
      rest = rest.drop_front(own);
    }
    return Vals(rest);
  }
  if (op.getPromoted())
    return Wgmma(e, op).promote();
  const Vals sums = Wgmma(e, op).start();
  return isa<sched::TokenType>(op.getType()) ? sums
                                             : tieTo(e.b, "wgmma.wait_group.sync.aligned 0;", sums);
}

void emit(Emitter &e, sched::AsTokenOp op) { e.define(op, e[op.getTile()]); }

void emit(Emitter &e, sched::WaitOp op) {
  // Exponentials leave gaps for other instructions. The first quarter of them hides the rest of
  // what comes before the wait, by which time the dot has finished, and the others hide what
  // follows it. On an H100, attention is 2 to 3% slower if a half comes first.
  const Vals slowest = op.getPinned() ? slowestBefore(e, op) : Vals();
  const size_t early = slowest.size() / 4;
  if (op.getPinned())
    e.b.keepOrder(ArrayRef(slowest).take_front(early));
  Operation *pin = slowest.empty() ? nullptr : &e.b.ir.getInsertionBlock()->back();
  // Naming the operands keeps LLVM from giving their registers to other values before this.
  SmallVector<Operand> tied = {updated(e.flatten(op.getDots()))};
  for (const Value token : op.getDots())
    tied.push_back(list(e.beingRead.lookup(token)));
  const uint64_t groups = op.getPending() / std::max<size_t>(twinsIn(op->getParentOp()).size(), 1);
  e.defineAll(op.getFinished(),
              e.b.ptx(fmt::format("wgmma.wait_group.sync.aligned {};", groups), tied));
  if (pin)
    delayArithmetic(pin, ArrayRef(slowest).drop_front(early));
}

} // namespace kiln::codegen
