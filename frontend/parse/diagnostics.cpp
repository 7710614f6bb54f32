#include "frontend/parse/diagnostics.h"

#include "frontend/parse/source.h"

using namespace mlir;

namespace kiln::frontend {
namespace {

std::string renderOne(const Diagnostics::Sources &sources, Location location, StringRef message) {
  auto place = location->findInstanceOf<FileLineColLoc>();
  if (!place)
    return message.str();
  const StringRef name = place.getFilename();
  const auto source =
      llvm::find_if(sources, [&](const auto &file) { return name == StringRef(file.first); });
  return pointAt(name, source == sources.end() ? "" : source->second, place.getLine(),
                 place.getColumn(), message);
}

} // namespace

std::string render(const Diagnostics::Sources &sources, Location location,
                   std::string_view message) {
  SmallVector<Location> callers;
  for (auto call = dyn_cast<CallSiteLoc>(location); call;
       call = dyn_cast<CallSiteLoc>(call.getCaller()))
    callers.push_back(call.getCaller());

  // Of a long chain, the two ends say all there is to say.
  constexpr size_t kept = 4;
  std::string text = renderOne(sources, location, message);
  for (auto [depth, caller] : llvm::enumerate(callers)) {
    if (depth < kept || depth + kept >= callers.size())
      text += "\n" + renderOne(sources, caller, "note: called from here");
    else if (depth == kept)
      text += "\nnote: through " + counted(callers.size() - 2 * kept, "more call", "more calls");
  }
  return text;
}

Diagnostics::Diagnostics(MLIRContext &context, Sources files)
    : sources(std::move(files)), handler(&context, [this](Diagnostic &diagnostic) {
        if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
          return failure();
        text += text.empty() ? "" : "\n";
        text += render(sources, diagnostic.getLocation(), "error: " + diagnostic.str());
        for (const Diagnostic &note : diagnostic.getNotes())
          text += "\n" + renderOne(sources, note.getLocation(), "note: " + note.str());
        return success();
      }) {}

void Diagnostics::raise() const {
  throw Error(text.empty() ? "error: compiling failed without giving a reason" : text);
}

} // namespace kiln::frontend
