#include "runtime/call.h"

#include "runtime/error.h"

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
