// Moves, selections and conversions of values and of addresses.
#include "runtime/simulator/lanewise.h"
#include "runtime/simulator/memory.h"

#include <algorithm>
#include <cmath>

namespace kiln::sim {
namespace {

constexpr Operation sum{rows([](In x) { return x.a + x.b; }), Spread::Bytes};

void decodeMov(Decoder &d) {
  const Type type = d.takeType();
  if (const Operand &target = d.operand(0); target.kind == Operand::Kind::List) {
    constexpr Operation part{rows([](In x) { return x.a >> x.b; }), Spread::Bytes};
    for (size_t i = 0; i < target.parts.size(); ++i)
      if (target.parts[i].kind != Operand::Kind::Sink)
        emitLanewise(d, part, {}, d.result(target.parts[i]),
                     {d.source(1), d.constant(i * type.bits / target.parts.size())});
    return;
  }
  const std::vector<Reg> parts = d.sources(d.operand(1));
  d.require(parts.size() == 1 || parts.size() == 2 || parts.size() == 4);
  const Mode mode{{uint8_t(type.bits / parts.size())}};
  constexpr Operation copy{rows([](In x) { return x.a; }), Spread::Bytes};
  constexpr Operation packTwo{rows([](In x) { return x.unsignedOf(x.a) | x.b << x.bits(); }),
                              Spread::Bytes};
  constexpr Operation packFour{rows([](In x) {
                                 return x.unsignedOf(x.a) | x.unsignedOf(x.b) << x.bits() |
                                        x.unsignedOf(x.c) << 2 * x.bits() | x.d << 3 * x.bits();
                               }),
                               Spread::Bytes};
  if (parts.size() == 1)
    emitLanewise(d, copy, mode, d.result(0), {parts[0]}).role = Instruction::Role::Move;
  else if (parts.size() == 2)
    emitLanewise(d, packTwo, mode, d.result(0), {parts[0], parts[1]});
  else
    emitLanewise(d, packFour, mode, d.result(0), {parts[0], parts[1], parts[2], parts[3]});
}

void decodeSelect(Decoder &d) {
  const Mode mode{d.takeType()};
  const Reg condition = predicateSource(d, 3);
  emitLanewise(d, {rows([](In x) { return x.c ? x.a : x.b; }), Spread::Bytes}, mode, d.result(0),
               {d.source(1), d.source(2), condition});
}

using Wide = __int128;

Wide integerSource(In x) {
  const Type from = x.mode.from;
  return from.isSigned ? Wide{signExtend(x.a, from.bits)} : Wide{x.a & lowBits(from.bits)};
}

uint64_t clampToType(In x, Wide value) {
  const Wide limit = Wide{1} << (x.bits() - x.mode.type.isSigned);
  return std::clamp(value, x.mode.type.isSigned ? -limit : 0, limit - 1);
}

double roundToWhole(double value, Rounding rounding) {
  switch (rounding) {
  case Rounding::Zero:
    return std::trunc(value);
  case Rounding::Down:
    return std::floor(value);
  case Rounding::Up:
    return std::ceil(value);
  default:
    return std::nearbyint(value);
  }
}

/// `.ftz` touches only `f32`. Form 1 rounds to a whole number.
double floatSource(In x, uint64_t bits) {
  const Format format = x.mode.from.format;
  double value = valueOf(bits, format);
  if (x.mode.ftz && format == Format::F32)
    value = flushed(value, format);
  return x.mode.form ? roundToWhole(value, x.mode.rounding) : value;
}

uint64_t floatToInteger(In x) {
  const double value = floatSource(x, x.a);
  if (std::isnan(value))
    return x.mode.from.bits == 64 || x.bits() == 64 ? x.extend(uint64_t{1} << (x.bits() - 1)) : 0;
  return clampToType(x, static_cast<Wide>(std::clamp(value, -0x1p64, 0x1p64)));
}

uint64_t floatToFloat(In x, uint64_t bits) {
  const Format format = x.mode.type.format;
  double value = floatSource(x, bits);
  if (x.mode.sat)
    value = saturated(value);
  if (x.mode.relu && value < 0)
    value = 0;
  const uint64_t result = encode(value, format, x.mode.rounding, x.mode.finite);
  if (x.mode.ftz && format == Format::F32)
    return encode(flushed(valueOf(result, format), format), format);
  return result;
}

uint64_t integerToFloat(In x) {
  const Wide value = x.mode.sat ? Wide{integerSource(x) > 0} : integerSource(x);
  return encodeInteger(value < 0, value < 0 ? -value : value, x.mode.type.format, x.mode.rounding);
}

Operation conversionFor(const Mode &mode) {
  if (mode.from.isPair)
    return {rows([](In x) {
      return floatToFloat(x, x.a >> x.mode.from.bits) << x.bits() | floatToFloat(x, x.a);
    })};
  if (mode.type.isPair)
    return {rows([](In x) { return floatToFloat(x, x.a) << x.bits() | floatToFloat(x, x.b); })};
  if (mode.from.isFloat())
    return {mode.type.isFloat() ? rows([](In x) { return floatToFloat(x, x.a); })
                                : rows([](In x) { return floatToInteger(x); })};
  if (mode.type.isFloat())
    return {rows([](In x) { return integerToFloat(x); })};
  if (mode.sat)
    return {rows([](In x) { return clampToType(x, integerSource(x)); })};
  return {rows([](In x) { return x.extend(integerSource(x)); }), Spread::Bytes};
}

void decodeConvert(Decoder &d) {
  Mode mode{.type = d.takeType(),
            .from = d.takeType(),
            .ftz = d.take("ftz"),
            .sat = d.take("sat"),
            .finite = d.take("satfinite"),
            .relu = d.take("relu")};
  const auto whole = d.takeOne({"rni", "rzi", "rmi", "rpi"});
  mode.form = whole.has_value();
  mode.rounding = Rounding(whole ? *whole : d.takeOne({"rn", "rz", "rm", "rp", "rna"}).value_or(0));
  emitLanewise(d, conversionFor(mode), mode, mode.type.isPair && !mode.from.isPair ? 2 : 1);
}

void decodeConvertAddress(Decoder &d) {
  const bool toSpace = d.take("to");
  const uint64_t window = windowOf(d.takeSpace());
  emitLanewise(d, sum, {d.takeType()}, d.result(0),
               {d.source(1), d.constant(toSpace ? -window : window)});
}

void decodeMapAddress(Decoder &d) {
  d.takeSpace();
  constexpr RowFunction map =
      rows([](In x) { return (x.a & ~(uint64_t{0xff} << rankShift)) | (x.b & 0xff) << rankShift; });
  emitLanewise(d, {map}, {d.takeType()}, 2);
}

} // namespace

bool decodeMove(Decoder &d) {
  static const Opcodes opcodes = {{"mov", decodeMov},
                                  {"selp", decodeSelect},
                                  {"cvt", decodeConvert},
                                  {"cvta", decodeConvertAddress},
                                  {"mapa", decodeMapAddress}};
  return dispatch(d, opcodes);
}

} // namespace kiln::sim
