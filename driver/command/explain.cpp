#include "driver/command/outputs.h"
#include "driver/command/selection.h"
#include "runtime/call/binder.h"

namespace kiln::command {

void explainKernel(const ExplainOptions &options) {
  const Selection selection(options);
  selection.refuseToOverwrite(options.output);
  const std::string &name = selection.signature.name;
  const Guard guard = Binder(selection.signature).assume(selection.arguments);
  const Target target = options.target.value_or(defaultTarget);
  if (!options.layout.empty()) {
    const unsigned column = options.layout.size() > 1 ? options.layout[1] : 0;
    return writeOutput(options.output, selection.library.drawLayout(name, guard, target,
                                                                    options.layout[0], column));
  }
  const explain::Explanation explanation =
      selection.library.explain(name, guard, target, selection.integers());
  writeOutput(options.output, options.json ? toJson(explanation) : toText(explanation));
}

} // namespace kiln::command
