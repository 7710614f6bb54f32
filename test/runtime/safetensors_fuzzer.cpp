// A libFuzzer target: any bytes either load, or are refused with an `Error`.
#include "runtime/base/error.h"
#include "runtime/base/safetensors.h"

#include <sstream>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  const std::string bytes(data, size);
  // A mutation rarely keeps the length right, so the bytes are also tried as a bare header.
  const std::string header = std::string(reinterpret_cast<const char *>(&size), 8) + bytes;
  for (const std::string &file : {bytes, header + std::string(8, '\1')}) {
    std::istringstream stream(file);
    try {
      kiln::readSafetensors(stream);
    } catch (const kiln::Error &) {
      continue;
    }
  }
  return 0;
}
