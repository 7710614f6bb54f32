// Integer, bit and predicate arithmetic.
#include "runtime/simulator/lanewise.h"

#include <algorithm>

namespace kiln::sim {
namespace {

using Wide = __int128;

Wide exactly(In x, uint64_t value) {
  return x.mode.type.isSigned ? Wide{signExtend(value, x.bits())} : Wide{x.unsignedOf(value)};
}

uint64_t highProduct(In x) {
  return static_cast<unsigned __int128>(exactly(x, x.a)) * exactly(x, x.b) >> x.bits();
}

/// Division by zero gives all ones, as on the hardware.
uint64_t divide(In x, bool remainder) {
  const uint64_t a = x.extend(x.a), b = x.extend(x.b);
  if (b == 0)
    return ~uint64_t{0};
  if (!x.mode.type.isSigned)
    return remainder ? a % b : a / b;
  if (b == ~uint64_t{0})
    return remainder ? 0 : -a;
  return remainder ? int64_t(a) % int64_t(b) : int64_t(a) / int64_t(b);
}

uint64_t shiftRight(In x) {
  const uint32_t amount = x.b;
  if (x.mode.type.isSigned)
    return signExtend(x.a, x.bits()) >> std::min(amount, 63U);
  return amount < 64 ? x.unsignedOf(x.a) >> amount : 0;
}

uint64_t extractField(In x) {
  const unsigned start = x.b & 0xff, length = x.c & 0xff;
  const uint64_t field = shiftRight({x.mode, x.a, start}) & lowBits(length);
  return x.mode.type.isSigned && length ? signExtend(field, std::min(length, 64U)) : field;
}

uint64_t insertField(In x) {
  const unsigned start = x.c & 0xff;
  if (start >= 64)
    return x.b;
  const uint64_t field = lowBits(x.d & 0xff) << start;
  return (x.b & ~field) | (x.a << start & field);
}

uint64_t permuteBytes(In x) {
  const uint64_t bytes = x.b << 32 | uint32_t(x.a);
  uint64_t result = 0;
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned selector = x.c >> 4 * i;
    const auto byte = static_cast<int8_t>(bytes >> 8 * (selector & 7));
    result |= uint64_t{static_cast<uint8_t>(selector & 8 ? byte >> 7 : byte)} << 8 * i;
  }
  return result;
}

uint64_t lookUpLogic(In x) {
  uint64_t result = 0;
  for (unsigned row : EachLane{uint8_t(x.d)})
    result |= (row & 4 ? x.a : ~x.a) & (row & 2 ? x.b : ~x.b) & (row & 1 ? x.c : ~x.c);
  return result;
}

uint64_t reverseBits(In x) {
  uint64_t result = 0;
  for (unsigned bit = 0; bit < x.bits(); ++bit)
    result = result << 1 | (x.a >> bit & 1);
  return result;
}

uint64_t findLeadingBit(In x) {
  const uint64_t value = x.extend(x.a);
  const unsigned width = std::bit_width(x.mode.type.isSigned && value >> 63 ? ~value : value);
  return x.mode.form && width ? x.bits() - width : width - 1;
}

/// A count of bits under `.wrap` (form 0) or `.clamp`.
unsigned limited(In x, uint32_t count) { return x.mode.form ? std::min(count, 32U) : count & 31; }

uint64_t extendFrom(In x) {
  const unsigned width = limited(x, x.b);
  return x.mode.type.isSigned && width ? signExtend(x.a, width) : x.a & lowBits(width);
}

struct Simple {
  size_t sources;
  Operation operation;
};

/// The opcodes that have no modifier but their type.
const Simple *findSimple(std::string_view name) {
  constexpr Spread bytes = Spread::Bytes;
  static const std::unordered_map<std::string_view, Simple> table = {
      {"and", {2, {rows([](In x) { return x.a & x.b; }), bytes}}},
      {"or", {2, {rows([](In x) { return x.a | x.b; }), bytes}}},
      {"xor", {2, {rows([](In x) { return x.a ^ x.b; }), bytes}}},
      {"not", {1, {rows([](In x) { return ~x.a; }), bytes}}},
      {"cnot", {1, {rows([](In x) { return !x.unsignedOf(x.a); })}}},
      {"lop3", {4, {rows([](In x) { return lookUpLogic(x); }), bytes}}},
      {"shl", {2, {rows([](In x) { return uint32_t(x.b) < 64 ? x.a << (x.b & 63) : 0; }), bytes}}},
      {"shr", {2, {rows([](In x) { return shiftRight(x); }), bytes}}},
      {"bfe", {3, {rows([](In x) { return extractField(x); }), bytes}}},
      {"bfi", {4, {rows([](In x) { return insertField(x); }), bytes}}},
      {"prmt", {3, {rows([](In x) { return permuteBytes(x); }), bytes}}},
      {"brev", {1, {rows([](In x) { return reverseBits(x); }), bytes}}},
      {"popc", {1, {rows([](In x) { return std::popcount(x.unsignedOf(x.a)); })}}},
      {"clz", {1, {rows([](In x) { return x.bits() - std::bit_width(x.unsignedOf(x.a)); })}}},
      {"div", {2, {rows([](In x) { return divide(x, false); })}}},
      {"rem", {2, {rows([](In x) { return divide(x, true); })}}},
      {"neg", {1, {rows([](In x) { return -x.a; }), bytes}}},
      {"abs", {1, {rows([](In x) { return x.less(x.a, 0) ? -x.a : x.a; })}}}};
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

/// `result = a + b + carry` or `a - b - carry`, with the carry flag read, written or both.
void emitCarrying(Decoder &d, const Mode &mode, bool subtracts, Reg a, Reg b, bool writesCarry) {
  constexpr std::array sums = {rows([](In x) { return x.a + x.b + x.c; }),
                               rows([](In x) { return x.a - x.b - x.c; })};
  constexpr std::array carries = {
      rows([](In x) { return (Wide{x.unsignedOf(x.a)} + x.unsignedOf(x.b) + x.c) >> x.bits(); }),
      rows([](In x) { return (Wide{x.unsignedOf(x.a)} - x.unsignedOf(x.b) - x.c) < 0; })};
  constexpr Operation copy{rows([](In x) { return x.a; })};
  const Reg carry = d.name().ends_with('c') ? d.carry() : d.constant(0), next = d.temporary(1);
  emitLanewise(d, {carries[subtracts]}, mode, next, {a, b, carry});
  emitLanewise(d, {sums[subtracts]}, mode, d.result(0), {a, b, carry});
  if (writesCarry)
    emitLanewise(d, copy, mode, d.carry(), {next});
}

// Sums and products spread by bytes because compilers pack small values with them.
void decodeSum(Decoder &d) {
  const Mode mode{d.takeType()};
  const bool subtracts = d.name().starts_with("sub"), writesCarry = d.take("cc");
  if (writesCarry || d.name().ends_with('c'))
    return emitCarrying(d, mode, subtracts, d.source(1), d.source(2), writesCarry);
  constexpr std::array sums = {rows([](In x) { return x.a + x.b; }),
                               rows([](In x) { return x.a - x.b; })};
  emitLanewise(d, {sums[subtracts], Spread::Bytes}, mode, 2);
}

void decodeProduct(Decoder &d) {
  const Mode mode{d.takeType()};
  const auto part = d.takeOne({"lo", "hi", "wide"});
  d.require(part.has_value());
  constexpr std::array<Operation, 3> products = {
      {{rows([](In x) { return x.a * x.b + x.c; }), Spread::Bytes},
       {rows([](In x) { return highProduct(x) + x.c; })},
       {rows([](In x) { return x.extend(x.a) * x.extend(x.b) + x.c; }), Spread::Bytes}}};
  const bool writesCarry = d.take("cc"), carries = writesCarry || d.name() == "madc";
  const Reg result = carries ? d.temporary(64) : d.result(0);
  const Reg addend = d.name() == "mul" || carries ? d.constant(0) : d.source(3);
  emitLanewise(d, products[*part], mode, result, {d.source(1), d.source(2), addend});
  if (carries)
    emitCarrying(d, mode, false, result, d.source(3), writesCarry);
}

void decodeExtreme(Decoder &d) {
  const Mode mode{.type = d.takeType(), .relu = d.take("relu"), .form = d.name() == "max"};
  constexpr RowFunction extreme = rows([](In x) {
    const uint64_t chosen = x.less(x.a, x.b) == x.mode.form ? x.b : x.a;
    return x.mode.relu && x.less(chosen, 0) ? 0 : chosen;
  });
  emitLanewise(d, {extreme}, mode, 2);
}

Mode takeLimit(Decoder &d) {
  const auto limit = d.takeOne({"wrap", "clamp"});
  d.require(limit.has_value());
  return {.type = d.takeType(), .form = uint8_t(*limit)};
}

void decodeFunnelShift(Decoder &d) {
  const auto direction = d.takeOne({"l", "r"});
  d.require(direction.has_value());
  constexpr std::array shifts = {
      rows([](In x) { return (x.b << 32 | uint32_t(x.a)) << limited(x, x.c) >> 32; }),
      rows([](In x) { return (x.b << 32 | uint32_t(x.a)) >> limited(x, x.c); })};
  emitLanewise(d, {shifts[*direction], Spread::Bytes}, takeLimit(d), 3);
}

void decodeExtend(Decoder &d) {
  emitLanewise(d, {rows([](In x) { return extendFrom(x); }), Spread::Bytes}, takeLimit(d), 2);
}

void decodeMask(Decoder &d) {
  emitLanewise(d, {rows([](In x) { return lowBits(limited(x, x.b)) << limited(x, x.a); })},
               takeLimit(d), 2);
}

void decodeFind(Decoder &d) {
  emitLanewise(d, {rows([](In x) { return findLeadingBit(x); })},
               {.type = d.takeType(), .form = d.take("shiftamt")}, 1);
}

void decodeComparison(Decoder &d) {
  const Type resultType = d.name() == "set" ? d.takeType() : Type{1};
  const auto test = d.takeOne({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"});
  d.require(test.has_value());
  constexpr std::array tests = {rows([](In x) { return x.unsignedOf(x.a ^ x.b) == 0; }),
                                rows([](In x) { return x.unsignedOf(x.a ^ x.b) != 0; }),
                                rows([](In x) { return x.less(x.a, x.b); }),
                                rows([](In x) { return !x.less(x.b, x.a); }),
                                rows([](In x) { return x.less(x.b, x.a); }),
                                rows([](In x) { return !x.less(x.a, x.b); })};
  emitComparison(d, tests[*test < 6 ? *test : *test - 4], {d.takeType()}, resultType);
}

} // namespace

bool decodeInteger(Decoder &d) {
  if (const Simple *simple = findSimple(d.name())) {
    emitLanewise(d, simple->operation, {d.takeType()}, simple->sources);
    return true;
  }
  static const Opcodes opcodes = {
      {"add", decodeSum},      {"sub", decodeSum},         {"addc", decodeSum},
      {"subc", decodeSum},     {"mul", decodeProduct},     {"mad", decodeProduct},
      {"madc", decodeProduct}, {"min", decodeExtreme},     {"max", decodeExtreme},
      {"szext", decodeExtend}, {"shf", decodeFunnelShift}, {"bmsk", decodeMask},
      {"bfind", decodeFind},   {"setp", decodeComparison}, {"set", decodeComparison}};
  return dispatch(d, opcodes);
}

} // namespace kiln::sim
