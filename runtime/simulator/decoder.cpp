#include "runtime/simulator/decoder.h"

#include "runtime/simulator/machine.h"

#include <algorithm>

namespace kiln::sim {
namespace {

std::optional<Type> typeNamed(std::string_view name) {
  static const std::unordered_map<std::string_view, Type> types = {
      {"pred", {1}},
      {"b8", {8}},
      {"b16", {16}},
      {"b32", {32}},
      {"b64", {64}},
      {"u8", {8}},
      {"u16", {16}},
      {"u32", {32}},
      {"u64", {64}},
      {"s8", {8, true}},
      {"s16", {16, true}},
      {"s32", {32, true}},
      {"s64", {64, true}},
      {"f16", {16, false, Format::F16}},
      {"bf16", {16, false, Format::BF16}},
      {"tf32", {32, false, Format::TF32}},
      {"f32", {32, false, Format::F32}},
      {"f64", {64, false, Format::F64}},
      {"e4m3", {8, false, Format::E4M3}},
      {"e5m2", {8, false, Format::E5M2}}};
  const bool isPair = name.ends_with("x2");
  const auto found = types.find(name.substr(0, name.size() - (isPair ? 2 : 0)));
  if (found == types.end())
    return std::nullopt;
  Type type = found->second;
  type.isPair = isPair;
  return type;
}

using Special = decltype(Preset::special);

uint64_t sharedWindow(const Warp &warp, unsigned) { return warp.block.rank << rankShift; }

/// Blocks, clusters and grids have one dimension.
Special specialNamed(std::string_view name) {
  using W = const Warp &;
  using Lane = unsigned;
  using Value = uint64_t;
  static const std::unordered_map<std::string_view, Special> specials = {
      {"%tid", [](W w, Lane lane) -> Value { return w.index * warpSize + lane; }},
      {"%ntid", [](W w, Lane) -> Value { return w.cluster.launch.threads; }},
      {"%ctaid", [](W w, Lane) -> Value { return w.block.id; }},
      {"%nctaid", [](W w, Lane) -> Value { return w.cluster.launch.blocks; }},
      {"%laneid", [](W, Lane lane) -> Value { return lane; }},
      {"%warpid", [](W w, Lane) -> Value { return w.index; }},
      {"%lanemask_eq", [](W, Lane lane) -> Value { return laneBit(lane); }},
      {"%lanemask_lt", [](W, Lane lane) -> Value { return lowBits(lane); }},
      {"%lanemask_le", [](W, Lane lane) -> Value { return lowBits(lane + 1); }},
      {"%lanemask_gt", [](W, Lane lane) -> Value { return allLanes & ~lowBits(lane + 1); }},
      {"%lanemask_ge", [](W, Lane lane) -> Value { return allLanes & ~lowBits(lane); }},
      {"%cluster_ctarank", [](W w, Lane) -> Value { return w.block.rank; }},
      {"%cluster_ctaid", [](W w, Lane) -> Value { return w.block.rank; }},
      {"%cluster_nctarank", [](W w, Lane) -> Value { return w.cluster.blocks.size(); }},
      {"%cluster_nctaid", [](W w, Lane) -> Value { return w.cluster.blocks.size(); }},
      {"%clusterid", [](W w, Lane) -> Value { return w.cluster.id; }},
      {"%nclusterid",
       [](W w, Lane) -> Value { return w.cluster.launch.blocks / w.cluster.blocks.size(); }},
      {"%dynamic_smem_size", [](W w, Lane) -> Value { return w.cluster.launch.sharedBytes; }}};
  const auto found = specials.find(name.substr(0, name.find('.')));
  if (found == specials.end())
    return nullptr;
  if (!name.ends_with(".y") && !name.ends_with(".z"))
    return found->second;
  if (name.starts_with("%n") || name.starts_with("%cluster_n"))
    return [](W, Lane) -> Value { return 1; };
  return [](W, Lane) -> Value { return 0; };
}

/// Places a variable after the `used` bytes of its space.
uint32_t append(uint32_t &used, const Variable &variable) {
  const uint32_t offset = (used + variable.alignment - 1) / variable.alignment * variable.alignment;
  used = offset + variable.bytes;
  return offset;
}

void rankInReversePostOrder(std::vector<Instruction> &code) {
  std::vector<bool> seen(code.size());
  // An instruction is on the stack twice: to visit its successors, then to be ranked.
  std::vector<std::pair<uint32_t, bool>> stack = {{0, false}};
  uint32_t rank = code.size();
  while (!stack.empty()) {
    const auto [pc, finished] = stack.back();
    stack.pop_back();
    if (finished)
      code[pc].rank = --rank;
    if (seen[pc])
      continue;
    seen[pc] = true;
    stack.emplace_back(pc, true);
    const size_t successors = stack.size();
    for (const uint32_t target : code[pc].targets)
      stack.emplace_back(target, false);
    if (code[pc].fallsThrough)
      stack.emplace_back(pc + 1, false);
    // The successor visited first ranks last, so text order breaks ties.
    std::sort(stack.begin() + successors, stack.end());
  }
}

} // namespace

std::string whereIs(const ModuleSyntax &module, const Statement &statement) {
  const auto [file, line, column] = statement.location;
  const auto path = module.files.find(file);
  if (line == 0 || path == module.files.end())
    return fmt::format("PTX line {}", statement.line);
  return fmt::format("{}:{}:{}", path->second, line, column);
}

Kernel decode(const ModuleSyntax &module, const EntrySyntax &entry,
              const std::map<std::string_view, uint64_t> &globals) {
  Kernel kernel{.module = module, .syntax = entry, .registerBits = entry.registerBits};
  Decoder decoder(kernel, globals);
  std::vector<uint32_t> firstInstruction;
  for (const Statement &statement : entry.statements) {
    firstInstruction.push_back(kernel.code.size());
    decoder.decode(statement);
  }
  static const Statement implicitReturn{"ret"};
  firstInstruction.push_back(kernel.code.size());
  decoder.decode(implicitReturn);

  for (Instruction &instruction : kernel.code) {
    kernel.usesWgmma |= instruction.role == Instruction::Role::Wgmma;
    for (uint32_t &target : instruction.targets) {
      target = firstInstruction[target];
      kernel.code[target].isTarget = true;
    }
  }
  rankInReversePostOrder(kernel.code);
  return kernel;
}

bool dispatch(Decoder &decoder, const Opcodes &opcodes) {
  const auto found = opcodes.find(decoder.name());
  if (found != opcodes.end())
    found->second(decoder);
  return found != opcodes.end();
}

Decoder::Decoder(Kernel &kernel, const std::map<std::string_view, uint64_t> &globals)
    : kernel(kernel), globals(globals) {
  for (const bool dynamic : {false, true})
    for (const auto *scope : {&kernel.module.variables, &kernel.syntax.variables})
      for (const Variable &variable : *scope)
        if (dynamic == (variable.bytes == 0))
          layOut(variable);
}

void Decoder::layOut(const Variable &variable) {
  Preset &address = variables[variable.name];
  if (variable.space == Space::Shared) {
    address = {.special = sharedWindow, .value = append(kernel.dynamicShared, variable)};
  } else if (variable.space == Space::Local) {
    address.value = append(kernel.localBytes, variable);
  } else if (variable.space == Space::Param) {
    address.value = append(kernel.parameterBytes, variable);
    kernel.parameters.push_back({static_cast<uint32_t>(address.value), variable.bytes});
  } else {
    address.value = globals.at(variable.name);
  }
}

void Decoder::decode(const Statement &next) {
  statement = &next;
  literalType = {};
  modifiers.clear();
  std::string_view rest = next.opcode;
  for (size_t dot; (dot = rest.rfind('.')) != rest.npos; rest = rest.substr(0, dot))
    modifiers.push_back(rest.substr(dot + 1));
  std::ranges::reverse(modifiers);
  opcode = rest;
  require(decodeMove(*this) || decodeFloat(*this) || decodeInteger(*this) || decodeMemory(*this) ||
          decodeControl(*this) || decodeBarrier(*this) || decodeCopy(*this) || decodeMatrix(*this));
  require(modifiers.empty());
}

void Decoder::require(bool supported) const {
  if (!supported)
    fail("{}: error: unsupported instruction: {}", whereIs(kernel.module, *statement),
         describe(*statement));
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers, modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

std::optional<size_t> Decoder::takeOne(Words choices) {
  for (const std::string_view &choice : choices)
    if (take(choice))
      return &choice - choices.begin();
  return std::nullopt;
}

std::optional<std::string_view> Decoder::takePrefixed(std::string_view prefix) {
  for (const std::string_view modifier : modifiers)
    if (modifier.starts_with(prefix) && take(modifier))
      return modifier.substr(prefix.size());
  return std::nullopt;
}

void Decoder::ignore(Words ignored) {
  for (const std::string_view modifier : ignored)
    take(modifier);
}

void Decoder::ignoreCacheHints() {
  ignore({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  std::erase_if(modifiers, [](std::string_view modifier) {
    return modifier.starts_with("L1::") || modifier.starts_with("L2::");
  });
}

bool Decoder::hasFloatType() const {
  return !modifiers.empty() && typeNamed(modifiers.back()).value_or(Type{}).isFloat();
}

Type Decoder::takeType() {
  const auto found = std::ranges::find_if(
      modifiers, [](std::string_view modifier) { return typeNamed(modifier).has_value(); });
  require(found != modifiers.end());
  literalType = *typeNamed(*found);
  modifiers.erase(found);
  return literalType;
}

Space Decoder::takeSpace() {
  static const std::unordered_map<std::string_view, Space> spaces = {
      {"global", Space::Global},      {"const", Space::Global}, {"shared", Space::Shared},
      {"shared::cta", Space::Shared}, {"local", Space::Local},  {"shared::cluster", Space::Cluster},
      {"param::entry", Space::Param}, {"param", Space::Param}};
  for (const std::string_view modifier : modifiers)
    if (const auto found = spaces.find(modifier); found != spaces.end() && take(modifier))
      return found->second;
  return Space::Generic;
}

const Operand &Decoder::operand(size_t index) const {
  require(index < count());
  return statement->operands[index];
}

Reg Decoder::source(const Operand &operand) {
  switch (operand.kind) {
  case Operand::Kind::Register:
    return building.sources.emplace_back(operand.value);
  case Operand::Kind::Name:
    return named(operand);
  case Operand::Kind::Double:
    return constant(literalType.isFloat()
                        ? encode(std::bit_cast<double>(operand.value), literalType.format)
                        : operand.value);
  default:
    require(operand.kind == Operand::Kind::Bits);
    return constant(operand.value);
  }
}

Reg Decoder::named(const Operand &operand) {
  const auto [known, isNew] = names.try_emplace({operand.name, operand.value});
  if (!isNew)
    return known->second;
  const auto variable = variables.find(operand.name);
  Preset preset = variable != variables.end() ? variable->second
                                              : Preset{.special = specialNamed(operand.name)};
  if (variable == variables.end() && !preset.special)
    fail("{}: error: unknown name `{}` in {}", whereIs(kernel.module, *statement), operand.name,
         describe(*statement));
  preset.value += operand.value;
  preset.reg = known->second = temporary(64);
  return kernel.presets.emplace_back(preset).reg;
}

Reg Decoder::result(const Operand &operand) {
  if (operand.kind == Operand::Kind::Sink)
    return temporary(64);
  require(operand.kind == Operand::Kind::Register);
  return building.results.emplace_back(operand.value);
}

std::vector<Reg> Decoder::sources(const Operand &operand) {
  if (operand.kind != Operand::Kind::List)
    return {source(operand)};
  std::vector<Reg> regs;
  for (const Operand &part : operand.parts)
    regs.push_back(source(part));
  return regs;
}

std::vector<Reg> Decoder::results(const Operand &operand) {
  if (operand.kind != Operand::Kind::List)
    return {result(operand)};
  std::vector<Reg> regs;
  for (const Operand &part : operand.parts)
    regs.push_back(result(part));
  require(!regs.empty());
  return regs;
}

Address Decoder::address(size_t index, Space space) {
  const Operand &given = operand(index);
  require(given.kind == Operand::Kind::Address);
  return {space, source(given.parts[0]), given.value};
}

int64_t Decoder::immediate(size_t index) const {
  require(operand(index).kind == Operand::Kind::Bits);
  return operand(index).value;
}

Reg Decoder::constant(uint64_t value) {
  const auto [known, isNew] = constants.try_emplace(value);
  if (isNew)
    known->second = kernel.presets.emplace_back(temporary(64), nullptr, value).reg;
  return known->second;
}

Reg Decoder::temporary(uint8_t bits) {
  kernel.registerBits.push_back(bits);
  return kernel.registerBits.size() - 1;
}

Reg Decoder::carry() {
  if (carryFlag == noReg)
    carryFlag = temporary(1);
  return carryFlag;
}

Instruction &Decoder::emit(Action action) {
  building.run = std::move(action);
  building.statement = statement;
  if (statement->guard.kind != Operand::Kind::Sink) {
    building.guard = source(statement->guard);
    building.guardNegated = statement->guard.negated;
  }
  return kernel.code.emplace_back(std::exchange(building, {}));
}

Instruction &Decoder::emitAligned(Action action) {
  building.members = constant(allLanes);
  return emit(std::move(action));
}

} // namespace kiln::sim
