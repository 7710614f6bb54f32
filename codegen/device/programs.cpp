// The order of programs: from a number to a point of the grid.
#include "codegen/device/emitter.h"

using namespace mlir;

namespace kiln::codegen {
namespace {

/// Below this, a float's rounding cannot take `(number + 0.5) / count` across an integer.
constexpr int64_t smallNumber = 1 << 21;

/// The quotient and the remainder. A general division takes about 170 cycles, in which the tensor
/// cores have nothing to do; that of a small number, a third of them.
std::pair<Val, Val> divide(Val number, Val count, bool isSmall) {
  Builder &b = *number.builder;
  if (!isSmall || count.constant())
    return {number / count, number % count};
  auto real = [&](Val value) { return b.cast(Cast::FromUnsigned, value, b.f32); };
  const Val quotient =
      b.purePtx("cvt.rzi.u32.f32 $, $;", b.i32,
                b.binary(Binary::FMul, b.binary(Binary::FAdd, real(number), b.real(b.f32, 0.5)),
                         b.purePtx("rcp.approx.ftz.f32 $, $;", b.f32, real(count))));
  return {quotient, number - quotient * count};
}

/// Turns a number within a plane into its row and column, going down each band's columns.
std::pair<Val, Val> walkBands(Val number, Val rows, Val columns, Val band, bool isSmall) {
  Builder &b = *number.builder;
  band = b.intrinsic("umin", {band, rows});
  const auto [bands, rest] = divide(number, band * columns, isSmall);
  const Val top = bands * band;
  const auto [column, row] = divide(rest, b.intrinsic("umin", {band, rows - top}), isSmall);
  return {top + row, column};
}

Vals indicesOf(Emitter &e, sched::ProgramOp op, Val number, Vals counts, bool isSmall) {
  Builder &b = e.b;
  const std::optional<uint64_t> clusterAxis = op.getClusterAxis();
  Val together = e.clusterSize, offset;
  if (clusterAxis) {
    // The programs that fill no cluster come last, as a grid of their own.
    const Val count = counts[*clusterAxis];
    const auto [clusters, spare] = divide(count, together, isSmall);
    const auto [cluster, rank] = divide(number, together, isSmall);
    Val whole = count - spare;
    for (const size_t axis : llvm::seq(counts.size()))
      whole = axis == *clusterAxis ? whole : whole * counts[axis];
    const Val inWhole = below(number, whole);
    offset = b.select(inWhole, rank, count - spare);
    counts[*clusterAxis] = b.select(inWhole, clusters, spare);
    number = b.select(inWhole, cluster, number - whole);
    together = b.select(inWhole, together, b.int32(1));
  }
  // What is left for the first axis needs no division.
  auto takeDigit = [&](Val count, bool last) {
    Val digit = number;
    if (!last)
      std::tie(number, digit) = divide(number, count, isSmall);
    return digit;
  };
  Vals indices(counts.size());
  size_t left = counts.size();
  if (op.getUneven()) {
    const Val columns = counts[--left];
    Val rows = b.int32(1);
    for (const Val count : ArrayRef(counts).drop_back())
      rows = rows * count;
    auto launch = op->getParentOfType<sched::LaunchOp>();
    // ptxas would keep a plain read of the number of blocks in a register all through the launch.
    const Val atOnce =
        e.card.roles ? b.ptx("mov.u32 $, %nctaid.x;", b.result(b.i32))[0]
                     : b.int32(e.card.multiprocessors * static_cast<int64_t>(launch.getResident()));
    // The last rows make a band of two waves, longest programs first, so that all blocks end
    // together. The bands before it are narrow, so that L2 holds what their programs share.
    const Val narrow = b.int32(static_cast<int64_t>(op.getBand().value_or(1)));
    const Val last = b.intrinsic(
        "umin",
        {rows, b.intrinsic("umax", {divide(atOnce * 2, columns, isSmall).first + 1, narrow})});
    const Val fromEnd = rows * columns - 1 - number, isLast = below(fromEnd, last * columns);
    const Val skipped = b.select(isLast, b.int32(0), last);
    std::tie(number, indices[left]) = walkBands(fromEnd - skipped * columns, rows - skipped,
                                                columns, b.select(isLast, last, narrow), isSmall);
    number = number + skipped;
    if (!op.getReversed())
      indices[left] = columns - 1 - indices[left];
  } else if (op.getBand()) {
    left -= 2;
    Val band = b.int32(op.getBandAttr().getInt());
    if (clusterAxis == left)
      band = divide(band + e.clusterSize - 1, e.clusterSize, isSmall).first;
    std::tie(indices[left], indices[left + 1]) =
        walkBands(takeDigit(counts[left] * counts[left + 1], left == 0), counts[left],
                  counts[left + 1], band, isSmall);
  }
  while (left-- > 0)
    indices[left] = takeDigit(counts[left], left == 0);
  if (clusterAxis)
    indices[*clusterAxis] = indices[*clusterAxis] * together + offset;
  return indices;
}

} // namespace

void emit(Emitter &e, sched::ProgramOp op) {
  Builder &b = e.b;
  const Val number = b.resize(e.scalar(op.getNumber()), b.i32);
  const Vals counts = llvm::map_to_vector(
      op.getCounts(), [&](Value count) { return b.resize(e.scalar(count), b.i32); });
  auto decode = [&](bool isSmall) { return indicesOf(e, op, number, counts, isSmall); };
  // Nothing is divided that is more than twice their number.
  Val programs = b.int32(1);
  for (const Val count : counts)
    programs = programs * count;
  const Vals indices = counts.size() == 1
                           ? decode(false)
                           : b.ifElse(
                                 below(programs, b.int32(smallNumber / 2)),
                                 [&] { return decode(true); }, [&] { return decode(false); });
  for (auto [result, index] : llvm::zip(op.getIndices(), indices))
    e.define(result, b.resize(index, b.i64));
}

} // namespace kiln::codegen
