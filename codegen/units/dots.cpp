// Matrix products by FMA and by `mma.sync`.
#include "codegen/units/dots.h"

#include "codegen/device/shared_tile.h"
#include "codegen/math/arithmetic.h"
#include "dialect/sched/layout_rules.h"
#include "dialect/tile/scalar.h"
#include "passes/analysis/tensor_cores.h"

#include <fmt/format.h>
#include <llvm/Support/SaveAndRestore.h>

using namespace mlir;
using kiln::layout::Digit;

namespace kiln::codegen {
namespace {

/// The registers of a tile, renumbered for its transpose.
Vals transpose(const Layout &layout, ArrayRef<Val> values) {
  return llvm::map_to_vector(
      layout.select({1, 0}).offsets(Owner::Register, 2),
      [&](const Point &at) { return values[layout.registerAt({at[1], at[0]})]; });
}

/// A unit that can only add a product subtracts one by turning the sign of its sums, before and
/// after.
Vals signFor(sched::DotOp op, Vals sums) {
  if (op.getNegated())
    for (Val &sum : sums)
      sum = sum.builder->binary(Binary::FSub, sum.like(0), sum);
  return sums;
}

/// The part of an operand that a thread multiplies, for a few terms.
struct Factors {
  Layout layout;
  Vals values;
};

/// Reads `count` terms from `k` on, in the run of `length` terms that is the `turn`-th.
Factors readFactors(Emitter &e, sched::DotOp op, Value buffer, int64_t sumAxis, Val turn,
                    int64_t length, int64_t k, int64_t count) {
  SmallVector<Digit> digits(e.layoutOf(op).digits());
  for (Digit &digit : digits)
    digit.axis = digit.axis == sumAxis ? layout::noAxis : digit.axis;
  digits.push_back({Owner::Register, count, sumAxis, 1});
  // Each run is read as if by a further set of warps, so only one address changes with the turn.
  digits.push_back({Owner::Warp, sched::shapeOf(buffer)[sumAxis] / length, sumAxis, length});
  const Layout layout(digits);
  const llvm::SaveAndRestore warp(e.team.warp, e.team.warp + turn * e.team.warps);
  Point offsets(2, 0);
  offsets[sumAxis] = k;
  return {layout, emitCasts(SharedTile(e, buffer).read(layout, offsets), operandType(op, buffer),
                            tile::dtypeOf(op.getTile()), e.card)};
}

Vals emitFma(Emitter &e, sched::DotOp op) {
  // What the instruction cache holds beside the loads.
  constexpr int64_t unrolledProducts = 1024;
  const SmallVector<Point> places = e.layoutOf(op).offsets(Owner::Register, 2);
  const int64_t terms = sched::shapeOf(op.getRhs())[0];
  const int64_t count = std::gcd(terms, 16 / bytesOf(tile::dtypeOf(op.getTile())));
  const int64_t length =
      count *
      layout::divisorUpTo(terms / count,
                          std::clamp<int64_t>(unrolledProducts / count / std::ssize(places), 1, 8));
  Vals state = {e.b.int32(0)};
  state.append(signFor(op, startOf(e, op)));
  state = e.b.doWhile(state, [&](ArrayRef<Val> current) {
    const Val turn = current[0];
    Vals sums(current.drop_front());
    for (int64_t k = 0; k < length; k += count) {
      const Factors left = readFactors(e, op, op.getLhs(), 1, turn, length, k, count),
                    right = readFactors(e, op, op.getRhs(), 0, turn, length, k, count);
      for (const int64_t i : llvm::seq(count)) {
        for (auto [sum, at] : llvm::zip(sums, places)) {
          const Val x = left.values[left.layout.registerAt({at[0], i})],
                    y = right.values[right.layout.registerAt({i, at[1]})];
          sum = isa<FloatType>(sum.type()) ? e.b.intrinsic("fma", {x, y, sum}) : x * y + sum;
        }
      }
    }
    sums.insert(sums.begin(), {turn + 1 < terms / length, turn + 1});
    return sums;
  });
  return signFor(op, Vals(ArrayRef(state).drop_front()));
}

/// Reads some terms, from `k` on, for all of this warp's rows or columns.
Factors readTerms(Emitter &e, Value buffer, int64_t sumAxis, int64_t k, const Layout &layout) {
  Point offsets(2, 0);
  offsets[sumAxis] = k;
  return {layout, SharedTile(e, buffer).read(layout, offsets)};
}

Fragments readFragments(Emitter &e, sched::DotOp op, Value buffer, int64_t sumAxis, int64_t k,
                        int64_t terms) {
  const int64_t bytes = bytesOf(operandType(op, buffer));
  const auto [layout, values] =
      readTerms(e, buffer, sumAxis, k,
                sched::fragmentLayout(sched::productLayout(op), sumAxis, bytes, terms));
  return {layout, values, sumAxis, 4 / bytes};
}

/// Adds the product of two fragments to some of the registers of `sums`. The sums of a `promoted`
/// one start from zero, and are added outside the tensor cores.
void multiplyInto(Builder &b, StringRef instruction, ArrayRef<Val> rows, ArrayRef<Val> columns,
                  ArrayRef<int64_t> block, Vals &sums, bool promoted = false, Val metadata = {}) {
  const Vals before =
      llvm::map_to_vector(block, [&](int64_t r) { return promoted ? sums[r].like(0) : sums[r]; });
  SmallVector<Operand> operands = {b.result(sums[0].type(), std::ssize(block), /*braces=*/true),
                                   list(rows), list(columns), list(before)};
  if (metadata.isSet())
    operands.emplace_back(metadata);
  for (auto [r, sum] : llvm::zip(block, b.ptx(instruction, operands)))
    sums[r] = promoted ? b.binary(Binary::FAdd, sums[r], sum) : sum;
}

/// How sixteen terms of an `f64` dot are dealt out: what a term's number gains from each bit of the
/// number of one of a row's four lanes, from a lane's second register, and from the second step.
struct Dealing {
  int64_t lowLane, highLane, secondRegister, secondStep;
};

/// Any dealing will do if both operands share it, so this is one whose reads meet in no bank under
/// a swizzle of 128 bytes. Where only one operand is contiguous along the sum, that holds just for
/// the one of which a warp reads more.
Dealing dealingFor(sched::DotOp op) {
  const Layout layout = sched::productLayout(op);
  const bool leftAlong = cast<sched::BufferType>(op.getLhs().getType()).getInner() == 1,
             rightAlong = op.getRhs().getType().getInner() == 0;
  const bool moreLeft = 8 * layout.count(Owner::Register, 0) >= columnsPerWarp(layout);
  if (op.countTerms() % 16 != 0 || !(moreLeft ? leftAlong : rightAlong))
    return {2, 4, 1, 8};
  // The instruction wants rows, not terms, in neighbouring registers, so 16-byte reads cost moves.
  // Without them, though, an operand that is contiguous across the sum has four lanes on one bank.
  return leftAlong && rightAlong ? Dealing{1, 8, 2, 4} : Dealing{4, 8, 1, 2};
}

/// Adds the products of `count` terms from each lane, from `k` on.
void addDoubles(Emitter &e, sched::DotOp op, int64_t k, int64_t count, Dealing dealing,
                Vals &sums) {
  const Layout layout = sched::productLayout(op);
  auto read = [&](Value buffer, int64_t sumAxis) {
    return readTerms(e, buffer, sumAxis, k,
                     sched::factorLayout(layout, sumAxis,
                                         {{Owner::Register, count, sumAxis, dealing.secondRegister},
                                          {Owner::Lane, 2, sumAxis, dealing.lowLane},
                                          {Owner::Lane, 2, sumAxis, dealing.highLane}}));
  };
  const Factors left = read(op.getLhs(), 1), right = read(op.getRhs(), 0);
  // Before compute capability 9.0 the only shape is m8n8k4.
  const bool large = e.card.capability >= 90;
  const int64_t groups = large ? 2 : 1, depth = large ? count : 1;
  const std::string text = fmt::format(
      "mma.sync.aligned.m{}n8k{}.row.col.f64.f64.f64.f64 $, $, $, $;", 8 * groups, 4 * depth);
  const SmallVector<Point> places = layout.offsets(Owner::Register, 2);
  for (int64_t first = 0; first < count; first += depth) {
    for (const Point &at : places) {
      if (at[0] % (8 * groups) != 0 || at[1] % 8 != 0)
        continue;
      Vals rows, columns;
      for (const int64_t i : llvm::seq(first, first + depth)) {
        const int64_t term = i * dealing.secondRegister;
        for (const int64_t group : llvm::seq(groups))
          rows.push_back(left.values[left.layout.registerAt({at[0] + 8 * group, term})]);
        columns.push_back(right.values[right.layout.registerAt({term, at[1]})]);
      }
      multiplyInto(e.b, text, rows, columns, blockAt(layout, at[0], at[1], 4 * groups), sums);
    }
  }
}

Vals emitDoubleMma(Emitter &e, sched::DotOp op) {
  const int64_t terms = op.countTerms();
  const Dealing dealing = dealingFor(op);
  Vals sums = signFor(op, startOf(e, op));
  for (int64_t first = 0; first < terms; first += 16) {
    for (const int64_t k : {first, first + dealing.secondStep}) {
      if (terms - k > 4)
        addDoubles(e, op, k, 2, dealing, sums);
      else if (k < terms)
        addDoubles(e, op, k, 1, {1, 2, 4, 8}, sums);
    }
  }
  return signFor(op, sums);
}

/// The instruction of a `sched.dot` or a `sched.step`, up to its accumulator.
template <class Op>
std::string mmaText(Op op, bool sparse = false) {
  auto typeOf = [&](Value operand) {
    return tile::dtypeOf(sched::tileOf(operand.getType()), op.getIsUnsigned());
  };
  return fmt::format("mma{0}.sync.aligned.m16n8k{1}.row.col.{2}.{3}.{4}.{2} $, $, $, $",
                     sparse ? ".sp" : "", (sparse ? 64 : 32) / bytesOf(typeOf(op.getRhs())),
                     ptxName(tile::dtypeOf(op.getType())), operandName(typeOf(op.getLhs())),
                     operandName(typeOf(op.getRhs())));
}

/// Adds one step of 32 bytes of terms, which in `left` are those from `k` on.
void addStep(Builder &b, const Layout &layout, const std::string &text, const Fragments &left,
             int64_t k, const Fragments &right, bool promoted, Vals &sums) {
  for (int64_t row = 0; row < layout.extent(0); row += rowStep(layout)) {
    const Vals rows = left.words(row, k, 2);
    for (int64_t column = 0; column < columnsPerWarp(layout); column += 8)
      multiplyInto(b, text + ";", rows, right.words(column, 0, 1), blockAt(layout, row, column, 8),
                   sums, promoted);
  }
  // ptxas would put off these additions, and spill the partial sums.
  if (promoted)
    b.keepOrder();
}

/// Adds 32 terms from `k` on, of which the left operand holds half.
void addSparseStep(Emitter &e, sched::DotOp op, int64_t k, Vals &sums) {
  const Layout layout = sched::productLayout(op);
  const std::string text = mmaText(op, /*sparse=*/true) + fmt::format(", $, {};", k / 32 % 2);
  const Fragments left = readFragments(e, op, op.getLhs(), 1, k / 2, 16),
                  right = readFragments(e, op, op.getRhs(), 0, k, 32);
  for (int64_t row = 0; row < layout.extent(0); row += rowStep(layout)) {
    const Vals rows = left.words(row, 0, 2);
    const Val metadata = metadataAt(e, op.getMetadata(), row, k);
    for (int64_t column = 0; column < columnsPerWarp(layout); column += 8) {
      Vals columns = right.words(column, 0, 1);
      columns.append(right.words(column, 16, 1));
      multiplyInto(e.b, text, rows, columns, blockAt(layout, row, column, 8), sums,
                   /*promoted=*/false, metadata);
    }
  }
}

/// Where registers are short, the term before which all earlier arithmetic has to be finished, or
/// -1. ptxas would put off whatever only the next iteration needs, such as a softmax's sums, and
/// keep the tile alive for it. The first half of a dot still hides the arithmetic that feeds it.
int64_t settlingTerm(sched::DotOp dot, int64_t step) {
  // One with fewer columns than terms is needed whole for that.
  if (isa<RankedTensorType>(dot.getLhs().getType()))
    return sched::productShape(dot)[1] > dot.countTerms() ? dot.countTerms() / 2 / step * step : -1;
  // New sums take the registers of an earlier dot's that have been used up.
  for (Operation *op = dot->getPrevNode(); op && !dot.getAccumulator(); op = op->getPrevNode())
    if (isa<sched::DotOp>(op))
      return llvm::all_of(op->getUsers(),
                          [&](Operation *user) {
                            return dot->getBlock()->findAncestorOpInBlock(*user)->isBeforeInBlock(
                                dot);
                          })
                 ? 0
                 : -1;
  return -1;
}

Vals emitMma(Emitter &e, sched::DotOp op) {
  const DType type = operandType(op, op.getRhs());
  if (type == DType::F64)
    return emitDoubleMma(e, op);
  const int64_t terms = (op.getMetadata() ? 64 : 32) / bytesOf(type);
  const bool inRegisters = isa<RankedTensorType>(op.getLhs().getType());
  Vals sums = signFor(op, startOf(e, op));
  for (int64_t k = 0; k < op.countTerms(); k += terms) {
    if (e.spare < 2 * passes::schedulingSlack && k == settlingTerm(op, terms))
      e.b.keepOrder();
    if (op.getMetadata()) {
      addSparseStep(e, op, k, sums);
      continue;
    }
    const Fragments left =
        inRegisters ? heldFragments(e, op) : readFragments(e, op, op.getLhs(), 1, k, terms);
    addStep(e.b, sched::productLayout(op), mmaText(op), left, inRegisters ? k : 0,
            readFragments(e, op, op.getRhs(), 0, k, terms), op.getPromoted(), sums);
    // Where ptxas widens fp8 itself, it would do so for all the steps at once.
    if (isFp8(type) && !e.card.fp8Mma && e.isCrowded())
      e.b.keepOrder();
  }
  // ptxas would run the end of a loop's sum beside the reads of whatever comes next.
  if (auto loop = dyn_cast<scf::ForOp>(op->getParentOp()); loop && !e.card.wgmma && !inRegisters &&
                                                           passes::onlyAddsTo(op, loop) &&
                                                           !passes::chainsDots(loop))
    e.b.keepOrder();
  return signFor(op, sums);
}

} // namespace

DType operandType(sched::DotOp op, Value operand) {
  return tile::dtypeOf(sched::tileOf(operand.getType()), op.getIsUnsigned());
}

std::string ptxName(DType type) {
  return isSigned(type) ? fmt::format("s{}", 8 * bytesOf(type)) : std::string(nameOf(type));
}

std::string operandName(DType type) { return type == DType::F32 ? "tf32" : ptxName(type); }

Vals accumulatorOf(Emitter &e, sched::DotOp op) {
  const Vals sums = op.getAccumulator() ? e[op.getAccumulator()] : Vals();
  return op.getTransposed() && !sums.empty() ? transpose(e.layoutOf(op), sums) : sums;
}

Vals startOf(Emitter &e, sched::DotOp op) {
  const Val zero = e.b.constant(e.elementOf(op), 0);
  Vals sums = accumulatorOf(e, op);
  sums.resize(e.layoutOf(op).count(Owner::Register), zero);
  if (op.getAccumulate())
    for (Val &sum : sums)
      sum = e.b.select(e.scalar(op.getAccumulate()), sum, zero);
  return sums;
}

Vals Fragments::words(int64_t outer, int64_t k, int64_t groups) const {
  Vals elements;
  Point at(2);
  for (const int64_t half : {0, 1}) {
    for (const int64_t group : llvm::seq(groups)) {
      for (const int64_t i : llvm::seq(perWord)) {
        std::tie(at[sumAxis], at[1 - sumAxis]) =
            std::pair(k + 4 * perWord * half + i, outer + 8 * group);
        elements.push_back(values[layout.registerAt(at)]);
      }
    }
  }
  return pack(elements);
}

Fragments heldFragments(Emitter &e, sched::DotOp op) {
  return {e.layoutOf(op.getLhs()), e[op.getLhs()], 1, 4 / op.getRhs().getType().getElementBytes()};
}

Val metadataAt(Emitter &e, Value metadata, int64_t row, int64_t k) {
  const Layout layout = e.layoutOf(metadata);
  const Vals bytes = e[metadata];
  const Val word = pack(llvm::map_to_vector(blockAt(layout, row, k / 64 * 8, 8),
                                            [&](int64_t r) { return bytes[r]; }))[0];
  // The hardware needs the two places of a group to differ.
  const Val same = word ^ word >> 2 ^ -1;
  return word ^ (same & same >> 1 & 0x11111111) << 2;
}

SmallVector<int64_t> blockAt(const Layout &layout, int64_t row, int64_t column, int64_t columns) {
  SmallVector<int64_t> registers;
  for (const int64_t i : llvm::seq(columns / 2))
    registers.push_back(layout.registerAt({row + 8 * (i / 2 % 2), column + 8 * (i / 4) + i % 2}));
  return registers;
}

int64_t columnsPerWarp(const Layout &layout) {
  return layout.extent(1) / layout.count(Owner::Warp, 1);
}
int64_t rowStep(const Layout &layout) { return sched::warpRows * layout.count(Owner::Warp, 0); }

void emit(Emitter &e, sched::DotOp op) {
  if (op.getUnit() == sched::Unit::Fma)
    return e.define(op, emitFma(e, op));
  const Vals sums = op.getUnit() == sched::Unit::Wgmma ? emitWgmma(e, op) : emitMma(e, op);
  e.define(op, op.getTransposed() ? transpose(sched::productLayout(op), sums) : sums);
}

void emit(Emitter &e, sched::StepOp op) {
  const DType type = tile::dtypeOf(op.getRhs().getType(), op.getIsUnsigned());
  auto fragments = [&](Value tile, int64_t sumAxis) {
    return Fragments{e.layoutOf(tile), e[tile], sumAxis, 4 / bytesOf(type)};
  };
  const Layout own = e.layoutOf(op), layout = op.getTransposed() ? own.select({1, 0}) : own;
  Vals sums = op.getTransposed() ? transpose(own, e[op.getAccumulator()]) : e[op.getAccumulator()];
  addStep(e.b, layout, mmaText(op), fragments(op.getLhs(), 1),
          static_cast<int64_t>(op.getFirstTerm()), fragments(op.getRhs(), 0), op.getPromoted(),
          sums);
  // ptxas would read several steps ahead, and spill: before the steady state, and in it too beside
  // the many addresses of a box, or the tiles that an outer loop carries.
  auto loop = dyn_cast<scf::ForOp>(op->getParentOp());
  auto outer = loop ? loop->getParentOfType<scf::ForOp>() : nullptr;
  if (!loop || (outer && llvm::any_of(outer.getResultTypes(), llvm::IsaPred<RankedTensorType>)) ||
      llvm::any_of(op->getBlock()->getOps<sched::CopyTileOp>(),
                   [](sched::CopyTileOp copy) { return tile::shapeOf(copy.getTile()).size() > 2; }))
    e.b.keepOrder();
  e.define(op, op.getTransposed() ? transpose(layout, sums) : sums);
}

} // namespace kiln::codegen
