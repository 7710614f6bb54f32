// Where kernels come from: a `.tile` program, or MLIR written by hand.
#pragma once

#include "frontend/parse/diagnostics.h"
#include "runtime/base/signature.h"

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/OwningOpRef.h>

#include <filesystem>
#include <memory>

namespace kiln::driver {

/// Immutable, so threads may share it.
class Source {
public:
  virtual ~Source() = default;

  virtual std::vector<std::string> kernels() const = 0;
  virtual Signature signature(std::string_view kernel) const = 0;
  /// A verified module that holds one `tile.kernel`.
  virtual mlir::OwningOpRef<mlir::ModuleOp> build(std::string_view kernel, const Instance &instance,
                                                  mlir::MLIRContext &context) const = 0;
  /// Whether any kernel has an `auto` constant.
  virtual bool hasAutoConstants() const { return false; }
  /// The files that diagnostics may quote.
  virtual frontend::Diagnostics::Sources files() const = 0;
};

/// A context for one compile, which knows every dialect and starts no threads.
std::unique_ptr<mlir::MLIRContext> makeContext();

/// These read MLIR if the name ends in `.mlir`, and otherwise the tile language.
std::unique_ptr<Source> readSource(const std::filesystem::path &path);
std::unique_ptr<Source> parseSource(std::string text, const std::filesystem::path &name);

} // namespace kiln::driver
