#include "frontend/parse/files.h"

#include "frontend/parse/limits.h"
#include "frontend/parse/parser.h"

#include <array>
#include <cstring>
#include <fstream>

namespace kiln::frontend {
namespace {

struct LibraryFile {
  StringRef name, text;
};

constexpr auto library = std::to_array<LibraryFile>({
#include "frontend/library.inc"
});

const LibraryFile *findInLibrary(StringRef name) {
  const auto *found = llvm::find_if(library, [&](LibraryFile file) { return file.name == name; });
  return found == library.end() ? nullptr : found;
}

std::string libraryPath(StringRef name) { return fmt::format("<kiln>/{}.tile", name); }

[[noreturn]] void refuseImport(const File &importer, const Statement &import) {
  std::vector<StringRef> names;
  for (const LibraryFile &file : library)
    names.push_back(file.name);
  failAt(import.position, "there is no '{}.tile' {}in the standard library{}", import.name,
         importer.folder ? "beside this file or " : "",
         import.name == "kiln" || import.name == "math" ? "; Kiln's own names need no import"
                                                        : didYouMean(import.name, names));
}

} // namespace

Diagnostics::Sources standardLibrary() {
  Diagnostics::Sources modules;
  for (const LibraryFile &file : library)
    modules.emplace_back(file.name, file.text);
  return modules;
}

Files::Files(std::string name, StringRef text, std::optional<std::filesystem::path> folder) {
  load(libraryPath("prelude"), findInLibrary("prelude")->text, std::nullopt);
  bytes = 0;
  if (name.ends_with(".gathered"))
    loadGathered(std::move(name), text);
  else
    exporting = {&load(std::move(name), text, std::move(folder))};
}

std::string Files::read(const std::filesystem::path &path) {
  std::ifstream stream(path, std::ios::binary);
  std::string text;
  std::array<char, 1 << 14> chunk{};
  while (stream && std::ssize(text) <= limits::sourceBytes) {
    stream.read(chunk.data(), chunk.size());
    text.append(chunk.data(), stream.gcount());
  }
  if (!stream.is_open() || stream.bad())
    fail("{}: error: cannot read the file: {}", path.string(), std::strerror(errno));
  return text;
}

Diagnostics::Sources Files::sources() const {
  Diagnostics::Sources list;
  for (const Source &origin : origins)
    list.emplace_back(origin.name, origin.text);
  for (const File *file : llvm::reverse(ordered))
    list.emplace_back(file->source.name, file->source.text);
  return list;
}

void Files::count(StringRef name, StringRef text) {
  bytes += std::ssize(text);
  if (bytes > limits::sourceBytes)
    fail("{}: error: the source, with its imports, is longer than the limit of {} MiB", name,
         limits::sourceBytes >> 20);
}

void Files::parse(File &file) {
  file.body = Parser(tokenize(file.source), strings).file();
  for (const Statement &statement : file.body)
    if (statement.kind == Statement::Kind::Import)
      file.imports[statement.name] = &resolve(file, statement);
  ordered.push_back(&file);
}

const File &Files::load(std::string name, StringRef text,
                        std::optional<std::filesystem::path> folder) {
  count(name, text);
  const File *&entry = loaded[name];
  File &file = files.emplace_back(Source(std::move(name), text), std::move(folder));
  parse(file);
  entry = &file;
  return file;
}

const File &Files::resolve(const File &importer, const Statement &import) {
  if (const auto part = loaded.find(import.name.str()); part != loaded.end() && !origins.empty())
    return *part->second;
  const std::filesystem::path path = importer.folder.value_or("") / (import.name.str() + ".tile");
  std::error_code ignored;
  const bool beside = importer.folder && std::filesystem::exists(path, ignored);
  const LibraryFile *standard = findInLibrary(import.name);
  if (!beside && !standard)
    refuseImport(importer, import);

  const std::string name = beside ? path.string() : libraryPath(import.name);
  if (const auto known = loaded.find(name); known != loaded.end()) {
    if (!known->second)
      failAt(import.position,
             "'{}' imports itself through this line; move what the files share "
             "into another, or rename one",
             name);
    return *known->second;
  }
  if (std::ssize(files) - std::ssize(ordered) > limits::nesting)
    failAt(import.position, "imports nest more than {} files deep", limits::nesting);
  return beside ? load(name, read(path), importer.folder)
                : load(name, standard->text, std::nullopt);
}

} // namespace kiln::frontend
