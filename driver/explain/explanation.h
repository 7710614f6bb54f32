// What `kiln explain` finds out about one variant of a kernel, with no GPU.
#pragma once

#include "runtime/base/variant.h"

#include <optional>

namespace kiln::explain {

/// The bits of the sizes and integer scalars whose values are known, by name.
using Values = std::map<std::string, Bits, std::less<>>;

/// A line of a source file.
struct Place {
  std::string file;
  unsigned line = 0;

  auto operator<=>(const Place &) const = default;
};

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
  std::vector<Tensor> tensors;
  /// False if some loop or branch was left out, because its course cannot be known beforehand.
  bool complete = true;

  std::string card;
  double computeSeconds = 0;
  double memorySeconds = 0;
};

/// What `ptxas` made of a launch.
struct Assembled {
  int64_t registers = 0;
  int64_t spillBytes = 0;
  /// Its advice, such as that wgmmas were serialised.
  std::vector<std::string> warnings;
};

struct Launch {
  struct Role {
    int64_t warps = 0;
    bool producer = false;
    std::optional<int64_t> registers;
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
  int64_t threads = 0;
  bool persistent = false;
  /// The largest cluster that it may run in.
  int64_t cluster = 1;
  int64_t sharedBytes = 0;
  std::vector<Role> roles;
  std::vector<Buffer> buffers;
  /// Nothing where there is no `ptxas`.
  std::optional<Assembled> assembled;
  int64_t blocksPerSm = 0;
  std::string limitedBy;
};

struct Line {
  std::string text;
  /// How often each instruction of note stands in the PTX of the line.
  std::map<std::string, int64_t> instructions;
  /// Why a faster way did not apply.
  std::vector<std::string> remarks;
};

struct Explanation {
  std::string kernel;
  Target target{};
  /// Nothing if the sizes in `missing` were not given.
  std::optional<Work> work;
  std::vector<std::string> missing;
  std::vector<Launch> launches;
  std::map<Place, Line> lines;
};

std::string toText(const Explanation &explanation);
std::string toJson(const Explanation &explanation);

} // namespace kiln::explain
