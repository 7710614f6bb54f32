// Files that threads and processes add to at once. Failures are thrown as `Error`.
#pragma once

#include <filesystem>
#include <string_view>

namespace kiln::observation {

/// Makes a folder that its owner alone may enter, and any that are missing above it.
void makePrivateFolder(const std::filesystem::path &folder);

/// An open file, which is made if need be for its owner alone, and held against all other holders.
class SharedFile {
public:
  explicit SharedFile(std::filesystem::path path);
  SharedFile(const SharedFile &) = delete;
  ~SharedFile();

  /// Adds all of the text, or none of it.
  void append(std::string_view text);
  /// Deals with a last line that has no newline, as a writer that was killed may leave: ends it if
  /// it `isWhole`, and else removes it.
  void mendLastLine(bool (*isWhole)(std::string_view));

  /// For a file that holds one count: adds to it, unless that would pass `limit`.
  bool claim(uint64_t amount, uint64_t limit);

private:
  void check(bool succeeded) const;
  off_t size() const;

  std::filesystem::path path;
  int descriptor;
};

} // namespace kiln::observation
