// The results of a run of benchmarks.
#pragma once

#include "driver/bench/card.h"

#include <filesystem>

namespace kiln::bench {

/// One problem, solved by Kiln and by its peers.
struct Case {
  std::string family;
  std::string name;
  /// The work of one call. Zero if it is not known.
  double flops = 0;
  double bytes = 0;
  /// How many sets of arguments the calls took turns among.
  int sets = 1;
  /// Kiln first, then its peers.
  std::vector<Candidate> candidates;
  /// What its FLOPs are done in, as `explain::rateOf` names it. Empty for 16-bit floats.
  std::string arithmetic;

  /// As in `gemm/bf16-4096x4096x4096`.
  std::string fullName() const { return family + "/" + name; }
  const Candidate &kiln() const { return candidates.front(); }
  std::span<const Candidate> peers() const { return std::span(candidates).subspan(1); }

  /// The fastest peer that was timed, or null.
  const Candidate *bestPeer() const;
  /// How many times as fast as the peer Kiln is, if both were timed.
  std::optional<double> speedupOver(const Candidate *peer) const;
};

/// A case that did not get as far as any candidate.
Case failedCase(std::string family, std::string name, std::string cause);

/// What figures depend on, besides the kernels.
struct Setup {
  /// Absent on the simulator, where results are checked and nothing is timed.
  std::optional<Testbed> card;
  Method method;
  /// Overrides, as in `BN=128 BK=32`.
  std::string constants;
  int seed = 0;
  /// The versions of the libraries that the peers come from.
  std::string peers;
  std::string commit;
};

/// `$KILN_COMMIT`, else the commit of the checkout that holds the working directory, else nothing.
std::string currentCommit();

struct Report {
  Setup setup;
  std::vector<Case> cases;
  /// The names of the cases that its driver has still to run, the one in hand first.
  std::vector<std::string> remaining;

  /// The rows that failed, those of peers included.
  int countFailures() const;
  /// The share of the card's roofline that a candidate reached, if it was timed.
  std::optional<double> rooflineShare(const Case &result, const Candidate &candidate) const;
  /// Adds the cases of another process. The first roofline that was measured serves them all.
  void merge(Report other);
};

/// On one line.
std::string toJson(const Report &report);
Report parseReport(std::string_view text);
/// From a JSON file, or from the `results.json` of a folder.
Report readReport(const std::filesystem::path &path);

/// Every replay with its start and length on the GPU, in Chrome's trace format.
std::string toTrace(const Report &report);

} // namespace kiln::bench
