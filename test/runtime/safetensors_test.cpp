// Damaged files, and how files are replaced. test/driver tests exchange with the Python package.
#include "runtime/base/files.h"
#include "runtime/base/safetensors.h"
#include "test/runtime/helpers.h"

#include <csignal>
#include <sstream>
#include <sys/resource.h>

namespace kiln::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

std::string fileOf(const std::string &header, size_t dataBytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char *>(&length), 8) + header +
         std::string(dataBytes, 2);
}

std::string entry(std::string_view shape, std::string_view offsets,
                  std::string_view type = "\"I16\"") {
  return fmt::format(R"({{"dtype":{},"shape":{},"data_offsets":{}}})", type, shape, offsets);
}

NamedTensors read(const std::string &bytes) {
  std::istringstream stream(bytes);
  return readSafetensors(stream);
}

TEST(Safetensors, ReadsMetadataScalarsEmptyTensorsAndLooseBools) {
  const auto tensors = read(fileOf(
      fmt::format(R"({{"__metadata__":{{"a":"b"}},"s":{},"e":{},"b":{}}}  )", entry("[]", "[1,3]"),
                  entry("[0,5]", "[1,1]"), entry("[1]", "[0,1]", "\"BOOL\"")),
      3));
  EXPECT_EQ(tensors.at("s").at(0), 0x0202U);
  EXPECT_EQ(tensors.at("e").view().shape, (Dims{0, 5}));
  EXPECT_EQ(tensors.at("b").at(0), 1U);
}

TEST(Safetensors, RefusesEveryTruncation) {
  const std::string whole = fileOf("{\"x\":" + entry("[2]", "[0,4]") + "}", 4);
  for (size_t length = 0; length < whole.size(); ++length)
    EXPECT_THAT(errorOf([&] { read(whole.substr(0, length)); }), HasSubstr("truncated"));
}

TEST(Safetensors, RefusesBadHeaders) {
  const std::pair<std::string, std::string> cases[] = {
      {"7", "it has no dtype"},
      {entry("[2]", "[0,4]", "\"C64\""), "its dtype \"C64\" is not one of"},
      {entry("[-2]", "[0,4]"), "its shape must hold whole numbers"},
      {entry("[2.0]", "[0,4]"), "its shape must hold whole numbers"},
      {entry("[1,1,1,1,1,1,1,1,2]", "[0,4]"), "at most 8 numbers"},
      {entry("[4294967296,4294967296]", "[0,0]"), "too large for any memory"},
      {entry("[1099511627776]", "[0,2199023255552]"), "truncated"},
      {entry("[2]", "[4,0]"), "i16[2] takes 4 bytes, but its data_offsets are [4, 0]"},
      {entry("[2]", "[0]"), "its data_offsets are [0]"},
      {entry("[1]", "[2,4]"), "starts at byte 2, but the data before it ends at 0"},
      {entry("[2]", "[0,4]") + ",\"y\":" + entry("[1]", "[2,4]"), "ends at 4"},
      {entry("[1]", "[0,2]"), "too long"},
      {std::string(50000, '[') + std::string(50000, ']'), "it has no dtype"},
      {"", "not a JSON object"},
      {std::string(maxSafetensorsHeader, ' '), "the limit is 4194304"}};
  for (const auto &[value, message] : cases)
    EXPECT_THAT(errorOf([&] { read(fileOf("{\"x\":" + value + "}", 4)); }), HasSubstr(message));
}

class ReplaceFile : public ::testing::Test {
protected:
  ReplaceFile() { fs::create_directories(folder); }
  ~ReplaceFile() override { fs::remove_all(folder); }

  static void write(const fs::path &path, std::string_view text) { replaceFile(path, {&text, 1}); }

  fs::path folder = fs::temp_directory_path() / fmt::format("kiln-files-{}", getpid());
};

TEST_F(ReplaceFile, KeepsLinksAndPermissions) {
  write(folder / "file", "old");
  fs::permissions(folder / "file", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("file", folder / "link");
  write(folder / "link", "new");
  EXPECT_EQ(readFile(folder / "file"), "new");
  EXPECT_EQ(fs::status(folder / "file").permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(ReplaceFile, AFailedWriteLeavesTheOldFileAndNothingElse) {
  write(folder / "file", "old");
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit tight{100, limit.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const std::string error = errorOf([&] { write(folder / "file", std::string(1000, 'x')); });
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_THAT(error, HasSubstr("File too large"));
  EXPECT_EQ(readFile(folder / "file"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

} // namespace
} // namespace kiln::testing
