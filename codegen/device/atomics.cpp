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

bool ordersByBits(tile::AtomicOp op) {
  const DType type = tile::dtypeOf(op.getType());
  auto launch = op->getParentOfType<sched::LaunchOp>();
  return llvm::is_contained({AtomicKind::Max, AtomicKind::Min}, op.getKind()) && isFloat(type) &&
         bytesOf(type) >= 4 && llvm::all_of(op.getMemory().getUsers(), [&](Operation *user) {
           auto other = dyn_cast<tile::AtomicOp>(user);
           return !launch->isAncestor(user) || (other && other.getKind() == op.getKind() &&
                                                other->use_empty() && !other.getAcqRel());
         });
}

// The bits of positive floats are in order as signed integers, and those of negative ones in
// reverse order as unsigned ones. One NaN then beats everything, and takes the place of all others.
void emitExtremes(Emitter &e, tile::AtomicOp op, ArrayRef<Val> addresses, ArrayRef<Val> guards,
                  ArrayRef<Val> values) {
  Builder &b = e.b;
  const bool isMax = op.getKind() == AtomicKind::Max;
  const unsigned width = values[0].width();
  const Type word = b.integer(width);
  const Val nan = b.constant(word, isMax ? llvm::maxIntN(width) : -1);
  auto form = [&](bool negative) {
    return fmt::format("relaxed.gpu.global.{}.{}{}", isMax != negative ? "max" : "min",
                       negative ? 'u' : 's', width);
  };
  auto isNan = [&](Val real) { return b.compare(Compare::FNe, real, real); };
  Vals olds;
  for (auto [address, guard, value] : llvm::zip(addresses, guards, values)) {
    const Val bits = b.select(isNan(value), nan, b.cast(Cast::Bits, value, word));
    Val &old = olds.emplace_back(b.constant(word, 0));
    for (const bool negative : {false, true})
      old = b.ptx("atom." + form(negative) + " $, [$], $;", {updated(old, false), address, bits},
                  guard & (negative ? bits < 0 : bits >= 0))[0];
  }
  // Any other NaN that was there before the launch has just been overwritten.
  for (auto [address, old] : llvm::zip(addresses, olds))
    b.ptx("red." + form(!isMax) + " [$], $;", {address, nan},
          isNan(b.cast(Cast::Bits, old, values[0].type())));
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
