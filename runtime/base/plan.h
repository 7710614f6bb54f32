// A launch plan is a kernel's host code: a list of steps over numbered slots, each of which holds
// the bits of one scalar or address.
#pragma once

#include "runtime/base/numbers.h"

#include <array>
#include <string>
#include <variant>
#include <vector>

namespace kiln::plan {

/// Changes whenever a stored plan would be read or run differently.
inline constexpr uint32_t formatVersion = 2;

using Slot = uint32_t;

/// A slot that is filled from the call before the first step.
struct Input {
  enum class Kind : uint8_t {
    Scalar,  ///< The size or scalar parameter `name`.
    Address, ///< The first element of the tensor `name`.
    Stride,  ///< Its stride along `axis`, in elements.
    SmCount,
    Report,       ///< The address of the device's report buffer.
    FirstMessage, ///< The code under which the variant's first message is known to the runtime.
  };
  Slot slot = 0;
  Kind kind = Kind::Scalar;
  std::string name;
  int axis = 0;
};

/// A slot that holds a fixed value.
struct Constant {
  Slot slot = 0;
  Bits bits = 0;
};

struct Compute {
  Slot result = 0;
  Arithmetic op{};
  std::array<Slot, 3> operands{};
};

/// Fails the call with `message` unless the condition holds.
struct Check {
  Slot condition = 0;
  std::string message;
};

/// Goes on at step `target`, which may be one past the last, unless the condition holds.
struct Branch {
  Slot condition = 0;
  uint32_t target = 0;
};

/// Allocates a row-major tensor, aligned to 256 bytes, in stream order until the call ends.
struct Allocate {
  Slot address = 0;
  DType type{};
  std::vector<Slot> extents;
  bool zeroed = false;
  /// `file:line:column`, for messages.
  std::string where;
};

/// Fills a tensor with zeros, unless the caller supplied it. `address` is the slot of a parameter
/// or of an `Allocate`.
struct Clear {
  Slot address = 0;
};

/// Encodes tensor map number `map` for tiled TMA. Axes are innermost first; `strides` are in bytes
/// and leave out the innermost axis.
struct EncodeMap {
  uint32_t map = 0;
  DType type{};
  Slot address = 0;
  std::vector<Slot> extents;
  std::vector<Slot> strides;
  std::vector<Slot> box;
  /// 0, 32, 64 or 128 bytes.
  uint32_t swizzle = 0;
  /// Along the second axis, only every so many of the box's indices are moved.
  uint32_t rowStep = 1;
};

/// A kernel parameter: the low bytes of a slot, or a tensor map.
struct Argument {
  enum class Kind : uint8_t { Slot, Map };
  Kind kind = Kind::Slot;
  uint32_t index = 0;
};

/// Asks, for one launch, whether the tensor parameter at `address` is written by nothing that may
/// still be running as the launch starts.
struct Settled {
  Slot result = 0;
  Slot address = 0;
};

/// Asks whether a launch may let the next one start before it has waited, if that is `wanted`.
struct Lead {
  Slot result = 0;
  Slot wanted = 0;
};

/// Launches a one-dimensional grid. Zero blocks launch nothing.
struct Launch {
  std::string entry;
  /// A multiple of `cluster`, below 2^31.
  Slot blocks = 0;
  Slot cluster = 0;
  /// The kernel strides over its programs, so no more blocks start than are resident at once.
  bool persistent = false;
  uint32_t threads = 0;
  uint32_t sharedBytes = 0;
  std::vector<Argument> arguments;
  /// The kernel waits for the one ahead of it by itself, so it may start early.
  bool overlap = false;
  /// It may let the next launch start before it has waited.
  bool admitsEarly = false;
  std::vector<Settled> settled;
  /// The slots that are told whether the call is independent of all that may still be running.
  std::vector<Slot> independent;
  std::vector<Lead> leads;
};

using Step = std::variant<Compute, Check, Branch, Allocate, EncodeMap, Launch, Clear>;

struct Plan {
  uint32_t slots = 0;
  uint32_t maps = 0;
  std::vector<Input> inputs;
  std::vector<Constant> constants;
  std::vector<Step> steps;
};

} // namespace kiln::plan
