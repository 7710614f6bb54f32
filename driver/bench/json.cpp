// Reports as JSON, in both directions, and as traces. Figures that follow from the samples are
// written for the sake of other tools, and never read back.
#include "driver/bench/report.h"
#include "runtime/base/error.h"
#include "runtime/base/files.h"

#include <nlohmann/json.hpp>

namespace kiln::bench {
namespace {

using Json = nlohmann::ordered_json;

/// Raised whenever a field changes its meaning or goes.
constexpr int formatVersion = 2;
constexpr size_t largestFile = size_t{1} << 28;

std::string dump(const Json &json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json write(const Report &report, const Case &result, const Candidate &candidate) {
  Json json = {{"name", candidate.name}, {"passed", candidate.failure.empty()}};
  if (!candidate.failure.empty())
    json["failure"] = candidate.failure;
  if (candidate.error && std::isfinite(*candidate.error))
    json["relative_error"] = *candidate.error;
  if (!candidate.isTimed())
    return json;
  json["median_seconds"] = candidate.seconds();
  json["spread"] = summarize(candidate.samples).spread;
  if (std::optional<double> share = report.rooflineShare(result, candidate))
    json["roofline_share"] = *share;
  if (auto speedup =
          result.speedupOver(&candidate == &result.kiln() ? result.bestPeer() : &candidate))
    json["kiln_speedup"] = *speedup;
  json["calls_per_graph"] = candidate.callsPerGraph;
  json["samples_seconds"] = candidate.samples;
  json["starts_seconds"] = candidate.starts;
  return json;
}

Json write(const Report &report, const Case &result) {
  Json json = {{"family", result.family},
               {"name", result.name},
               {"flops", result.flops},
               {"bytes", result.bytes}};
  if (!result.arithmetic.empty())
    json["arithmetic"] = result.arithmetic;
  if (report.setup.card && result.kiln().isTimed()) {
    json["argument_sets"] = result.sets;
    json["cold_l2"] = staysCold(result.sets, result.bytes, report.setup.card->l2Bytes);
  }
  for (const Candidate &candidate : result.candidates)
    json["candidates"].push_back(write(report, result, candidate));
  return json;
}

Json write(const Setup &setup) {
  Json json = {{"format", formatVersion}, {"commit", setup.commit},
               {"peers", setup.peers},    {"constants", setup.constants},
               {"seed", setup.seed},      {"device", setup.card ? "gpu" : "sim"}};
  if (setup.card)
    json["card"] = {{"name", setup.card->name},
                    {"driver", setup.card->driver},
                    {"l2_bytes", setup.card->l2Bytes},
                    {"flops_per_second", setup.card->roofline.flopsPerSecond},
                    {"bytes_per_second", setup.card->roofline.bytesPerSecond}};
  if (setup.card && setup.card->roofline.model)
    json["card"]["target"] = setup.card->roofline.model->name;
  json["method"] = {{"graphs", setup.method.graphs},
                    {"calls_per_graph", setup.method.callsPerGraph},
                    {"warm_up_ms", setup.method.warmUpMs},
                    {"measure_ms", setup.method.measureMs},
                    {"cold_l2", setup.method.cold}};
  return json;
}

Candidate readCandidate(const Json &json) {
  Candidate candidate{.name = json.at("name"),
                      .failure = json.value("failure", ""),
                      .callsPerGraph = json.value("calls_per_graph", 1),
                      .samples = json.value("samples_seconds", std::vector<double>()),
                      .starts = json.value("starts_seconds", std::vector<double>())};
  if (json.contains("relative_error"))
    candidate.error = json.at("relative_error").get<double>();
  if (!std::ranges::all_of(candidate.samples, [](double time) { return time > 0; })) {
    candidate.failure = "it has a time that is zero or negative";
    candidate.samples.clear();
  }
  return candidate;
}

Case readCase(const Json &json) {
  Case result{json.at("family"), json.at("name"), json.value("flops", 0.0),
              json.value("bytes", 0.0), json.value("argument_sets", 1)};
  result.arithmetic = json.value("arithmetic", "");
  checkArithmetic(result.arithmetic);
  for (const Json &candidate : json.at("candidates"))
    result.candidates.push_back(readCandidate(candidate));
  if (result.candidates.empty())
    fail("the case {} has no candidates", result.fullName());
  return result;
}

Setup readSetup(const Json &json) {
  const Json &method = json.at("method");
  Setup setup{.method = {method.at("warm_up_ms"), method.at("measure_ms"),
                         method.at("calls_per_graph"), method.at("cold_l2"), method.at("graphs")},
              .constants = json.value("constants", ""),
              .seed = json.value("seed", 0),
              .peers = json.value("peers", ""),
              .commit = json.value("commit", "")};
  if (json.contains("card")) {
    const Json &card = json.at("card");
    Roofline roofline{card.at("flops_per_second"), card.at("bytes_per_second"),
                      cardNamed(card.value("target", ""))};
    if (roofline.flopsPerSecond <= 0 || roofline.bytesPerSecond <= 0)
      fail("the card's rates must be positive");
    setup.card = {card.at("name"), card.at("driver"), card.at("l2_bytes"), roofline};
  }
  return setup;
}

/// Adds a case's replays to a trace, from `origin` on. Gives the time at which they end.
double addReplays(const Case &result, double origin, Json &events) {
  double end = origin;
  for (const Candidate &candidate : result.candidates)
    for (size_t i = 0; i < std::min(candidate.samples.size(), candidate.starts.size()); ++i) {
      double start = origin + 1e6 * candidate.starts[i], perCall = 1e6 * candidate.samples[i];
      end = std::max(end, start + perCall * candidate.callsPerGraph);
      events.push_back({{"name", result.fullName() + " " + candidate.name},
                        {"cat", "kernel"},
                        {"ph", "X"},
                        {"pid", 0},
                        {"tid", 0},
                        {"ts", start},
                        {"dur", perCall * candidate.callsPerGraph},
                        {"args", {{"calls", candidate.callsPerGraph}, {"us_per_call", perCall}}}});
    }
  return end;
}

} // namespace

std::string toJson(const Report &report) {
  Json json = write(report.setup);
  json["cases"] = Json::array();
  for (const Case &result : report.cases)
    json["cases"].push_back(write(report, result));
  if (!report.remaining.empty())
    json["remaining"] = report.remaining;
  return dump(json);
}

Report parseReport(std::string_view text) {
  // Copying a value recurses, so nesting has to be bounded.
  auto limitDepth = [](int depth, Json::parse_event_t, Json &) {
    if (depth > 16)
      fail("it is nested too deeply");
    return true;
  };
  try {
    const Json json = Json::parse(text, limitDepth);
    if (json.at("format") != formatVersion)
      fail("it has format {}, but this Kiln reads format {}", json.at("format").dump(),
           formatVersion);
    Report report{.setup = readSetup(json),
                  .remaining = json.value("remaining", std::vector<std::string>())};
    for (const Json &result : json.at("cases"))
      report.cases.push_back(readCase(result));
    return report;
  } catch (const Json::exception &error) {
    std::string_view message = error.what();
    fail("{}", message.substr(message.find("] ") + 2));
  }
}

Report readReport(const std::filesystem::path &path) {
  std::filesystem::path file = is_directory(path) ? path / "results.json" : path;
  std::string text = readFile(file, largestFile);
  try {
    return parseReport(text);
  } catch (const Error &error) {
    fail("{} does not hold benchmark results: {}", file.string(),
         text.empty() ? "it is empty" : error.what());
  }
}

std::string toTrace(const Report &report) {
  Json events = Json::array();
  events.push_back({{"name", "process_name"},
                    {"ph", "M"},
                    {"pid", 0},
                    {"args", {{"name", report.setup.card ? report.setup.card->name : "sim"}}}});
  double time = 0;
  for (const Case &result : report.cases)
    time = addReplays(result, time, events);
  return dump({{"traceEvents", std::move(events)}, {"displayTimeUnit", "ns"}});
}

} // namespace kiln::bench
