#include "runtime/observation/shared_file.h"

#include "runtime/base/error.h"

#include <algorithm>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace kiln::observation {

void makePrivateFolder(const std::filesystem::path &folder) {
  const auto make = [&] { return mkdir(folder.c_str(), S_IRWXU) == 0 || errno == EEXIST; };
  if (!make() && errno == ENOENT)
    makePrivateFolder(folder.parent_path());
  if (!make())
    fail("cannot make the folder {}: {}", folder.string(), std::generic_category().message(errno));
}

SharedFile::SharedFile(std::filesystem::path path)
    : path(std::move(path)),
      descriptor(open(this->path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR)) {
  check(descriptor >= 0);
  TEMP_FAILURE_RETRY(flock(descriptor, LOCK_EX));
}

SharedFile::~SharedFile() {
  // Closing would not release the lock while a child that was forked meanwhile lives.
  flock(descriptor, LOCK_UN);
  close(descriptor);
}

void SharedFile::check(bool succeeded) const {
  if (!succeeded)
    fail("cannot write {}: {}", path.string(), std::generic_category().message(errno));
}

off_t SharedFile::size() const { return lseek(descriptor, 0, SEEK_END); }

void SharedFile::append(std::string_view text) {
  const off_t before = size();
  while (!text.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(descriptor, text.data(), text.size()));
    if (const int cause = errno; written < 0) {
      std::ignore = ftruncate(descriptor, before);
      errno = cause;
    }
    check(written >= 0);
    text.remove_prefix(written);
  }
}

void SharedFile::mendLastLine(bool (*isWhole)(std::string_view)) {
  std::string line;
  off_t end = size();
  for (char last = 0; end > 0; --end) {
    check(pread(descriptor, &last, 1, end - 1) == 1);
    if (last == '\n')
      break;
    line += last;
  }
  std::ranges::reverse(line);
  if (isWhole(line))
    append("\n");
  else
    check(ftruncate(descriptor, end) == 0);
}

bool SharedFile::claim(uint64_t amount, uint64_t limit) {
  uint64_t count = 0;
  check(pread(descriptor, &count, sizeof count, 0) >= 0);
  if (count > limit || amount > limit - count)
    return false;
  count += amount;
  check(pwrite(descriptor, &count, sizeof count, 0) == sizeof count);
  return true;
}

} // namespace kiln::observation
