#include "runtime/base/derivation.h"

#include <fmt/format.h>

#include <algorithm>

namespace kiln {
namespace {

std::optional<int64_t> integerDefaultOf(const Parameter &parameter) {
  if (!parameter.defaultValue)
    return std::nullopt;
  if (const auto *flag = std::get_if<bool>(&*parameter.defaultValue))
    return *flag;
  const auto *integer = std::get_if<int64_t>(&*parameter.defaultValue);
  return integer ? std::optional(*integer) : std::nullopt;
}

} // namespace

bool mentions(const SizeExpr &expression, const std::string &name) {
  const auto *head = std::get_if<std::string>(&expression.head);
  return (head && *head == name) ||
         std::ranges::any_of(expression.operands,
                             [&](const SizeExpr &operand) { return mentions(operand, name); });
}

Derivation::Derivation(const Signature &signature, const std::set<std::string> &given)
    : signature(signature), given(given) {
  for (const std::string &name : given)
    known[name] = {name};
  for (const Parameter &parameter : signature.parameters)
    if (parameter.kind == Parameter::Kind::Scalar && parameter.defaultValue)
      applyDefault(parameter);
  solveExtents();
  for (size_t before = SIZE_MAX; before != known.size();) {
    before = known.size();
    for (const Parameter &parameter : signature.parameters)
      if (!parameter.isTensor() && applyDefault(parameter))
        solveExtents();
    for (const std::string &size : signature.sizes)
      if (describesOnlyAbsent(size))
        known.try_emplace(size, int64_t{0});
  }
}

std::optional<SizeExpr> Derivation::expand(const SizeExpr &expression) const {
  if (const auto *name = std::get_if<std::string>(&expression.head))
    return known.contains(*name) ? std::optional(known.at(*name)) : std::nullopt;
  SizeExpr expanded{expression.head};
  for (const SizeExpr &operand : expression.operands) {
    const auto value = expand(operand);
    if (!value)
      return std::nullopt;
    expanded.operands.push_back(*value);
  }
  return expanded;
}

/// Undoes what `Formula::solve` does. True if a name has become known.
bool Derivation::solve(const SizeExpr &extent, SizeExpr result) {
  if (expand(extent))
    return false;
  if (const auto *name = std::get_if<std::string>(&extent.head))
    return known.emplace(*name, std::move(result)).second;
  const Opcode op = std::get<Opcode>(extent.head);
  if (op == Opcode::Neg)
    return solve(extent.operands[0], {op, {result}});
  if (op != Opcode::Add && op != Opcode::Sub && op != Opcode::Mul)
    return false;

  const auto left = expand(extent.operands[0]);
  const auto other = left ? left : expand(extent.operands[1]);
  if (!other)
    return false;
  const SizeExpr &unknown = extent.operands[left ? 1 : 0];
  if (op == Opcode::Sub)
    return solve(unknown, {left ? Opcode::Sub : Opcode::Add, {*other, result}});
  return solve(unknown, {op == Opcode::Add ? Opcode::Sub : Opcode::FloorDiv, {result, *other}});
}

void Derivation::solveExtents() {
  for (bool progress = true; progress;) {
    progress = false;
    for (const Parameter &tensor : signature.parameters)
      for (size_t axis = 0; given.contains(tensor.name) && axis < tensor.shape.size(); ++axis)
        progress |= solve(tensor.shape[axis], {fmt::format("{}.{}", tensor.name, axis)});
  }
}

bool Derivation::applyDefault(const Parameter &parameter) {
  std::optional<SizeExpr> value;
  if (const auto integer = integerDefaultOf(parameter))
    value = {*integer};
  else if (parameter.computedDefault)
    value = expand(*parameter.computedDefault);
  else if (parameter.kind == Parameter::Kind::Constant && describesOnlyAbsent(parameter.name))
    value = {int64_t{0}};
  return value && known.emplace(parameter.name, *value).second;
}

bool Derivation::describesOnlyAbsent(const std::string &name) const {
  bool used = false;
  for (const Parameter &tensor : signature.parameters) {
    if (std::ranges::none_of(tensor.shape,
                             [&](const SizeExpr &extent) { return mentions(extent, name); }))
      continue;
    if (!tensor.optional || given.contains(tensor.name))
      return false;
    used = true;
  }
  return used;
}

} // namespace kiln
