#include "frontend/elaborate/variables.h"

namespace kiln::frontend {

Frame &Variables::newFrame(Frame *parent, const Function *function) {
  Frame &frame = frames.emplace_back(parent, function);
  frame.inPrelude = parent && parent->inPrelude;
  return frame;
}

void Variables::set(Variable &variable, Binding binding) {
  log.emplace_back(&variable, std::exchange(variable.binding, std::move(binding)));
}

Changes Variables::undo(size_t mark) {
  Changes changes;
  for (const auto &[variable, before] : llvm::drop_begin(log, mark))
    if (variable->frame->active)
      changes.try_emplace(variable, variable->binding);
  for (; log.size() > mark; log.pop_back())
    if (auto &[variable, before] = log.back(); variable->frame->active)
      variable->binding = std::move(before);
  return changes;
}

} // namespace kiln::frontend
