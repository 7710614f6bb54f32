// The disk cache of compiled variants and of menus, in `KILN_CACHE_DIR` or else the user's cache
// folder.
//
// An entry is named by a hash of all that it depends on, so none is ever stale; is renamed into
// place, so none is ever torn; and carries a checksum, so a damaged one is merely a miss. A cache
// that cannot be read or written only costs time.
#pragma once

#include "runtime/base/menu.h"
#include "runtime/base/variant.h"

#include <filesystem>

namespace kiln::driver {

class CacheEntry {
public:
  CacheEntry(std::string_view text, const Guard &guard, Target target);

  /// `Stored` is `Variant` or `Menu`.
  template <class Stored>
  std::optional<Stored> load() const;
  template <class Stored>
  void store(const Stored &stored) const;

private:
  std::string checksumOf(std::string_view contents) const;

  std::string key;
  /// Empty if there is nowhere to keep a cache.
  std::filesystem::path path;
};

} // namespace kiln::driver
