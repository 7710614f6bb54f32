// Where the lines of `KILN_LOG` go. Nothing here throws, and nothing is buffered.
#pragma once

#include <string>

namespace kiln::observation {

/// Writes one line to standard error.
void warn(std::string_view message) noexcept;

/// The lines of one call. Each starts with the process id and the call's number, since the lines
/// of several threads and processes may be mixed.
class CallLog {
public:
  /// Takes the next number. `file` is `Settings::logFile`.
  explicit CallLog(std::string file);

  /// The lines of `text` stay together.
  void write(std::string_view text) const noexcept;

private:
  std::string file;
  uint64_t number;
};

} // namespace kiln::observation
