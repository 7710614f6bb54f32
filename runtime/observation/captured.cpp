#include "runtime/observation/captured.h"

#include "runtime/base/error.h"

#include <utility>

namespace kiln::observation {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> indexesIn(const fs::path &folder) {
  if (!fs::is_directory(folder))
    return {};
  if (fs::exists(folder / indexFile))
    return {folder / indexFile};
  std::vector<fs::path> indexes;
  std::error_code unreadable;
  for (const fs::path &kernel : fs::directory_iterator(folder))
    if (fs::exists(kernel / indexFile, unreadable))
      indexes.push_back(kernel / indexFile);
  std::ranges::sort(indexes);
  return indexes;
}

/// The bytes of its region that a tensor needs. Fails if it would reach outside any region.
int64_t reachOf(const RecordedTensor &placed, const Tensor &values) {
  if (placed.strides.size() != values.rank())
    fail("it is {}, but has {} strides", describe(values), placed.strides.size());
  if (values.elements() == 0)
    return 0;
  const int bytes = bytesOf(values.type);
  __int128 lowest = placed.offset, highest = placed.offset;
  for (size_t axis = 0; axis < values.rank(); ++axis)
    (placed.strides[axis] < 0 ? lowest : highest) +=
        static_cast<__int128>(placed.strides[axis]) * (values.shape[axis] - 1) * bytes;
  if (lowest < 0 || highest >= int64_t{1} << 48)
    fail("its offset and strides put it outside any memory");
  return static_cast<int64_t>(highest) + bytes;
}

/// Stores the row-major elements from `from` on in the view's axes from `axis` on.
void scatter(const Tensor &view, std::byte *to, const std::byte *&from, size_t axis = 0) {
  const int bytes = bytesOf(view.type);
  const bool isRun = axis + 1 == view.rank() && view.strides[axis] == 1;
  if (isRun || axis == view.rank()) {
    const size_t count = isRun ? view.shape[axis] * bytes : bytes;
    std::memcpy(to, std::exchange(from, from + count), count);
    return;
  }
  for (int64_t i = 0; i < view.shape[axis]; ++i)
    scatter(view, to + i * view.strides[axis] * bytes, from, axis + 1);
}

} // namespace

bool isCapture(const fs::path &folder) { return !indexesIn(folder).empty(); }

std::vector<fs::path> listCaptured(const fs::path &path) {
  if (path.extension() == recordSuffix && !fs::is_directory(path))
    return {path};
  std::vector<fs::path> records;
  for (const fs::path &index : indexesIn(path))
    for (const std::string &uuid : readIndex(index))
      records.push_back(index.parent_path() / fmt::format("{}{}", uuid, recordSuffix));
  if (records.empty())
    fail("{} holds no captured call; KILN_CAPTURE=DIR makes a capture", path.string());
  return records;
}

CapturedCall::CapturedCall(const fs::path &recordFile)
    : file(recordFile), recorded(readRecord(recordFile)) {
  readInputs();
  layOut();
}

fs::path CapturedCall::resolve(const std::string &path) const {
  const fs::path relative = fs::path(path).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..")
    fail("{} names {:?}, which is outside the capture", file.string(), path);
  return fs::canonical(fs::absolute(file).parent_path()).parent_path() / relative;
}

fs::path CapturedCall::source() const {
  if (recorded.source.empty())
    fail("{} was loaded without its source, so the capture has none", recorded.kernel);
  return resolve(recorded.source);
}

void CapturedCall::readInputs() {
  std::map<std::string, std::vector<std::string>> namesByFile;
  for (const auto &[name, tensor] : recorded.tensors)
    namesByFile[tensor.stored.path].push_back(name);
  for (const auto &[path, names] : namesByFile) {
    const NamedTensors stored = readSafetensors(resolve(path));
    for (const std::string &name : names) {
      const std::string &key = recorded.tensors.at(name).stored.key;
      if (!stored.contains(key))
        fail("{} has no tensor {:?}", resolve(path).string(), key);
      const HostTensor &values = stored.at(key);
      HostTensor copy(values.view().type, values.view().shape);
      std::ranges::copy(values.bytes(), copy.bytes().begin());
      before.emplace(name, std::move(copy));
    }
  }
}

void CapturedCall::layOut() {
  std::map<size_t, int64_t> sizes;
  for (const auto &[name, placed] : recorded.tensors) {
    try {
      sizes[placed.region] =
          std::max(sizes[placed.region], reachOf(placed, before.at(name).view()));
    } catch (const Error &error) {
      fail("cannot read {}: tensor {:?}: {}", file.string(), name, error.what());
    }
  }
  for (const auto [region, bytes] : sizes)
    regions.try_emplace(region, DType::U8, Dims{bytes});

  for (const auto &[name, placed] : recorded.tensors) {
    Tensor &view = views[name] = before.at(name).view();
    if (view.elements() == 0)
      continue;
    const std::byte *values = view.data;
    view.data = regions.at(placed.region).view().data + placed.offset;
    view.strides = Dims(placed.strides);
    scatter(view, view.data, values);
  }
}

std::optional<NamedTensors> CapturedCall::readResults() const {
  const fs::path path = fs::path(file).replace_extension(resultsSuffix);
  if (!fs::exists(path))
    return std::nullopt;
  return readSafetensors(path);
}

std::vector<Argument> CapturedCall::argumentsFor(const Signature &signature) const {
  std::vector<Argument> arguments(signature.parameters.size() + signature.sizes.size());
  const auto give = [&](const std::string &name, const Argument &argument) {
    const auto position = positionOf(signature, name);
    if (!position)
      fail("the captured call has {:?}, but {} has no such parameter", name, signature.name);
    arguments[*position] = argument;
  };
  for (const auto &[name, size] : recorded.sizes)
    give(name, size);
  for (const auto &[name, literal] : recorded.constants)
    give(name, argumentOf(literal));
  for (const auto &[name, scalar] : recorded.scalars)
    give(name, scalar.argument());
  for (const auto &[name, view] : views)
    give(name, view);
  return arguments;
}

} // namespace kiln::observation
