#include "driver/command/selection.h"
#include "runtime/binder.h"

namespace kiln::command {
namespace {

/// The integers that were defined, or else have a default.
explain::Values valuesOf(const Selection &selection) {
  explain::Values values;
  const auto &parameters = selection.signature.parameters;
  for (size_t i = 0; i < selection.arguments.size(); ++i) {
    Argument argument = selection.arguments[i];
    if (std::holds_alternative<std::monostate>(argument) && i < parameters.size() &&
        parameters[i].defaultValue)
      argument = argumentOf(*parameters[i].defaultValue);
    std::visit(
        [&]<class T>(const T &value) {
          if constexpr (std::is_integral_v<T>)
            values[nameAt(selection.signature, i)] = value;
        },
        argument);
  }
  return values;
}

} // namespace

void explainKernel(const ExplainOptions &options) {
  const Selection selection(options);
  const std::string &name = selection.signature.name;
  const Guard guard = Binder(selection.signature).assume(selection.arguments);
  const Target target = options.target.value_or(Target::Sm90a);
  if (!options.layout.empty()) {
    const unsigned column = options.layout.size() > 1 ? options.layout[1] : 0;
    return writeOutput(options.output, selection.library.drawLayout(name, guard, target,
                                                                    options.layout[0], column));
  }
  const explain::Explanation explanation =
      selection.library.explain(name, guard, target, valuesOf(selection));
  writeOutput(options.output, options.json ? toJson(explanation) : toText(explanation));
}

} // namespace kiln::command
