#include "runtime/base/call.h"

#include "runtime/base/error.h"

namespace kiln {
namespace {

template <class T>
const T &argumentNamed(const Call &call, std::string_view name) {
  const auto position = positionOf(call.signature, name);
  const T *value = position ? std::get_if<T>(&call.arguments[*position]) : nullptr;
  if (!value)
    fail("{} has no run-time argument '{}' of the kind that its code reads", call.signature.name,
         name);
  return *value;
}

} // namespace

Argument argumentOf(const Literal &literal) {
  return std::visit([](const auto &value) { return Argument(value); }, literal);
}

std::string describe(const Argument &argument) {
  struct {
    std::string operator()(std::monostate) { return "None"; }
    std::string operator()(const Tensor &tensor) { return describe(tensor.type, tensor.shape); }
    std::string operator()(bool value) { return value ? "True" : "False"; }
    std::string operator()(int64_t value) { return std::to_string(value); }
    std::string operator()(uint64_t value) { return std::to_string(value); }
    std::string operator()(double value) {
      return formatScalar(fromDouble(value, DType::F64), DType::F64);
    }
    std::string operator()(DType type) { return std::string(nameOf(type)); }
    std::string operator()(std::string_view text) { return fmt::format("\"{}\"", text); }
  } describer;
  return std::visit(describer, argument);
}

std::optional<size_t> positionOf(const Signature &signature, std::string_view name) {
  for (size_t i = 0; i < signature.parameters.size() + signature.sizes.size(); ++i)
    if (nameAt(signature, i) == name)
      return i;
  return std::nullopt;
}

const std::string &nameAt(const Signature &signature, size_t position) {
  const size_t parameters = signature.parameters.size();
  return position < parameters ? signature.parameters[position].name
                               : signature.sizes[position - parameters];
}

const Tensor &Call::tensor(std::string_view name) const {
  return argumentNamed<Tensor>(*this, name);
}

Bits Call::scalar(std::string_view name) const { return argumentNamed<Bits>(*this, name); }

} // namespace kiln
