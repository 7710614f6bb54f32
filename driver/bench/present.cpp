#include "driver/bench/present.h"

#include <fmt/ranges.h>

namespace kiln::bench {
namespace {

/// The figures of a candidate that was timed.
struct Figures {
  std::string microseconds, spread, teraflops, gigabytes, roofline;

  Figures(const Report &report, const Case &result, const Candidate &candidate) {
    Summary summary = summarize(candidate.samples);
    microseconds = fmt::format("{:.2f}", 1e6 * summary.median);
    spread = fmt::format("{:.1f}%", 100 * summary.spread);
    teraflops = result.flops ? fmt::format("{:.1f}", 1e-12 * result.flops / summary.median) : "-";
    gigabytes = fmt::format("{:.0f}", 1e-9 * result.bytes / summary.median);
    if (std::optional<double> share = report.rooflineShare(result, candidate))
      roofline = fmt::format("{:.0f}%", 100 * *share);
  }
};

constexpr std::string_view labelColumns = "{:<32} {:<10} {:>7}";
constexpr std::string_view figureColumns = " {:>10} {:>6} {:>8} {:>6} {:>8}";

std::string formatOutcome(const Report &report, const Case &result, const Candidate &candidate) {
  if (!candidate.failure.empty())
    return "  FAILED: " + candidate.failure;
  if (!candidate.isTimed())
    return "  ok";
  Figures figures(report, result, candidate);
  std::string text = fmt::format(figureColumns, figures.microseconds, figures.spread,
                                 figures.teraflops, figures.gigabytes, figures.roofline);
  bool isKiln = &candidate == &result.kiln();
  if (std::optional<double> speedup = result.speedupOver(isKiln ? result.bestPeer() : &candidate))
    text += fmt::format("  {:.3f}x {}", *speedup, isKiln ? "best peer" : candidate.name);
  return text;
}

std::string describe(const Testbed &card) {
  return fmt::format("{} (CUDA {}; roofline {:.0f} TFLOP/s, {:.0f} GB/s)", card.name, card.driver,
                     1e-12 * card.roofline.flopsPerSecond, 1e-9 * card.roofline.bytesPerSecond);
}

std::string describe(const Setup &setup) {
  if (!setup.card)
    return "sim: there is no GPU, so small cases are checked and none is timed";
  return fmt::format("{}: medians of {}", describe(*setup.card), bench::describe(setup.method));
}

std::vector<std::string> markdownRow(const Report &report, const Case &result) {
  if (!result.kiln().isTimed())
    return {result.fullName(), "failed"};
  Figures figures(report, result, result.kiln());
  std::string best;
  std::vector<std::string> others;
  for (const Candidate &peer : result.peers())
    if (std::optional<double> speedup = result.speedupOver(&peer))
      (&peer == result.bestPeer() ? best : others.emplace_back()) =
          fmt::format("{:.2f}× {}", *speedup, peer.name);
  return {result.fullName(),
          figures.microseconds,
          figures.spread,
          figures.teraflops,
          figures.gigabytes,
          figures.roofline,
          best,
          fmt::to_string(fmt::join(others, ", "))};
}

std::string markdownFailures(const Report &report) {
  std::vector<std::vector<std::string>> rows = {{"Failed", "Candidate", "Cause"}};
  for (const Case &result : report.cases)
    for (const Candidate &candidate : result.candidates)
      if (!candidate.failure.empty())
        rows.push_back(
            {result.fullName(), candidate.name, std::string(headline(candidate.failure))});
  return rows.size() > 1 ? "\n" + markdownTable(rows, "lll") : "";
}

Bar barOf(const Report &report, const Case &result) {
  if (!result.kiln().failure.empty())
    return {result.fullName(), 0, "failed"};
  const Candidate *peer = result.bestPeer();
  if (std::optional<double> speedup = result.speedupOver(peer))
    return {result.fullName(), *speedup, fmt::format("{:.2f}× {}", *speedup, peer->name),
            // The tone follows the figure as it is rounded.
            *speedup >= 0.995 ? Bar::Tone::Good : Bar::Tone::Bad};
  double share = report.rooflineShare(result, result.kiln()).value_or(0);
  return {result.fullName(), share, fmt::format("{:.2f}× roofline", share)};
}

bool wasOnlyChecked(const Case &result) {
  return !result.kiln().isTimed() && result.kiln().failure.empty();
}

} // namespace

std::string describe(const Method &method) {
  return fmt::format("interleaved {}, {} L2", method.graphs ? "graph replays" : "launches",
                     method.cold ? "cold" : "warm");
}

std::string_view headline(std::string_view failure) {
  return failure.substr(0, failure.find('\n'));
}

std::string formatHeading(const Setup &setup, std::string_view family) {
  std::string heading =
      fmt::format("{}{}{} on {}\n", family, setup.constants.empty() ? "" : " with ",
                  setup.constants, describe(setup)) +
      fmt::format(labelColumns, "case", "candidate", "error");
  if (setup.card)
    heading += fmt::format(figureColumns, "us", "spread", "TFLOP/s", "GB/s", "roofline") +
               "  Kiln's speed";
  return heading;
}

std::string formatRows(const Report &report, const Case &result) {
  std::vector<std::string> rows;
  for (const Candidate &candidate : result.candidates)
    rows.push_back(fmt::format(labelColumns, rows.empty() ? result.name : "", candidate.name,
                               candidate.error ? fmt::format("{:.1e}", *candidate.error) : "") +
                   formatOutcome(report, result, candidate));
  return fmt::to_string(fmt::join(rows, "\n"));
}

std::string toMarkdown(const Report &report) {
  const Setup &setup = report.setup;
  std::string about = fmt::format("On {}.", describe(setup));
  for (auto [label, value] : {std::pair{"Commit", &setup.commit},
                              {"Peers", &setup.peers},
                              {"Definitions", &setup.constants}})
    if (!value->empty())
      about += fmt::format(" {}: {}.", label, *value);
  if (auto checked = std::ranges::count_if(report.cases, wasOnlyChecked))
    about += fmt::format(" Cases that passed their check and were not timed: {}.", checked);

  std::vector<std::vector<std::string>> rows = {{"Case", "µs", "Spread", "TFLOP/s", "GB/s",
                                                 "Of roofline", "Speed over best peer",
                                                 "Over other peers"}};
  for (const Case &result : report.cases)
    if (!wasOnlyChecked(result))
      rows.push_back(markdownRow(report, result));
  return escapeMarkdown(about) + "\n" +
         (rows.size() > 1 ? "\n" + markdownTable(rows, "lrrrrrll") : "") + markdownFailures(report);
}

Chart toChart(const Report &report) {
  Chart chart{"Kiln beside the best peer of each case", describe(report.setup),
              "Kiln's speed ÷ the peer's (higher is better)"};
  for (const Case &result : report.cases)
    if (!wasOnlyChecked(result))
      chart.bars.push_back(barOf(report, result));
  return chart;
}

} // namespace kiln::bench
