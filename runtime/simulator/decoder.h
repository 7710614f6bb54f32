// Turning one statement into instructions. Each family of opcodes has a function that takes the
// modifiers and operands it knows and emits a closure; any modifier left over is an error.
#pragma once

#include "runtime/simulator/floats.h"
#include "runtime/simulator/kernel.h"

#include <optional>
#include <unordered_map>

namespace kiln::sim {

struct Type {
  /// Of one element. A predicate has one bit.
  uint8_t bits = 0;
  bool isSigned = false;
  Format format = Format::Integer;
  /// Two elements, as in `.f16x2`.
  bool isPair = false;

  bool isFloat() const { return format != Format::Integer; }
  unsigned bytes() const { return (bits + 7) / 8 * (isPair ? 2 : 1); }
};

/// `[base + offset]` in a state space.
struct Address {
  Space space;
  Reg base;
  uint64_t offset;
};

using Words = std::initializer_list<std::string_view>;

class Decoder {
public:
  Decoder(Kernel &kernel, const std::map<std::string_view, uint64_t> &globals);
  void decode(const Statement &next);

  /// The opcode without its modifiers.
  std::string_view name() const { return opcode; }
  bool take(std::string_view modifier);
  /// Which of the choices was there.
  std::optional<size_t> takeOne(Words choices);
  /// The rest of a modifier that starts so.
  std::optional<std::string_view> takePrefixed(std::string_view prefix);
  /// Takes modifiers that mean nothing here.
  void ignore(Words ignored);
  void ignoreCacheHints();
  /// Whether the last modifier, which is the type of the sources, is a float.
  bool hasFloatType() const;
  Type takeType();
  Space takeSpace();

  size_t count() const { return statement->operands.size(); }
  const Operand &operand(size_t index) const;
  Reg source(const Operand &operand);
  Reg source(size_t index) { return source(operand(index)); }
  Reg result(const Operand &operand);
  Reg result(size_t index) { return result(operand(index)); }
  /// The registers of a list, or of a lone operand.
  std::vector<Reg> sources(const Operand &operand);
  std::vector<Reg> results(const Operand &operand);
  Address address(size_t index, Space space);
  int64_t immediate(size_t index) const;
  Reg constant(uint64_t value);
  /// A register of the decoder's own, for an opcode that takes several instructions.
  Reg temporary(uint8_t bits);
  Reg carry();
  uint8_t bitsOf(Reg reg) const { return kernel.registerBits[reg]; }

  /// Adds an instruction that uses the registers asked for since the last one.
  Instruction &emit(Action action);
  /// The same, for one that all of a warp's lanes run together.
  Instruction &emitAligned(Action action);

  void require(bool supported) const;

private:
  Reg named(const Operand &operand);
  void layOut(const Variable &variable);

  Kernel &kernel;
  const std::map<std::string_view, uint64_t> &globals;
  std::unordered_map<std::string_view, Preset> variables;
  std::unordered_map<uint64_t, Reg> constants;
  std::map<std::pair<std::string_view, uint64_t>, Reg> names;
  Reg carryFlag = noReg;

  const Statement *statement = nullptr;
  std::string_view opcode;
  std::vector<std::string_view> modifiers;
  /// The last type taken, which gives decimal literals their format.
  Type literalType;
  Instruction building;
};

// Each returns false, having taken nothing, for an opcode of another family.
bool decodeInteger(Decoder &decoder);
bool decodeFloat(Decoder &decoder);
bool decodeMove(Decoder &decoder);
bool decodeControl(Decoder &decoder);
bool decodeMemory(Decoder &decoder);
bool decodeBarrier(Decoder &decoder);
bool decodeCopy(Decoder &decoder);
bool decodeMatrix(Decoder &decoder);

using Opcodes = std::unordered_map<std::string_view, void (*)(Decoder &)>;
/// Calls the function for the decoder's opcode, if there is one.
bool dispatch(Decoder &decoder, const Opcodes &opcodes);

} // namespace kiln::sim
