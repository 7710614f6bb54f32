#include "runtime/base/files.h"

#include "runtime/base/error.h"
#include "runtime/base/words.h"

#include <chrono>
#include <cstdio>
#include <random>
#include <unistd.h>
#include <vector>

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view temporaryPrefix = ".kiln-";

void checkErrno(bool succeeded) {
  if (!succeeded)
    throw std::system_error(errno, std::generic_category());
}

void write(const fs::path &path, const char *mode, std::span<const std::string_view> pieces) {
  const std::unique_ptr<FILE, int (*)(FILE *)> file(std::fopen(path.c_str(), mode), std::fclose);
  checkErrno(file != nullptr);
  for (const std::string_view piece : pieces)
    checkErrno(piece.empty() || std::fwrite(piece.data(), piece.size(), 1, file.get()) == 1);
  checkErrno(std::fflush(file.get()) == 0);
  // Pipes and terminals have nothing to synchronise.
  checkErrno(fsync(fileno(file.get())) == 0 || errno == EINVAL);
}

/// New contents that wait in a temporary file beside the one that they replace.
class Replacement {
public:
  Replacement() = default;
  Replacement(const Replacement &) = delete;
  ~Replacement() {
    if (!temporary.empty())
      std::remove(temporary.c_str());
  }

  void prepare(const NewContents &file) {
    const fs::file_status old = fs::status(file.path);
    if (fs::exists(old) && !fs::is_regular_file(old))
      return write(file.path, "wb", file.pieces);
    for (path = file.path; fs::is_symlink(path);)
      path = path.parent_path() / fs::read_symlink(path);
    checkErrno(!fs::exists(old) || access(path.c_str(), W_OK) == 0);
    std::random_device random;
    temporary =
        path.parent_path() / fmt::format("{}{:08x}{:08x}", temporaryPrefix, random(), random());
    write(temporary, "wbx", {});
    if (fs::exists(old) || file.permissions)
      fs::permissions(temporary, fs::exists(old) ? old.permissions() : *file.permissions);
    write(temporary, "wb", file.pieces);
  }

  void commit() {
    if (!temporary.empty())
      fs::rename(temporary, path);
    temporary.clear();
  }

private:
  fs::path path, temporary;
};

} // namespace

fs::path pathInVariable(const char *variable) {
  const char *text = std::getenv(variable);
  if (!text || !*text)
    return {};
  if (parseBool(text))
    fail("{0} takes a path, but is {1}; leave it empty, or write ./{1} for a path of that name",
         variable, text);
  return fs::absolute(text);
}

std::ifstream openFile(const fs::path &path) {
  std::error_code ignored;
  if (const auto status = fs::status(path, ignored);
      fs::exists(status) && !fs::is_regular_file(status))
    fail("cannot read {}: it is not a regular file", path.string());
  std::ifstream file(path, std::ios::binary);
  if (!file)
    fail("cannot read {}: {}", path.string(), std::generic_category().message(errno));
  return file;
}

std::string readFile(const fs::path &path, size_t maxBytes) {
  std::ifstream file = openFile(path);
  const size_t bytes = file.seekg(0, std::ios::end).tellg();
  if (file && bytes > maxBytes)
    fail("cannot read {}: it has {} bytes, but the limit is {}", path.string(), bytes, maxBytes);
  std::string text(file ? bytes : 0, '\0');
  if (!file.seekg(0).read(text.data(), std::ssize(text)))
    fail("cannot read {} to its end", path.string());
  return text;
}

void replaceFile(const fs::path &path, std::span<const std::string_view> pieces,
                 std::optional<fs::perms> permissions) {
  replaceFiles({{path, pieces, permissions}});
}

void replaceFiles(std::initializer_list<NewContents> files) {
  std::vector<Replacement> replacements(files.size());
  size_t i = 0;
  try {
    for (i = 0; i < files.size(); ++i)
      replacements[i].prepare(files.begin()[i]);
    for (i = 0; i < files.size(); ++i)
      replacements[i].commit();
  } catch (const std::system_error &error) {
    fail("cannot write {}: {}", files.begin()[i].path.string(), error.code().message());
  }
}

void removeStaleTemporaries(const fs::path &folder) {
  // No writer that is still alive takes this long between two writes.
  const auto limit = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code failed, ignored;
  for (fs::directory_iterator file(folder, failed); file != fs::directory_iterator();
       file.increment(failed))
    if (file->path().filename().native().starts_with(temporaryPrefix) &&
        file->last_write_time(ignored) < limit)
      fs::remove(*file, ignored);
}

} // namespace kiln
