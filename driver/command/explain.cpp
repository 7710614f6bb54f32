#include "driver/command/outputs.h"
#include "driver/command/workload.h"
#include "runtime/call/binder.h"

namespace kiln::command {

void explainKernel(const ExplainOptions &options) {
  Selection selection(options);
  selection.refuseToOverwrite(options.output);
  refuseToOverwrite(options.output, options.input);
  const NamedTensors inputs =
      options.input.empty() ? NamedTensors() : readInputs(options.input, selection);
  const std::string &name = selection.signature.name;
  const Guard guard = Binder(selection.signature).assume(selection.arguments);
  const Target target = options.target.value_or(defaultTarget);
  explain::Values values = selection.values();
  // The inputs' shapes give the sizes.
  const Arguments bound = inputs.empty() ? Arguments() : bindShapes(selection);
  for (size_t position = 0; position < bound.size(); ++position)
    if (const Bits *bits = std::get_if<Bits>(&bound[position]))
      values.sizes[position] = values.integers[nameAt(selection.signature, position)] = *bits;
  if (!options.layout.empty()) {
    const unsigned column = options.layout.size() > 1 ? options.layout[1] : 0;
    const Guard chosen = selection.library.choose(name, guard, target, values.sizes);
    return writeOutput(options.output, selection.library.drawLayout(name, chosen, target,
                                                                    options.layout[0], column));
  }
  const explain::Explanation explanation = selection.library.explain(name, guard, target, values);
  writeOutput(options.output, options.json ? toJson(explanation) : toText(explanation));
}

} // namespace kiln::command
