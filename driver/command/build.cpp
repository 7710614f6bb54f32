#include "codegen/host/c_source.h"
#include "driver/command/outputs.h"
#include "driver/command/selection.h"
#include "runtime/base/error.h"
#include "runtime/base/files.h"
#include "runtime/call/binder.h"
#include "runtime/call/facts.h"

namespace kiln::command {
namespace {

/// The variant for `guard`, and then one that takes any strides, alignment and extents.
Exported compileForExport(const Selection &selection, Guard guard, Target target) {
  const Signature &signature = selection.signature;
  Exported kernel{.signature = signature, .target = target};
  for (const auto &[name, value] : guard.instance.constants)
    if (selection.arguments[*positionOf(signature, name)].index() != 0)
      kernel.constants[name] = value;

  kernel.variants.push_back(selection.library.variant(signature.name, guard, target));
  for (auto &[name, facts] : guard.facts)
    facts = {};
  Variant generic = selection.library.variant(signature.name, guard, target);
  // A schedule written by hand has only the facts that it declares.
  if (generic.guard != kernel.variants.front().guard)
    kernel.variants.push_back(std::move(generic));
  return kernel;
}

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
  const Selection selection(options);
  selection.refuseToOverwrite(options.output);
  const std::string &name = selection.signature.name;
  const Guard guard = Binder(selection.signature).assume(selection.arguments);
  const Target target = options.target.value_or(defaultTarget);
  if (options.stage == driver::Stage::C)
    writeC(options.output,
           codegen::emitC(compileForExport(selection, guard, target), options.name.value_or(name)),
           selection);
  else
    writeOutput(options.output, selection.library.emit(name, guard, target, options.stage));
}

} // namespace kiln::command
