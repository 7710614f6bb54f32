// A parsed file, the files it imports, and the standard library.
#pragma once

#include "frontend/parse/ast.h"
#include "frontend/parse/diagnostics.h"
#include "runtime/base/signature.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/Support/StringSaver.h>

#include <deque>
#include <filesystem>
#include <map>

namespace kiln::frontend {

struct File {
  Source source;
  /// Where its imports are looked for before the standard library.
  std::optional<std::filesystem::path> folder;
  std::vector<Statement> body;
  std::map<StringRef, const File *> imports;
  /// Names whose values in Python have no meaning in Kiln, each with the rest of a sentence that
  /// says why.
  std::map<StringRef, StringRef> refusals;
};

/// The name and text of each module of the standard library.
Diagnostics::Sources standardLibrary();

class Files {
public:
  /// If `name` ends in `.gathered`, the text is what gathered.cpp describes.
  Files(std::string name, StringRef text, std::optional<std::filesystem::path> folder);

  /// Reads a file, or as much of it as shows that it is too long.
  static std::string read(const std::filesystem::path &path);

  /// The built-in functions that are written in Kiln.
  const File &prelude() const { return *ordered.front(); }
  const File &main() const { return *ordered.back(); }
  /// The files whose kernels can be called from outside.
  ArrayRef<const File *> roots() const { return exporting; }
  /// Every file, each after those it imports.
  ArrayRef<const File *> inOrder() const { return ordered; }
  Diagnostics::Sources sources() const;

  /// The kernels that the roots define.
  llvm::MapVector<StringRef, const Function *> kernels;
  /// The signature of every kernel in every file.
  llvm::DenseMap<const Function *, Signature> signatures;

private:
  const File &load(std::string name, StringRef text, std::optional<std::filesystem::path> folder);
  void loadGathered(std::string name, StringRef text);
  void count(StringRef name, StringRef text);
  void parse(File &file);
  const File &resolve(const File &importer, const Statement &import);

  llvm::BumpPtrAllocator allocator;
  llvm::StringSaver strings{allocator};
  std::deque<File> files;
  std::vector<const File *> ordered, exporting;
  /// What gathered functions come from: the lines of Python files, and last the gathered text.
  std::deque<Source> origins;
  /// By name; null while a file's imports are being loaded.
  std::map<std::string, const File *> loaded;
  int64_t bytes = 0;
};

} // namespace kiln::frontend
