// `kiln bench` on Python drivers: finds them, and starts each with the command line's options.
#include "driver/command/bench.h"
#include "driver/command/python.h"
#include "runtime/base/error.h"
#include "runtime/base/files.h"

#include <fnmatch.h>

namespace kiln::command {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> findDrivers(const fs::path &path) {
  if (!is_directory(path)) {
    openFile(path);
    return {path};
  }
  std::vector<fs::path> drivers;
  for (fs::recursive_directory_iterator entry(path), end; entry != end; ++entry)
    if (entry->path().filename().string().starts_with('.'))
      entry.disable_recursion_pending();
    else if (entry->path().filename() == "bench.py")
      drivers.push_back(entry->path());
  if (drivers.empty())
    fail("there is no bench.py under {}", path.string());
  std::ranges::sort(drivers);
  return drivers;
}

/// Starting a driver takes seconds, so one is passed over if every filter names another family.
bool mayMatch(const std::string &family, std::span<const std::string> filters) {
  return filters.empty() || std::ranges::any_of(filters, [&](const std::string &glob) {
           size_t slash = glob.find('/');
           return slash == std::string::npos ||
                  fnmatch(glob.substr(0, slash).c_str(), family.c_str(), 0) == 0;
         });
}

std::vector<std::string> driverOptions(const BenchOptions &options) {
  const bench::Method &method = options.method;
  std::vector<std::string> words = {fmt::format("--seed={}", options.seed),
                                    fmt::format("--warm-up-ms={}", method.warmUpMs),
                                    fmt::format("--measure-ms={}", method.measureMs),
                                    fmt::format("--calls-per-graph={}", method.callsPerGraph),
                                    fmt::format("--time-limit={}", options.timeLimit)};
  for (auto [isSet, flag] : {std::pair{options.list, "--list"},
                             {options.allPeers, "--all-peers"},
                             {!method.cold, "--warm-l2"},
                             {!method.graphs, "--no-graphs"}})
    if (isSet)
      words.emplace_back(flag);
  for (const std::string &glob : options.filters)
    words.push_back("--filter=" + glob);
  for (const std::string &definition : options.definitions)
    words.push_back("-D" + definition);
  return words;
}

} // namespace

std::vector<bench::Job> driverJobs(const fs::path &path, const BenchOptions &options) {
  std::vector<bench::Job> jobs;
  for (const fs::path &driver : findDrivers(path)) {
    std::string family = fs::absolute(driver).lexically_normal().parent_path().filename();
    auto work = [&options, driver](size_t skip, int channel) {
      std::vector<std::string> words = driverOptions(options);
      words.insert(words.begin(), {fs::absolute(driver), fmt::format("--skip={}", skip),
                                   fmt::format("--channel={}", channel)});
      becomePython(std::move(words));
    };
    if (mayMatch(family, options.filters))
      jobs.push_back({family, driver.filename(), work});
  }
  return jobs;
}

} // namespace kiln::command
