#include "runtime/observation/settings.h"

#include "runtime/base/error.h"
#include "runtime/base/files.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <fnmatch.h>
#include <sstream>

namespace kiln::observation {
namespace {

std::string textOf(const char *variable) {
  const char *text = std::getenv(variable);
  return text ? text : "";
}

std::vector<std::string> listOf(const char *variable) {
  std::istringstream text(textOf(variable));
  std::vector<std::string> items;
  for (std::string item; std::getline(text >> std::ws, item, ',');)
    items.push_back(item.substr(0, item.find_last_not_of(' ') + 1));
  return items;
}

/// A whole number, which `K`, `M`, `G` or `T` multiplies by a power of 1024.
uint64_t numberOf(const char *variable, uint64_t otherwise, uint64_t most, const char *expected) {
  const std::string text = textOf(variable);
  if (text.empty())
    return otherwise;
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  constexpr std::array<std::string_view, 5> suffixes = {"", "K", "M", "G", "T"};
  const auto *suffix = std::ranges::find(suffixes, std::string_view(end));
  const auto shift = 10 * (suffix - suffixes.begin());
  if (error != std::errc() || suffix == suffixes.end() || value > most >> shift)
    fail("{} must be {}, but is {:?}", variable, expected, text);
  return value << shift;
}

} // namespace

Settings Settings::fromEnvironment() {
  const Settings defaults;
  return {.level = static_cast<int>(numberOf("KILN_LOG", 0, Values, "a level from 0 to 5")),
          .logFile = pathInVariable("KILN_LOG_FILE"),
          .profiled = !textOf("NVTX_INJECTION64_PATH").empty(),
          .captureFolder = pathInVariable("KILN_CAPTURE"),
          .include = listOf("KILN_CAPTURE_INCLUDE"),
          .exclude = listOf("KILN_CAPTURE_EXCLUDE"),
          .maxCalls =
              numberOf("KILN_CAPTURE_MAX_CALLS", defaults.maxCalls, INT64_MAX, "a whole number"),
          .maxBytes = numberOf("KILN_CAPTURE_MAX_BYTES", defaults.maxBytes, INT64_MAX,
                               "a size such as 4096, 500M or 20G")};
}

bool Settings::captures(const std::string &kernel) const {
  const auto matches = [&](const std::string &glob) {
    return fnmatch(glob.c_str(), kernel.c_str(), 0) == 0;
  };
  return !captureFolder.empty() && (include.empty() || std::ranges::any_of(include, matches)) &&
         std::ranges::none_of(exclude, matches);
}

} // namespace kiln::observation
