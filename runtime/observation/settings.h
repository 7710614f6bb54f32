// What the environment asks to be observed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kiln::observation {

/// The least `KILN_LOG` at which each thing is logged.
enum LogLevel : uint8_t { Names = 1, Details = 3, Values = 5 };

struct Settings {
  /// Fails on a value that makes no sense. Paths become absolute.
  static Settings fromEnvironment();

  /// Whether the capture's name filters let this kernel through.
  bool captures(const std::string &kernel) const;

  int level = 0;
  /// Empty for standard error.
  std::string logFile;
  /// A profiler has asked for NVTX ranges.
  bool profiled = false;

  /// Empty for no capture.
  std::string captureFolder;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  /// For each kernel.
  uint64_t maxCalls = 100;
  /// For the whole folder.
  uint64_t maxBytes = uint64_t{4} << 30;
};

} // namespace kiln::observation
