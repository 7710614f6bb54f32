#include "runtime/observation/capture.h"

#include "runtime/base/error.h"
#include "runtime/base/files.h"
#include "runtime/call/transfer.h"
#include "runtime/observation/fetch.h"
#include "runtime/observation/log.h"
#include "runtime/observation/shared_file.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <random>
#include <sstream>

namespace kiln::observation {
namespace {

namespace fs = std::filesystem;
using Kind = Parameter::Kind;

constexpr fs::perms ownerOnly = fs::perms::owner_read | fs::perms::owner_write;

/// A smaller input stays in its call's own file, however often it recurs.
constexpr size_t leastSharedBytes = 16 << 10;

/// The host memory that the calls in graphs hold, in the whole process.
std::atomic<uint64_t> bytesInGraphs = 0;

std::string makeUuid() {
  std::random_device random;
  return fmt::format("{:08x}-{:04x}-4{:03x}-{:04x}-{:04x}{:08x}", random(), random() >> 16,
                     random() >> 20, 0x8000 | random() >> 18, random() >> 16, random());
}

std::string hashOf(std::span<const std::byte> bytes, const std::string &label) {
  const XXH128_hash_t hash =
      XXH3_128bits_withSeed(bytes.data(), bytes.size(), XXH3_64bits(label.data(), label.size()));
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

/// A name in MLIR may be any text.
std::string folderOf(std::string kernel) {
  std::ranges::replace_if(kernel, [](char c) { return c == '/' || c == '.' || c == '\n'; }, '_');
  return kernel;
}

void writePrivately(const fs::path &path, std::string_view text) {
  replaceFile(path, {{text}}, ownerOnly);
}

/// Where the note at `path` says that some contents are stored, if they still are.
std::optional<Stored> follow(const fs::path &note, const fs::path &root) {
  if (!fs::exists(note))
    return std::nullopt;
  std::istringstream text(readFile(note));
  Stored stored;
  std::getline(std::getline(text, stored.path), stored.key, '\0');
  return fs::exists(root / stored.path) ? std::optional(stored) : std::nullopt;
}

enum class Which : uint8_t { All, Written };

void forEachTensor(const Call &call, Which which, const auto &visit) {
  const auto &parameters = call.signature.parameters;
  for (size_t i = 0; i < parameters.size(); ++i)
    if (const auto *tensor = std::get_if<Tensor>(&call.arguments[i]))
      if (which == Which::All || parameters[i].kind != Kind::In)
        visit(parameters[i].name, *tensor);
}

size_t sizeOf(const Call &call, Which which) {
  size_t bytes = 0;
  forEachTensor(call, which, [&](const std::string &, const Tensor &tensor) {
    bytes += bytesOf(tensor.type, tensor.shape);
  });
  return bytes;
}

void downloadInto(NamedTensors &tensors, const Call &call, Which which) {
  forEachTensor(call, which, [&](const std::string &name, const Tensor &tensor) {
    download(tensors.try_emplace(name, tensor.type, tensor.shape).first->second, tensor,
             call.device, call.stream);
  });
}

} // namespace

struct Capture::Pending {
  Pending(std::shared_ptr<Capture> owner, const Call &call)
      : capture(std::move(owner)), record(recordOf(call)),
        resultBytes(sizeOf(call, Which::Written)),
        graphBytes(call.device.isCapturing(call.stream) ? sizeOf(call, Which::All) + resultBytes
                                                        : 0) {
    capture->callsInGraphs += graphBytes > 0;
    bytesInGraphs += graphBytes;
  }
  ~Pending() {
    capture->callsInGraphs -= graphBytes > 0;
    bytesInGraphs -= graphBytes;
  }

  std::shared_ptr<Capture> capture;
  /// Its UUID is that of the latest run, or empty if that was not saved.
  Record record;
  size_t resultBytes;
  size_t graphBytes;
};

Capture::Capture(Settings chosen, Signature declared, std::vector<SourceFile> sources)
    : settings(std::move(chosen)), signature(std::move(declared)), sources(std::move(sources)),
      root(settings.captureFolder), folder(folderOf(signature.name)) {}

std::shared_ptr<Capture::Pending> Capture::saveInputs(const Call &call) noexcept {
  std::shared_ptr<Pending> saved;
  attempt([&] {
    if (sizeOf(call, Which::All) > settings.maxBytes)
      failForBytes();
    const auto pending = std::make_shared<Pending>(shared_from_this(), call);
    // A graph copies its tensors at every replay, so it takes no more calls than could be saved.
    if (pending->graphBytes > 0 &&
        (callsInGraphs > settings.maxCalls || bytesInGraphs > settings.maxBytes)) {
      if (!graphsAreFull.exchange(true))
        warn(fmt::format("further calls of {} in graphs are not captured: the graphs already hold "
                         "what KILN_CAPTURE_MAX_CALLS and KILN_CAPTURE_MAX_BYTES allow",
                         signature.name));
      return;
    }
    // An output that was just allocated is saved as the zeros that it stands for.
    forEachTensor(call, Which::Written, [&](const std::string &, const Tensor &tensor) {
      if (const ByteRange range = tensor.range(); tensor.fresh && range.size() > 0)
        call.device.zero(range.begin, range.size(), call.stream);
    });
    fetch(
        call, [&](NamedTensors &tensors) { downloadInto(tensors, call, Which::All); },
        [this, pending](const NamedTensors &tensors) {
          pending->record.uuid.clear();
          attempt([&] { pending->record.uuid = writeCall(*pending, tensors); });
        });
    saved = pending;
  });
  return saved;
}

void Capture::saveResults(const Call &call, const std::shared_ptr<Pending> &pending) noexcept {
  // Room for the results has been claimed, so they are written even if the capture has ended.
  const auto write = [this, pending](const NamedTensors &tensors) {
    if (const std::string &uuid = pending->record.uuid; !uuid.empty())
      endOnFailure([&] {
        writeSafetensors(root / pathOf(uuid, resultsSuffix), viewsOf(tensors), ownerOnly);
      });
  };
  endOnFailure([&] {
    fetch(call, [&](NamedTensors &tensors) { downloadInto(tensors, call, Which::Written); }, write);
  });
}

std::string Capture::writeCall(const Pending &pending, const NamedTensors &tensors) const {
  makePrivateFolder(root / folder);
  makePrivateFolder(root / ".stored");
  if (!SharedFile(root / folder / ".calls").claim(1, settings.maxCalls))
    fail("{} has reached KILN_CAPTURE_MAX_CALLS, which is {}", (root / folder).string(),
         settings.maxCalls);

  Record record = pending.record;
  record.uuid = makeUuid();
  record.source = writeSources();
  const std::string inputsPath = pathOf(record.uuid, inputsSuffix);
  TensorViews own;
  const std::map<fs::path, Stored> notes = assignFiles(record, tensors, own);
  for (auto &[name, scalar] : record.scalars)
    if (!scalar.isFinite())
      own[name] = Tensor::rowMajor(&scalar.bits, scalar.type, {});

  const std::string details = toJson(record), line = toWorkload(record, signature, inputsPath);
  size_t bytes = details.size() + line.size() + pending.resultBytes;
  for (const auto &[name, tensor] : own)
    bytes += tensor.range().size();
  if (!SharedFile(root / ".bytes").claim(bytes, settings.maxBytes))
    failForBytes();

  writeSafetensors(root / inputsPath, own, ownerOnly);
  writePrivately(root / pathOf(record.uuid, recordSuffix), details);
  for (const auto &[note, stored] : notes)
    writePrivately(note, stored.path + '\n' + stored.key);
  SharedFile index(root / folder / indexFile);
  index.mendLastLine(isWholeWorkload);
  index.append(line);
  return record.uuid;
}

std::map<fs::path, Stored> Capture::assignFiles(Record &record, const NamedTensors &tensors,
                                                TensorViews &own) const {
  std::map<fs::path, Stored> notes;
  for (const auto &[name, tensor] : tensors) {
    Stored &stored = record.tensors.at(name).stored;
    stored = {pathOf(record.uuid, inputsSuffix), name};
    if (tensor.bytes().size() >= leastSharedBytes) {
      const fs::path note = root / ".stored" / hashOf(tensor.bytes(), describe(tensor.view()));
      if (const auto earlier = follow(note, root)) {
        stored = *earlier;
        continue;
      }
      notes[note] = stored;
    }
    own[name] = tensor.view();
  }
  return notes;
}

std::string Capture::writeSources() const {
  if (sources.empty())
    return "";
  std::string hash;
  for (const SourceFile &file : sources)
    hash = hashOf(std::as_bytes(std::span(file.text)), hash + file.name);
  const fs::path place = fs::path(folder) / ("source-" + hash.substr(0, 16));
  makePrivateFolder(root / place);
  for (const SourceFile &file : sources)
    if (!fs::exists(root / place / file.name))
      writePrivately(root / place / file.name, file.text);
  return place / sources.front().name;
}

void Capture::failForBytes() const {
  fail("{} would pass KILN_CAPTURE_MAX_BYTES, which is {}", root.string(), settings.maxBytes);
}

void Capture::attempt(const std::function<void()> &action) noexcept {
  if (!ended)
    endOnFailure(action);
}

void Capture::endOnFailure(const std::function<void()> &action) noexcept {
  try {
    action();
  } catch (const std::exception &error) {
    if (!ended.exchange(true))
      warn(fmt::format("no more calls of {} are captured: {}", signature.name, error.what()));
  }
}

std::string Capture::pathOf(const std::string &uuid, std::string_view suffix) const {
  return fmt::format("{}/{}{}", folder, uuid, suffix);
}

} // namespace kiln::observation
