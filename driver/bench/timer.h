// The one timer, for Kiln's kernels and their peers alike.
//
// A card's speed drifts by a tenth with its power, so candidates are never timed one after the
// other. Each is recorded as a graph of a few milliseconds' calls, and the graphs are replayed in
// turn, a different one first in each round, with the stream never left idle:
//
//     A B C | B C A | C A B | A B C ...
//
// Each replay gives one sample.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace kiln::bench {

struct Method {
  /// The device time that the candidates of one case share, before and while they are measured.
  double warmUpMs = 0;
  double measureMs = 0;
  /// Zero lets the timer choose. It is rounded up to a whole turn of the argument sets.
  int callsPerGraph = 0;
  /// Whether calls take turns among enough sets of arguments that none is still in L2.
  bool cold = true;
  /// Whether candidates record graphs. Otherwise they launch each call, and host time can show.
  bool graphs = true;
};

/// Puts the recorded calls into the clock's stream, without waiting for them.
using Replay = std::function<void()>;

/// Records this many calls as a graph, call `i` on argument set `i % sets`. The candidate does the
/// recording because a framework's allocator has to know of it.
using Record = std::function<Replay(int calls)>;

/// Records nothing: each replay makes the calls anew.
Record recordCalls(const std::function<void(int call)> &enqueue);

struct Candidate {
  std::string name;
  /// The relative error of its results, if they were checked.
  std::optional<double> error;
  /// Why it failed, in the check or in the timer. Empty if it did not.
  std::string failure;
  /// Empty if it is not to be timed. The timer uses it up.
  Record record;

  int callsPerGraph = 0;
  /// Seconds per call.
  std::vector<double> samples;
  /// When each sample's replay began, in seconds after the first of any candidate.
  std::vector<double> starts;

  bool isTimed() const { return failure.empty() && !samples.empty(); }
  /// The median of the samples.
  double seconds() const;
};

/// Tells the time at points in a stream.
class Clock {
public:
  virtual ~Clock() = default;

  virtual void mark() = 0;
  /// Waits for the stream. Gives the seconds between consecutive marks, and forgets the marks.
  virtual std::vector<double> takeIntervals() = 0;
};

/// How many sets of arguments, of `bytes` each, the method needs.
int setsFor(const Method &method, double bytes, double l2Bytes);
/// Whether a set has left L2 by the time its turn comes again.
bool staysCold(int sets, double bytes, double l2Bytes);

/// Fills in each candidate's samples, or its failure if it throws an `Error`.
void timeInTurn(std::span<Candidate> candidates, int sets, const Method &method, Clock &clock);

struct Summary {
  double median = 0;
  /// Half the interquartile range, as a fraction of the median.
  double spread = 0;
};

/// Needs at least one sample.
Summary summarize(std::vector<double> samples);

} // namespace kiln::bench
