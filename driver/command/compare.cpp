// `kiln compare`: a comparison as a terminal table, as Markdown and as a chart.
#include "driver/bench/compare.h"

#include "driver/bench/present.h"
#include "driver/command/bench.h"
#include "driver/command/outputs.h"
#include "runtime/base/error.h"

#include <fmt/ranges.h>

namespace kiln::command {
namespace {

using bench::Change;
using bench::Comparison;
using bench::Verdict;

constexpr std::array<std::string_view, 9> verdictNames = {
    "SLOWER", "FAILED", "still failing", "faster", "same", "fixed", "not timed", "new", "missing"};

constexpr std::string_view correctionNote =
    "* Corrected for the card's drift by the peers that both runs timed.";

std::string verdictOf(const Change &change) {
  std::string text(verdictNames[static_cast<size_t>(change.verdict)]);
  return change.failure.empty() ? text
                                : fmt::format("{}: {}", text, bench::headline(change.failure));
}

std::vector<std::vector<std::string>> tabulate(const Comparison &comparison) {
  auto microseconds = [](std::optional<double> seconds) {
    return seconds ? fmt::format("{:.2f}", 1e6 * *seconds) : "-";
  };
  std::vector<std::vector<std::string>> rows = {
      {"Case", "Old us", "New us", "Speed-up", "p", "Verdict"}};
  for (const Change &change : comparison.changes)
    if (change.verdict != Verdict::Untimed || change.oldSeconds || change.newSeconds)
      rows.push_back(
          {change.name, microseconds(change.oldSeconds), microseconds(change.newSeconds),
           change.speedup ? fmt::format("{:.3f}x{}", *change.speedup, change.corrected ? "*" : " ")
                          : "- ",
           change.speedup ? fmt::format("{:.2g}", change.chance) : "-", verdictOf(change)});
  return rows;
}

/// As in `1 slower, 7 same`.
std::string summarize(const Comparison &comparison) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < verdictNames.size(); ++i)
    if (auto count =
            std::ranges::count(comparison.changes, static_cast<Verdict>(i), &Change::verdict))
      parts.push_back(fmt::format("{} {}", count, verdictNames[i]));
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string titleOf(const Comparison &comparison) {
  auto name = [](const std::string &commit, std::string_view age) {
    return commit.empty() ? fmt::format("the {} run", age) : commit;
  };
  return fmt::format("Benchmarks of {} against {}", name(comparison.newCommit, "new"),
                     name(comparison.oldCommit, "old"));
}

bool isCorrected(const Comparison &comparison) {
  return std::ranges::any_of(comparison.changes, &Change::corrected);
}

void print(const Comparison &comparison) {
  for (const std::string &warning : comparison.warnings)
    fmt::print(stderr, "kiln: warning: {}\n", warning);
  auto rows = tabulate(comparison);
  size_t width = 0;
  for (const auto &row : rows)
    width = std::max(width, row[0].size());
  for (const auto &row : rows)
    fmt::print("{:<{}} {:>10} {:>10} {:>9} {:>8}  {}\n", row[0], width, row[1], row[2], row[3],
               row[4], row[5]);
  if (isCorrected(comparison))
    fmt::print("{}\n", correctionNote);
  fmt::print("{}\n", summarize(comparison));
  std::fflush(stdout);
}

std::string toMarkdown(const Comparison &comparison) {
  using bench::escapeMarkdown;
  std::string text =
      fmt::format("### {}\n\n{}.\n\n", escapeMarkdown(titleOf(comparison)), summarize(comparison));
  for (const std::string &warning : comparison.warnings)
    text += fmt::format("**Warning:** {}.\n\n", escapeMarkdown(warning));
  text += bench::markdownTable(tabulate(comparison), "lrrrrl");
  return isCorrected(comparison) ? text + "\n" + escapeMarkdown(correctionNote) + "\n" : text;
}

bench::Chart toChart(const Comparison &comparison) {
  using Tone = bench::Bar::Tone;
  bench::Chart chart{titleOf(comparison), summarize(comparison),
                     "Old time ÷ new time (higher is better)"};
  for (const Change &change : comparison.changes) {
    if (change.verdict == Verdict::Untimed)
      continue;
    std::string_view verdict = verdictNames[static_cast<size_t>(change.verdict)];
    chart.bars.push_back({change.name, change.speedup.value_or(0),
                          change.speedup ? fmt::format("{:.3f}× {}", *change.speedup, verdict)
                                         : std::string(verdict),
                          change.isRegression()               ? Tone::Bad
                          : change.verdict == Verdict::Faster ? Tone::Good
                                                              : Tone::Neutral});
  }
  return chart;
}

bench::Report readCases(const std::string &path) {
  bench::Report report = bench::readReport(path);
  if (report.cases.empty())
    fail("{} holds no cases", path);
  return report;
}

} // namespace

void runCompare(const CompareOptions &options) {
  for (const std::filesystem::path input : {options.before, options.after})
    for (const char *name : {"comparison.md", "comparison.svg"})
      if (!options.output.empty())
        refuseToOverwrite(std::filesystem::path(options.output) / name,
                          is_directory(input) ? input / "results.json" : input);
  bench::Report before = readCases(options.before);
  Comparison comparison = compare(before, readCases(options.after), options.threshold / 100);
  print(comparison);
  if (!options.output.empty())
    writeFiles(options.output, {{"comparison.md", toMarkdown(comparison)},
                                {"comparison.svg", toSvg(toChart(comparison))}});
  if (auto count = std::ranges::count_if(comparison.changes, &Change::isRegression))
    fail("{} {} regressed", count, count == 1 ? "case" : "cases");
}

} // namespace kiln::command
