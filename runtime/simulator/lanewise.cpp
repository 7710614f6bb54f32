#include "runtime/simulator/lanewise.h"

#include "runtime/simulator/machine.h"

#include <cfenv>

namespace kiln::sim {
namespace {

uint64_t bitsOfBytes(Taint taint) {
  uint64_t bits = 0;
  for (unsigned byte : EachLane{taint})
    bits |= uint64_t{0xff} << 8 * byte;
  return bits;
}

Taint nonzeroBytes(uint64_t bits) {
  Taint taint = 0;
  for (unsigned byte = 0; bits; ++byte, bits >>= 8)
    taint |= ((bits & 0xff) != 0) << byte;
  return taint;
}

class Lanewise {
public:
  Lanewise(Operation operation, const Mode &mode, Reg result, std::initializer_list<Reg> given)
      : operation(operation), mode(mode), result(result), count(given.size()),
        byHalves(mode.type.isPair && !mode.from.bits),
        directed(mode.rounding != Rounding::Nearest && !mode.from.bits) {
    operands.fill(*given.begin());
    std::ranges::copy(given, operands.begin());
    if (mode.type.isPair)
      this->operation.spread = Spread::Halves;
  }

  void operator()(Warp &warp, LaneMask active) const {
    Sources sources;
    LaneMask tainted = 0;
    for (size_t i = 0; i < sources.size(); ++i) {
      sources[i] = &warp[operands[i]].values;
      tainted |= warp[operands[i]].tainted;
    }
    Register &target = warp[result];
    if (tainted & active)
      return runTainted(warp, active, tainted & active, sources);
    compute(active, target.values, lowBits(target.bits), sources);
    target.tainted &= ~active;
  }

private:
  void compute(LaneMask lanes, Row &out, uint64_t keep, const Sources &sources) const {
    if (byHalves)
      return computeHalves(lanes, out, sources);
    if (!directed)
      return operation.function(mode, lanes, out, keep, sources);
    constexpr std::array modes = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    std::fesetround(modes[static_cast<size_t>(mode.rounding)]);
    operation.function(mode, lanes, out, keep, sources);
    std::fesetround(FE_TONEAREST);
  }

  void computeHalves(LaneMask lanes, Row &out, const Sources &sources) const {
    std::array<Row, 4> highs;
    Sources highSources = sources;
    for (size_t i = 0; i < count; ++i) {
      for (unsigned lane = 0; lane < warpSize; ++lane)
        highs[i][lane] = (*sources[i])[lane] >> 16;
      highSources[i] = &highs[i];
    }
    Row high;
    operation.function(mode, lanes, high, 0xffff, highSources);
    operation.function(mode, lanes, out, 0xffff, sources);
    for (unsigned lane : EachLane{lanes})
      out[lane] |= high[lane] << 16;
  }

  void runTainted(Warp &warp, LaneMask active, LaneMask tainted, const Sources &sources) const {
    Register &target = warp[result];
    Row values, unstable{};
    compute(active, values, lowBits(target.bits), sources);
    if (operation.spread == Spread::Whole)
      unstable.fill(~uint64_t{0});
    else
      probe(warp, tainted, values, unstable);
    for (unsigned lane : EachLane{active}) {
      Taint taint = tainted & laneBit(lane) ? nonzeroBytes(unstable[lane]) : 0;
      if (operation.spread == Spread::Halves && mode.type.bits > 8)
        for (const uint64_t low = lowBits(mode.type.bits / 8);
             const uint64_t half : {low, low << mode.type.bits / 8})
          taint |= taint & half ? half : 0;
      target.set(lane, values[lane], taint);
    }
  }

  /// Finds the bits of the result that depend on tainted bytes, by computing it again with those
  /// of each operand all clear or all set. This needs no rule for each opcode, and is exact for
  /// the ones that move, mask and select.
  void probe(Warp &warp, LaneMask lanes, const Row &values, Row &unstable) const {
    std::array<std::array<Row, 2>, 4> extremes;
    unsigned varied = 0;
    for (size_t i = 0; i < count; ++i) {
      const Register &source = warp[operands[i]];
      varied |= unsigned{(source.tainted & lanes) != 0} << i;
      for (unsigned lane : EachLane{lanes}) {
        const uint64_t unknown = bitsOfBytes(source.taintOf(lane)) & lowBits(source.bits);
        extremes[i][0][lane] = source.values[lane] & ~unknown;
        extremes[i][1][lane] = source.values[lane] | unknown;
      }
    }
    for (unsigned corner = 0; corner <= varied; ++corner) {
      if (corner & ~varied)
        continue;
      Sources sources;
      for (size_t i = 0; i < sources.size(); ++i)
        sources[i] = varied >> i & 1 ? &extremes[i][corner >> i & 1] : &warp[operands[i]].values;
      Row other;
      compute(lanes, other, lowBits(warp[result].bits), sources);
      for (unsigned lane : EachLane{lanes})
        unstable[lane] |= other[lane] ^ values[lane];
    }
  }

  Operation operation;
  Mode mode;
  Reg result;
  std::array<Reg, 4> operands;
  uint8_t count;
  bool byHalves;
  /// It rounds as the host's floating-point unit is told to.
  bool directed;
};

constexpr Operation negation{rows([](In x) { return !x.a; })};

} // namespace

Instruction &emitLanewise(Decoder &decoder, Operation operation, const Mode &mode, Reg result,
                          std::initializer_list<Reg> sources) {
  return decoder.emit(Lanewise(operation, mode, result, sources));
}

void emitLanewise(Decoder &d, Operation operation, const Mode &mode, size_t count) {
  d.require(d.count() == count + 1);
  if (count == 1)
    emitLanewise(d, operation, mode, d.result(0), {d.source(1)});
  else if (count == 2)
    emitLanewise(d, operation, mode, d.result(0), {d.source(1), d.source(2)});
  else if (count == 3)
    emitLanewise(d, operation, mode, d.result(0), {d.source(1), d.source(2), d.source(3)});
  else
    emitLanewise(d, operation, mode, d.result(0),
                 {d.source(1), d.source(2), d.source(3), d.source(4)});
}

Reg predicateSource(Decoder &d, size_t index) {
  if (!d.operand(index).negated)
    return d.source(index);
  const Reg opposite = d.temporary(1);
  emitLanewise(d, negation, {}, opposite, {d.source(index)});
  return opposite;
}

void emitComparison(Decoder &d, RowFunction compare, Mode mode, Type resultType) {
  const auto logic = d.takeOne({"and", "or", "xor"});
  const Operand &target = d.operand(0);
  if (!logic && !mode.type.isPair && resultType.bits == 1 && target.kind != Operand::Kind::List)
    return emitLanewise(d, {compare}, mode, 2);

  // The two outcomes are those of the two halves of a pair, or else one and its opposite.
  const std::array outcomes = {d.temporary(1), d.temporary(1)};
  if (std::exchange(mode.type.isPair, false)) {
    constexpr Operation half{rows([](In x) { return x.a >> x.b; }), Spread::Bytes};
    for (unsigned i = 0; i < 2; ++i) {
      const Reg a = d.temporary(16), b = d.temporary(16);
      emitLanewise(d, half, {}, a, {d.source(1), d.constant(16 * i)});
      emitLanewise(d, half, {}, b, {d.source(2), d.constant(16 * i)});
      emitLanewise(d, {compare}, mode, outcomes[i], {a, b});
    }
  } else {
    emitLanewise(d, {compare}, mode, outcomes[0], {d.source(1), d.source(2)});
    emitLanewise(d, negation, {}, outcomes[1], {outcomes[0]});
  }
  if (logic) {
    constexpr std::array functions = {rows([](In x) { return x.a & x.b; }),
                                      rows([](In x) { return x.a | x.b; }),
                                      rows([](In x) { return x.a ^ x.b; })};
    const Reg other = predicateSource(d, 3);
    for (const Reg outcome : outcomes)
      emitLanewise(d, {functions[*logic], Spread::Bytes}, {}, outcome, {outcome, other});
  }

  constexpr Operation choose{rows([](In x) { return x.a * x.c | x.b * x.d; })};
  const uint64_t truth =
      resultType.isFloat() ? encode(1, resultType.format) : lowBits(resultType.bits);
  const Reg yes = d.constant(truth), highYes = d.constant(resultType.isPair ? truth << 16 : 0);
  const std::vector<Reg> results = d.results(target);
  d.require(results.size() <= 2);
  for (size_t i = 0; i < results.size(); ++i)
    emitLanewise(d, choose, {}, results[i],
                 {outcomes[i], outcomes[resultType.isPair ? 1 : i], yes, highYes});
}

} // namespace kiln::sim
