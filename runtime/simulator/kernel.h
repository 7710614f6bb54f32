// An entry, decoded once for running.
#pragma once

#include "runtime/simulator/lanes.h"
#include "runtime/simulator/syntax.h"

#include <functional>

namespace kiln::sim {

struct Warp;

/// The number of a register. Literals and special registers have numbers too.
using Reg = uint32_t;
inline constexpr Reg noReg = ~Reg{0};

/// Runs an instruction in the given lanes, of which there is at least one.
using Action = std::function<void(Warp &, LaneMask)>;

struct Instruction {
  /// How it may treat the registers of a wgmma in flight.
  enum class Role : uint8_t { Plain, Move, Wgmma };

  Action run;
  Reg guard = noReg;
  bool guardNegated = false;
  /// Holds the lanes that must all reach it before any runs it.
  Reg members = noReg;
  Role role = Role::Plain;
  bool fallsThrough = true;
  bool isTarget = false;
  /// Its place in reverse post-order. Divergent lanes meet again if the lowest runs first.
  uint32_t rank = 0;
  std::vector<uint32_t> targets;
  std::vector<Reg> sources;
  std::vector<Reg> results;
  const Statement *statement = nullptr;
};

/// A register whose value is fixed when its warp starts.
struct Preset {
  Reg reg = 0;
  /// Added to `value`, if there is one.
  uint64_t (*special)(const Warp &, unsigned lane) = nullptr;
  uint64_t value = 0;
};

/// The hardware keeps the first kilobyte of a block's shared memory for itself.
inline constexpr uint32_t sharedStart = 1024;

struct Kernel {
  struct Parameter {
    uint32_t offset;
    uint32_t bytes;
  };

  const ModuleSyntax &module;
  const EntrySyntax &syntax;
  std::vector<Instruction> code;
  std::vector<uint8_t> registerBits;
  std::vector<Preset> presets;
  std::vector<Parameter> parameters;
  uint32_t parameterBytes = 0;
  uint32_t localBytes = 0;
  /// The address at which dynamic shared memory begins.
  uint32_t dynamicShared = sharedStart;
  bool usesWgmma = false;

  uint32_t directive(std::string_view name, uint32_t otherwise) const {
    const auto found = syntax.directives.find(name);
    return found == syntax.directives.end() ? otherwise : found->second;
  }
};

/// `globals` gives the address of each global variable. Fails on an instruction it does not know.
Kernel decode(const ModuleSyntax &module, const EntrySyntax &entry,
              const std::map<std::string_view, uint64_t> &globals);

/// `file:line:column` where the PTX says, and otherwise the line of the PTX.
std::string whereIs(const ModuleSyntax &module, const Statement &statement);

} // namespace kiln::sim
