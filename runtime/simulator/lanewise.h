// Instructions whose result in each lane depends on that lane's operands alone.
#pragma once

#include "runtime/simulator/decoder.h"

namespace kiln::sim {

/// The modifiers of an arithmetic instruction.
struct Mode {
  Type type;
  /// The source type of a conversion.
  Type from;
  Rounding rounding = Rounding::Nearest;
  bool ftz = false;
  bool sat = false;
  bool finite = false;
  bool relu = false;
  /// Chooses among the forms of one opcode.
  uint8_t form = 0;
};

/// What one lane computes from.
struct In {
  const Mode &mode;
  uint64_t a, b, c, d;

  unsigned bits() const { return mode.type.bits; }
  uint64_t unsignedOf(uint64_t value) const { return value & lowBits(bits()); }
  /// Extended to 64 bits as the type says.
  uint64_t extend(uint64_t value) const {
    return mode.type.isSigned ? signExtend(value, bits()) : unsignedOf(value);
  }
  bool less(uint64_t x, uint64_t y) const {
    return mode.type.isSigned ? signExtend(x, bits()) < signExtend(y, bits())
                              : unsignedOf(x) < unsignedOf(y);
  }
};

using Sources = std::array<const Row *, 4>;
/// Computes the given lanes of `result`, keeping the bits of `keep`.
using RowFunction = void (*)(Mode mode, LaneMask lanes, Row &result, uint64_t keep,
                             const Sources &sources);

/// The loop over lanes for a lambda from `In` to bits.
template <class Lambda>
constexpr RowFunction rows(Lambda) {
  return [](Mode mode, LaneMask lanes, Row &result, uint64_t keep, const Sources &sources) {
    const Row &a = *sources[0], &b = *sources[1], &c = *sources[2], &d = *sources[3];
    for (unsigned lane : EachLane{lanes})
      result[lane] =
          static_cast<uint64_t>(Lambda{}(In{mode, a[lane], b[lane], c[lane], d[lane]})) & keep;
  };
}

/// Which bytes of a result a tainted operand taints.
enum class Spread : uint8_t {
  Whole,
  /// Those that change when the tainted bytes do.
  Bytes,
  /// Each half of a pair in which any byte does.
  Halves,
};

struct Operation {
  RowFunction function;
  Spread spread = Spread::Whole;
};

/// Emits `result = operation(sources...)`. If the mode's type is a pair and is not converted to,
/// the operation is applied to each half.
Instruction &emitLanewise(Decoder &decoder, Operation operation, const Mode &mode, Reg result,
                          std::initializer_list<Reg> sources);
/// The same, for a statement of a result and `count` sources.
void emitLanewise(Decoder &decoder, Operation operation, const Mode &mode, size_t count);

/// A predicate operand, which may be written `!p`.
Reg predicateSource(Decoder &decoder, size_t index);

/// `setp` and `set`, given the comparison of two elements of the mode's type.
void emitComparison(Decoder &decoder, RowFunction compare, Mode mode, Type resultType);

} // namespace kiln::sim
