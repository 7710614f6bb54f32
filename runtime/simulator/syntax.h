// PTX text as a tree, with the names of registers and labels resolved. It views the text.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::sim {

/// A position in the source that the PTX was compiled from. Line zero is no position.
struct Location {
  uint32_t file = 0;
  uint32_t line = 0;
  uint32_t column = 0;

  bool operator==(const Location &) const = default;
};

struct Operand {
  enum class Kind : uint8_t {
    Register, ///< `value` is its number.
    Bits,     ///< An integer or a `0f` literal.
    Double,   ///< A `0d` or decimal literal.
    Name,     ///< A variable or a special register.
    Label,    ///< `value` is the number of the statement after it.
    Sink,     ///< `_`
    List,     ///< `{a, b}`, `a|b`, or the labels of a `.branchtargets`.
    Address,  ///< `[parts[0] + value]`, or `[map, {coordinates}]`.
  };
  Kind kind = Kind::Sink;
  bool negated = false;
  uint64_t value = 0;
  std::string_view name;
  std::vector<Operand> parts;
};

struct Statement {
  /// With its modifiers, as in `ld.global.v4.b32`.
  std::string_view opcode;
  /// A sink when there is none.
  Operand guard;
  std::vector<Operand> operands;
  uint32_t line = 0;
  Location location;
};

enum class Space : uint8_t { Generic, Global, Shared, Cluster, Local, Param };

/// Constants count as global.
struct Variable {
  std::string_view name;
  Space space{};
  uint32_t alignment = 1;
  /// Zero for dynamic shared memory.
  uint32_t bytes = 0;
  std::vector<uint8_t> initial;
};

struct EntrySyntax {
  std::string_view name;
  /// Parameters first.
  std::vector<Variable> variables;
  std::vector<uint8_t> registerBits;
  std::vector<Statement> statements;
  /// The product of the numbers after each of `.maxntid`, `.minnctapersm` and their like.
  std::map<std::string_view, uint32_t> directives;
};

struct ModuleSyntax {
  std::vector<Variable> variables;
  std::vector<EntrySyntax> entries;
  std::map<uint32_t, std::string> files;
};

ModuleSyntax parse(std::string_view ptx);

} // namespace kiln::sim
