#include "runtime/base/formula.h"

#include "runtime/base/error.h"

namespace kiln {
namespace {

int64_t apply(Opcode op, int64_t a, int64_t b = 0, int64_t c = 0) {
  return static_cast<int64_t>(evaluate({op, DType::I64, DType::I64}, a, b, c));
}

/// A format that takes the texts of the operands.
std::string_view spellingOf(Opcode op) {
  constexpr std::pair<Opcode, std::string_view> spellings[] = {
      {Opcode::Add, "({} + {})"},       {Opcode::Sub, "({} - {})"},
      {Opcode::Mul, "({} * {})"},       {Opcode::FloorDiv, "({} // {})"},
      {Opcode::Mod, "({} % {})"},       {Opcode::CeilDiv, "cdiv({}, {})"},
      {Opcode::Min, "minimum({}, {})"}, {Opcode::Max, "maximum({}, {})"},
      {Opcode::And, "({} & {})"},       {Opcode::Or, "({} | {})"},
      {Opcode::Xor, "({} ^ {})"},       {Opcode::Shl, "({} << {})"},
      {Opcode::Shr, "({} >> {})"},      {Opcode::Eq, "({} == {})"},
      {Opcode::Ne, "({} != {})"},       {Opcode::Lt, "({} < {})"},
      {Opcode::Le, "({} <= {})"},       {Opcode::Gt, "({} > {})"},
      {Opcode::Ge, "({} >= {})"},       {Opcode::Neg, "-{}"},
      {Opcode::Abs, "abs({})"},         {Opcode::NextPow2, "next_pow2({})"},
      {Opcode::Pow, "({} ** {})"},      {Opcode::Select, "({1} if {0} else {2})"}};
  for (const auto &[opcode, spelling] : spellings)
    if (opcode == op)
      return spelling;
  return "{}";
}

} // namespace

Formula::Formula(const SizeExpr &expression, const Signature &signature) {
  if (const auto *name = std::get_if<std::string>(&expression.head)) {
    const auto position = positionOf(signature, *name);
    if (!position)
      fail("{}: its signature uses '{}', which is no size or parameter", signature.name, *name);
    head = *position;
  } else if (const auto *op = std::get_if<Opcode>(&expression.head)) {
    head = *op;
  } else {
    head = std::get<int64_t>(expression.head);
  }
  for (const SizeExpr &operand : expression.operands)
    operands.emplace_back(operand, signature);
}

std::optional<int64_t> Formula::evaluate(const Integers &integers) const {
  if (const auto *position = std::get_if<size_t>(&head))
    return integers[*position];
  if (const auto *number = std::get_if<int64_t>(&head))
    return *number;
  std::array<int64_t, 3> values{};
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto value = operands[i].evaluate(integers);
    if (!value)
      return std::nullopt;
    values[i] = *value;
  }
  return apply(std::get<Opcode>(head), values[0], values[1], values[2]);
}

std::optional<Formula::Solution> Formula::solve(int64_t result, const Integers &integers) const {
  if (const auto *position = std::get_if<size_t>(&head))
    return Solution{*position, result};
  const Opcode op = std::get<Opcode>(head);
  if (op == Opcode::Cast)
    return operands[0].solve(result, integers);
  if (op == Opcode::Neg)
    return operands[0].solve(apply(op, result), integers);
  if (operands.size() != 2)
    return std::nullopt;

  const auto left = operands[0].evaluate(integers);
  const auto other = left ? left : operands[1].evaluate(integers);
  if (!other)
    return std::nullopt;
  const Formula &unknown = operands[left ? 1 : 0];
  if (op == Opcode::Add)
    return unknown.solve(apply(Opcode::Sub, result, *other), integers);
  if (op == Opcode::Sub)
    return unknown.solve(apply(left ? Opcode::Sub : Opcode::Add, *other, result), integers);
  if (op == Opcode::Mul && *other != 0)
    return unknown.solve(apply(Opcode::FloorDiv, result, *other), integers);
  return std::nullopt;
}

std::set<size_t> Formula::positions() const {
  if (const auto *position = std::get_if<size_t>(&head))
    return {*position};
  std::set<size_t> found;
  for (const Formula &operand : operands)
    found.merge(operand.positions());
  return found;
}

std::string Formula::text(const Signature &signature) const {
  if (const auto *position = std::get_if<size_t>(&head))
    return nameAt(signature, *position);
  if (const auto *number = std::get_if<int64_t>(&head))
    return std::to_string(*number);
  std::array<std::string, 3> texts;
  for (size_t i = 0; i < operands.size(); ++i)
    texts[i] = operands[i].text(signature);
  return fmt::format(fmt::runtime(spellingOf(std::get<Opcode>(head))), texts[0], texts[1],
                     texts[2]);
}

} // namespace kiln
