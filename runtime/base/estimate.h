// How long a variant takes, as a function of a call's sizes. The compiler writes an estimate from a
// schedule (passes/analysis/cost.h), and each call evaluates it, in a fraction of a microsecond.
#pragma once

#include "runtime/base/numbers.h"

#include <array>
#include <span>
#include <vector>

namespace kiln {

/// Integers that follow from a call's sizes, such as the programs of a grid, each computed once.
struct Counts {
  using Id = uint32_t;

  struct Node {
    enum class Kind : uint8_t { Constant, Argument, SmCount, Operation };

    Kind kind = Kind::Constant;
    /// The constant, or the position of the argument.
    Bits value = 0;
    Arithmetic op{};
    std::array<Id, 3> operands{};

    bool operator==(const Node &) const = default;
  };

  /// Gives an equal node if there is one, and works out an operation on constants.
  Id add(Node node);
  /// Fills `values`, which has one place for each node. `arguments` are by position.
  void evaluate(std::span<const Bits> arguments, int64_t multiprocessors,
                std::span<Bits> values) const;
  /// What `evaluate` gives for each of many calls, end to end, but much quicker than that loop.
  std::vector<Bits> evaluateEach(std::span<const std::vector<Bits>> calls,
                                 int64_t multiprocessors) const;

  /// Each comes after its operands.
  std::vector<Node> nodes;
};

/// The seconds that some code keeps each resource busy.
struct Usage {
  /// Of one multiprocessor: its tensor cores and schedulers, and its port to L2.
  double work = 0, port = 0;
  /// All of it, with the waits that nothing hides, in a block that has its multiprocessor to
  /// itself.
  double alone = 0;
  /// Of the whole card: L2, device memory if L2 were to hold nothing, and the power that it may
  /// draw.
  double l2 = 0, memory = 0, power = 0;
};

struct Estimate {
  /// The code that is directly in one loop, or in none.
  struct Stretch {
    /// How often the first and the last program run it.
    Counts::Id first = 0, last = 0;
    Usage usage;
  };

  struct Launch {
    Counts::Id times = 0, programs = 0;
    /// Of the tensors that it touches.
    Counts::Id bytes = 0;
    /// The programs that a multiprocessor runs at once.
    int64_t resident = 1;
    /// How many more than its share of a full wave the busiest one gets, where blocks start early.
    double crowding = 0;
    /// Whether blocks get equal work, rather than whole programs, once there is more than a wave.
    bool balanced = false;
    double secondsPerByte = 0;
    /// What it takes to start and to end, whatever its size.
    double fixedSeconds = 0;
    std::vector<Stretch> stretches;
  };

  /// `counts` are the values of those that it was made with.
  double seconds(std::span<const Bits> counts, int64_t multiprocessors) const;
  /// Makes it refer to `to` instead of `from`.
  void move(const Counts &from, Counts &to);

  std::vector<Launch> launches;
};

} // namespace kiln
