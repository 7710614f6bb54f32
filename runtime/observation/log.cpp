#include "runtime/observation/log.h"

#include "runtime/base/error.h"
#include "runtime/observation/shared_file.h"

#include <atomic>
#include <cstdio>
#include <unistd.h>

namespace kiln::observation {
namespace {

std::atomic<uint64_t> calls = 0;
std::atomic_flag hasWarned;

void writeToStandardError(const std::string &text) {
  std::fwrite(text.data(), 1, text.size(), stderr);
  std::fflush(stderr);
}

std::string withProcessId(std::string path) {
  for (size_t at = 0; (at = path.find("%p", at)) != std::string::npos;)
    path.replace(at, 2, std::to_string(getpid()));
  return path;
}

} // namespace

void warn(std::string_view message) noexcept {
  writeToStandardError(fmt::format("kiln: warning: {}\n", message));
}

CallLog::CallLog(std::string file) : file(std::move(file)), number(++calls) {}

void CallLog::write(std::string_view text) const noexcept {
  const std::string prefix = fmt::format("[kiln {} #{}] ", getpid(), number);
  std::string lines;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    lines += fmt::format("{}{}\n", prefix, line);
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  if (file.empty())
    return writeToStandardError(lines);
  try {
    // Opening it each time lets it be rotated, and gives a forked child a file of its own.
    SharedFile(withProcessId(file)).append(lines);
  } catch (const Error &error) {
    if (!hasWarned.test_and_set())
      warn(fmt::format("lines of the log are being lost: {}", error.what()));
  }
}

} // namespace kiln::observation
