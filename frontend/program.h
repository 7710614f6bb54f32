// The front end: from `.tile` source to the `tile` dialect. A mistake in the source is thrown as a
// `kiln::Error` whose text has the file, line and column, the source line and a caret.
#pragma once

#include "runtime/base/signature.h"

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/OwningOpRef.h>

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::frontend {

class Files;

/// A parsed file with everything it imports. It is immutable, cheap to copy and safe to share
/// between threads.
class Program {
public:
  static Program parseFile(const std::filesystem::path &path);
  /// Source text has no folder, so it imports from the standard library alone.
  static Program parseText(const std::string &text, std::string name = "<source>");

  /// The kernels that the file itself defines, in order.
  std::vector<std::string> kernels() const;
  Signature signature(std::string_view kernel) const;
  /// Whether any kernel has one, here or in an import.
  bool hasAutoConstants() const;

  /// A verified module that holds one `tile.kernel`. Loads the dialects it needs.
  mlir::OwningOpRef<mlir::ModuleOp> elaborate(std::string_view kernel, const Instance &instance,
                                              mlir::MLIRContext &context) const;

  /// The name and text of the file and of each import: all that the result depends on.
  std::vector<std::pair<std::string_view, std::string_view>> sources() const;

private:
  explicit Program(std::shared_ptr<const Files> files) : files(std::move(files)) {}

  std::shared_ptr<const Files> files;
};

} // namespace kiln::frontend
