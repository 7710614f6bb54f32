#include "driver/library/record.h"

#include "runtime/base/error.h"
#include "runtime/base/files.h"

#include <fmt/ranges.h>

#include <dirent.h>
#include <nlohmann/json.hpp>
#include <sys/file.h>

namespace kiln::driver {
namespace {

using Json = nlohmann::json;
/// By kernel.
using Record = std::map<std::string, std::vector<Winner>>;

constexpr size_t maxRecordBytes = 16 << 20;

Settings parseSettings(const Json &object) {
  Settings settings;
  for (const auto &[name, value] : object.get_ref<const Json::object_t &>())
    settings[name] = value.is_boolean()          ? Literal(value.get<bool>())
                     : value.is_number_integer() ? Literal(value.get<int64_t>())
                     : value.is_number()         ? Literal(value.get<double>())
                                                 : Literal(value.get<std::string>());
  return settings;
}

Json jsonOf(const Settings &settings) {
  Json object = Json::object();
  for (const auto &[name, literal] : settings) {
    Json &field = object[name];
    std::visit([&](const auto &value) { field = value; }, literal);
    // JSON has no infinity or NaN. As text they match no call, but leave the record readable.
    if (const auto *real = std::get_if<double>(&literal); real && !std::isfinite(*real))
      field = fmt::to_string(*real);
  }
  return object;
}

Record read(const std::filesystem::path &path) {
  Record record;
  if (!exists(path))
    return record;
  try {
    const Json rows = Json::parse(readFile(path, maxRecordBytes));
    for (const Json &row : rows.get_ref<const Json::array_t &>())
      record[row.at("kernel").get<std::string>()].push_back({row.at("device").get<std::string>(),
                                                             parseSettings(row.at("bucket")),
                                                             parseSettings(row.at("constants"))});
  } catch (const Json::exception &error) {
    fail("{} is no tuning record; mend or delete it ({})", path.string(), error.what());
  }
  return record;
}

/// One line for each winner, in order, so that a commit shows what changed.
void write(const std::filesystem::path &path, Record record) {
  std::vector<std::string> rows;
  for (auto &[kernel, winners] : record) {
    std::ranges::sort(winners, {}, [](const Winner &w) { return std::tie(w.device, w.bucket); });
    for (const Winner &winner : winners)
      rows.push_back(fmt::format(R"({{"kernel": {}, "device": {}, "bucket": {}, "constants": {}}})",
                                 Json(kernel).dump(), Json(winner.device).dump(),
                                 jsonOf(winner.bucket).dump(), jsonOf(winner.constants).dump()));
  }
  const std::string text = fmt::format("[\n  {}\n]\n", fmt::join(rows, ",\n  "));
  replaceFile(path, {{text}});
}

} // namespace

std::filesystem::path recordBeside(const std::filesystem::path &source) {
  return absolute(source).replace_extension(".tuned.json");
}

std::vector<Winner> readWinners(const std::filesystem::path &record, const std::string &kernel) {
  return read(record)[kernel];
}

void writeWinner(const std::filesystem::path &record, const std::string &kernel,
                 const Winner &winner) {
  // The file itself is replaced, so the lock is on its folder. Closing releases it.
  const std::unique_ptr<DIR, int (*)(DIR *)> folder(opendir(record.parent_path().c_str()),
                                                    closedir);
  if (folder)
    flock(dirfd(folder.get()), LOCK_EX);
  Record all = read(record);
  replaceWinner(all[kernel], winner);
  write(record, std::move(all));
}

} // namespace kiln::driver
