#include "driver/command/bench.h"

#include "driver/bench/present.h"
#include "driver/command/outputs.h"
#include "driver/command/selection.h"
#include "runtime/base/error.h"

#include <chrono>
#include <utility>

namespace kiln::command {
namespace {

namespace fs = std::filesystem;

/// What the paths of the command line stand for.
struct Inputs {
  std::vector<bench::Job> jobs;
  std::vector<bench::Report> earlier;

  explicit Inputs(const BenchOptions &options) {
    for (const fs::path path : options.paths) {
      for (const fs::path &output : resultFiles(options))
        refuseToOverwrite(output, path);
      if (observation::isCapture(path))
        addCalls(path, options);
      else if (is_directory(path) || (path.extension() == ".py" && options.kernel.empty()))
        std::ranges::move(driverJobs(path, options), std::back_inserter(jobs));
      else if (path.extension() == ".json")
        earlier.push_back(bench::readReport(path));
      else
        addCalls(path, options);
    }
  }

  void addCalls(const fs::path &path, const BenchOptions &options) {
    const KernelOptions chosen{path,
                               options.kernel,
                               options.definitions,
                               {},
                               options.capture,
                               /*retune=*/!options.capture.empty()};
    for (const KernelOptions &call : eachCallOf(chosen))
      if (std::optional<bench::Job> job = kernelJob(call, options))
        jobs.push_back(std::move(*job));
  }
};

/// Refuses, before minutes are spent, outputs that could not be written afterwards.
void checkOutputs(const BenchOptions &options) {
  if (fs::exists(options.output) && !fs::is_directory(options.output))
    fail("--out needs a folder, but {} is a file", options.output);
  if (options.trace.empty())
    return;
  fs::path trace = fs::absolute(options.trace).lexically_normal();
  bool inOutput = !options.output.empty() &&
                  (fs::absolute(options.output) / trace.filename()).lexically_normal() == trace;
  if (is_directory(trace) || !(inOutput || is_directory(trace.parent_path())))
    fail("cannot write a trace to {}", options.trace);
  for (const fs::path &output : resultFiles(options))
    if (fs::weakly_canonical(fs::absolute(output)) == fs::weakly_canonical(trace))
      fail("cannot write a trace to {}: --out writes that file", options.trace);
  // A driver may read any file, so there is no list of inputs to compare it with.
  refuseToOverwriteForeign(options.trace, R"({"traceEvents")");
}

/// Collects reports, and prints their rows as they come.
class Table {
public:
  void add(bench::Report part) {
    size_t shown = report.cases.size();
    report.merge(std::move(part));
    for (const bench::Case &result : std::span(report.cases).subspan(shown)) {
      // A driver that died at once has not said what it would have run on.
      if (std::exchange(family, result.family) != result.family && report.setup.method.measureMs)
        fmt::print("{}\n", formatHeading(report.setup, family));
      fmt::print("{}\n", formatRows(report, result));
    }
    std::fflush(stdout);
  }

  bench::Report report;

private:
  std::string family;
};

void listCases(std::span<const bench::Job> jobs, double timeLimit) {
  for (const bench::Job &job : jobs)
    supervise(job, timeLimit, [](const bench::Report &part) {
      for (const bench::Case &result : part.cases) {
        if (!result.kiln().failure.empty())
          fail("cannot list the cases of {}: {}", result.family, result.kiln().failure);
        fmt::print("{}\n", result.fullName());
      }
    });
}

void save(const bench::Report &report, const BenchOptions &options) {
  if (!options.output.empty())
    writeFiles(options.output, {{"results.json", toJson(report)},
                                {"results.md", toMarkdown(report)},
                                {"results.svg", toSvg(toChart(report))}});
  if (!options.trace.empty())
    writeFiles("", {{options.trace, toTrace(report)}});
}

void runJobs(std::span<const bench::Job> jobs, const BenchOptions &options, Table &table) {
  for (size_t i = 0; i < jobs.size(); ++i) {
    fmt::print(stderr, "[{}/{}] {}\n", i + 1, jobs.size(), jobs[i].family);
    auto start = std::chrono::steady_clock::now();
    supervise(jobs[i], options.timeLimit, [&](bench::Report part) { table.add(std::move(part)); });
    std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    fmt::print(stderr, "[{}/{}] {} took {:.1f} s\n", i + 1, jobs.size(), jobs[i].family,
               spent.count());
    // A run that is stopped keeps what it has measured.
    if (!table.report.cases.empty())
      save(table.report, options);
  }
}

} // namespace

std::vector<fs::path> resultFiles(const BenchOptions &options) {
  if (options.output.empty())
    return {};
  const fs::path folder = options.output;
  return {folder / "results.json", folder / "results.md", folder / "results.svg"};
}

void runBench(BenchOptions options) {
  if (options.quick) {
    options.method.warmUpMs /= 5;
    options.method.measureMs /= 5;
  }
  checkOutputs(options);
  Inputs inputs(options);
  if (options.list)
    return listCases(inputs.jobs, options.timeLimit);

  Table table;
  runJobs(inputs.jobs, options, table);
  for (bench::Report &report : inputs.earlier)
    table.add(std::move(report));
  const bench::Report &report = table.report;
  if (report.cases.empty())
    fail("no case was run: --list shows their names, and without a GPU only small ones run");

  if (!inputs.earlier.empty())
    save(report, options);
  if (int failures = report.countFailures())
    fail("{} {} failed", failures, failures == 1 ? "row" : "rows");
}

} // namespace kiln::command
