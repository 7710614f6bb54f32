#include "driver/command/python.h"

#include "driver/command/commands.h"
#include "runtime/base/error.h"
#include "runtime/base/files.h"

#include <cstring>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

namespace kiln::command {
namespace {

namespace fs = std::filesystem;

/// A Python that can import this build's package: the one that installed it, which says so in
/// `KILN_PYTHON`, or else that of the checkout.
std::string preparePython() {
  if (const char *chosen = std::getenv("KILN_PYTHON"); chosen && *chosen)
    return chosen;
  const fs::path checkout = installationPrefix().parent_path();
  if (!exists(checkout / "python/kiln"))
    return "python3";
  const char *others = std::getenv("PYTHONPATH");
  std::string search = (checkout / "python").string() + (others ? ":" + std::string(others) : "");
  setenv("PYTHONPATH", search.c_str(), 1);
  const fs::path own = checkout / ".venv/bin/python";
  return exists(own) ? own.string() : "python3";
}

std::string gather(const fs::path &path) {
  openFile(path);
  const int channel = memfd_create("gathered", 0);
  std::fflush(nullptr);
  const pid_t child = channel < 0 ? -1 : fork();
  if (child < 0)
    fail("cannot start Python: {}", std::strerror(errno));
  if (child == 0) {
    // What the file prints must not end up in the command's output.
    dup2(STDERR_FILENO, STDOUT_FILENO);
    try {
      becomePython({"-P", "-m", "kiln._script", fs::absolute(path), std::to_string(channel)});
    } catch (const Error &error) {
      fmt::print(stderr, "{}\n", error.what());
    }
    _exit(1);
  }
  int status = 0;
  waitpid(child, &status, 0);
  constexpr size_t maxBytes = 16 << 20;
  std::string text = readFile(fmt::format("/proc/self/fd/{}", channel), maxBytes);
  close(channel);
  if (status != 0 || text.empty())
    fail("Python could not import {}", path.string());
  return text;
}

} // namespace

void becomePython(std::vector<std::string> words) {
  std::string python = preparePython();
  std::vector<char *> arguments = {python.data()};
  for (std::string &word : words)
    arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(python.c_str(), arguments.data());
  fail("cannot start {}: {}", python, std::strerror(errno));
}

driver::Library loadLibrary(const fs::path &path) {
  if (path.extension() != ".py")
    return driver::Library::load(path);
  // An import takes seconds, and a capture asks for the file once for each call.
  static std::map<fs::path, std::string> texts;
  if (!texts.contains(path))
    texts.emplace(path, gather(path));
  return driver::Library::gathered(texts.at(path), path);
}

} // namespace kiln::command
