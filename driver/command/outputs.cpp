#include "driver/command/outputs.h"

#include "runtime/base/error.h"
#include "runtime/base/files.h"

#include <array>

namespace kiln::command {

namespace fs = std::filesystem;

bool isStandardOutput(const fs::path &path) { return path.empty() || path == "-"; }

void writeOutput(const fs::path &path, std::string_view text) {
  if (isStandardOutput(path))
    fmt::print("{}", text);
  else
    replaceFile(path, {{text}});
}

void writeFiles(const fs::path &folder,
                std::initializer_list<std::pair<std::string_view, std::string>> files) {
  std::error_code error;
  if (!folder.empty() && (create_directories(folder, error), error))
    fail("cannot make the folder {}: {}", folder.string(), error.message());
  for (const auto &[name, text] : files)
    replaceFile(folder / name, std::array{std::string_view(text)});
}

namespace {

/// The file that a path will name once its missing folders are made, as `new/../x` names `x`.
fs::path eventual(const fs::path &path) {
  std::error_code ignored;
  return fs::exists(path, ignored) ? path : fs::weakly_canonical(path, ignored);
}

} // namespace

void refuseToOverwrite(const fs::path &output, const fs::path &input) {
  if (std::error_code missing; fs::equivalent(eventual(output), input, missing))
    fail("cannot write {}: it is the input {}", output.string(), input.string());
}

void refuseToOverwriteForeign(const fs::path &output, std::string_view signature) {
  const fs::path file = eventual(output);
  if (std::error_code missing; !fs::is_regular_file(file, missing) || fs::is_empty(file))
    return;
  constexpr std::string_view byteOrderMark = "\xEF\xBB\xBF";
  std::string start(byteOrderMark.size() + signature.size(), '\0');
  openFile(file).read(start.data(), std::ssize(start));
  if (!start.starts_with(signature) && start != fmt::format("{}{}", byteOrderMark, signature))
    fail("cannot write {}: it holds something that this command did not write; move it, or choose "
         "another name",
         output.string());
}

} // namespace kiln::command
