#include "runtime/call/facts.h"

#include <utility>

namespace kiln {
namespace {

constexpr int64_t vectorBytes = 16;

/// The last axis that really has stride 1, else the last whose stride is free to be 1.
int unitAxisOf(const Tensor &tensor, bool empty) {
  int free = -1;
  for (int axis = static_cast<int>(tensor.rank()); axis-- > 0;) {
    if (empty || (tensor.shape[axis] > 1 && tensor.strides[axis] == 1))
      return axis;
    if (tensor.shape[axis] == 1)
      free = std::max(free, axis);
  }
  return free;
}

} // namespace

Literal literalOf(const Argument &argument) {
  return std::visit(
      []<class T>(const T &value) -> Literal {
        if constexpr (std::is_same_v<T, std::string_view>)
          return std::string(value);
        else if constexpr (std::is_constructible_v<Literal, T>)
          return value;
        else
          throw std::logic_error("a bound constant is always a literal");
      },
      argument);
}

TensorFacts establishFacts(Tensor &tensor) {
  const int64_t bytes = bytesOf(tensor.type);
  const bool empty = std::ranges::count(tensor.shape, 0) != 0;
  TensorFacts facts{.unitAxis = unitAxisOf(tensor, empty), .small = true};
  facts.aligned =
      facts.unitAxis >= 0 && !empty && reinterpret_cast<uintptr_t>(tensor.data) % vectorBytes == 0;
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    int64_t &stride = tensor.strides[axis];
    if (std::cmp_equal(axis, facts.unitAxis))
      stride = 1;
    else if (empty || tensor.shape[axis] == 1)
      stride = vectorBytes / bytes;
    else if (stride < 0 || stride * bytes >= int64_t{1} << 40 || stride * bytes % vectorBytes != 0)
      facts.aligned = false;
    facts.small &= tensor.shape[axis] <= smallExtent && std::in_range<int32_t>(stride);
  }
  facts.wholeVectors = facts.aligned && tensor.shape[facts.unitAxis] * bytes % vectorBytes == 0;
  return facts;
}

bool satisfies(const TensorFacts &actual, const TensorFacts &assumed) {
  return (assumed.unitAxis < 0 || actual.unitAxis == assumed.unitAxis) &&
         actual.aligned >= assumed.aligned && actual.wholeVectors >= assumed.wholeVectors &&
         actual.small >= assumed.small;
}

bool satisfies(const Guard &actual, const Guard &assumed) {
  return actual.instance == assumed.instance && actual.tactics == assumed.tactics &&
         std::ranges::all_of(assumed.facts, [&](const auto &tensor) {
           const auto found = actual.facts.find(tensor.first);
           return found == actual.facts.end() || satisfies(found->second, tensor.second);
         });
}

std::vector<Bits> sizesOf(std::span<const Argument> arguments) {
  static constexpr Bits large = 8192;
  std::vector<Bits> sizes;
  for (const Argument &argument : arguments)
    sizes.push_back(std::visit(
        []<class T>(const T &value) {
          if constexpr (std::is_integral_v<T>)
            return static_cast<Bits>(value);
          return large;
        },
        argument));
  return sizes;
}

Guard guardOf(const Signature &signature, std::span<const Argument> arguments) {
  Guard guard;
  for (size_t i = 0; i < signature.parameters.size(); ++i) {
    const Parameter &parameter = signature.parameters[i];
    if (const auto *given = std::get_if<Tensor>(&arguments[i])) {
      Tensor tensor = *given;
      guard.facts[parameter.name] = establishFacts(tensor);
    } else if (parameter.isTensor()) {
      guard.instance.absent.insert(parameter.name);
    } else if (parameter.kind != Parameter::Kind::Scalar && arguments[i].index() != 0) {
      guard.instance.constants[parameter.name] = literalOf(arguments[i]);
    }
  }
  return guard;
}

} // namespace kiln
