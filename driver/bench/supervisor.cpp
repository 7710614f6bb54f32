#include "driver/bench/supervisor.h"

#include "runtime/base/error.h"

#include <chrono>
#include <csignal>
#include <cstring>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace kiln::bench {
namespace {

using Seconds = std::chrono::duration<double>;

/// A nameless file that a child writes and its parent follows. Unlike a pipe it never blocks
/// either.
class Channel {
public:
  Channel() : file(std::tmpfile(), std::fclose) {
    if (!file)
      fail("cannot make a temporary file: {}", std::strerror(errno));
  }

  int descriptor() const { return fileno(file.get()); }

  /// The next whole line, if it has come.
  std::optional<std::string> nextLine() {
    std::array<char, 1 << 16> block;
    ssize_t size = 0;
    while (pending.find('\n') == std::string::npos &&
           (size = pread(descriptor(), block.data(), block.size(), offset)) > 0) {
      pending.append(block.data(), size);
      offset += size;
    }
    size_t end = pending.find('\n');
    if (end == std::string::npos)
      return std::nullopt;
    std::string line = pending.substr(0, end);
    pending.erase(0, end + 1);
    return line;
  }

private:
  std::unique_ptr<FILE, int (*)(FILE *)> file;
  off_t offset = 0;
  std::string pending;
};

/// One process of a job.
class Worker {
public:
  Worker(const Job &job, size_t skip) {
    std::fflush(nullptr);
    process = fork();
    if (process < 0)
      fail("cannot start a process: {}", std::strerror(errno));
    if (process == 0)
      work(job, skip);
  }
  Worker(const Worker &) = delete;

  ~Worker() {
    if (!status) {
      kill(process, SIGKILL);
      waitpid(process, nullptr, 0);
    }
  }

  /// Passes on its reports until it ends. Gives the cause if it failed.
  std::optional<std::string> follow(double timeLimit, const std::function<void(Report)> &receive) {
    for (auto heard = std::chrono::steady_clock::now(); !status;) {
      std::this_thread::sleep_for(Seconds(0.01));
      if (int ended = 0; waitpid(process, &ended, WNOHANG) == process)
        status = ended;
      while (std::optional<std::string> line = reports.nextLine()) {
        receive(parseReport(*line));
        heard = std::chrono::steady_clock::now();
      }
      relayMessages();
      if (!status && std::chrono::steady_clock::now() - heard > Seconds(timeLimit))
        return fmt::format("no result within the time limit of {:g} s", timeLimit);
    }
    return describeEnd();
  }

private:
  [[noreturn]] void work(const Job &job, size_t skip) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(messages.descriptor(), STDERR_FILENO);
    int code = 0;
    try {
      job.work(skip, reports.descriptor());
    } catch (const std::exception &error) {
      fmt::print(stderr, "{}\n", error.what());
      code = 1;
    }
    std::fflush(nullptr);
    _exit(code);
  }

  void relayMessages() {
    while (std::optional<std::string> line = messages.nextLine()) {
      fmt::print(stderr, "{}\n", *line);
      if (!line->empty())
        lastMessage = *line;
    }
  }

  std::optional<std::string> describeEnd() const {
    if (WIFSIGNALED(*status))
      return fmt::format("its process was ended by signal {} ({})", WTERMSIG(*status),
                         strsignal(WTERMSIG(*status)));
    if (WEXITSTATUS(*status) == 0)
      return std::nullopt;
    return fmt::format("its process ended with status {}{}{}", WEXITSTATUS(*status),
                       lastMessage.empty() ? "" : ": ", lastMessage);
  }

  Channel reports;
  Channel messages;
  std::string lastMessage;
  pid_t process = 0;
  /// Once it has ended.
  std::optional<int> status;
};

} // namespace

void supervise(const Job &job, double timeLimit, const std::function<void(Report)> &show) {
  // The last report, without its cases.
  std::optional<Report> progress;
  size_t done = 0;
  do {
    size_t skipped = done;
    std::optional<std::string> cause = Worker(job, done).follow(timeLimit, [&](Report report) {
      progress = {.setup = report.setup, .remaining = report.remaining};
      done += report.cases.size();
      show(std::move(report));
    });
    bool unfinished = !progress || !progress->remaining.empty();
    if (!cause && (!unfinished || done > skipped))
      continue;

    Report failure = progress.value_or(Report());
    failure.cases = {failedCase(job.family,
                                failure.remaining.empty() ? job.name : failure.remaining[0],
                                cause.value_or("its process ended without a result"))};
    show(std::move(failure));
    if (progress && unfinished)
      progress->remaining.erase(progress->remaining.begin());
    ++done;
  } while (progress && !progress->remaining.empty());
}

void send(const Report &report, int channel) {
  std::string line = toJson(report);
  if (write(channel, line.data(), line.size()) != std::ssize(line))
    fail("cannot pass on the results: {}", std::strerror(errno));
}

} // namespace kiln::bench
