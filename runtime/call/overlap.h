// Decides whether strided views share memory.
//
// Two column blocks of one matrix have interleaved address ranges and no byte in common, so ranges
// cannot decide it. The question is whether `stride . index` can hit a given distance with every
// index in bounds, which a search answers exactly. Views contrived to make that search long are
// taken to overlap.
#pragma once

#include "runtime/base/tensor.h"

namespace kiln {

/// Whether some byte belongs to an element of each.
bool overlap(const Tensor &a, const Tensor &b);

/// Whether two different indices name one element.
bool overlapsItself(const Tensor &tensor);

/// Whether equal indices always name the same element.
bool isSameView(const Tensor &a, const Tensor &b);

} // namespace kiln
