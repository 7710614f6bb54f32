// Matrix products on the three units.
#include "codegen/arithmetic.h"
#include "codegen/shared_tile.h"
#include "dialect/sched/layout_rules.h"
#include "dialect/tile/scalar.h"

#include <fmt/format.h>

using namespace mlir;
using kiln::layout::Digit;

namespace kiln::codegen {
namespace {

DType operandType(sched::DotOp op, Value operand) {
  auto buffer = dyn_cast<sched::BufferType>(operand.getType());
  return tile::dtypeOf(buffer ? buffer.getTile() : operand.getType(), op.getIsUnsigned());
}

std::string ptxName(DType type) {
  return isSigned(type) ? fmt::format("s{}", 8 * bytesOf(type)) : std::string(nameOf(type));
}

std::string operandName(DType type) { return type == DType::F32 ? "tf32" : ptxName(type); }

/// The registers of a tile, renumbered for its transpose.
Vals transpose(const Layout &layout, ArrayRef<Val> values) {
  return llvm::map_to_vector(
      layout.select({1, 0}).offsets(Owner::Register, 2),
      [&](const Point &at) { return values[layout.registerAt({at[1], at[0]})]; });
}

/// The accumulator, if there is one, in the layout of the product.
Vals accumulatorOf(Emitter &e, sched::DotOp op) {
  const Vals sums = op.getAccumulator() ? e[op.getAccumulator()] : Vals();
  return op.getTransposed() && !sums.empty() ? transpose(e.layoutOf(op), sums) : sums;
}

/// The accumulator that a synchronous unit starts from.
Vals startOf(Emitter &e, sched::DotOp op) {
  const Val zero = e.b.constant(e.elementOf(op), 0);
  Vals sums = accumulatorOf(e, op);
  sums.resize(e.layoutOf(op).count(Owner::Register), zero);
  if (op.getAccumulate())
    for (Val &sum : sums)
      sum = e.b.select(e.scalar(op.getAccumulate()), sum, zero);
  return sums;
}

/// The row `k` of a right operand, or the column `k` of a left one, where a layout needs it.
Vals readLine(Emitter &e, sched::DotOp op, Value buffer, int64_t axis, Val k) {
  const Layout line = e.layoutOf(op).select(axis);
  const DType type = operandType(op, buffer);
  const Val first = e.position(line, 0), zero = e.b.constant(e.b.typeOf(type), 0);
  Vals values;
  for (auto [offset, real] :
       llvm::zip(line.offsets(Owner::Register, 1), e.areElements(line, tile::shapeOf(op)[axis]))) {
    Vals position = {k, k};
    position[axis] = first + offset[0];
    values.append(loadVector("ld.shared", {SharedTile(e, buffer).addressOf(position)}, real, zero));
  }
  return emitCasts(values, type, tile::dtypeOf(op.getType()), e.target);
}

Vals emitFma(Emitter &e, sched::DotOp op) {
  const Layout layout = e.layoutOf(op), rows = layout.select(0), columns = layout.select(1);
  Vals state = {e.b.int32(0)};
  state.append(startOf(e, op));
  state = e.b.doWhile(state, [&](ArrayRef<Val> current) {
    const Val k = current[0];
    const Vals left = readLine(e, op, op.getLhs(), 0, k),
               right = readLine(e, op, op.getRhs(), 1, k);
    Vals next = {k + 1 < sched::shapeOf(op.getRhs())[0], k + 1};
    for (auto [sum, at] : llvm::zip(current.drop_front(), layout.offsets(Owner::Register, 2))) {
      const Val x = left[rows.registerAt(at[0])], y = right[columns.registerAt(at[1])];
      next.push_back(isa<FloatType>(sum.type()) ? e.b.intrinsic("fma", {x, y, sum}) : x * y + sum);
    }
    return next;
  });
  return Vals(ArrayRef(state).drop_front());
}

/// Part of an operand in the registers of the tensor cores.
struct Fragments {
  Layout layout;
  Vals values;
  /// The axis that is summed over, and the elements along it in one register.
  int64_t sumAxis, perWord;

  /// The words that one instruction takes for the block at `outer` and `k`: for each half of its
  /// terms, one for each of `groups` groups of eight rows or columns.
  Vals words(int64_t outer, int64_t k, int64_t groups) const {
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
};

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

/// A left operand that is in registers already.
Fragments heldFragments(Emitter &e, sched::DotOp op) {
  return {e.layoutOf(op.getLhs()), e[op.getLhs()], 1, 4 / op.getRhs().getType().getElementBytes()};
}

/// The registers of an accumulator that hold 16 rows by `columns`, in the hardware's order.
SmallVector<int64_t> blockAt(const Layout &layout, int64_t row, int64_t column, int64_t columns) {
  SmallVector<int64_t> registers;
  for (const int64_t i : llvm::seq(columns / 2))
    registers.push_back(layout.registerAt({row + 8 * (i / 2 % 2), column + 8 * (i / 4) + i % 2}));
  return registers;
}

/// Runs an instruction whose first operand is some of the sums.
void accumulate(Builder &b, const std::string &text, Vals &sums, ArrayRef<int64_t> registers,
                SmallVector<Operand> operands) {
  operands.insert(operands.begin(),
                  updated(llvm::map_to_vector(registers, [&](int64_t r) { return sums[r]; })));
  for (auto [r, sum] : llvm::zip(registers, b.ptx(text, operands)))
    sums[r] = sum;
}

int64_t columnsPerWarp(const Layout &layout) {
  return layout.extent(1) / layout.count(Owner::Warp, 1);
}
int64_t rowStep(const Layout &layout) { return sched::warpRows * layout.count(Owner::Warp, 0); }

Vals emitMma(Emitter &e, sched::DotOp op) {
  const Layout layout = sched::productLayout(op);
  const DType type = operandType(op, op.getRhs());
  const int64_t terms = 32 / bytesOf(type);

  const std::string text =
      fmt::format("mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{2}.{1} $, $, $, $;", terms,
                  ptxName(tile::dtypeOf(op.getType())), operandName(type));
  const bool inRegisters = isa<RankedTensorType>(op.getLhs().getType());
  Vals sums = startOf(e, op);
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
  return sums;
}

/// Describes to wgmma the part of a buffer that a warpgroup reads.
class Descriptor {
public:
  /// The warpgroup's part is the `share`-th run of `length` along the axis that is not summed.
  Descriptor(Emitter &e, Value buffer, int64_t sumAxis, Val share, int64_t length)
      : type(cast<sched::BufferType>(buffer.getType())), sumAxis(sumAxis) {
    const int64_t swizzle = type.getSwizzle();
    // The two strides step from panel to panel and from eight rows to the next. Only where there
    // is no swizzle and the rows are summed over do they change places.
    int64_t leading = type.getRows() * swizzle, stride = 8 * swizzle;
    if (swizzle == 16 && type.getInner() != sumAxis)
      std::swap(leading, stride);
    const int64_t mode = swizzle == 16 ? 0 : 8 - llvm::Log2_64(swizzle);
    const Val address = (e.scalar(buffer) + share * offsetOf(length, 0)) & 0x3ffff;
    bits = e.b.resize(address >> 4, e.b.i64) |
           ((leading >> 4 & 0x3fff) << 16 | (stride >> 4 & 0x3fff) << 32 | mode << 62);
  }

  Val at(int64_t outer, int64_t k) const { return bits + (offsetOf(outer, k) >> 4); }

private:
  int64_t offsetOf(int64_t outer, int64_t k) const {
    return sumAxis == 1 ? type.getOffset({outer, k}) : type.getOffset({k, outer});
  }

  sched::BufferType type;
  int64_t sumAxis;
  Val bits;
};

/// Makes registers pass through an instruction, so that nothing that touches them moves across it.
Vals tieTo(Builder &b, const std::string &text, ArrayRef<Val> values) {
  return b.ptx(text, updated(values));
}

/// The word of metadata for 16 rows and 64 terms. Two lanes of each four serve each half of them.
Val metadataAt(Emitter &e, Value metadata, int64_t row, int64_t k) {
  const Layout layout = e.layoutOf(metadata);
  const Vals bytes = e[metadata];
  const Val word = pack(llvm::map_to_vector(blockAt(layout, row, k / 64 * 8, 8),
                                            [&](int64_t r) { return bytes[r]; }))[0];
  // The hardware needs the two places of a group to differ.
  const Val same = word ^ word >> 2 ^ -1;
  return word ^ (same & same >> 1 & 0x11111111) << 2;
}

/// What the instructions take from registers beside their sums, in the order of their issue.
Vals wordsOf(Emitter &e, sched::DotOp op, int64_t step) {
  const Layout layout = sched::productLayout(op);
  std::optional<Fragments> left;
  if (isa<RankedTensorType>(op.getLhs().getType()))
    left = heldFragments(e, op);
  Vals words;
  for (int64_t k = 0; k < sched::shapeOf(op.getRhs())[0]; k += step) {
    for (int64_t row = 0; row < layout.extent(0); row += rowStep(layout)) {
      if (left)
        words.append(left->words(row, k, 2));
      if (op.getMetadata())
        words.push_back(metadataAt(e, op.getMetadata(), row, k));
    }
  }
  return words;
}

std::string wgmmaText(sched::DotOp op, int64_t k, int64_t step) {
  const DType type = operandType(op, op.getRhs());
  std::string text = fmt::format(
      "wgmma.mma_async{}.sync.aligned.m64n{}k{}.{}.{}.{} $, $, $", op.getMetadata() ? ".sp" : "",
      columnsPerWarp(sched::productLayout(op)), step, ptxName(tile::dtypeOf(op.getType())),
      operandName(operandType(op, op.getLhs())), operandName(type));
  if (op.getMetadata())
    text += fmt::format(", $, {}", k / step % 2);
  text += isFloat(type) ? ", $, 1, 1" : ", $";
  if (auto left = dyn_cast<sched::BufferType>(op.getLhs().getType()); left && bytesOf(type) == 2)
    text += fmt::format(", {}", 1 - left.getInner());
  if (bytesOf(type) == 2)
    text += fmt::format(", {}", op.getRhs().getType().getInner());
  return text + ";";
}

Vals emitWgmma(Emitter &e, sched::DotOp op) {
  Builder &b = e.b;
  const Layout layout = sched::productLayout(op), ofWarps(layout.digits(Owner::Warp));
  const int64_t columns = columnsPerWarp(layout), sparsity = op.getMetadata() ? 2 : 1;
  const int64_t step = sparsity * 32 / op.getRhs().getType().getElementBytes();
  const Descriptor right(e, op.getRhs(), 0, e.position(ofWarps, 1) / columns, columns);
  std::optional<Descriptor> left;
  if (isa<sched::BufferType>(op.getLhs().getType()))
    left.emplace(e, op.getLhs(), 1, e.position(ofWarps, 0) / 64, 64);

  Vals tied = accumulatorOf(e, op);
  const size_t sumCount = tied.size();
  tied.append(wordsOf(e, op, step));
  tied = tieTo(b, "wgmma.fence.sync.aligned;", tied);
  ArrayRef<Val> words = ArrayRef(tied).drop_front(sumCount);
  Vals sums = sumCount ? Vals(ArrayRef(tied).take_front(sumCount))
                       : Vals(layout.count(Owner::Register), b.undefined(e.elementOf(op)));

  Val adds = op.getAccumulate() ? e.scalar(op.getAccumulate()) : b.boolean(sumCount > 0);
  for (int64_t k = 0; k < sched::shapeOf(op.getRhs())[0]; k += step, adds = b.boolean(true)) {
    for (int64_t row = 0; row < layout.extent(0); row += rowStep(layout)) {
      SmallVector<Operand> operands = {
          left ? Operand(left->at(row, k / sparsity)) : list(words.take_front(4)), right.at(0, k)};
      words = words.drop_front(left ? 0 : 4);
      if (op.getMetadata())
        operands.emplace_back(words.consume_front());
      operands.emplace_back(adds);
      accumulate(b, wgmmaText(op, k, step), sums, blockAt(layout, row, 0, columns), operands);
    }
  }
  b.ptx("wgmma.commit_group.sync.aligned;");
  return sums;
}

} // namespace

void emit(Emitter &e, sched::DotOp op) {
  if (op.getUnit() == sched::Unit::Fma)
    return e.define(op, emitFma(e, op));
  const Vals sums = op.getUnit() == sched::Unit::Wgmma ? emitWgmma(e, op) : emitMma(e, op);
  e.define(op, op.getTransposed() ? transpose(sched::productLayout(op), sums) : sums);
}

void emit(Emitter &e, sched::WaitOp op) {
  e.defineAll(op.getFinished(),
              tieTo(e.b, fmt::format("wgmma.wait_group.sync.aligned {};", op.getPending()),
                    e.flatten(op.getDots())));
}

} // namespace kiln::codegen
