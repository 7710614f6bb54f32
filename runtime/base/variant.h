// One compiled form of a kernel, and the conditions under which it may run.
#pragma once

#include "runtime/base/card.h"
#include "runtime/base/plan.h"
#include "runtime/base/signature.h"

#include <map>
#include <string>
#include <utility>
#include <vector>

namespace kiln {

/// What generated code may assume of one tensor. The default assumes nothing. The stride of an
/// axis of extent 1 never matters, so the runtime replaces it by whatever serves these facts best.
struct TensorFacts {
  /// The axis whose stride is 1, or -1.
  int unitAxis = -1;
  /// There is a unit axis, the tensor is not empty, and its address and other strides are
  /// non-negative multiples of 16 bytes below 2^40.
  bool aligned = false;
  /// It is aligned, and the extent of the unit axis is a multiple of 16 bytes too.
  bool wholeVectors = false;
  /// Every extent is at most `smallExtent`, and every stride fits an `i32`.
  bool small = false;

  bool operator==(const TensorFacts &) const = default;
};

/// Leaves room to add two indices in an `i32`.
inline constexpr int64_t smallExtent = (int64_t{1} << 30) - (1 << 20);

/// Facts by parameter name. No variant lets a written tensor overlap another argument, except as
/// `Variant::inPlace` says.
using Facts = std::map<std::string, TensorFacts>;

/// A way of running grids that is faster at some sizes and slower at others.
enum class Tactic : uint8_t {
  /// The blocks of a cluster share each program's loops.
  SplitInCluster,
  /// Programs share a reduction loop, and a second launch combines their parts.
  SplitInScratch,
  /// Two warpgroups each run programs of their own, and take turns at the tensor cores.
  PingPong,
  /// Operands that are slow to read as they lie are copied first.
  Repack,
  /// The steps of the last waves are dealt evenly, and a block hands an unfinished sum to the next.
  StreamK,
};
inline constexpr std::array tacticNames = {"split-in-cluster", "split-in-scratch", "ping-pong",
                                           "repack", "stream-k"};

/// A set of tactics, with one bit for each.
using Tactics = uint32_t;
constexpr Tactics only(Tactic tactic) { return 1U << static_cast<unsigned>(tactic); }

struct Guard {
  Instance instance;
  Facts facts;
  Tactics tactics = 0;

  bool operator==(const Guard &) const = default;
};

/// Programs speak to the host through a report buffer of `reportWords` 64-bit words. A message's
/// code is the plan's `FirstMessage`, which is never zero, plus its index in the variant.
///   word 0   zero, or the code of a failed `assert`
///   word 1   how many words `print` has claimed from word 2 on; it may pass the end
///   word 2.. records: a code, then the bits of each element of each value, in row-major order
inline constexpr int64_t reportWords = 1 << 20;

/// The text of an `assert` or of a `print`.
struct Message {
  struct Value {
    DType type{};
    std::vector<int64_t> shape;
  };
  /// `file:line:column`
  std::string where;
  /// One piece before each value and one after the last.
  std::vector<std::string> text;
  std::vector<Value> values;
};

struct Variant {
  Guard guard;
  plan::Plan plan;
  std::string ptx;
  std::vector<Message> messages;
  /// Some message is a `print`, so a call waits for its launches and shows the output.
  bool prints = false;
  /// Pairs of an input and a written tensor that may be the very same view without a copy.
  std::vector<std::pair<std::string, std::string>> inPlace;
};

} // namespace kiln
