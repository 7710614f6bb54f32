// Ops that each thread does on its own registers. Those that change a shape only rename them.
#include "codegen/device/emitter.h"
#include "codegen/math/arithmetic.h"
#include "dialect/tile/scalar.h"
#include "passes/analysis/linear.h"
#include "passes/support/hardware.h"

#include <llvm/Support/SaveAndRestore.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/Utils/IndexingUtils.h>

using namespace mlir;

namespace kiln::codegen {
namespace {

void fill(Emitter &e, Value tile, Val value) {
  e.define(tile, Vals(e.layoutOf(tile).count(Owner::Register), value));
}

/// Defines an op's result from its source's registers, given where each element comes from.
void rename(Emitter &e, Operation *op, function_ref<Point(const Point &)> sourceOf) {
  const Value result = op->getResult(0);
  const Layout from = e.layoutOf(op->getOperand(0));
  const Vals source = e[op->getOperand(0)];
  e.define(result,
           llvm::map_to_vector(
               e.layoutOf(result).offsets(Owner::Register, tile::shapeOf(result).size()),
               [&](const Point &offset) { return source[from.registerAt(sourceOf(offset))]; }));
}

/// The value that was made narrower or wider, without changing, to give this one.
Value beforeResizing(Value value) {
  while (isa_and_present<arith::TruncIOp, arith::ExtSIOp>(value.getDefiningOp()) &&
         bytesOf(tile::dtypeOf(value.getType())) >= 4)
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// Whether a tile only repeats a scalar.
bool isUniform(Value tile) { return passes::repeatedBy(beforeResizing(tile)) != nullptr; }

/// A power of two, such that each aligned run that long of a tile of indices, along an axis, counts
/// up from a multiple of it.
int64_t steadyRun(Value indices, int64_t axis, const passes::Integers &integers, int depth = 8) {
  indices = beforeResizing(indices);
  Operation *op = indices.getDefiningOp();
  if (isa_and_present<tile::IotaOp>(op))
    return passes::vectorBytes;
  if (!op || depth == 0 || bytesOf(tile::dtypeOf(indices.getType())) < 4)
    return 1;
  auto within = [&](Value source, int64_t along) {
    return steadyRun(source, along, integers, depth - 1);
  };
  if (auto broadcast = dyn_cast<tile::BroadcastOp>(op);
      broadcast && !passes::isSameAlong(indices, axis))
    return within(broadcast.getSource(),
                  llvm::find(broadcast.getAxes(), axis) - broadcast.getAxes().begin());
  if (auto slice = dyn_cast<tile::SliceOp>(op); slice && slice.getSteps()[axis] == 1)
    return std::gcd(slice.getStarts()[axis], within(slice.getSource(), axis));
  if (isa<arith::AddIOp>(op))
    for (const unsigned side : {0, 1})
      if (passes::isSameAlong(beforeResizing(op->getOperand(side)), axis))
        return std::min(integers[op->getOperand(side)].alignment,
                        within(op->getOperand(1 - side), axis));
  return 1;
}

/// The registers of a tile of indices, where only the quotient by `divisor` matters, or with
/// `remainder` only the rest. Both are powers of two. Neighbours in a steady run then share one
/// register, or are constants, and so is all that is computed from them.
Vals byRuns(Emitter &e, Value indices, int64_t divisor, bool remainder) {
  const Layout layout = e.layoutOf(indices);
  const size_t rank = tile::shapeOf(indices).size();
  Vals values = e[indices];
  for (const int64_t axis : llvm::seq(static_cast<int64_t>(rank))) {
    const int64_t run =
        std::min({layout.vector(axis), steadyRun(indices, axis, e.integers), divisor});
    if (run == 1 || (remainder && run < divisor))
      continue;
    for (auto [value, offset] : llvm::zip(values, layout.offsets(Owner::Register, rank))) {
      const int64_t rest = offset[axis] % run;
      offset[axis] -= rest;
      value = remainder ? value.like(rest) : values[layout.registerAt(offset)];
    }
  }
  return values;
}

/// For an op whose warp chooses a path by all its values, among which padding must not count.
Vals withMildPadding(Emitter &e, Value tile) {
  Vals values = e[tile];
  for (auto [value, real] : llvm::zip(values, e.areElements(e.layoutOf(tile), tile::shapeOf(tile))))
    value = e.b.select(real, value, e.b.real(e.b.f32, 0.5));
  return values;
}

bool isApproximate(Operation *op) {
  auto flagged = dyn_cast<arith::ArithFastMathInterface>(op);
  return flagged && flagged.getFastMathFlagsAttr().getValue() == arith::FastMathFlags::afn;
}

SmallVector<Vals> operandsOf(Emitter &e, Operation *op, Arithmetic arithmetic) {
  const Value first = op->getOperand(0), last = op->getOperands().back();
  if (arithmetic.op == Opcode::Lt && isInteger(arithmetic.type) &&
      tile::shapeOf(first).size() == 1 && isUniform(last))
    return {byRuns(e, first, e.integers[last].alignment, /*remainder=*/false), e[last]};
  // Random numbers take four counters from one block of bits: `counter >> 2` and `counter & 3`.
  if (const int64_t by = passes::constantInteger(beforeResizing(last)).value_or(0);
      by > 0 && by < 32 && !tile::shapeOf(first).empty()) {
    if (arithmetic.op == Opcode::Shr)
      return {byRuns(e, first, int64_t{1} << by, /*remainder=*/false), e[last]};
    if (arithmetic.op == Opcode::And)
      return {byRuns(e, first, static_cast<int64_t>(llvm::NextPowerOf2(by)), /*remainder=*/true),
              e[last]};
  }
  // `counter & -2` is the same for both of a pair.
  if (const int64_t by = passes::constantInteger(beforeResizing(last)).value_or(0);
      arithmetic.op == Opcode::And && by < -1 && by > -32 && llvm::isPowerOf2_64(-by) &&
      !tile::shapeOf(first).empty())
    return {byRuns(e, first, -by, /*remainder=*/false), e[last]};
  const bool votes = arithmetic.type == DType::F32 && !isApproximate(op) &&
                     llvm::is_contained({Opcode::Div, Opcode::Tanh, Opcode::Log}, arithmetic.op);
  return llvm::map_to_vector(op->getOperands(),
                             [&](Value v) { return votes ? withMildPadding(e, v) : e[v]; });
}

/// `pattern < limit`, as a comparison of a constant for each register with what is left of the
/// limit at this thread's position. False if the numbers may be too large for that.
bool emitPatternComparison(Emitter &e, Operation *op, const passes::Linear &pattern) {
  constexpr int64_t far = int64_t{1} << 30;
  const Layout layout = e.layoutOf(op->getResult(0));
  const passes::Bounds limit = e.integers[op->getOperand(1)];
  double reach = std::abs(static_cast<double>(pattern.constant));
  for (auto [axis, slope] : llvm::enumerate(pattern.slopes))
    reach += std::abs(static_cast<double>(slope)) * static_cast<double>(layout.extent(axis));
  if (limit.low < -far || limit.high > far || reach >= far ||
      !getElementTypeOrSelf(op->getOperand(0)).isInteger(64))
    return false;
  Val left = e.b.resize(e[op->getOperand(1)][0], e.b.i32);
  for (auto [axis, slope] : llvm::enumerate(pattern.slopes))
    left = left - e.position(layout, static_cast<int64_t>(axis)) * slope;
  DenseMap<int64_t, Val> answers;
  e.define(op->getResult(0),
           llvm::map_to_vector(
               layout.offsets(Owner::Register, pattern.slopes.size()), [&](const Point &offset) {
                 const int64_t own = std::inner_product(offset.begin(), offset.end(),
                                                        pattern.slopes.begin(), pattern.constant);
                 Val &answer = answers[own];
                 return answer = answer.isSet() ? answer : left > own;
               }));
  return true;
}

/// An operation on each of many lists of operands. Some are quicker on all at once.
Vals compute(Arithmetic op, ArrayRef<Vals> operands, const Card &card) {
  const Vals firsts = llvm::map_to_vector(operands, [](const Vals &at) { return at[0]; });
  if (op.op == Opcode::Cast)
    return emitCasts(firsts, op.type, op.result, card);
  // LLVM would make two selects of one on a conjunction, though a comparison takes that for free.
  if (op.op == Opcode::Select && op.type == DType::F32 && operands.size() > 1)
    return llvm::map_to_vector(operands, [](const Vals &at) {
      Builder &b = *at[0].builder;
      return isa_and_present<LLVM::AndOp, LLVM::OrOp>(at[0].value.getDefiningOp())
                 ? b.purePtx("selp.f32 $, $, $, $;", b.f32, {at[1], at[2], at[0]})
                 : b.select(at[0], at[1], at[2]);
    });
  if (worksOnPairs(op))
    return emitOnPairs(op, operands);
  if (op.op == Opcode::Tanh && op.type == DType::F32)
    return emitTanh(firsts);
  if (op.op == Opcode::Log && op.type == DType::F32)
    return emitLogarithms(firsts);
  auto sharesSecond = [&] {
    return operands.size() > 1 &&
           llvm::all_of(operands, [&](const Vals &at) { return at[1].sameAs(operands[0][1]); });
  };
  if ((op.op == Opcode::FloorDiv || op.op == Opcode::Mod) && isInteger(op.type) &&
      bytesOf(op.type) >= 4 && sharesSecond() && !operands[0][1].constant())
    return emitIntegerDivisions(op, firsts, operands[0][1], card);
  if (op.op == Opcode::Pow && op.type != DType::F64 && sharesSecond())
    return emitCasts(emitPowers(emitCasts(firsts, op.type, DType::F32, card),
                                emitCasts(operands[0][1], op.type, DType::F32, card)[0]),
                     DType::F32, op.type, card);
  if (op.op == Opcode::Div && op.type == DType::F32)
    return emitDivisions(firsts,
                         llvm::map_to_vector(operands, [](const Vals &at) { return at[1]; }));
  return llvm::map_to_vector(operands,
                             [&](const Vals &at) { return emitArithmetic(op, at, card); });
}

} // namespace

void emitElementwise(Emitter &e, Operation *op, Arithmetic arithmetic) {
  if (const auto pattern = passes::patternComparedBy(op);
      pattern && emitPatternComparison(e, op, *pattern))
    return;
  // Broadcasting repeats registers, and each distinct combination of them is computed once.
  const SmallVector<Vals> operands = operandsOf(e, op, arithmetic);
  DenseMap<std::tuple<Value, Value, Value>, size_t> numbers;
  SmallVector<Vals> distinct;
  SmallVector<size_t> numberOf;
  for (const size_t r : llvm::seq(operands.back().size())) {
    const Vals at =
        llvm::map_to_vector(operands, [&](const Vals &all) { return all[r % all.size()]; });
    const auto [found, fresh] = numbers.try_emplace(
        {at.front().value, at[at.size() / 2].value, at.back().value}, distinct.size());
    if (fresh)
      distinct.push_back(at);
    numberOf.push_back(found->second);
  }

  const llvm::SaveAndRestore fuses(e.b.fuses, !sched::hasMark(op, sched::Mark::Rounded));
  const Vals results = isApproximate(op) && hasApproximation(arithmetic)
                           ? emitApproximations(arithmetic.op, distinct)
                           : compute(arithmetic, distinct, e.card);
  e.define(op->getResult(0),
           llvm::map_to_vector(numberOf, [&](size_t number) { return results[number]; }));
}

/// An online softmax multiplies its sums by one wherever a row's maximum has stayed as it was,
/// which soon holds for all the rows of a warp. Testing for that takes five instructions.
bool emitRescaling(Emitter &e, Operation *op) {
  constexpr size_t leastElements = 32;
  auto dot = isa<arith::MulFOp>(op) && op->hasOneUse() ? dyn_cast<sched::DotOp>(*op->user_begin())
                                                       : nullptr;
  if (!dot || dot.getAccumulator() != op->getResult(0) || !isa<scf::ForOp>(op->getParentOp()) ||
      !getElementTypeOrSelf(op->getResult(0)).isF32())
    return false;
  // Elsewhere, the multiplications fill the gaps between exponentials.
  Operation *before = op;
  while (before && !isa<sched::DotOp, sched::WaitOp, sched::BarrierOp>(before))
    before = before->getPrevNode();
  if (!isa_and_present<sched::DotOp, sched::BarrierOp>(before) ||
      dot.getUnit() != sched::Unit::Wgmma)
    return false;
  const unsigned side = passes::isRepeated(op->getOperand(1));
  const Vals sums = e[op->getOperand(1 - side)], factors = e[op->getOperand(side)];
  SetVector<Value> distinct;
  for (const Val factor : factors)
    distinct.insert(factor.value);
  if (sums.size() < leastElements || distinct.size() > 2)
    return false;
  Builder &b = e.b;
  Val changes = b.boolean(false);
  for (const Value factor : distinct)
    changes = changes | b.compare(Compare::FNe, b.wrap(factor), b.real(b.f32, 1));
  e.define(op->getResult(0),
           b.ifElse(
               b.ptx("vote.sync.any.pred $, $, -1;", {b.result(b.i1), changes})[0],
               [&] {
                 emitElementwise(e, op, *tile::arithmeticOf(op));
                 return e[op->getResult(0)];
               },
               [&] { return Vals(sums); }));
  return true;
}

void emit(Emitter &e, sched::ExpOp op) {
  auto spread = op.getOffset().getDefiningOp<tile::BroadcastOp>();
  auto read = spread ? spread.getSource().getDefiningOp<sched::ReadOp>() : nullptr;
  const bool early = read && read.getBuffer().getDefiningOp<sched::ReceiveOp>();
  e.define(op, emitShiftedPowers(
                   e[op.getSource()],
                   llvm::map_to_vector(op.getScales(),
                                       [&](Value scale) { return withMildPadding(e, scale); }),
                   withMildPadding(e, op.getOffset()), withMildPadding(e, op.getFactor()), early));
}

void emit(Emitter &e, arith::ConstantOp op) {
  fill(e, op, e.b.constant(e.elementOf(op), tile::bitsOf(op.getValue())));
}

void emit(Emitter &e, sched::UndefinedOp op) { fill(e, op, e.b.undefined(e.elementOf(op))); }

void emit(Emitter &e, tile::IotaOp op) {
  const Layout layout = e.layoutOf(op);
  const Val first = e.position(layout, 0);
  e.define(op, llvm::map_to_vector(layout.offsets(Owner::Register, 1), [&](const Point &offset) {
             return e.b.resize(first + offset[0], e.b.i64);
           }));
}

void emit(Emitter &e, tile::BroadcastOp op) {
  rename(e, op, [&](const Point &offset) {
    return llvm::map_to_vector<4>(op.getAxes(), [&](int64_t axis) { return offset[axis]; });
  });
}

void emit(Emitter &e, tile::PermuteOp op) {
  rename(e, op, [&](const Point &offset) {
    Point source(offset.size());
    for (auto [index, axis] : llvm::zip(offset, op.getOrder()))
      source[axis] = index;
    return source;
  });
}

void emit(Emitter &e, tile::ReshapeOp op) {
  const SmallVector<int64_t> from = computeStrides(tile::shapeOf(op.getSource()));
  const SmallVector<int64_t> to = computeStrides(tile::shapeOf(op));
  rename(e, op,
         [&](const Point &offset) { return Point(delinearize(linearize(offset, to), from)); });
}

void emit(Emitter &e, tile::SliceOp op) {
  rename(e, op, [&](Point offset) {
    for (auto [index, start, step] : llvm::zip(offset, op.getStarts(), op.getSteps()))
      index = start + index * step;
    return offset;
  });
}

void emit(Emitter &e, tile::ConcatOp op) {
  const SmallVector<Point> offsets =
      e.layoutOf(op).offsets(Owner::Register, op.getType().getRank());
  // Registers that lie past the last part are padding.
  Vals whole(offsets.size(), e.b.constant(e.elementOf(op), 0));
  int64_t start = 0;
  for (const Value source : op.getSources()) {
    const Layout from = e.layoutOf(source);
    const Vals part = e[source];
    const int64_t length = tile::shapeOf(source)[op.getAxis()];
    for (auto [value, offset] : llvm::zip(whole, offsets)) {
      Point within = offset;
      within[op.getAxis()] -= start;
      if (within[op.getAxis()] >= 0 && within[op.getAxis()] < length)
        value = part[from.registerAt(within)];
    }
    start += length;
  }
  e.define(op, whole);
}

} // namespace kiln::codegen
