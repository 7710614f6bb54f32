#include "driver/library/cache.h"

#include "runtime/base/archive.h"
#include "runtime/base/error.h"
#include "runtime/base/files.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/Support/CachePruning.h>
#include <llvm/Support/Path.h>

#include <elf.h>

// The linker defines this at the start of the binary that holds it.
extern "C" const Elf64_Ehdr
    __ehdr_start // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
    __attribute__((visibility("hidden")));

namespace kiln::driver {
namespace {

constexpr size_t maxEntryBytes = 256 << 20;

template <class... Values>
std::string hashOf(const Values &...values) {
  return llvm::toHex(llvm::BLAKE3::hash<20>(llvm::arrayRefFromStringRef(archive::save(values...))),
                     /*LowerCase=*/true);
}

/// The ELF notes of the compiler, among them the linker's hash of all its code.
std::string compilerBuild() {
  const auto *image = reinterpret_cast<const char *>(&__ehdr_start);
  const auto *segments = reinterpret_cast<const Elf64_Phdr *>(image + __ehdr_start.e_phoff);
  std::string notes;
  for (const Elf64_Phdr &segment : std::span(segments, __ehdr_start.e_phnum))
    if (segment.p_type == PT_NOTE)
      notes.append(image + segment.p_offset, segment.p_filesz);
  return notes;
}

std::filesystem::path cacheFolder() {
  using Path = std::filesystem::path;
  if (const Path chosen = pathInVariable("KILN_CACHE_DIR"); !chosen.empty())
    return chosen / "kernels";
  // The XDG specification has an empty or a relative path ignored.
  if (const char *caches = std::getenv("XDG_CACHE_HOME"); caches && Path(caches).is_absolute())
    return Path(caches) / "kiln/kernels";
  if (llvm::SmallString<128> home;
      llvm::sys::path::home_directory(home) && llvm::sys::path::is_absolute(home))
    return Path(home.c_str()) / ".cache/kiln/kernels";
  return {};
}

} // namespace

CacheEntry::CacheEntry(std::string_view text, const Guard &guard, Target target)
    : key(hashOf(plan::formatVersion, compilerBuild(), text, guard.facts, guard.tactics, target)),
      path(cacheFolder()) {
  // The prefix marks the files that `llvm::pruneCache` may remove.
  if (!path.empty())
    path /= "llvmcache-" + key;
}

std::string CacheEntry::checksumOf(std::string_view contents) const {
  return hashOf(key, contents);
}

template <class Stored>
std::optional<Stored> CacheEntry::load() const {
  try {
    const std::string file = readFile(path, maxEntryBytes);
    const auto contents = std::string_view(file).substr(std::min(key.size(), file.size()));
    if (!file.starts_with(checksumOf(contents)))
      return std::nullopt;
    return archive::load<Stored>(contents);
  } catch (const Error &) {
    return std::nullopt;
  }
}

template <class Stored>
void CacheEntry::store(const Stored &stored) const {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  if (error)
    return;
  removeStaleTemporaries(path.parent_path());
  try {
    const std::string contents = archive::save(stored);
    replaceFile(path, {{checksumOf(contents), contents}});
  } catch (const Error &) {
    return;
  }
  llvm::pruneCache(path.parent_path().c_str(), {.Expiration = std::chrono::days(30),
                                                .MaxSizePercentageOfAvailableSpace = 0,
                                                .MaxSizeBytes = 1 << 30});
}

template std::optional<Variant> CacheEntry::load() const;
template std::optional<Menu> CacheEntry::load() const;
template void CacheEntry::store(const Variant &) const;
template void CacheEntry::store(const Menu &) const;

} // namespace kiln::driver
