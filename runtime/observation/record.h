// What a capture keeps of a call besides the values of its tensors, and how that is stored.
//
//   DIR/KERNEL/index.jsonl               a flashinfer-bench workload for each call
//   DIR/KERNEL/UUID.json                 the `Record`
//   DIR/KERNEL/UUID.safetensors          the tensors before the call
//   DIR/KERNEL/UUID.results.safetensors  the written tensors after it, if it finished
//   DIR/KERNEL/source-HASH/              the kernel's file and its imports
#pragma once

#include "runtime/base/call.h"

#include <filesystem>

namespace kiln::observation {

/// Changes whenever a capture would be read differently.
inline constexpr int captureFormat = 1;

inline constexpr std::string_view indexFile = "index.jsonl", recordSuffix = ".json",
                                  inputsSuffix = ".safetensors",
                                  resultsSuffix = ".results.safetensors";

/// A tensor in a safetensors file, whose path starts at the capture's folder.
struct Stored {
  std::string path;
  std::string key;
};

struct RecordedTensor {
  Stored stored;
  /// Tensors in one region may overlap.
  size_t region = 0;
  /// In bytes, from a boundary of 256 at or before the region's start to the first element.
  int64_t offset = 0;
  std::vector<int64_t> strides;
  bool fresh = false;
};

struct RecordedScalar {
  DType type{};
  Bits bits = 0;

  /// JSON has no number for an infinity or a NaN, so such a scalar is stored as a tensor too.
  bool isFinite() const;
  Argument argument() const;
};

struct Record {
  std::string kernel;
  std::string uuid;
  std::string device;
  /// From the capture's folder. Empty for a kernel that was loaded without its source.
  std::string source;
  std::map<std::string, int64_t> sizes;
  std::map<std::string, Literal> constants;
  std::map<std::string, RecordedScalar> scalars;
  std::map<std::string, RecordedTensor> tensors;
};

/// All but `uuid`, `source` and where the tensors are stored.
Record recordOf(const Call &call);

std::string toJson(const Record &record);
Record readRecord(const std::filesystem::path &file);

/// The record's line of the index. `inputsPath` is that of the call's own file of tensors.
std::string toWorkload(const Record &record, const Signature &signature,
                       const std::string &inputsPath);
/// False for a line of an index that was cut short.
bool isWholeWorkload(std::string_view line);
/// The UUIDs of an index, in order.
std::vector<std::string> readIndex(const std::filesystem::path &file);

} // namespace kiln::observation
