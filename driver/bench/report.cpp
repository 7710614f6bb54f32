#include "driver/bench/report.h"

#include <cstdio>
#include <cstdlib>

namespace kiln::bench {

const Candidate *Case::bestPeer() const {
  const Candidate *best = nullptr;
  for (const Candidate &peer : peers())
    if (peer.isTimed() && (!best || peer.seconds() < best->seconds()))
      best = &peer;
  return best;
}

std::optional<double> Case::speedupOver(const Candidate *peer) const {
  if (!peer || !peer->isTimed() || !kiln().isTimed())
    return std::nullopt;
  return peer->seconds() / kiln().seconds();
}

Case failedCase(std::string family, std::string name, std::string cause) {
  return {.family = std::move(family),
          .name = std::move(name),
          .candidates = {{.name = "kiln", .failure = std::move(cause)}}};
}

std::string currentCommit() {
  if (const char *given = std::getenv("KILN_COMMIT"))
    return given;
  // NOLINTNEXTLINE(bugprone-command-processor): the command is fixed.
  FILE *output = popen("git describe --always --dirty --exclude='*' 2>/dev/null", "r");
  std::unique_ptr<FILE, int (*)(FILE *)> git(output, pclose);
  std::array<char, 64> word{};
  return git && std::fscanf(output, "%63s", word.data()) == 1 ? word.data() : "";
}

int Report::countFailures() const {
  int failures = 0;
  for (const Case &result : cases)
    for (const Candidate &candidate : result.candidates)
      failures += !candidate.failure.empty();
  return failures;
}

std::optional<double> Report::rooflineShare(const Case &result, const Candidate &candidate) const {
  if (!setup.card || !candidate.isTimed())
    return std::nullopt;
  return setup.card->roofline.secondsFor(result.flops, result.arithmetic, result.bytes) /
         candidate.seconds();
}

void Report::merge(Report other) {
  if (!setup.card && (other.setup.card || cases.empty()))
    setup = other.setup;
  if (setup.peers.empty())
    setup.peers = other.setup.peers;
  std::ranges::move(other.cases, std::back_inserter(cases));
}

} // namespace kiln::bench
