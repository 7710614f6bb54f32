// The host's side of `assert` and `print` in programs. variant.h describes the buffer.
#pragma once

#include "runtime/variant.h"

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <span>

namespace kiln {

/// The line that a `print` shows, given the bits of each element of each of its values.
std::string formatMessage(const Message &message, std::span<const Bits> elements);

/// Writes that line to standard output.
void printMessage(const Message &message, std::span<const Bits> elements);

/// One device's report buffer, and the messages that its codes stand for.
class Reports {
public:
  /// `allocate` gives `reportWords` zeroed words, when first needed, that programs and the host
  /// reach at the same address.
  explicit Reports(std::function<uint64_t *()> allocate) : allocate(std::move(allocate)) {}

  /// Gives the messages consecutive codes, and returns the first.
  uint64_t enroll(std::span<const Message> added);
  uint64_t *buffer();

  /// Does what a failed `assert` does, for a device that runs no PTX.
  void recordFailure(const Message &message);

  /// Throws if an `assert` has failed since the last time it threw.
  void raiseFailure();
  /// Shows and clears what programs have printed. None of them may be running.
  void drainPrints();

private:
  std::function<uint64_t *()> allocate;
  std::mutex mutex;
  std::atomic<uint64_t *> words = nullptr;
  /// Message `i` has the code `i + 1`.
  std::deque<Message> messages;
};

} // namespace kiln
