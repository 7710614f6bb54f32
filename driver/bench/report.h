// The results of one run of a benchmark, as a table and as JSON.
#pragma once

#include "driver/bench/card.h"

namespace kiln::bench {

/// One problem, solved by Kiln and by its peers.
struct Case {
  std::string name;
  /// The work of one call.
  double flops = 0;
  double bytes = 0;
  /// How many sets of arguments the calls took turns among.
  int sets = 1;
  /// Kiln first, then its peers.
  std::vector<Candidate> candidates;
};

struct Report {
  std::string family;
  /// Overrides, as in `BN=128 BK=32`.
  std::string constants;
  int seed = 0;
  /// Absent on the simulator, where results are checked and nothing is timed.
  std::optional<Card> card;
  Method method;
  std::vector<Case> cases;
};

/// The table is printed a case at a time, so that a run shows its progress.
std::string formatHeading(const Report &report);
std::string formatRows(const Case &result);

std::string toJson(const Report &report);

int countFailures(const Report &report);

} // namespace kiln::bench
