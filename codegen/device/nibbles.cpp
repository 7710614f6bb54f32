// Decodes 4-bit numbers a whole register at a time: two 16-bit floats, or four bytes.
//
// Bytes are used in the words in which they were loaded. One shift of a word serves all its high
// nibbles, and one `prmt` then puts the bytes of a result where its elements will be. A byte
// that came alone is spread over both halves of a word by one product.
#include "codegen/device/emitter.h"
#include "codegen/ptx/vectors.h"
#include "dialect/tile/scalar.h"

#include <fmt/format.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

#include <cmath>

using namespace mlir;

namespace kiln::codegen {
namespace {

/// One of the four bytes of a register.
struct Byte {
  Val word;
  int64_t index = 0;
};

/// The word that `unpack` took a byte from, or else a word of its own.
Byte locate(Val byte) {
  Builder &b = *byte.builder;
  if (auto part = byte.value.getDefiningOp<LLVM::ExtractElementOp>()) {
    auto whole = part.getVector().getDefiningOp<LLVM::BitcastOp>();
    const std::optional<int64_t> index = b.wrap(part.getPosition()).constant();
    if (whole && index && isa<IntegerType>(whole.getArg().getType()))
      return {b.wrap(whole.getArg()), *index};
  }
  return {byte, 0};
}

/// For each source, a byte whose low bits are the nibble that its shift names.
SmallVector<Byte> lowerNibbles(ArrayRef<Val> sources, ArrayRef<Val> shifts) {
  Builder &b = *sources[0].builder;
  const auto shiftAt = [&](size_t i) { return b.resize(shifts[i], b.i32) & 4; };
  DenseMap<std::pair<Value, Value>, Val> shifted;
  SmallVector<Byte> bytes;
  while (bytes.size() < sources.size()) {
    const size_t i = bytes.size();
    const Byte place = locate(sources[i]);
    if (place.word.width() == 8 && i + 1 < sources.size() && sources[i].sameAs(sources[i + 1])) {
      // For the usual shifts this folds to a product with 0x1001.
      const Val factor = b.int32(1 << 4) >> shiftAt(i) | b.int32(1 << 20) >> shiftAt(i + 1);
      const Val both = b.resize(place.word, b.i32) * factor >> 4;
      bytes.append({{both, 0}, {both, 2}});
      continue;
    }
    Val &word = shifted[{place.word.value, shifts[i].value}];
    if (!word.isSet())
      word = b.resize(place.word, b.i32) >> shiftAt(i);
    bytes.push_back({word, place.index});
  }
  return bytes;
}

/// A word made of two or four bytes, which are evenly spaced in it and may be repeated between.
Val gather(ArrayRef<Byte> bytes) {
  Builder &b = *bytes[0].word.builder;
  const Val first = bytes[0].word;
  Val second = first;
  int64_t selector = 0;
  for (const int64_t place : llvm::seq(4)) {
    const Byte &byte = bytes[place * bytes.size() / 4];
    const bool inFirst = byte.word.sameAs(first);
    if (!inFirst && !second.sameAs(first) && !second.sameAs(byte.word)) {
      const Val low = gather(bytes.take_front(2)), high = gather(bytes.drop_front(2));
      return gather({{low, 0}, {low, 2}, {high, 0}, {high, 2}});
    }
    second = inFirst ? second : byte.word;
    selector |= (byte.index + (inFirst ? 0 : 4)) << 4 * place;
  }
  // Where the bytes already stand in their places, whatever lies between them will do.
  if (selector == 0x3210 || (selector == 0x2200 && bytes.size() == 2))
    return first;
  return b.purePtx(fmt::format("prmt.b32 $, $, $, {:#x};", selector), b.i32, {first, second});
}

/// `word & mask ^ flipped`, which ptxas would leave as two instructions.
Val maskAndFlip(Val word, uint32_t mask, uint32_t flipped) {
  return word.builder->purePtx(fmt::format("lop3.b32 $, $, {:#x}, {:#x}, 0x6a;", mask, flipped),
                               word.type(), word);
}

// Each of these takes a word with a nibble at the bottom of each element, and anything above it.

Vals toBytes(Val nibbles, tile::Nibble format) {
  // With 8 added, a number is not negative, and adding 120 more carries into no other byte.
  const Val bytes = format == tile::Nibble::U4
                        ? nibbles & 0x0f0f0f0f
                        : (maskAndFlip(nibbles, 0x0f0f0f0f, 0x08080808) + 0x78787878) ^ 0x80808080;
  return unpack(bytes, nibbles.builder->i8, 4);
}

Vals toFloats(Val nibbles, tile::Nibble format, DType type) {
  Builder &b = *nibbles.builder;
  const Type element = b.typeOf(type);
  const int fraction = type == DType::F16 ? 10 : 7, bias = type == DType::F16 ? 15 : 127;
  constexpr uint32_t twice = 0x10001;
  const auto combine = [&](Binary op, Val bits, double number) {
    const Val operand = b.real(element, number);
    return b.elements(b.binary(op, b.cast(Cast::Bits, bits, VectorType::get(2, element)),
                               b.vector({operand, operand})));
  };
  if (format == tile::Nibble::E2M1) {
    // One multiply-add moves the fields to either side of the exponent's end, and carries the sign
    // on to the top. The value is then short by the difference of the biases.
    // The factor is `unit + 1`, since `unit` alone would become a shift, which runs on a slower
    // pipe than a multiply-add. The mask drops the unshifted bits that this adds.
    const uint32_t unit = 1 << (fraction - 1);
    const Val moved = (nibbles & 0xf * twice) * (unit + 1) + (0x8000 - 8 * unit) * twice;
    return combine(Binary::FMul, moved & (0x8000 | 7 * unit) * twice, std::ldexp(1.0, bias - 1));
  }
  // From 2^fraction on, the last place of a float is worth 1.
  const double offset = (1 << fraction) + (format == tile::Nibble::I4 ? 8 : 0);
  return combine(Binary::FSub, maskAndFlip(nibbles, 0xf * twice, fromDouble(offset, type) * twice),
                 offset);
}

/// The registers of a tile, in the order that the permutations and reshapes after it leave them in.
SmallVector<int64_t> orderOfUse(Emitter &e, Value tile) {
  e.define(tile, llvm::map_to_vector(llvm::seq(e.layoutOf(tile).count(Owner::Register)),
                                     [&](int64_t r) { return e.b.int32(r); }));
  while (tile.hasOneUse()) {
    Operation *user = *tile.user_begin();
    if (auto permute = dyn_cast<tile::PermuteOp>(user))
      emit(e, permute);
    else if (auto reshape = dyn_cast<tile::ReshapeOp>(user))
      emit(e, reshape);
    else
      break;
    tile = user->getResult(0);
  }
  return llvm::map_to_vector(e[tile], [](Val number) { return number.constant().value_or(0); });
}

} // namespace

void emit(Emitter &e, tile::DecodeOp op) {
  // Undefined padding must not share a word's arithmetic with real elements.
  Vals sources = e[op.getBytes()];
  for (auto [byte, real] : llvm::zip(sources, e.areElements(e.layoutOf(op), tile::shapeOf(op))))
    byte = e.b.select(real, byte, byte.like(0));
  // Numbers that are to share a register are decoded together.
  const SmallVector<int64_t> order = orderOfUse(e, op);
  auto ordered = [&](const Vals &all) {
    return llvm::map_to_vector(order, [&](int64_t r) { return all[r]; });
  };
  SmallVector<Byte> bytes = lowerNibbles(ordered(sources), ordered(e[op.getShift()]));

  const DType type = tile::dtypeOf(op.getType());
  const size_t count = bytes.size(), perWord = 4 / bytesOf(type);
  bytes.resize(llvm::alignTo(count, perWord), bytes.back());
  Vals values;
  for (size_t i = 0; i < count; i += perWord) {
    const Val nibbles = gather(ArrayRef(bytes).slice(i, perWord));
    values.append(isFloat(type) ? toFloats(nibbles, op.getFormat(), type)
                                : toBytes(nibbles, op.getFormat()));
  }
  Vals results(sources.size(), values[0]);
  for (auto [r, value] : llvm::zip(order, values))
    results[r] = value;
  e.define(op, results);
}

} // namespace kiln::codegen
