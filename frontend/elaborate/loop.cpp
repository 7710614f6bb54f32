// Run-time loops. One that is left only by its counter is an `scf.for`, and any other an
// `scf.while` that carries the code of the exit taken.
//
// A literal that a loop carries takes the type it meets in the body, and a tile takes on the edges
// of its padding. To learn those the body is first elaborated on trial. Loops inside a trial need
// no trial of their own, so the work grows with the depth of nesting, not with a power of it.
#include "frontend/elaborate/flow.h"
#include "frontend/elaborate/iteration.h"
#include "frontend/elaborate/join.h"
#include "frontend/padding/paths.h"

#include <llvm/Support/SaveAndRestore.h>

namespace kiln::frontend {

class Flow::Loop {
public:
  Loop(Flow &flow, ArrayRef<Variable *> assigned, std::optional<Counter> counter, Body body)
      : flow(flow), e(flow.e), counter(counter), body(body) {
    for (Variable *variable : assigned)
      if (variable->binding.value && !(variable->binding.onHost && e.stage == Stage::Program))
        carried.push_back({variable,
                           *variable->binding.value,
                           {*variable->binding.value, variable->binding.accumulates}});
  }

  void run() {
    const auto needsTrial = [](const Carried &item) {
      return hasAxes(item.initial) ||
             anyWithin(item.initial, [](const Object &part) { return part.is<Number>(); });
    };
    if (!flow.trial && llvm::any_of(carried, needsTrial))
      tryOut();
    for (const int64_t operations = e.operations;; e.operations = operations) {
      Path path = iterate();
      if (!reviseEdges(path) || flow.trial)
        return finish(std::move(path));
    }
  }

private:
  struct Carried {
    Variable *variable = nullptr;
    Object initial;
    Assumption edges;
    /// What the variable is at the top of the body.
    Object entry;
    SmallVector<Value> arguments;
    /// The type and the edges that those arguments stand for.
    Object form;
    std::shared_ptr<bool> read;
  };

  void tryOut() {
    const llvm::SaveAndRestore trial(flow.trial, true);
    const llvm::SaveAndRestore uncounted(e.operations);
    Path path = iterate();
    while (reviseEdges(path))
      path = iterate();
    std::erase_if(carried, [&](const Carried &item) { return !changes(path, item); });
    for (Carried &item : carried) {
      const std::optional<Object> &last = path.changes.find(item.variable)->second.value;
      const std::optional<Object> form = last ? commonForm(e, item.entry, *last) : std::nullopt;
      if (form && commonForm(e, item.initial, *form))
        item.initial = adapt(e, item.initial, *form);
    }
  }

  /// Whether the body has shown the edges that were assumed for it to be wrong.
  bool reviseEdges(const Path &path) {
    bool revised = false;
    for (Carried &item : carried)
      if (const std::optional<Object> &last = path.changes.find(item.variable)->second.value)
        revised |= item.edges.revise(e, item.initial, item.entry, *last);
    return revised;
  }

  static bool changes(const Path &path, const Carried &item) {
    return path.changes.find(item.variable)->second.value != item.entry;
  }

  /// What the counter may be inside the body.
  Interval values() const {
    return {e.intervals[counter->start].low, e.intervals[counter->stop].high - 1};
  }

  Path iterate() {
    mlir::Block *block = e.newBlock();
    const auto addArgument = [&](Value initial) -> Value {
      initials.push_back(initial);
      return block->addArgument(initial.getType(), e.location());
    };
    initials.clear();
    const Value index = counter ? addArgument(counter->start) : Value();
    if (counter)
      e.intervals.note(index, values());
    for (Carried &item : carried) {
      const Object typed = materialize(e, item.initial, flow.trial);
      item.form = withEdgesOf(e, typed, item.edges.form);
      item.arguments = llvm::map_to_vector(valuesOf(e, typed, item.form), addArgument);
      ArrayRef<Value> rest = item.arguments;
      item.entry = withValues(e, item.form, rest);
      item.read = std::make_shared<bool>(false);
    }
    e.spend(carried.size());
    const llvm::SaveAndRestore unrolled(flow.unrolling, false);
    return flow.explore(block, [&] {
      for (const Carried &item : carried) {
        Binding binding = item.variable->binding;
        binding.value = item.entry;
        binding.read = item.read;
        binding.accumulates = item.edges.accumulates;
        flow.variables.set(*item.variable, binding);
      }
      flow.contain(Exit::Continue, [&] { body(index); });
    });
  }

  /// Yields a carried variable, and gives what it is after the loop. A change of type is an error
  /// unless the body only reuses the name.
  Binding carry(const Carried &item, Binding last) {
    const Binding &before = item.variable->binding;
    if (*item.read && before.read)
      *before.read = true;
    last.read = before.read;
    if (const auto form = last.value ? commonForm(e, item.entry, *last.value) : std::nullopt) {
      yields.append(valuesOf(e, adapt(e, *last.value, *form), item.form));
      last.value = withEdgesOf(e, *form, item.form);
      last.accumulates = item.edges.accumulates;
      return last;
    }

    if (last.value)
      last.problem =
          e.save(fmt::format("changes type around the loop, from {} to {}; {}", *before.value,
                             *last.value, remedyForConflict(*before.value, *last.value)));
    if (*item.read) {
      e.position = last.assigned;
      e.raise(fmt::format("'{}' {}", item.variable->name, last.problem), before.assigned,
              "its type before the loop comes from here");
    }
    yields.append(item.arguments);
    return {.assigned = last.assigned, .problem = last.problem, .conflicting = true};
  }

  /// Yields a value that the body does not read, and that has none to start with.
  void carryOut(mlir::Block *block, Value value) {
    initials.push_back(placeholder(e, value.getType()));
    block->addArgument(value.getType(), e.location());
    yields.push_back(value);
  }

  void addUncarried(Changes &after, mlir::Block *block, Variable &variable, const Binding &last) {
    if (variable.name == Frame::resultName) {
      const Object result = last.value.value_or(Object());
      const Object form = withJoinedEdges(e, result, result, result);
      e.enter(block);
      const SmallVector<Value> values = valuesOf(e, result, form);
      e.leave();
      for (const Value value : values)
        carryOut(block, value);
      after[&variable] = last;
      if (last.value)
        after[&variable].value = form;
    } else if (!variable.binding.value) {
      after[&variable] = {
          .assigned = last.assigned,
          .problem =
              "is assigned only inside a loop, which may not run; give it a value before the loop"};
    } else if (last.value != variable.binding.value) {
      e.error("whether this loop assigns '{}' depends on the type of a literal that it carries; "
              "give the literal a type, as in f32(0)",
              variable.name);
    }
  }

  void finish(Path path) {
    Status status = path.status;
    // A program's `scf.for` ends even if its last step would wrap, but the host's does not.
    const bool counts =
        counter && status.possible == Status().possible &&
        (e.stage == Stage::Program || (values() + e.intervals[counter->step]).fits());
    if (!counter && status.possible == Status().possible)
      e.error("this loop never ends; give it a condition that can fail, or a 'break'");

    e.enter(path.block);
    if (counter)
      yields.push_back(
          counts ? Value() : saturating(e, Opcode::Add, path.block->getArgument(0), counter->step));
    Changes after;
    for (const Carried &item : carried)
      after[item.variable] = carry(item, path.changes[item.variable]);
    e.leave();

    for (auto &[variable, binding] : path.changes)
      if (!after.contains(variable))
        addUncarried(after, path.block, *variable, binding);
    if (!counts)
      carryOut(path.block, flow.codeOf(status));

    const SmallVector<Value> results = emit(path.block, counts);
    assignResults(after, ArrayRef(results).drop_front(counter ? 1 : 0));
    status.allow(Exit::None, counter.has_value());
    status.code = status.possible.count() > 1 ? results.back() : Value();
    flow.status = status;
    flow.land(Exit::Break);
    flow.proceed();
  }

  /// On trial the body runs once, but the loops outside need the edges that it has shown. Any masks
  /// will do for those.
  Object withRevisedEdges(const Object &result, const Carried &item) {
    const Object form = withEdgesOf(e, result, item.edges.form);
    const SmallVector<Value> values = valuesOf(e, result, form);
    ArrayRef<Value> rest = values;
    return withValues(e, form, rest);
  }

  void assignResults(Changes &after, ArrayRef<Value> results) {
    for (auto [i, change] : llvm::enumerate(after)) {
      auto &[variable, binding] = change;
      if (binding.value)
        binding.value = withValues(e, *binding.value, results);
      else if (i < carried.size())
        results = results.drop_front(carried[i].arguments.size());
      if (binding.value && flow.trial && i < carried.size())
        binding.value = withRevisedEdges(*binding.value, carried[i]);
      if (binding.value && !e.canSee(*binding.value))
        binding = {.assigned = binding.assigned,
                   .problem = "was made inside a loop; make it before the loop",
                   .conflicting = true};
      flow.variables.set(*variable, binding);
    }
  }

  /// Makes the op, and gives the last value of each argument of the body.
  SmallVector<Value> emit(mlir::Block *block, bool counts) {
    const unsigned skipped = counts ? 1 : 0;
    e.enter(block);
    auto yield = e.create<mlir::scf::YieldOp>(ArrayRef(yields).drop_front(skipped));
    e.leave();

    // What the body passes on unchanged need not be carried.
    llvm::BitVector constant(yields.size()), unyielded(yield.getNumOperands());
    SmallVector<Value> operands;
    if (counts)
      operands = {counter->start, counter->stop, counter->step};
    for (unsigned i = skipped; i < yields.size(); ++i) {
      constant[i] = unyielded[i - skipped] = yields[i] == block->getArgument(i);
      if (constant[i])
        block->getArgument(i).replaceAllUsesWith(initials[i]);
      else
        operands.push_back(initials[i]);
    }
    yield->eraseOperands(unyielded);
    block->eraseArguments(constant);

    const mlir::TypeRange types = yield.getOperandTypes();
    mlir::Operation *op = counts
                              ? e.createAround("scf.for", operands, types, block)
                              : e.createAround("scf.while", operands, types, {test(types), block});
    SmallVector<Value> results = initials;
    for (unsigned i = skipped, next = 0; i < results.size(); ++i)
      if (!constant[i])
        results[i] = op->getResult(next++);
    return results;
  }

  /// The first region of an `scf.while`.
  mlir::Block *test(mlir::TypeRange types) {
    mlir::Block *block = e.newBlock();
    for (const mlir::Type type : types)
      block->addArgument(type, e.location());
    e.enter(block);
    Value again = flow.took(block->getArguments().back(), Exit::None);
    if (counter)
      again = e.compute({Opcode::And, DType::Bool, DType::Bool},
                        {again, e.compute(Opcode::Lt, block->getArgument(0), counter->stop)});
    e.create<mlir::scf::ConditionOp>(again, block->getArguments());
    e.leave();
    return block;
  }

  Flow &flow;
  Emitter &e;
  std::optional<Counter> counter;
  Body body;
  std::vector<Carried> carried;
  /// For each argument of the body, its first value and its next.
  SmallVector<Value> initials, yields;
};

void Flow::loop(ArrayRef<Variable *> assigned, std::optional<Counter> counter, Body body) {
  Loop(*this, assigned, counter, body).run();
}

} // namespace kiln::frontend
