// Matrix products by FMA and by `mma.sync`.
#include "codegen/units/dots.h"

#include "codegen/device/shared_tile.h"
#include "codegen/math/arithmetic.h"
#include "dialect/sched/layout_rules.h"
#include "dialect/tile/scalar.h"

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

/// The part of an operand that a thread multiplies by FMA, for a few terms.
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

/// Reads one instruction's worth of terms, from `k` on, for all of this warp's rows or columns.
Fragments readFragments(Emitter &e, sched::DotOp op, Value buffer, int64_t sumAxis, int64_t k) {
  const DType type = operandType(op, buffer);
  const int64_t perWord = 4 / bytesOf(type);
  SmallVector<Digit> digits = {{Owner::Register, perWord, sumAxis, 1},
                               {Owner::Lane, 4, sumAxis, perWord},
                               {Owner::Register, 2, sumAxis, 4 * perWord},
                               {Owner::Lane, 8, 1 - sumAxis, 1}};
  const Layout result = sched::productLayout(op);
  for (Digit digit : result.digits()) {
    digit.axis = digit.axis == sumAxis ? layout::noAxis : digit.axis;
    if (digit.owner == Owner::Warp || digit.stride >= 8)
      digits.push_back(digit);
  }
  Point offsets(2, 0);
  offsets[sumAxis] = k;
  const Layout layout(digits);
  return {layout, SharedTile(e, buffer).read(layout, offsets), sumAxis, perWord};
}

Vals emitMma(Emitter &e, sched::DotOp op) {
  const Layout layout = sched::productLayout(op);
  const DType type = operandType(op, op.getRhs());
  const int64_t terms = 32 / bytesOf(type);

  const std::string text =
      fmt::format("mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{2}.{1} $, $, $, $;", terms,
                  ptxName(tile::dtypeOf(op.getTile())), operandName(type));
  const bool inRegisters = isa<RankedTensorType>(op.getLhs().getType());
  Vals sums = signFor(op, startOf(e, op));
  for (int64_t k = 0; k < sched::shapeOf(op.getRhs())[0]; k += terms) {
    const Fragments left =
        inRegisters ? heldFragments(e, op) : readFragments(e, op, op.getLhs(), 1, k);
    const Fragments right = readFragments(e, op, op.getRhs(), 0, k);
    for (int64_t row = 0; row < layout.extent(0); row += rowStep(layout)) {
      const Operand rows = list(left.words(row, inRegisters ? k : 0, 2));
      for (int64_t column = 0; column < columnsPerWarp(layout); column += 8) {
        const SmallVector<int64_t> block = blockAt(layout, row, column, 8);
        const Vals before = llvm::map_to_vector(block, [&](int64_t r) { return sums[r]; });
        const Vals after = e.b.ptx(text, {e.b.result(e.elementOf(op), 4, /*braces=*/true), rows,
                                          list(right.words(column, 0, 1)), list(before)});
        for (auto [r, sum] : llvm::zip(block, after))
          sums[r] = sum;
      }
    }
  }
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

} // namespace kiln::codegen
