#include "runtime/files.h"

#include "runtime/error.h"

#include <cstdio>
#include <random>
#include <unistd.h>

namespace kiln {
namespace {

namespace fs = std::filesystem;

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

void writeAndRename(fs::path path, fs::file_status old, std::span<const std::string_view> pieces,
                    std::optional<fs::perms> permissions) {
  while (fs::is_symlink(path))
    path = path.parent_path() / fs::read_symlink(path);
  checkErrno(!fs::exists(old) || access(path.c_str(), W_OK) == 0);
  std::random_device random;
  const fs::path temporary =
      path.parent_path() / fmt::format(".kiln-{:08x}{:08x}", random(), random());
  try {
    write(temporary, "wbx", {});
    if (fs::exists(old) || permissions)
      fs::permissions(temporary, fs::exists(old) ? old.permissions() : *permissions);
    write(temporary, "wb", pieces);
    fs::rename(temporary, path);
  } catch (const std::system_error &) {
    std::remove(temporary.c_str());
    throw;
  }
}

} // namespace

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
  try {
    const fs::file_status old = fs::status(path);
    if (fs::exists(old) && !fs::is_regular_file(old))
      write(path, "wb", pieces);
    else
      writeAndRename(path, old, pieces, permissions);
  } catch (const std::system_error &error) {
    fail("cannot write {}: {}", path.string(), error.code().message());
  }
}

} // namespace kiln
