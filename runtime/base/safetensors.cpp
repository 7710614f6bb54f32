#include "runtime/base/safetensors.h"

#include "runtime/base/error.h"
#include "runtime/base/files.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include <utility>

namespace kiln {
namespace {

using Json = nlohmann::json;

/// In the order of `DType`.
constexpr std::array<std::string_view, dtypeNames.size()> storedNames = {
    "BOOL", "I8",  "I16",  "I32", "I64", "U8",      "U16",     "U32",
    "U64",  "F16", "BF16", "F32", "F64", "F8_E4M3", "F8_E5M2", "F8_E8M0"};

struct Record {
  std::string name;
  DType type;
  Dims shape;
  /// Offsets from the end of the header.
  int64_t begin;
  int64_t end;
};

DType parseType(const Json &entry) {
  const auto field = entry.find("dtype");
  if (field == entry.end() || !field->is_string())
    fail("it has no dtype");
  const auto name = field->get<std::string>();
  const auto *found = std::ranges::find(storedNames, name);
  if (found == storedNames.end())
    fail("its dtype {} is not one of {}", field->dump(), fmt::join(storedNames, ", "));
  return static_cast<DType>(found - storedNames.begin());
}

Dims parseCounts(const Json &entry, const char *key) {
  const auto field = entry.find(key);
  if (field == entry.end() || !field->is_array() || field->size() > maxRank)
    fail("its {} must be a list of at most {} numbers", key, maxRank);
  Dims counts;
  for (const Json &count : *field) {
    if (!count.is_number_unsigned() || !std::in_range<int64_t>(count.get<uint64_t>()))
      fail("its {} must hold whole numbers from 0 to 2^63 - 1", key);
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

Record parseRecord(const std::string &name, const Json &entry) {
  try {
    const DType type = parseType(entry);
    const Dims shape = parseCounts(entry, "shape"), offsets = parseCounts(entry, "data_offsets");
    const size_t bytes = bytesOf(type, shape);
    if (offsets.size() != 2 || std::cmp_not_equal(offsets[1] - offsets[0], bytes))
      fail("{} takes {} bytes, but its data_offsets are [{}]", describe(type, shape), bytes,
           fmt::join(offsets, ", "));
    return {name, type, shape, offsets[0], offsets[1]};
  } catch (const Error &error) {
    fail("tensor {}: {}", Json(name).dump(), error.what());
  }
}

/// The tensors in file order, which cover the data exactly.
std::vector<Record> parseHeader(const std::string &text, int64_t dataBytes) {
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object())
    fail("it is not a safetensors file: its header is not a JSON object");
  std::vector<Record> records;
  for (const auto &[name, entry] : header.get_ref<const Json::object_t &>())
    if (name != "__metadata__")
      records.push_back(parseRecord(name, entry));
  std::ranges::sort(records, {}, [](const Record &r) { return std::pair(r.begin, r.end); });

  int64_t covered = 0;
  for (const Record &record : records) {
    if (record.begin != covered)
      fail("tensor {} starts at byte {}, but the data before it ends at {}",
           Json(record.name).dump(), record.begin, covered);
    covered = record.end;
  }
  if (covered != dataBytes)
    fail("it is {}: its header describes {} bytes of data, but it has {}",
         covered > dataBytes ? "truncated" : "too long", covered, dataBytes);
  return records;
}

void readExactly(std::istream &stream, void *to, size_t bytes) {
  if (!stream.read(static_cast<char *>(to), static_cast<std::streamsize>(bytes)))
    fail("it is truncated");
}

} // namespace

NamedTensors readSafetensors(std::istream &stream) {
  const int64_t fileBytes = stream.seekg(0, std::ios::end).tellg();
  uint64_t headerBytes = 0;
  readExactly(stream.seekg(0), &headerBytes, sizeof headerBytes);
  const int64_t restBytes = fileBytes - int64_t{sizeof headerBytes};
  if (std::cmp_greater(headerBytes, restBytes))
    fail("it is truncated, or not a safetensors file: it announces a header of {} bytes, but has "
         "{} bytes in all",
         headerBytes, fileBytes);
  if (headerBytes > maxSafetensorsHeader)
    fail("its header has {} bytes, but the limit is {}", headerBytes, maxSafetensorsHeader);
  std::string header(headerBytes, ' ');
  readExactly(stream, header.data(), header.size());

  NamedTensors tensors;
  for (const Record &record : parseHeader(header, restBytes - std::ssize(header))) {
    const auto bytes =
        tensors.try_emplace(record.name, record.type, record.shape).first->second.bytes();
    readExactly(stream, bytes.data(), bytes.size());
    // NumPy and PyTorch take any non-zero byte as true.
    if (record.type == DType::Bool)
      for (std::byte &flag : bytes)
        flag = std::min(flag, std::byte{1});
  }
  return tensors;
}

NamedTensors readSafetensors(const std::filesystem::path &path) {
  std::ifstream file = openFile(path);
  try {
    return readSafetensors(file);
  } catch (const Error &error) {
    fail("cannot read {}: {}", path.string(), error.what());
  }
}

TensorViews viewsOf(const NamedTensors &tensors) {
  TensorViews views;
  for (const auto &[name, tensor] : tensors)
    views[name] = tensor.view();
  return views;
}

void writeSafetensors(const std::filesystem::path &path, const TensorViews &tensors,
                      std::optional<std::filesystem::perms> permissions) {
  Json header = Json::object();
  std::vector<std::string_view> pieces(2);
  size_t offset = 0;
  // Wider elements go first and the header is padded, so that every tensor is aligned in the file.
  for (const int width : {8, 4, 2, 1}) {
    for (const auto &[name, view] : tensors) {
      if (bytesOf(view.type) != width)
        continue;
      const size_t bytes = view.range().size();
      header[name] = {{"dtype", storedNames[static_cast<size_t>(view.type)]},
                      {"shape", std::vector(view.shape.begin(), view.shape.end())},
                      {"data_offsets", {offset, offset + bytes}}};
      pieces.emplace_back(reinterpret_cast<const char *>(view.data), bytes);
      offset += bytes;
    }
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.append(-text.size() % 8, ' ');
  const uint64_t headerBytes = text.size();
  pieces[0] = {reinterpret_cast<const char *>(&headerBytes), sizeof headerBytes};
  pieces[1] = text;
  replaceFile(path, pieces, permissions);
}

} // namespace kiln
