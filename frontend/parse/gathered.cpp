// Reads the kernels that python/kiln/_gather.py has gathered from Python functions. It is JSON:
//
//   {"files": [{"name": "/src/model.py", "lines": {"12": "def shifted(x):", "13": ...}}],
//    "parts": [{"file": 0, "line": 12, "code": "def shifted(x): ...", "isRoot": false,
//               "names": "SHIFT = 3\nfrom part0 import relu", "refusals": {"model": "is a ..."}}]}
//
// A part is one function. It becomes a file of its own, named `part` and its index, since two
// functions may mean different things by one name. `names` stands at the top of that file and says
// what this one means. The positions in `code` are those of the Python file, whose lines messages
// quote.
#include "frontend/parse/files.h"
#include "frontend/parse/limits.h"
#include "frontend/parse/parser.h"

#include <llvm/Support/JSON.h>

namespace kiln::frontend {
namespace {

namespace json = llvm::json;

struct PythonFile {
  std::string name;
  std::map<std::string, std::string> lines;
};

struct Part {
  uint64_t file = 0, line = 0;
  std::string code, names;
  std::map<std::string, std::string> refusals;
  bool isRoot = false;
};

struct Gathered {
  std::vector<PythonFile> files;
  std::vector<Part> parts;
};

bool fromJSON(const json::Value &value, PythonFile &file, json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map("name", file.name) && fields.map("lines", file.lines);
}

bool fromJSON(const json::Value &value, Part &part, json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map("file", part.file) && fields.map("line", part.line) &&
         fields.map("code", part.code) && fields.map("names", part.names) &&
         fields.map("refusals", part.refusals) && fields.map("isRoot", part.isRoot);
}

bool fromJSON(const json::Value &value, Gathered &gathered, json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map("files", gathered.files) && fields.map("parts", gathered.parts);
}

/// The lines that were gathered, each in its place, with empty ones between.
std::string textOf(const PythonFile &file) {
  std::map<unsigned, StringRef> lines;
  for (const auto &[key, line] : file.lines)
    if (unsigned number = 0;
        !StringRef(key).getAsInteger(10, number) && number > 0 && number <= limits::sourceBytes)
      lines[number] = line;
  std::string text;
  unsigned current = 1;
  for (const auto [number, line] : lines)
    text.append(number - std::exchange(current, number), '\n').append(line);
  return text;
}

} // namespace

void Files::loadGathered(std::string name, StringRef text) {
  count(name, text);
  llvm::Expected<Gathered> gathered = json::parse<Gathered>(text);
  if (!gathered)
    fail("{}: error: it is damaged: {}", name, toString(gathered.takeError()));
  for (const PythonFile &file : gathered->files)
    count(name, origins.emplace_back(file.name, textOf(file)).text);
  origins.emplace_back(name, text);

  for (const auto [index, part] : llvm::enumerate(gathered->parts)) {
    if (part.file >= gathered->files.size())
      fail("{}: error: it is damaged: there is no file {}", name, part.file);
    File &file = files.emplace_back(Source(fmt::format("<kiln>/names{}", index), part.names));
    parse(file);
    const Position start{&origins[part.file], static_cast<unsigned>(part.line), 1};
    std::ranges::move(Parser(tokenizeExcerpt(strings.save(part.code), start), strings).file(),
                      std::back_inserter(file.body));
    for (const auto &[refused, reason] : part.refusals)
      file.refusals[strings.save(refused)] = strings.save(reason);
    loaded[fmt::format("part{}", index)] = &file;
    if (part.isRoot)
      exporting.push_back(&file);
  }
}

} // namespace kiln::frontend
