// Shows what MLIR passes report in the front end's style, with source lines and carets.
#pragma once

#include <mlir/IR/Diagnostics.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kiln::frontend {

/// Collects the errors of a context, with their notes, for as long as it lives.
///
///   Diagnostics diagnostics(context, program.sources());
///   if (failed(codegen::schedule(module, target, facts)))
///     diagnostics.raise();
class Diagnostics {
public:
  /// The name and text of each file that locations may refer to. Both must outlive the handler.
  using Sources = std::vector<std::pair<std::string_view, std::string_view>>;

  Diagnostics(mlir::MLIRContext &context, Sources files);

  const std::string &errors() const { return text; }
  /// Throws the errors so far as one `kiln::Error`.
  [[noreturn]] void raise() const;

private:
  Sources sources;
  std::string text;
  mlir::ScopedDiagnosticHandler handler;
};

/// A message at a location, followed by a note for each call that the location was inlined through.
std::string render(const Diagnostics::Sources &sources, mlir::Location location,
                   std::string_view message);

} // namespace kiln::frontend
