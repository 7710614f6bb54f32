#include "dialect/interpreter/history.h"

namespace kiln::interpreter {

void History::beginGrid() {
  gridStart = current + 1;
  released.clear();
}

void History::beginProgram() {
  programStart = ++current;
  follows.clear();
  reached = std::unordered_set<Segment>();
  frontier = {};
}

void History::acquire(Segment segment) {
  if (segment < gridStart || segment >= programStart)
    return;
  follows.push_back(segment);
  frontier.push(segment);
}

void History::release() {
  released[current] = std::move(follows);
  follows = {current++};
}

bool History::wasHandedOver(Segment segment) {
  if (!released.contains(segment))
    return false;
  while (!frontier.empty() && frontier.top() >= segment) {
    const Segment latest = frontier.top();
    frontier.pop();
    if (reached.insert(latest).second)
      for (const Segment earlier : released[latest])
        frontier.push(earlier);
  }
  return reached.contains(segment);
}

} // namespace kiln::interpreter
