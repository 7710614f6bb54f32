// Variables, with a log of assignments. Elaborating a branch and then undoing it costs what the
// branch assigned, however many variables there are.
#pragma once

#include "frontend/elaborate/object.h"

#include <llvm/ADT/MapVector.h>

#include <deque>
#include <map>

namespace kiln::frontend {

struct Binding {
  std::optional<Object> value;
  Position assigned;
  /// With no value: why not, as the rest of a sentence that starts with the variable's name.
  StringRef problem;
  /// It has a value on every path, but they disagree.
  bool conflicting = false;
  bool onHost = false;
  /// A loop has updated it from different spans, so absent positions leave it as it is.
  bool accumulates = false;
  /// Set when this binding is read, for a loop that needs to know.
  std::shared_ptr<bool> read;
};

struct Variable {
  StringRef name;
  Frame *frame = nullptr;
  Binding binding;
};

/// The variables of a file, of a call or of a comprehension.
struct Frame {
  Frame *parent = nullptr;
  const Function *function = nullptr;
  std::map<StringRef, Variable> variables;
  /// Once a call has returned, its variables live on only for closures, and never change.
  bool active = true;
  bool inPrelude = false;
  /// It is elaborating the body of its own grid loop.
  bool inGrid = false;

  Variable &operator[](StringRef name) {
    return variables.try_emplace(name, name, this).first->second;
  }
  /// Where `return` puts its value.
  Variable &result() { return (*this)[resultName]; }

  static constexpr StringRef resultName = "return";
};

using Changes = llvm::MapVector<Variable *, Binding>;

class Variables {
public:
  Frame &newFrame(Frame *parent, const Function *function = nullptr);
  void set(Variable &variable, Binding binding);

  size_t mark() const { return log.size(); }
  /// Takes back the assignments since `mark`, and gives what they had come to.
  Changes undo(size_t mark);

private:
  std::deque<Frame> frames;
  std::vector<std::pair<Variable *, Binding>> log;
};

} // namespace kiln::frontend
