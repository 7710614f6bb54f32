#include "codegen/host/c_source.h"
#include "driver/command/outputs.h"
#include "driver/command/selection.h"
#include "runtime/base/error.h"
#include "runtime/base/files.h"
#include "runtime/call/binder.h"
#include "runtime/call/facts.h"

namespace kiln::command {
namespace {

/// `named` is the source, the header, or their common stem.
void writeC(const std::filesystem::path &named, const codegen::CSource &text,
            const Selection &selection) {
  std::filesystem::path path = named;
  if (isStandardOutput(path))
    return writeOutput(path, text.source);
  if (is_directory(path) || !path.has_filename())
    fail("cannot write {}: it is a folder, and -o names the source, as in kernel.c", path.string());
  constexpr std::array sourceEndings = {".c", ".cc", ".cpp", ".cu"};
  if (path.extension() == ".h")
    path.replace_extension(".c");
  else if (!std::ranges::count(sourceEndings, path.extension()))
    path += ".c";
  const auto headerPath = std::filesystem::path(path).replace_extension(".h");
  // Only a source file that `-o` names in full is replaced whatever it holds.
  for (const std::filesystem::path &file : {path, headerPath}) {
    selection.refuseToOverwrite(file);
    if (file != named || file == headerPath)
      refuseToOverwriteForeign(file, codegen::cSignature);
  }
  const std::string_view header = text.header, source = text.source;
  replaceFiles({{path, {&source, 1}}, {headerPath, {&header, 1}}});
}

} // namespace

void build(const BuildOptions &options) {
  const Selection selection(options, /*takesRanges=*/options.stage == driver::Stage::C);
  selection.refuseToOverwrite(options.output);
  const auto &[library, signature] = std::tie(selection.library, selection.signature);
  const Target target = options.target.value_or(defaultTarget);
  if (options.stage == driver::Stage::C) {
    const Exported kernel =
        compileForExport(library, signature, selection.arguments, selection.ranges, target);
    return writeC(options.output, codegen::emitC(kernel, options.name.value_or(signature.name)),
                  selection);
  }
  const Guard guard = library.choose(signature.name, Binder(signature).assume(selection.arguments),
                                     target, selection.values().sizes);
  writeOutput(options.output, library.emit(signature.name, guard, target, options.stage));
}

} // namespace kiln::command
