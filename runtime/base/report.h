// The host's side of `assert` and `print` in programs. variant.h describes the buffer.
#pragma once

#include "runtime/base/variant.h"

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <span>

namespace kiln {

/// As Python shows it. A float has the fewest digits that tell it from its neighbours in its type.
std::string formatScalar(Bits bits, DType type);

/// The line that a `print` shows, given the bits of each element of each of its values.
std::string formatMessage(const Message &message, std::span<const Bits> elements);

/// Throws the error of a failed `assert`.
[[noreturn]] void raiseAssert(const Message &message);

/// One device's report buffer, and the messages that its codes stand for.
class Reports {
public:
  /// `allocate` gives `reportWords` zeroed words, when first needed, that programs and the host
  /// reach at the same address.
  explicit Reports(std::function<uint64_t *()> allocate) : allocate(std::move(allocate)) {}

  /// Gives the messages consecutive codes, and returns the first.
  uint64_t enroll(std::span<const Message> added);
  uint64_t *buffer();

  /// Does what a `print` does, for a device that runs no PTX.
  void print(const Message &message, std::span<const Bits> elements);

  /// Sends each printed line, without its newline, to `sink`. An empty one means standard output.
  void redirectPrints(std::function<void(const std::string &)> sink);

  bool hasFailure() const {
    uint64_t *const report = words.load(std::memory_order_acquire);
    return report && std::atomic_ref(report[failureWord]).load(std::memory_order_relaxed) != 0;
  }
  /// Throws if an `assert` has failed since the last time it threw.
  void raiseFailure();
  /// Calls `run`, which leaves no program that prints running, then shows what has been printed.
  /// Threads take turns, as the buffer is shared.
  void showPrintsAfter(const std::function<void()> &run);
  /// The same, and then raises a failed `assert`. That takes the place of any `Error` from `run`,
  /// of which it is the likely cause.
  void reportAfter(const std::function<void()> &run);

private:
  static constexpr int failureWord = 0, claimedWord = 1, firstRecord = 2;

  void drainPrints();
  void show(const std::string &line);

  std::function<uint64_t *()> allocate;
  std::function<void(const std::string &)> sink;
  /// Guards `sink`, `messages` and the allocation.
  std::mutex mutex;
  std::mutex printingTurn;
  std::atomic<uint64_t *> words = nullptr;
  /// Message `i` has the code `i + 1`.
  std::deque<Message> messages;
};

} // namespace kiln
