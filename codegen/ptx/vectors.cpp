#include "codegen/ptx/vectors.h"

#include <fmt/format.h>

using namespace mlir;

namespace kiln::codegen {
namespace {

/// A bool takes a byte in memory.
size_t storedWidth(Type element) { return std::max(8U, element.getIntOrFloatBitWidth()); }

size_t wordWidth(Type element, size_t count) {
  return std::min(storedWidth(element) * count, std::max<size_t>(32, storedWidth(element)));
}

std::string suffix(ArrayRef<Val> elements, size_t words) {
  return fmt::format("{}.b{}", words > 1 ? fmt::format(".v{}", words) : "",
                     wordWidth(elements[0].type(), elements.size()));
}

} // namespace

Vals pack(ArrayRef<Val> elements) {
  Builder &b = *elements[0].builder;
  const size_t width = wordWidth(elements[0].type(), elements.size());
  const size_t together = width / storedWidth(elements[0].type());
  Vals stored(elements), words;
  for (Val &element : stored)
    element = element.width() == 1 ? b.resize(element, b.i8) : element;
  for (size_t i = 0; i < stored.size(); i += together) {
    const Val whole = together == 1 ? stored[i] : b.vector(ArrayRef(stored).slice(i, together));
    words.push_back(b.resize(b.cast(Cast::Bits, whole, b.integer(width)),
                             b.integer(std::max<size_t>(width, 16))));
  }
  return words;
}

Vals unpack(ArrayRef<Val> words, Type element, size_t count) {
  Builder &b = *words[0].builder;
  const size_t width = wordWidth(element, count);
  const auto together = static_cast<int64_t>(width / storedWidth(element));
  const Type stored = element == b.i1 ? b.i8 : element;
  Vals elements;
  for (Val word : words) {
    word = b.resize(word, b.integer(width));
    if (together == 1)
      elements.push_back(b.cast(Cast::Bits, word, stored));
    else
      elements.append(b.elements(b.cast(Cast::Bits, word, VectorType::get(together, stored))));
  }
  for (Val &value : elements)
    value = element == b.i1 ? value != 0 : value;
  return elements;
}

Vals loadVector(StringRef instruction, Address address, Val guard, ArrayRef<Val> otherwise) {
  Builder &b = *guard.builder;
  const Vals words = pack(otherwise);
  const bool braces = words.size() > 1;
  const Operand target = guard.constant().value_or(0)
                             ? b.result(words[0].type(), std::ssize(words), braces)
                             : updated(words, braces);
  return unpack(b.ptx(fmt::format("{}{} $, [$+{}];", instruction.str(),
                                  suffix(otherwise, words.size()), address.offset),
                      {target, address.base}, guard),
                otherwise[0].type(), otherwise.size());
}

void storeVector(StringRef instruction, Address address, Val guard, ArrayRef<Val> elements) {
  const Vals words = pack(elements);
  guard.builder->ptx(fmt::format("{}{} [$+{}], $;", instruction.str(),
                                 suffix(elements, words.size()), address.offset),
                     {address.base, words.size() > 1 ? list(words) : words[0]}, guard);
}

} // namespace kiln::codegen
