#include "driver/command/random.h"

#include <random>

namespace kiln::command {
namespace {

/// The element that 64 random bits stand for.
Bits elementOf(uint64_t random, DType type) {
  if (isFloat(type))
    return fromDouble(0x1p-63 * static_cast<double>(static_cast<int64_t>(random)), type);
  if (type == DType::Bool)
    return random >> 63;
  return bytesOf(type) == 1 ? random >> 56 : (random >> 32) * 100 >> 32;
}

} // namespace

void fillRandomly(HostTensor &tensor, std::string_view name) {
  std::seed_seq seed(name.begin(), name.end());
  std::mt19937_64 random(seed);
  const DType type = tensor.view().type;
  const int64_t count = tensor.view().elements();
  if (bytesOf(type) > 2) {
    for (int64_t i = 0; i < count; ++i)
      tensor.set(i, elementOf(random(), type));
    return;
  }
  // Rounding to a narrow float is slow, so narrow elements are drawn from a table.
  std::vector<uint16_t> table(1 << 16);
  for (uint64_t i = 0; i < table.size(); ++i)
    table[i] = elementOf(i << 48, type);
  for (int64_t i = 0; i < count; ++i)
    tensor.set(i, table[random() >> 48]);
}

} // namespace kiln::command
