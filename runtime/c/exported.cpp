#include "runtime/c/exported.h"

#include "runtime/base/archive.h"

namespace kiln {
namespace {

/// The build defines it as a hash of the headers that declare what is stored.
constexpr std::string_view format = KILN_EXPORT_FORMAT;

} // namespace

std::string saveDescription(Exported kernel) {
  for (Variant &variant : kernel.variants)
    variant.ptx.clear();
  return std::string(format) + archive::save(kernel);
}

Exported loadDescription(std::string_view bytes) {
  if (!bytes.starts_with(format))
    fail("this kernel was exported for another version of Kiln's runtime; export it again");
  return archive::load<Exported>(bytes.substr(format.size()));
}

} // namespace kiln
