// The data-sheet figures of the card that stands for each target.
#pragma once

#include "runtime/base/variant.h"

namespace kiln::explain {

struct Card {
  std::string_view name;
  int64_t sms;
  int64_t sharedBytesPerSm;
  double bytesPerSecond;
  /// Dense operations a second: on the tensor cores by width of operand, and without them.
  double rate8, rate16, rateTf32, rateF32, rateF64;
};

constexpr Card cardFor(Target target) {
  if (target == Target::Sm90a)
    return {"H100 SXM", 132, 228 << 10, 3.35e12, 1979e12, 989e12, 495e12, 67e12, 34e12};
  return {"A100 SXM 80GB", 108, 164 << 10, 2.039e12, 624e12, 312e12, 156e12, 19.5e12, 9.7e12};
}

} // namespace kiln::explain
