// Where each element of a tile lives among the registers, lanes and warps of a program.
//
// Take a 16 x 16 tile in one warp, as the tensor cores leave it. Write the lane number with two
// digits, `lane = a + 4 * b`, and the register number with three, `register = x + 2 * y + 4 * z`.
// That register of that lane then holds
//
//   row    = b + 8 * z
//   column = x + 2 * a + 8 * y
//
// A layout is this list of digits. Each has an owner, a size, and a stride along one tile axis:
//
//   register = [2 on 1 by 1, 2 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1]
//
// A digit on no axis makes replicas: threads that differ only in it hold the same elements. Where
// the digits of an axis reach past the tile's extent, the rest is padding and holds anything.
#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/Hashing.h>
#include <llvm/ADT/SmallVector.h>

#include <cstdint>
#include <optional>

namespace kiln::layout {

inline constexpr int64_t warpSize = 32;
/// The axis of a digit that makes replicas.
inline constexpr int64_t noAxis = -1;

using Shape = llvm::ArrayRef<int64_t>;
using Point = llvm::SmallVector<int64_t, 4>;

enum class Owner : uint8_t { Register, Lane, Warp };

struct Digit {
  Owner owner = Owner::Register;
  int64_t size = 1;
  int64_t axis = noAxis;
  int64_t stride = 0;

  bool operator==(const Digit &) const = default;
};

class Layout {
public:
  /// Lane and warp digits are given least significant first. Register digits may come in any
  /// order: they are sorted, so layouts that differ only in numbering their registers are equal.
  explicit Layout(llvm::ArrayRef<Digit> digits);

  /// Every thread holds the one element.
  static Layout replicated(int64_t warps);
  /// Neighbouring lanes hold neighbouring runs of `vector` elements along axis `inner`.
  static Layout blocked(Shape shape, int64_t inner, int64_t vector, int64_t warps);
  /// The result of the tensor cores, with the warps in a grid and any left over as replicas. Their
  /// left operand is the same, but for the `run` of columns that a lane holds together.
  static Layout accumulator(Shape shape, int64_t rowWarps, int64_t columnWarps, int64_t warps,
                            int64_t run = 2);

  llvm::ArrayRef<Digit> digits() const { return all; }
  llvm::SmallVector<Digit> digits(Owner owner) const;
  /// The digits on an axis, by increasing stride.
  llvm::SmallVector<Digit> along(int64_t axis) const;

  /// What a step of one of its lane or warp digits adds to the number of the lane or the warp.
  int64_t weightOf(const Digit &digit) const;

  int64_t count(Owner owner) const;
  /// How many positions along an axis the digits of one owner tell apart.
  int64_t count(Owner owner, int64_t axis) const;
  /// The extent of an axis with its padding.
  int64_t extent(int64_t axis) const;
  /// The furthest that a thread's first register lies along an axis.
  int64_t threadReach(int64_t axis) const;
  /// The length of the aligned runs, a power of two, that each thread holds along an axis.
  int64_t vector(int64_t axis) const;
  bool hasReplicas() const;
  bool isPadded(Shape shape) const;

  /// The offset that each register, lane or warp adds to an element's position.
  llvm::SmallVector<Point> offsets(Owner owner, size_t rank) const;
  /// The register with this offset, which must be one of `offsets(Owner::Register)`.
  int64_t registerAt(llvm::ArrayRef<int64_t> offset) const;

  /// The layout whose axis `i` is this one's `axes[i]`, or is new if that is `noAxis`. Along an
  /// axis left out, threads become replicas.
  Layout select(llvm::ArrayRef<int64_t> axes) const;
  /// The same assignment of elements under another shape, if digits can express it.
  std::optional<Layout> reshape(Shape from, Shape to) const;
  /// The layout in which the digits of an axis rise from registers through lanes to warps.
  Layout sortedAlong(int64_t axis) const;

  /// The layout of any aligned run of `length` along an axis, if all threads have an equal share of
  /// it, and so differ from other runs only in their registers.
  std::optional<Layout> chunk(int64_t axis, int64_t length) const;

  /// The layout for fewer warps, whose number divides this one's: registers take over the rest.
  Layout onWarps(int64_t warps) const;

  bool operator==(const Layout &) const = default;

private:
  llvm::SmallVector<Digit, 8> all;
};

// NOLINTNEXTLINE(readability-identifier-naming): the name is LLVM's hook.
llvm::hash_code hash_value(const Layout &layout);

/// The greatest divisor of `n` that is at most `limit`, which is positive.
int64_t divisorUpTo(int64_t n, int64_t limit);

} // namespace kiln::layout
