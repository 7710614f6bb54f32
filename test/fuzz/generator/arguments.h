// The arguments of a test program, which stand in comments after the parameters of its kernel:
//
//   def fuzz(
//       x0: f32[N0, 64],  # f32 shape=37,64 strides=1,40 offset=0 values=-8..8
//       y1: Out[f32[N0]],  # f32 shape=37 strides=1 offset=1 values=any tolerance=0.002
//       x2: f32[N0],  # same=y1
//       s3: i32,  # value=-3
//   ):
#pragma once

#include "runtime/base/call.h"

#include <optional>
#include <string>
#include <vector>

namespace kiln::fuzz {

using Shape = std::vector<int64_t>;
using Bytes = std::vector<std::byte>;

int64_t elementsOf(const Shape &shape);

/// A view into a block of memory of its own, and what it holds before the call.
struct TensorArgument {
  std::string name;
  bool written = false;
  DType type{};
  Shape shape, strides;
  /// How many elements the lowest one lies past an aligned address.
  int64_t offset = 0;
  /// The elements are whole numbers in this range; without one they are anything, NaN included.
  std::optional<std::pair<int64_t, int64_t>> values;
  /// How far two right results may differ.
  double tolerance = 0;

  /// The text of its comment.
  std::string comment() const;
  /// The block before the call: the elements, with a fixed pattern between and around them.
  Bytes initialBlock() const;
  /// Where in the block each element is, in bytes and in row-major order.
  std::vector<int64_t> places() const;
  Tensor viewOf(std::byte *block) const;
};

struct Arguments {
  /// Reads the comments of a program.
  explicit Arguments(const std::string &source);

  std::vector<TensorArgument> tensors;
  /// A parameter, and the index of the tensor that it is given too.
  std::vector<std::pair<std::string, size_t>> aliases;
  std::vector<std::pair<std::string, Argument>> scalars;
};

} // namespace kiln::fuzz
