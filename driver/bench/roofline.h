// The two ceilings of a card, as measured: they depend on its power limit, not only on its model.
#pragma once

#include "runtime/base/card.h"
#include "runtime/base/device.h"

namespace kiln::bench {

struct Roofline {
  /// Of the tensor cores, on random 16-bit operands that are already on the chip.
  double flopsPerSecond = 0;
  /// Of a large copy, counting what is read and what is written.
  double bytesPerSecond = 0;
  /// Its row of the table of cards, whose ratios give the ceilings of other types. May be null.
  const Card *model = nullptr;

  /// The least time that this much work can take. `arithmetic` is as in `Case`.
  double secondsFor(double flops, std::string_view arithmetic, double bytes) const;
};

/// Fails unless `name` is empty or names a kind of arithmetic.
void checkArithmetic(std::string_view name);

/// A kernel that does nothing but keep the tensor cores busy.
std::string tensorCorePtx(Target target);

/// Takes about a tenth of a second.
Roofline measureRoofline(PtxDevice &gpu);

} // namespace kiln::bench
