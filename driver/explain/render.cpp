// An explanation as text for people, and as JSON.
#include "driver/explain/explanation.h"
#include "driver/library/library.h"
#include "runtime/base/menu.h"

#include <fmt/ranges.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/JSON.h>

namespace kiln::explain {
namespace {

/// To four digits, as in `137.4 GFLOP`.
std::string withPrefix(double value, std::string_view unit) {
  constexpr std::array prefixes = {"", "k", "M", "G", "T", "P", "E"};
  size_t prefix = 0;
  for (; value >= 999.95 && prefix + 1 < prefixes.size(); ++prefix)
    value /= 1000;
  return fmt::format("{:.4g} {}{}", value, prefixes[prefix], unit);
}

std::string duration(double seconds) {
  if (seconds < 1e-3)
    return fmt::format("{:.3g} us", 1e6 * seconds);
  return seconds < 1 ? fmt::format("{:.3g} ms", 1e3 * seconds) : fmt::format("{:.3g} s", seconds);
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string scheduleOf(const Loop &loop) {
  std::vector<std::string> parts;
  if (!loop.stages.empty())
    parts.push_back(loop.stages.size() == 1
                        ? counted(loop.stages[0], "stage")
                        : fmt::format("{} stages", fmt::join(loop.stages, " and ")));
  if (loop.overlapsIterations)
    parts.emplace_back("dots overlap the next iteration");
  if (loop.overlapsArithmetic)
    parts.emplace_back("dots overlap arithmetic");
  if (loop.dots && !loop.overlapsIterations && !loop.overlapsArithmetic)
    parts.emplace_back("warps wait for each dot");
  if (loop.pingPong)
    parts.emplace_back("ping-pong");
  if (loop.loadsAhead)
    parts.push_back(fmt::format("loads run {} ahead", counted(loop.loadsAhead, "iteration")));
  if (loop.skips)
    parts.emplace_back("jumps over idle iterations");
  return parts.empty() ? "not pipelined" : fmt::to_string(fmt::join(parts, ", "));
}

class Page {
public:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args &&...args) {
    text += fmt::format(format, std::forward<Args>(args)...) + "\n";
  }

  void add(const Work &work) {
    constexpr std::array countings = {"", ", estimated from a sample of the iterations",
                                      ", cut short: there are too many iterations to count"};
    line("\nwork{}{}", work.leftOut.empty() ? "" : ", in part",
         countings.at(static_cast<size_t>(work.counting)));
    for (const Place &place : work.leftOut)
      line("  left out    {}: the course of this loop or branch is not known before the call",
           nameOf(place));
    line("  arithmetic  {} in dots, {} elsewhere", withPrefix(work.dotFlops, "FLOP"),
         withPrefix(work.otherFlops, "FLOP"));
    for (const Work::Tensor &tensor : work.tensors)
      line("  memory      {}: at least {} moved, {} asked for", tensor.name,
           withPrefix(tensor.movedBytes, "B"), withPrefix(tensor.requestedBytes, "B"));
    const bool computes = work.computeSeconds > work.memorySeconds;
    line("  roofline    {} on one {}, bound by {} ({} would take {})",
         duration(std::max(work.computeSeconds, work.memorySeconds)), work.card,
         computes ? "arithmetic" : "memory", computes ? "memory" : "arithmetic",
         duration(std::min(work.computeSeconds, work.memorySeconds)));
  }

  void add(const Launch &launch) {
    if (launch.runs == false)
      return line("\nlaunch at {} does not run with these arguments", nameOf(launch.place));
    line("\nlaunch at {}{}", nameOf(launch.place), launch.runs ? "" : ", only with some arguments");
    line("  block       {} threads{}{}", launch.threads, launch.persistent ? ", persistent" : "",
         launch.cluster > 1 ? fmt::format(", in clusters of up to {}", launch.cluster) : "");
    for (const Launch::Role &role : launch.roles)
      line("  role        {} of {}, modelled at {} of {} registers a thread",
           role.producer ? "producer" : "consumer", counted(role.warps, "warp"),
           role.modelled.registers, role.modelled.limit);
    line("  registers   {}{}",
         launch.assembled ? fmt::format("{} a thread at launch, {} bytes spilled",
                                        launch.assembled->registers, launch.assembled->spillBytes)
                          : "unknown without ptxas on the PATH",
         launch.roles.empty() ? fmt::format("; modelled at {} of {}", launch.modelled.registers,
                                            launch.modelled.limit)
                              : "");
    line("  occupancy   {} an SM, limited by {}", counted(launch.blocksPerSm, "block"),
         launch.limitedBy);
    if (launch.programs)
      line("  programs    {}{}, with {} blocks at once: {:.2f} waves", *launch.programs,
           launch.blocksPerProgram > 1 ? fmt::format(" of {} blocks", launch.blocksPerProgram) : "",
           launch.blocksAtOnce, launch.waves());
    for (const Loop &loop : launch.loops)
      line("  loop        {}: {}", nameOf(loop.place), scheduleOf(loop));
    line("  shared      {} bytes", launch.sharedBytes);
    for (const Launch::Buffer &buffer : launch.buffers)
      line("    {:>6} at {:<6}  {}{}, for {}", buffer.bytes, buffer.offset,
           buffer.stages ? fmt::format("{}channel, {} of ", buffer.multicast ? "multicast " : "",
                                       counted(buffer.stages, "stage"))
                         : "",
           fmt::join(buffer.tiles, " and "), nameOf(buffer.place));
    for (const std::string &advice : launch.advice)
      line("  warning     {}", advice);
    if (launch.assembled)
      for (const std::string &warning : launch.assembled->warnings)
        line("  warning     {}", warning);
  }

  void add(const Place &place, const Line &source) {
    line("\n{}: {}", nameOf(place), source.text);
    for (const auto &[opcode, count] : source.instructions)
      line("  {:>5} x {}", count, opcode);
    for (const std::string &remark : source.remarks)
      line("  {}", remark);
  }

  std::string text;
};

using llvm::json::Array;
using llvm::json::Object;
using Json = llvm::json::Value;

/// Names and lines of source files need not be UTF-8, but JSON must.
Json textJson(llvm::StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

Json placesJson(const std::set<Place> &places) {
  Array all;
  for (const Place &place : places)
    all.push_back(Object{{"file", textJson(place.file)}, {"line", place.line}});
  return all;
}

Json workJson(const Work &work) {
  constexpr std::array countings = {"exact", "sampled", "cut short"};
  Array tensors;
  for (const Work::Tensor &tensor : work.tensors)
    tensors.push_back(Object{{"name", textJson(tensor.name)},
                             {"moved_bytes", tensor.movedBytes},
                             {"requested_bytes", tensor.requestedBytes}});
  return Object{{"dot_flops", work.dotFlops},
                {"other_flops", work.otherFlops},
                {"tensors", std::move(tensors)},
                {"complete", work.isComplete()},
                {"counting", countings.at(static_cast<size_t>(work.counting))},
                {"left_out", placesJson(work.leftOut)},
                {"card", work.card},
                {"compute_seconds", work.computeSeconds},
                {"memory_seconds", work.memorySeconds},
                {"roofline_seconds", std::max(work.computeSeconds, work.memorySeconds)}};
}

Json loopJson(const Loop &loop) {
  return Object{{"file", textJson(loop.place.file)},
                {"line", loop.place.line},
                {"stages", loop.stages},
                {"dots_overlap_iterations", loop.overlapsIterations},
                {"dots_overlap_arithmetic", loop.overlapsArithmetic},
                {"ping_pong", loop.pingPong},
                {"loads_ahead", loop.loadsAhead},
                {"skips", loop.skips}};
}

Json launchJson(const Launch &launch) {
  Array roles, buffers, loops, advice;
  for (const Launch::Role &role : launch.roles)
    roles.push_back(Object{{"warps", role.warps},
                           {"producer", role.producer},
                           {"registers", role.registers},
                           {"modelled_registers", role.modelled.registers},
                           {"register_limit", role.modelled.limit}});
  llvm::transform(launch.loops, std::back_inserter(loops), loopJson);
  llvm::transform(launch.advice, std::back_inserter(advice), textJson);
  for (const Launch::Buffer &buffer : launch.buffers)
    buffers.push_back(Object{{"file", textJson(buffer.place.file)},
                             {"line", buffer.place.line},
                             {"offset", buffer.offset},
                             {"bytes", buffer.bytes},
                             {"tiles", buffer.tiles},
                             {"stages", buffer.stages},
                             {"multicast", buffer.multicast}});
  const std::optional<Assembled> &assembled = launch.assembled;
  return Object{{"file", textJson(launch.place.file)},
                {"line", launch.place.line},
                {"runs", launch.runs},
                {"threads", launch.threads},
                {"persistent", launch.persistent},
                {"cluster", launch.cluster},
                {"roles", std::move(roles)},
                {"registers", assembled ? Json(assembled->registers) : nullptr},
                {"spill_bytes", assembled ? Json(assembled->spillBytes) : nullptr},
                {"warnings", assembled ? Json(assembled->warnings) : nullptr},
                {"modelled_registers", launch.modelled.registers},
                {"register_limit", launch.modelled.limit},
                {"advice", std::move(advice)},
                {"programs", launch.programs},
                {"blocks_per_program", launch.programs ? Json(launch.blocksPerProgram) : nullptr},
                {"blocks_at_once", launch.blocksAtOnce},
                {"waves", launch.programs ? Json(launch.waves()) : nullptr},
                {"loops", std::move(loops)},
                {"blocks_per_sm", launch.blocksPerSm},
                {"limited_by", launch.limitedBy},
                {"shared_bytes", launch.sharedBytes},
                {"buffers", std::move(buffers)}};
}

Json lineJson(const Place &place, const Line &line) {
  Object instructions;
  for (const auto &[opcode, count] : line.instructions)
    instructions[opcode] = count;
  return Object{{"file", textJson(place.file)},
                {"line", place.line},
                {"text", textJson(line.text)},
                {"instructions", std::move(instructions)},
                {"remarks", line.remarks}};
}

} // namespace

std::string nameOf(const Place &place) { return fmt::format("{}:{}", place.file, place.line); }

std::string toText(const Explanation &explanation) {
  Page page;
  page.line("{} for {}", explanation.kernel, driver::nameOf(explanation.target));
  if (explanation.work)
    page.add(*explanation.work);
  if (!explanation.missing.empty())
    page.line("\nfor its work and roofline, add -D {}=...",
              fmt::join(explanation.missing, "=... -D "));
  if (!explanation.choices.empty())
    page.line("\nchoices, with their predicted times{}",
              explanation.missing.empty() ? "" : " at large sizes");
  for (const Prediction &choice : explanation.choices) {
    const std::string words = kiln::describe(choice.constants, choice.tactics);
    page.line("  {:>9}  {}{}", duration(choice.seconds), words.empty() ? "as written" : words,
              &choice == explanation.choices.data() ? "  (chosen)" : "");
  }
  if (!explanation.choices.empty())
    for (const Place &loop : explanation.guessedLoops)
      page.line("  these times rest on a guess at how often the loop at {} runs", nameOf(loop));
  for (const Launch &launch : explanation.launches)
    page.add(launch);
  for (const auto &[place, line] : explanation.lines)
    page.add(place, line);
  return page.text;
}

std::string toJson(const Explanation &explanation) {
  Array choices, launches, lines;
  for (const auto &[constants, tactics, seconds] : explanation.choices) {
    Object values;
    for (const auto &[name, value] : constants)
      values[name] = std::get<int64_t>(value);
    Array names;
    for (auto [bit, name] : llvm::enumerate(tacticNames))
      if (tactics >> bit & 1)
        names.emplace_back(name);
    choices.push_back(Object{
        {"constants", std::move(values)}, {"tactics", std::move(names)}, {"seconds", seconds}});
  }
  for (const Launch &launch : explanation.launches)
    launches.push_back(launchJson(launch));
  for (const auto &[place, line] : explanation.lines)
    lines.push_back(lineJson(place, line));
  const Json all = Object{{"kernel", explanation.kernel},
                          {"target", std::string(driver::nameOf(explanation.target))},
                          {"work", explanation.work ? workJson(*explanation.work) : nullptr},
                          {"choices", std::move(choices)},
                          {"guessed_loops", placesJson(explanation.guessedLoops)},
                          {"launches", std::move(launches)},
                          {"lines", std::move(lines)}};
  return llvm::formatv("{0:2}\n", all);
}

} // namespace kiln::explain
