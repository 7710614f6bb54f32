// What the tuner has found, and how a launch picks it up.
//
// A winner serves one device and one bucket of calls: those with the same types and untuned
// constants, whose sizes round up to the same powers of two.
#pragma once

#include "runtime/base/call.h"

#include <atomic>
#include <deque>

namespace kiln {

/// Values by name. A type stands as its name, so that a file need not tell the two apart.
using Settings = std::map<std::string, Literal>;

struct Winner {
  std::string device;
  Settings bucket;
  /// A candidate for each tuned constant.
  Settings constants;
};

/// A device's name and target, as in `gpu (NVIDIA H100 80GB HBM3) sm_90a`.
std::string tuningNameOf(const Device &device);

/// The bucket of bound arguments.
Settings bucketOf(const Signature &signature, std::span<const Argument> bound);

/// The form in which `Settings` hold a literal.
Literal settingOf(const Literal &literal);

/// Adds a winner, in place of any for the same device and bucket.
void replaceWinner(std::vector<Winner> &winners, const Winner &winner);

/// Winners made ready for the path of a launch, where they take no lock and allocate nothing.
class WinnerTable {
public:
  /// Leaves out the winners that no longer fit the signature, which must outlive the table.
  WinnerTable(const Signature &signature, const std::vector<Winner> &winners);

  /// Gives a bound call's tuned constants the values of its winner. False if it has none, or if
  /// the caller has `given` one of them.
  bool apply(std::span<const Argument> given, Call &call) const;

private:
  struct Entry {
    Winner winner;
    /// In the order of `bucketed` and of `tuned`.
    std::vector<Argument> bucket, constants;
    /// The last devices that were found to have the winner's name, and another.
    mutable std::atomic<const Device *> same = nullptr, other = nullptr;

    bool serves(const Device &device) const;
  };

  /// Positions in the signature.
  std::vector<size_t> bucketed, tuned;
  std::deque<Entry> entries;
};

} // namespace kiln
