#include "dialect/interpreter/memory.h"

#include "runtime/base/error.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace kiln::interpreter {
namespace {

constexpr std::array<std::string_view, 3> verbs = {"reads", "writes", "atomically updates"};

Bits read(const Tensor &tensor, int64_t offset) {
  const std::byte *address = tensor.data + offset * bytesOf(tensor.type);
  // With a constant type, each case is one instruction.
  switch (bytesOf(tensor.type)) {
  case 1:
    return tensor.type == DType::Bool ? *address != std::byte{0} : loadBits(address, DType::U8);
  case 2:
    return loadBits(address, DType::U16);
  case 4:
    return loadBits(address, DType::U32);
  default:
    return loadBits(address, DType::U64);
  }
}

void write(const Tensor &tensor, int64_t offset, Bits bits) {
  storeBits(tensor.data + offset * bytesOf(tensor.type), tensor.type, bits);
}

Bits flushSubnormal(Bits f32) { return f32 & 0x7f800000 ? f32 : f32 & 0x80000000; }

Bits combine(Opcode combiner, DType type, Bits old, Bits value) {
  if (combiner == Opcode::Add && type == DType::F32)
    return flushSubnormal(
        evaluate({combiner, type, type}, flushSubnormal(old), flushSubnormal(value)));
  return evaluate({combiner, type, type}, old, value);
}

} // namespace

Shadow::Cell &Shadow::operator[](int64_t element) {
  if (const int64_t number = element / pageSize; number != lastNumber) {
    last = &pages[number];
    lastNumber = number;
  }
  return (*last)[element % pageSize];
}

uint32_t Memory::addSite(std::string where) {
  sites.push_back(std::move(where));
  return sites.size() - 1;
}

void Memory::beginProgram(const Shape &index) {
  program = index;
  history.beginProgram();
}

void Memory::load(const Access &access, Bits fill, Tile &result) {
  locate(access, result.elements.size());
  for (size_t i = 0; i < places.size(); ++i) {
    const Place &place = places[i];
    if (place.inside && access.buffer->shadow)
      record(access, Kind::Load, place.element);
    result.elements[i] = place.inside ? read(access.buffer->view, place.offset) : fill;
  }
}

void Memory::store(const Access &access, const Tile &value) {
  locate(access, value.elements.size());
  for (size_t i = 0; i < places.size(); ++i) {
    if (!places[i].inside)
      continue;
    record(access, Kind::Store, places[i].element).released = 0;
    write(access.buffer->view, places[i].offset, value.elements[i]);
  }
}

void Memory::atomic(const Access &access, std::optional<Opcode> combiner, bool acqRel,
                    const Tile &value, const Tile *expected, Tile &old) {
  const Tensor &tensor = access.buffer->view;
  locate(access, value.elements.size());
  std::ranges::fill(old.elements, 0);
  for (size_t i = 0; i < places.size(); ++i) {
    const Place &place = places[i];
    if (!place.inside)
      continue;
    if (acqRel)
      history.acquire(
          std::exchange((*access.buffer->shadow)[place.element].released, history.now()));
    record(access, Kind::Atomic, place.element);
    const Bits before = old.elements[i] = read(tensor, place.offset);
    if (combiner)
      write(tensor, place.offset, combine(*combiner, tensor.type, before, value.elements[i]));
    else if (!expected || before == expected->elements[i])
      write(tensor, place.offset, value.elements[i]);
  }
  if (acqRel)
    history.release();
}

void Memory::locate(const Access &access, size_t count) {
  const Tensor &tensor = access.buffer->view;
  places.assign(count, {});
  if (access.mask)
    for (size_t i = 0; i < count; ++i)
      places[i].inside = access.mask->elements[i] != 0;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const auto &[indices, stop, positions] = access.subscripts[axis];
    const int64_t extent = tensor.shape[axis], stride = tensor.strides[axis];
    const int64_t limit = stop ? std::min(extent, stop->integer()) : extent;
    for (size_t i = 0; i < count; ++i) {
      const auto index = static_cast<int64_t>(stop ? indices->elements[0] + positions[i]
                                                   : indices->elements[positions[i]]);
      Place &place = places[i];
      place.inside = place.inside && index >= 0 && index < limit;
      if (place.inside) {
        place.offset += index * stride;
        place.element = place.element * extent + index;
      }
    }
  }
}

Shadow::Cell &Memory::record(const Access &access, Kind kind, int64_t element) {
  Shadow::Cell &cell = (*access.buffer->shadow)[element];
  if (kind != Kind::Store && access.buffer->view.fresh && cell.store.segment == 0)
    report(access, kind, element, "which nothing has written");
  for (const auto &[other, touch] : {std::pair{Kind::Store, &cell.store},
                                     {Kind::Load, &cell.load},
                                     {Kind::Atomic, &cell.atomic}}) {
    if (history.precedes(touch->segment)) {
      if (other == kind)
        *touch = {history.now(), access.site};
    } else if (other != kind || kind == Kind::Store) {
      report(access, kind, element,
             fmt::format("which another program of the grid {} at {}; only atomics may race",
                         verbs[static_cast<size_t>(other)], sites[touch->site]));
    }
  }
  return cell;
}

void Memory::report(const Access &access, Kind kind, int64_t element,
                    const std::string &problem) const {
  const Tensor &tensor = access.buffer->view;
  Shape index = rowMajorStrides({tensor.shape.begin(), tensor.shape.end()});
  for (size_t axis = 0; axis < index.size(); ++axis)
    index[axis] = element / index[axis] % tensor.shape[axis];
  fail("{}: error: program ({}) {} {}{}, {}", sites[access.site], fmt::join(program, ", "),
       verbs[static_cast<size_t>(kind)], access.buffer->name, index, problem);
}

} // namespace kiln::interpreter
