#include "driver/command/selection.h"
#include "runtime/binder.h"
#include "runtime/error.h"
#include "runtime/files.h"

namespace kiln::command {

void writeOutput(const std::string &path, std::string_view text) {
  if (path.empty() || path == "-")
    fmt::print("{}", text);
  else
    replaceFile(path, {{text}});
}

void build(const BuildOptions &options) {
  const Selection selection(options);
  const Guard guard = Binder(selection.signature).assume(selection.arguments);
  const std::string text = selection.library.emit(
      selection.signature.name, guard, options.target.value_or(Target::Sm90a), options.stage);
  writeOutput(options.output, text);
}

} // namespace kiln::command
