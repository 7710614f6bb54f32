#include "codegen/device/atomics.h"

#include "codegen/math/arithmetic.h"
#include "dialect/tile/scalar.h"

#include <fmt/format.h>

using namespace mlir;
using kiln::tile::AtomicKind;

namespace kiln::codegen {
namespace {

/// The operation and type of the instruction that does an update, or nothing if there is none.
std::string nativeForm(AtomicKind kind, DType type, const Card &card) {
  const int width = 8 * bytesOf(type);
  if (kind == AtomicKind::Cas)
    return width >= 16 ? fmt::format("cas.b{}", width) : "";
  if (kind > AtomicKind::Cas)
    return width >= 32 ? fmt::format("{}.b{}", stringifyAtomicKind(kind).str(), width) : "";
  if (isInteger(type) && width >= 32)
    return fmt::format("{}.{}{}", stringifyAtomicKind(kind).str(),
                       isSigned(type) && kind != AtomicKind::Add ? 's' : 'u', width);
  if (!isFloat(type) || kind != AtomicKind::Add || (type == DType::BF16 && !card.wideAtomics))
    return "";
  return fmt::format("add.{}{}", width == 16 ? "noftz." : "", nameOf(type));
}

/// Retries a compare-and-swap, on the word around the element if that is a byte. The whole warp
/// stays in the loop until every lane is done: lanes that leave such a loop on their own have been
/// seen to reach the next barrier apart, and hang.
Val updateBySwapping(Builder &b, StringRef prefix, Val address, Val guard, Type type,
                     function_ref<Val(Val)> update) {
  const unsigned width = type.getIntOrFloatBitWidth();
  const Type own = b.integer(width), word = width == 8 ? b.i32 : own;
  const Val shift = width == 8 ? b.resize((address & 3) * 8, word) : b.constant(word, 0);
  const Val start = width == 8 ? address & ~int64_t{3} : address;
  const std::string swap =
      fmt::format("{}cas.b{} $, [$], $, $;", prefix.str(), word.getIntOrFloatBitWidth());
  auto elementOf = [&](Val bits) { return b.resize(bits >> shift, own); };
  const Vals last = b.doWhile({b.constant(word, 0), guard}, [&](ArrayRef<Val> state) {
    const Val guess = state[0], old = elementOf(guess);
    const Val change = b.cast(Cast::Bits, update(b.cast(Cast::Bits, old, type)), own) ^ old;
    const Val seen =
        b.ptx(swap, {updated(guess, false), start, guess, guess ^ b.resize(change, word) << shift},
              state[1])[0];
    const Val failed = seen != guess;
    return Vals{b.ptx("vote.sync.any.pred $, $, -1;", {b.result(b.i1), failed})[0], seen, failed};
  });
  return b.cast(Cast::Bits, elementOf(last[0]), type);
}

} // namespace

Val emitAtomic(Emitter &e, tile::AtomicOp op, Val address, Val guard, Val value, Val expected) {
  Builder &b = e.b;
  const DType type = tile::dtypeOf(op.getMemory().getType());
  const AtomicKind kind = op.getKind();
  const std::string scope = fmt::format(".{}.gpu.global.", op.getAcqRel() ? "acq_rel" : "relaxed");
  const std::string form = nativeForm(kind, type, e.card);
  const Val zero = value.like(0);
  if (form.empty()) {
    auto update = [&](Val old) {
      if (const std::optional<Opcode> opcode = tile::opcodeOf(kind))
        return emitArithmetic({*opcode, type, type}, {old, value}, e.card);
      return kind == AtomicKind::Cas ? b.select(old == expected, value, old) : value;
    };
    return updateBySwapping(b, "atom" + scope, address, guard, value.type(), update);
  }
  if (kind == AtomicKind::Cas)
    return b.ptx("atom" + scope + form + " $, [$], $, $;",
                 {updated(zero, false), address, expected, value}, guard)[0];
  if (op->use_empty() && !op.getAcqRel() && kind != AtomicKind::Exchange) {
    b.ptx("red" + scope + form + " [$], $;", {address, value}, guard);
    return zero;
  }
  return b.ptx("atom" + scope + form + " $, [$], $;", {updated(zero, false), address, value},
               guard)[0];
}

bool addsVectors(const Emitter &e, tile::AtomicOp op) {
  const DType type = tile::dtypeOf(op.getType());
  return op.getKind() == AtomicKind::Add && op->use_empty() && !op.getAcqRel() &&
         (type == DType::F16 ||
          (e.card.wideAtomics && (type == DType::BF16 || type == DType::F32)));
}

void emitVectorAdd(Emitter &e, tile::AtomicOp op, Address address, Val guard,
                   ArrayRef<Val> values) {
  const DType type = tile::dtypeOf(op.getType());
  const Vals words = pack(values);
  // A card without vector atomics still adds a pair of `f16` at once.
  const size_t count = e.card.wideAtomics ? words.size() : 1;
  const std::string instruction =
      fmt::format("red.relaxed.gpu.global.add{}{}.{}{}", type == DType::F32 ? "" : ".noftz",
                  count > 1 ? fmt::format(".v{}", count) : "", nameOf(type),
                  words.size() < values.size() ? "x2" : "");
  for (size_t i = 0; i < words.size(); i += count, address.offset += 4)
    e.b.ptx(fmt::format("{} [$+{}], $;", instruction, address.offset),
            {address.base, count > 1 ? list(words) : words[i]}, guard);
}

} // namespace kiln::codegen
