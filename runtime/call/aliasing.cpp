#include "runtime/call/aliasing.h"

#include "runtime/base/error.h"
#include "runtime/call/overlap.h"

#include <fmt/ranges.h>

namespace kiln {

Aliasing::Aliasing(Call &call) : call(call) {
  struct Occupant {
    size_t position;
    ByteRange range;
  };
  InlineVector<Occupant, maxArguments> tensors;
  const auto &parameters = call.signature.parameters;
  for (size_t i = 0; i < parameters.size(); ++i)
    if (const auto *tensor = std::get_if<Tensor>(&call.arguments[i]))
      tensors.push_back({i, tensor->range()});

  for (const auto &[written, range] : tensors) {
    if (parameters[written].kind == Parameter::Kind::In)
      continue;
    if (const Tensor &tensor = call.tensorAt(written); overlapsItself(tensor))
      fail("{}: '{}' is written, but its elements share memory: it is {} with strides [{}]",
           call.signature.name, parameters[written].name, describe(tensor),
           fmt::join(tensor.strides, ", "));
    for (const Occupant &other : tensors)
      if (other.position != written && other.range.intersects(range))
        resolve(other.position, written);
  }
}

void Aliasing::resolve(size_t other, size_t written) {
  const auto &parameters = call.signature.parameters;
  if (!overlap(call.tensorAt(other), call.tensorAt(written)))
    return;
  if (parameters[other].kind != Parameter::Kind::In)
    fail("{}: '{}' and '{}' are both written, but they share memory", call.signature.name,
         parameters[written].name, parameters[other].name);
  if (isSameView(call.tensorAt(other), call.tensorAt(written)))
    sharedViews.push_back({static_cast<uint8_t>(other), static_cast<uint8_t>(written)});
  else
    copyInput(other);
}

bool Aliasing::separateFor(const Executable &executable) {
  const size_t before = copies.size();
  for (const auto [input, written] : sharedViews)
    if (call.tensorAt(input).data == call.tensorAt(written).data &&
        !executable.allowsInPlace(input, written))
      copyInput(input);
  return copies.size() != before;
}

void Aliasing::copyInput(size_t position) {
  auto &tensor = std::get<Tensor>(call.arguments[position]);
  const auto allocate = [&](size_t bytes) {
    return copies.emplace_back(allocateOn(call.device, bytes, call.stream)).get();
  };
  Tensor distinct = tensor;
  for (size_t axis = 0; axis < tensor.rank(); ++axis)
    if (tensor.strides[axis] == 0)
      distinct.shape[axis] = 1;
  const size_t packedBytes = bytesOf(tensor.type, distinct.shape);

  // Copying the whole range is fastest, and keeps the strides and alignment, hence the variant.
  if (const ByteRange range = tensor.range(); range.size() / 2 <= packedBytes) {
    const size_t skew = reinterpret_cast<uintptr_t>(range.begin) % 16;
    std::byte *copy = allocate(skew + range.size()) + skew;
    call.device.copy(copy, range.begin, range.size(), call.stream);
    tensor.data = copy + (tensor.data - range.begin);
    return;
  }
  const Tensor packed = Tensor::rowMajor(allocate(packedBytes), tensor.type, distinct.shape);
  call.device.gather(packed.data, distinct, call.stream);
  tensor.data = packed.data;
  for (size_t axis = 0; axis < tensor.rank(); ++axis)
    if (tensor.strides[axis] != 0)
      tensor.strides[axis] = packed.strides[axis];
}

} // namespace kiln
