// What `kiln explain` finds out about one variant of a kernel, with no GPU.
#pragma once

#include "runtime/base/tensor.h"
#include "runtime/base/variant.h"

#include <optional>
#include <set>

namespace kiln::explain {

/// What is known of a call's arguments, by name.
struct Values {
  /// Sizes and integer scalars.
  std::map<std::string, Bits, std::less<>> integers;
  /// In host memory.
  std::map<std::string, Tensor, std::less<>> tensors;
  /// As `sizesOf` gives them.
  std::vector<Bits> sizes;
};

/// A line of a source file.
struct Place {
  std::string file;
  unsigned line = 0;

  auto operator<=>(const Place &) const = default;
};

/// As in `matmul.tile:7`.
std::string nameOf(const Place &place);

/// The work of one call, and the least time in which a card could do it.
struct Work {
  struct Tensor {
    std::string name;
    /// What tiles ask for, and how much of that must reach or come from device memory.
    double requestedBytes = 0;
    double movedBytes = 0;
  };

  double dotFlops = 0;
  double otherFlops = 0;
  /// The operand type of the dots that take longest, or `tf32`. Empty if there are none.
  std::string dotType;
  std::vector<Tensor> tensors;
  /// Whether a sample of some loop's iterations stands for all, or counting had to stop early.
  enum class Counting : uint8_t { Exact, Sampled, CutShort } counting = Counting::Exact;
  /// The loops and branches whose course cannot be known beforehand.
  std::set<Place> leftOut;

  std::string card;
  double computeSeconds = 0;
  double memorySeconds = 0;

  bool isComplete() const { return counting == Counting::Exact && leftOut.empty(); }
};

/// What `ptxas` made of a launch.
struct Assembled {
  int64_t registers = 0;
  int64_t spillBytes = 0;
  /// Its advice, such as that wgmmas were serialised.
  std::vector<std::string> warnings;
};

/// How the iterations of one loop of the source overlap.
struct Loop {
  Place place;
  /// Those of the channels that feed it, each number once.
  std::vector<int64_t> stages;
  /// How many iterations early its loads into registers are issued.
  int64_t loadsAhead = 0;
  bool dots = false;
  /// Its dots run on while the same warps do arithmetic, or into the next iteration.
  bool overlapsArithmetic = false, overlapsIterations = false;
  bool pingPong = false;
  /// It jumps over the iterations that have no work.
  bool skips = false;

  bool operator==(const Loop &) const = default;
};

/// The registers of a thread by the compiler's model, and the most that it can have.
struct Modelled {
  int64_t registers = 0;
  int64_t limit = 0;
};

struct Launch {
  struct Role {
    int64_t warps = 0;
    bool producer = false;
    std::optional<int64_t> registers;
    Modelled modelled;
  };

  /// A buffer, or a channel if it has stages.
  struct Buffer {
    Place place;
    int64_t offset = 0;
    int64_t bytes = 0;
    /// As in `bf16[128, 64]`.
    std::vector<std::string> tiles;
    int64_t stages = 0;
    bool multicast = false;
  };

  Place place;
  /// Nothing if that depends on arguments that were not given.
  std::optional<bool> runs;
  int64_t threads = 0;
  bool persistent = false;
  /// The largest cluster that it may run in.
  int64_t cluster = 1;
  int64_t sharedBytes = 0;
  std::vector<Role> roles;
  std::vector<Buffer> buffers;
  std::vector<Loop> loops;
  /// Of the role that needs most, if there are roles.
  Modelled modelled;
  /// Nothing where there is no `ptxas`.
  std::optional<Assembled> assembled;
  int64_t blocksPerSm = 0;
  std::string limitedBy;
  /// Nothing unless the sizes of its grid were given.
  std::optional<int64_t> programs;
  /// More than one if a cluster works on each program.
  int64_t blocksPerProgram = 1;
  /// On the whole card.
  int64_t blocksAtOnce = 0;
  /// That it spills or leaves the card idle, and what to change.
  std::vector<std::string> advice;

  int64_t blocks() const { return programs.value_or(0) * blocksPerProgram; }
  double waves() const { return blocksAtOnce ? 1.0 * blocks() / blocksAtOnce : 0; }
};

struct Line {
  std::string text;
  /// How often each instruction of note stands in the PTX of the line.
  std::map<std::string, int64_t> instructions;
  /// Why a faster way did not apply.
  std::vector<std::string> remarks;
};

/// A choice on the kernel's menu, and how long the cost model expects it to take.
struct Prediction {
  std::map<std::string, Literal> constants;
  Tactics tactics = 0;
  double seconds = 0;
};

struct Explanation {
  std::string kernel;
  Target target{};
  /// Nothing if the sizes in `missing` were not given.
  std::optional<Work> work;
  std::vector<std::string> missing;
  /// The one that is explained comes first. Empty if there is nothing to choose.
  std::vector<Prediction> choices;
  /// The loops whose length the predictions only guess.
  std::set<Place> guessedLoops;
  std::vector<Launch> launches;
  std::map<Place, Line> lines;
};

std::string toText(const Explanation &explanation);
std::string toJson(const Explanation &explanation);

} // namespace kiln::explain
