#include "driver/bench/report.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

namespace kiln::bench {
namespace {

using Json = nlohmann::ordered_json;

/// Raised whenever a field changes its meaning or goes.
constexpr int formatVersion = 1;

std::string formatLabel(std::string_view name, std::string_view candidate, std::string_view error) {
  return fmt::format("{:<28} {:<10} {:>7}", name, candidate, error);
}

/// How many times as fast Kiln is as the peer; for Kiln itself, as the fastest peer.
std::optional<double> ratioFor(const Case &result, const Candidate &candidate) {
  const Candidate &kiln = result.candidates.front();
  if (kiln.samples.empty())
    return std::nullopt;
  std::optional<double> lowest;
  for (const Candidate &peer : std::span(result.candidates).subspan(1))
    if (!peer.samples.empty() && (&candidate == &kiln || &candidate == &peer)) {
      double ratio = summarize(peer.samples).median / summarize(kiln.samples).median;
      lowest = std::min(ratio, lowest.value_or(ratio));
    }
  return lowest;
}

std::string formatOutcome(const Case &result, const Candidate &candidate) {
  if (!candidate.failure.empty())
    return "  FAILED: " + candidate.failure;
  if (candidate.samples.empty())
    return "  ok";
  auto [seconds, spread] = summarize(candidate.samples);
  std::string text =
      fmt::format(" {:>10.2f} {:>5.1f}% {:>8.1f} {:>7.0f}", 1e6 * seconds, 100 * spread,
                  1e-12 * result.flops / seconds, 1e-9 * result.bytes / seconds);
  if (std::optional<double> ratio = ratioFor(result, candidate))
    text += fmt::format("  {:.3f}x {}", *ratio,
                        &candidate == &result.candidates.front() ? "best peer" : candidate.name);
  return text;
}

Json describe(const Case &result, const Candidate &candidate) {
  Json json = {{"name", candidate.name}, {"passed", candidate.failure.empty()}};
  if (!candidate.failure.empty())
    json["failure"] = candidate.failure;
  if (candidate.error)
    json["relative_error"] = *candidate.error;
  if (candidate.samples.empty())
    return json;
  auto [seconds, spread] = summarize(candidate.samples);
  json["median_seconds"] = seconds;
  json["spread"] = spread;
  if (std::optional<double> ratio = ratioFor(result, candidate))
    json["kiln_speedup"] = *ratio;
  json["calls_per_graph"] = candidate.callsPerGraph;
  json["samples_seconds"] = candidate.samples;
  return json;
}

Json describe(const Case &result, const std::optional<Card> &card) {
  Json json = {{"name", result.name}, {"flops", result.flops}, {"bytes", result.bytes}};
  if (card) {
    json["argument_sets"] = result.sets;
    json["cold_l2"] = staysCold(result.sets, result.bytes, card->l2Bytes);
  }
  for (const Candidate &candidate : result.candidates)
    json["candidates"].push_back(describe(result, candidate));
  return json;
}

} // namespace

std::string formatHeading(const Report &report) {
  std::string title = report.family;
  if (!report.constants.empty())
    title += " with " + report.constants;
  std::string labels = formatLabel("case", "candidate", "error");
  if (!report.card)
    return fmt::format(
        "{} on sim: there is no GPU, so small cases are checked and none is timed\n{}", title,
        labels);
  return fmt::format("{} on {} (CUDA {}): medians of interleaved graph replays, {} L2\n"
                     "{} {:>10} {:>6} {:>8} {:>7}  Kiln's speed",
                     title, report.card->name, report.card->driver,
                     report.method.cold ? "cold" : "warm", labels, "us", "spread", "TFLOP/s",
                     "GB/s");
}

std::string formatRows(const Case &result) {
  std::vector<std::string> rows;
  for (const Candidate &candidate : result.candidates)
    rows.push_back(formatLabel(rows.empty() ? result.name : "", candidate.name,
                               candidate.error ? fmt::format("{:.1e}", *candidate.error) : "") +
                   formatOutcome(result, candidate));
  return fmt::to_string(fmt::join(rows, "\n"));
}

std::string toJson(const Report &report) {
  Json json = {{"format", formatVersion},
               {"family", report.family},
               {"constants", report.constants},
               {"seed", report.seed},
               {"device", report.card ? "gpu" : "sim"}};
  if (report.card) {
    json["card"] = report.card->name;
    json["driver"] = report.card->driver;
    json["method"] = {{"timer", "interleaved graph replay"},
                      {"warm_up_ms", report.method.warmUpMs},
                      {"measure_ms", report.method.measureMs},
                      {"cold_l2", report.method.cold}};
  }
  json["cases"] = Json::array();
  for (const Case &result : report.cases)
    json["cases"].push_back(describe(result, report.card));
  return json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

int countFailures(const Report &report) {
  int failures = 0;
  for (const Case &result : report.cases)
    for (const Candidate &candidate : result.candidates)
      failures += !candidate.failure.empty();
  return failures;
}

} // namespace kiln::bench
